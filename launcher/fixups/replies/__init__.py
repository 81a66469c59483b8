"""These fixups repair a reply, with the same result however it was cut into chunks."""
