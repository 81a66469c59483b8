"""Wraps what the launcher needs of the system: files, logs, processes, HTTP and systemd."""
