"""This package converts the PDFs and images that llama-server cannot read."""
