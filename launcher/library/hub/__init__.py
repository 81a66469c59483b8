"""Downloads models from Hugging Face, in a process of its own."""
