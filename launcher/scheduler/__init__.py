"""Decides what runs and who is served, as a state machine with no I/O and no clock."""
