"""Strategies, and comparisons between them, in words."""
