"""Choosing the family of primitives and their number."""
