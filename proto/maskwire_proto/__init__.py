"""The contract between maskwire's client and service: messages and error types."""
