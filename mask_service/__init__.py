"""The mask service: the guide compiler, the engine, the Redis cache and the gRPC server."""
