"""An extraction task with known answers."""
