"""Finds, inspects, selects and installs the builds of llama-server on this machine."""
