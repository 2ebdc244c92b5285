"""What a finished sequence means."""
