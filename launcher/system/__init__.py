"""What the launcher needs of the operating system: files, logs, processes, HTTP and systemd."""
