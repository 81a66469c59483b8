"""These fixups repair the JSON schemas of tools and of `response_format`."""
