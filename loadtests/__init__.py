"""Load and failure runs against real service processes on loopback."""
