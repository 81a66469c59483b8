"""Keeps data between requests and between runs."""
