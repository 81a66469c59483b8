"""Owns the running parts, and every change of the catalog that they follow."""
