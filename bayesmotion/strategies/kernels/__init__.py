"""The strategy model's mathematics, on arrays."""
