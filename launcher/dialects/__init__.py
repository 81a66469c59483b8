"""This package translates clients' APIs to and from chat completions. It does no I/O."""
