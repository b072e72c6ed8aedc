"""Regressions and comparisons in words."""
