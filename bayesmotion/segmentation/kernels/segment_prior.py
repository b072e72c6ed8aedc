"""The prior of one segment, and draws from it."""

from dataclasses import dataclass

import numpy as np

from bayesmotion.arrays import Floats, Integers
from bayesmotion.segmentation.kernels.polynomials import legendre_basis


@dataclass(frozen=True)
class SegmentPrior:
    """The prior of one segment's polynomial and noise."""

    gain: Floats  # (order + 1,) each coefficient's variance over the noise's
    scatter: Floats  # (channel,) the diagonal of the inverse Wishart's scale
    freedom: float  # of each variance's marginal prior, which both forms share
    full: bool


def draw_values(prior: SegmentPrior, edges: Integers, rng: np.random.Generator) -> Floats:
    """`(time, channel)` values from the prior of each segment, given the segmentation."""
    n_channels, values = len(prior.scatter), []
    freedom = prior.freedom + prior.full * np.arange(n_channels)[::-1]
    for n_frames in np.diff(edges):
        bartlett = np.diag(np.sqrt(rng.chisquare(freedom)))
        if prior.full:
            bartlett += np.tril(rng.standard_normal((n_channels, n_channels)), -1)
        root = np.linalg.inv(bartlett) * np.sqrt(prior.scatter)
        basis = np.linalg.qr(legendre_basis(n_frames, len(prior.gain) - 1))[0]
        basis = basis * np.sqrt(n_frames * prior.gain[:n_frames])
        signal = basis @ rng.standard_normal((basis.shape[1], n_channels))
        values.append((signal + rng.standard_normal((n_frames, n_channels))) @ root)
    return np.concatenate(values)
