"""Combines the config with this machine's backends into one frozen entry for each model."""
