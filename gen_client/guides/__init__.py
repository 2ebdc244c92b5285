"""What users describe an output with, and how each kind becomes a message."""
