"""Runs commands so that none outlives the launcher. This package knows nothing of models."""
