"""Other boxes: which models each has, and whether it is up."""
