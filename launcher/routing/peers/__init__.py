"""Tracks other machines: which models each has, and whether it is up."""
