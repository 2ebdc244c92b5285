"""`generate`, `stream` and `score`: the loops that run a model."""
