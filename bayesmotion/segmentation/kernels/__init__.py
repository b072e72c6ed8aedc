"""Bayesian binning: the evidence of segments, sums over segmentations, and their fitting."""
