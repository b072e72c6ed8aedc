"""An autoregression for what a GPDM's mapping leaves in each channel, to carry it across gaps."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded

from bayesmotion.arrays import Floats
from bayesmotion.gpdm.kernels.curvature import banded_inverse

_ORDER = 3  # carries a smooth residual's value, slope and bend
_PRIOR_PAIRS = 1.0  # of unrelated frames, so that a few pairs cannot suggest a perfect correlation


@dataclass(frozen=True)
class Autoregression:
    """A stationary process of variance 1 for each channel.

    A trial's frame `t` uses the filter of order `min(t, 3)`.
    """

    filters: Floats  # (order, lag, channel): from a frame and those before it to its innovation

    @classmethod
    def fit(cls, residuals: Floats, time: np.ndarray) -> "Autoregression":
        """By Burg's method, on `(frame, channel)` with gaps; `time` restarts in each trial."""
        filters = np.zeros((_ORDER + 1, _ORDER + 1, residuals.shape[1]))
        filters[0, 0] = 1
        forward = backward = residuals
        for order in range(1, _ORDER + 1):
            backward = np.where(time[:, None] >= order, np.roll(backward, 1, axis=0), np.nan)
            products = forward * backward
            pairs = (~np.isnan(products)).sum(axis=0)
            power = np.nansum(forward**2 + backward**2, axis=0) + np.finfo(float).tiny
            partial = 2 * np.nansum(products, axis=0) / power * pairs / (pairs + _PRIOR_PAIRS)
            forward, backward = forward - partial * backward, backward - partial * forward
            last = filters[order - 1, : order + 1]
            filters[order, : order + 1] = (last - partial * last[::-1]) / np.sqrt(1 - partial**2)
        return cls(filters)

    def bridge(self, residuals: Floats, time: np.ndarray) -> tuple[Floats, Floats]:
        """Each value's mean given those observed, and the share of its variance that is left."""
        gaps, n = np.isnan(residuals), len(residuals)
        mean, variance = np.nan_to_num(residuals), np.zeros_like(residuals)
        for c in np.flatnonzero(gaps.any(axis=0)):
            rows, missing = self.filters[np.minimum(time, _ORDER), :, c], gaps[:, c]
            band, pull = np.zeros((_ORDER + 1, n)), np.zeros(n)
            for early, late in zip(*np.tril_indices(min(_ORDER + 1, n)), strict=True):
                band[early - late, : n - early] += (rows[:, early] * rows[:, late])[early:]
            for k in range(1, min(_ORDER + 1, n)):  # observed frames become constants
                pull[:-k] -= band[k, :-k] * mean[k:, c]
                pull[k:] -= band[k, :-k] * mean[:-k, c]
                band[k, :-k] *= missing[:-k] & missing[k:]
            factor = cholesky_banded(band, lower=True)
            mean[missing, c] = cho_solve_banded((factor, True), pull)[missing]
            variance[missing, c] = banded_inverse(factor)[missing, 0]
        return mean, variance
