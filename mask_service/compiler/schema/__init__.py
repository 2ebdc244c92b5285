"""JSON Schema's meaning: each schema as a union of typed shapes, closed under intersection and complement."""
