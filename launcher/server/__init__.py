"""Listens for requests and admits them. The routes that the launcher answers itself are in api/."""
