"""Figures. Each function takes and returns Matplotlib axes."""
