"""This machine: what it has, and how busy that is. Every reading blocks."""
