"""Plots of strategies, and of comparisons between them."""
