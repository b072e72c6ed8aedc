"""Plots of primitives, and of the choice among their models."""
