"""The `maskwire` command."""
