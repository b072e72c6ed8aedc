"""Laplace's Gaussian where the posterior has symmetries."""

import math

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from bayesmotion.arrays import Floats
from bayesmotion.primitives.kernels.mixtures import rotation
from bayesmotion.primitives.kernels.mixtures.design import Design


class Gaussian:
    """A Gaussian around a mode, across the orbit of its rotations, and the volume of all copies.

    `precision` is that of the innovations and of any parameters after them. Raises `LinAlgError`
    unless it is positive definite across that orbit.
    """

    def __init__(
        self, design: Design, innovations: Floats, prior_sd: Floats, precision: Floats
    ) -> None:
        n_sources = len(innovations)
        signed = not (design.positive_sources or design.positive_weights)
        self.log_volume = math.lgamma(n_sources + 1) + signed * n_sources * math.log(2)
        self.rotations, self._along = None, np.zeros((0, len(precision)))
        if design.rotates:
            along, log_sweep = rotation.tangents(innovations)
            self._along = np.pad(along, ((0, 0), (0, len(precision) - innovations.size)))
            precision = self._across(self._across(precision).T) + self._along.T @ self._along
            if design.sparse_sources:
                self.rotations = rotation.SparseRotations(innovations / prior_sd)
                self.log_volume += self.rotations.log_volume + log_sweep
            else:
                self.log_volume = rotation.log_group_volume(n_sources) + log_sweep
        if not np.isfinite(precision).all():
            raise np.linalg.LinAlgError("the curvature is not finite")
        self._factor = cholesky(precision, lower=True, check_finite=False)
        self._along_in_sds = self._along @ self._factor
        self.size = len(precision) - len(self._along)
        self.log_volume += self.size * math.log(math.tau) / 2 - np.log(np.diag(self._factor)).sum()

    def deviations(self, n_draws: int, rng: np.random.Generator) -> Floats:
        """Draws less the mode."""
        return self.coloured(self.white(n_draws, rng))

    def white(self, n_draws: int, rng: np.random.Generator) -> Floats:
        """Draws in SDs, with no part along the orbit."""
        white, along = rng.standard_normal((len(self._factor), n_draws)).T, self._along_in_sds
        return white - white @ along.T @ along

    def coloured(self, white: Floats) -> Floats:
        """From SDs to deviations from the mode."""
        return solve_triangular(self._factor, white.T, "T", lower=True, check_finite=False).T

    def per_sd(self, gradients: Floats) -> Floats:
        """Gradients in the parameters as ones in SDs."""
        across = self._across(gradients).T
        return solve_triangular(self._factor, across, lower=True, check_finite=False).T

    def _across(self, vectors: Floats) -> Floats:
        return vectors - vectors @ self._along.T @ self._along
