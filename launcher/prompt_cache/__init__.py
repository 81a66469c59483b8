"""Keeps llama-server's prompt cache across a swap. All of it is best effort, under a deadline."""
