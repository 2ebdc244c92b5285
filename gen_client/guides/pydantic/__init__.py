"""Python types as JSON Schemas that admit only what Pydantic validates."""
