"""Records the requests that the launcher is serving and has served."""
