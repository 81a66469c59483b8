"""Turns YAML files into a validated `Config`: it parses, merges, expands macros and validates."""
