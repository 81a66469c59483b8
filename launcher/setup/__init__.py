"""Sets a machine up: it writes a first config and systemd units, and runs `doctor`'s checks."""
