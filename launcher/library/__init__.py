"""Finds, sizes, downloads and defines models that the config does not spell out."""
