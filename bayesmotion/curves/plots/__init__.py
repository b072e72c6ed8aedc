"""Figures of regressions and comparisons."""
