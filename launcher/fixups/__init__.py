"""This package repairs requests and replies, and probes what a model needs. It does no I/O."""
