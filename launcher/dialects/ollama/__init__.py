"""This package translates Ollama's API."""
