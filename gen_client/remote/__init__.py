"""The engine behind gRPC."""
