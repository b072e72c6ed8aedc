"""The Gaussian process dynamical model: density, mode, curvature and predictions."""
