"""Getting a box ready: finding its models, writing a first config and units, and checking it."""
