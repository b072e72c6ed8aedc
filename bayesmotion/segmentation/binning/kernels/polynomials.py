"""One polynomial segment: its prior, draws from that, and its least-squares fit."""

from dataclasses import dataclass

import numpy as np

from bayesmotion.arrays import Floats, Integers
from bayesmotion.segmentation.binning.kernels.strokes import stroke_parts
from bayesmotion.segmentation.kernels.stream import Stream


@dataclass(frozen=True)
class SegmentPrior:
    """The prior of one segment's polynomial and noise."""

    gain: Floats  # (order + 1,) each coefficient's variance over the noise's
    scatter: Floats  # (channel,) the diagonal of the inverse Wishart's scale
    freedom: float  # of each variance's marginal prior, which both forms share
    full: bool
    stroke_gain: float = 0.0  # the variance of the stroke's amplitude over the noise's
    bend_gain: float = 0.0  # the same for its bend

    def strokes(self, *, first: bool, last: bool) -> tuple[Floats, Floats]:
        """`stroke_parts`, times the SDs of the amplitudes. Without a stroke, one part of zeros."""
        if not self.stroke_gain:
            return np.zeros((1, 2, len(self.gain))), np.zeros(1)
        parts, log_prior = stroke_parts(len(self.gain) - 1, first, last)
        return np.sqrt([[self.stroke_gain], [self.bend_gain]]) * parts, log_prior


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


def legendre_basis(n_frames: int, order: int) -> Floats:
    """`(time, term)` Legendre polynomials over a segment's frames."""
    return np.polynomial.legendre.legvander(np.linspace(-1, 1, n_frames), order).astype(float)


def least_squares(values: Floats, order: int) -> Floats:
    """`(term, channel)` Legendre coefficients of one segment. An unseen channel's are NaN."""
    basis = legendre_basis(len(values), order)
    coefficients = np.full((order + 1, values.shape[1]), np.nan)
    for block in Stream(values).blocks:
        seen = np.diff(block.seen) > 0
        coefficients[:, block.channels] = 0.0
        n_terms = min(order + 1, block.seen[-1])
        solution = np.linalg.lstsq(basis[seen, :n_terms], block.values[seen])[0]
        coefficients[:n_terms, block.channels] = solution
    return coefficients


def least_squares_curve(values: Floats, edges: Integers, order: int) -> Floats:
    """The best piecewise polynomial through `(time, channel)` values."""
    pieces = np.split(values, edges[1:-1])
    return np.concatenate([legendre_basis(len(p), order) @ least_squares(p, order) for p in pieces])
