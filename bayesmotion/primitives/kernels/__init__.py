"""The primitives' mathematics, on arrays."""
