"""Plots of segmentations."""
