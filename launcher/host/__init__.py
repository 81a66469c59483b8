"""Reads this machine's hardware and load. Every reading blocks."""
