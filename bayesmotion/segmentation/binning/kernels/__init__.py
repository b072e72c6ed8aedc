"""The mathematics of polynomial segments, on arrays."""
