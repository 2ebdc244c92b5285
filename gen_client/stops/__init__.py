"""When a growing text is over."""
