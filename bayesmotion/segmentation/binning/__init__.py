"""Bayesian binning: polynomial segments, with the segmentation summed out."""
