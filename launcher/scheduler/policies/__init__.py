"""Holds the eviction policies that a config can choose. Each is an `eviction.Policy`."""
