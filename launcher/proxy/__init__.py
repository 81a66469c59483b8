"""Takes a request to a model and its reply back. `pipeline.handle` lists the stages."""
