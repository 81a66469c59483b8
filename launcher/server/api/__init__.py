"""Holds the routes that the launcher answers itself, in llama-swap's shapes or Ollama's."""
