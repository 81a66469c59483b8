"""This package translates Anthropic's Messages API."""
