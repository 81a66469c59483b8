"""Finds the GGUF models on this machine."""
