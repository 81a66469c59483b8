"""Knows llama-server itself: its command line, its model files and its own endpoints."""
