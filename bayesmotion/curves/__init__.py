"""Regression on whole curves, and comparisons of known groups."""
