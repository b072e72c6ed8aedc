"""The banded curvature of a GPDM's latents, with the two learnt functions held fixed.

It preconditions the optimiser and gives each frame's uncertainty, at a cost linear in frames. A
*band* is `(3 * latent, frame, latent)`: `band[k, t, i]` lies `k` below the diagonal, in the column
of `latent[t, i]`. Flattening its last two axes gives LAPACK's lower form.
"""

import numpy as np
from scipy.linalg import cholesky_banded

from bayesmotion.arrays import Floats, kernel
from bayesmotion.gpdm.kernels.density import ChannelMapping, LatentDynamics, lagged
from bayesmotion.gpdm.kernels.gaussian_process import PosteriorMean, rbf_slopes


def mapping_band(slopes: Floats) -> Floats:
    """The Gauss-Newton precision that its observed channels give each frame."""
    d, _, n_frames = slopes.shape
    band = np.zeros((3 * d, n_frames, d))
    for i in range(d):
        for j in range(i + 1):
            band[i - j, :, j] = np.einsum("cn,cn->n", slopes[i], slopes[j])
    return band


def dynamics_band(dynamics: LatentDynamics, slopes: Floats) -> Floats:
    """The Gauss-Newton precision of the transitions, and of each trial's first two frames."""
    n_frames, d, (first, second, later) = len(dynamics.time), slopes.shape[1], dynamics.frames
    by_frame = np.zeros((3 * d, d, n_frames))
    by_frame[:, :, later] = slopes
    band = np.zeros((3 * d, n_frames, d))
    for j in range(3 * d):
        lag = 2 - j // d
        products = np.einsum("icn,cn->in", by_frame[j:], by_frame[j])
        band[: 3 * d - j, : n_frames - lag, j % d] += products[:, lag:]
    band[0, first] += 1
    band[0, second] += dynamics.step_sd**-2
    band[0, second - 1] += dynamics.step_sd**-2
    band[d, second - 1] -= dynamics.step_sd**-2
    return band


def band_cholesky(band: Floats) -> Floats:
    """The Cholesky factor, in LAPACK's lower form."""
    return cholesky_banded(band.reshape(len(band), -1), lower=True, check_finite=False)


class BandFactor:
    """Solves with a band's Cholesky factor `L`. LAPACK's solvers are slow on a band this narrow."""

    def __init__(self, band: Floats) -> None:
        self.lower = band_cholesky(band)
        self._columns = self.lower.T.copy()
        self._columns[:, 0] = 1 / self._columns[:, 0]

    def solve(self, values: Floats, forward: bool = True, backward: bool = True) -> Floats:
        """`inv(L.T) @ inv(L) @ values` along the last axis. `forward` alone is `inv(L)`."""
        size, width = self._columns.shape
        padded = np.zeros((*values.shape[:-1], size + width))
        padded[..., :size] = values
        _substitute(self._columns, padded.reshape(-1, size + width), forward, backward)
        return padded[..., :size]


@kernel
def _substitute(columns: Floats, rows: Floats, forward: bool, backward: bool) -> None:
    """In place. The factor's diagonal is given as its reciprocal."""
    size, width = columns.shape
    for r in range(len(rows)):
        for i in range(size if forward else 0):
            solved = rows[r, i] = rows[r, i] * columns[i, 0]
            for k in range(1, width):
                rows[r, np.uint64(i + k)] -= columns[i, k] * solved
        for i in range(size - 1 if backward else -1, -1, -1):
            total = rows[r, i]
            for k in range(width - 1, 0, -1):
                total -= columns[i, k] * rows[r, np.uint64(i + k)]
            rows[r, i] = total * columns[i, 0]


def frame_covariances(band: Floats) -> Floats:
    """The diagonal blocks `(frame, latent, latent)` of a band's inverse."""
    n_frames, d = band.shape[1:]
    inverse = banded_inverse(band_cholesky(band)).reshape(n_frames, d, -1)
    i, j = np.indices((d, d))
    return inverse[:, np.minimum(i, j), np.abs(i - j)]


@kernel
def banded_inverse(factor: Floats) -> Floats:
    """A matrix's inverse inside its band, `(column, depth)`, from its Cholesky band (Takahashi)."""
    width, size = factor.shape
    inverse = np.zeros((size, width))
    for column in range(size - 1, -1, -1):
        reach = min(width, size - column)
        for k in range(reach - 1, -1, -1):
            total = 1 / factor[0, column] if k == 0 else 0.0
            for j in range(1, reach):
                total -= factor[j, column] * inverse[column + min(j, k), abs(j - k)]
            inverse[column, k] = total / factor[0, column]
    return inverse


def mapping_slopes(
    mapping: ChannelMapping, latent: Floats, logs: Floats, function: PosteriorMean
) -> Floats:
    """The mapping's Jacobian `(latent, channel, frame)` in noise SDs, up to rotating channels."""
    lengthscale = np.exp(logs[1])
    weights = function.weights / lengthscale
    gaps = [(columns, rows) for columns, rows in mapping.targets.groups if len(rows)]
    weights[:, mapping.targets.counts == 0] = 0
    if not gaps and weights.shape[1] > len(weights):
        weights = np.linalg.qr(weights.T, mode="r").T  # the same inner products in fewer columns
    slopes = rbf_slopes(latent / lengthscale, function.centres, weights)
    for columns, rows in gaps:
        slopes[:, columns[:, None], rows] = 0
    return slopes


def transition_slopes(
    dynamics: LatentDynamics, latent: Floats, logs: Floats, function: PosteriorMean
) -> Floats:
    """The Jacobian `(3 * latent, latent, transition)` of the transitions' errors, in noise SDs.

    Its first axis runs over a transition's three frames, in time order.
    """
    d = latent.shape[1]
    lengthscale, linear_sd = np.exp(logs[1:3]).repeat(d), np.exp(logs[3:5]).repeat(d)
    noise, past = dynamics.noise(logs), lagged(latent, dynamics.frames[2])
    slopes = rbf_slopes(past / lengthscale, function.centres, function.weights)
    slopes /= lengthscale[:, None, None]
    slopes += (linear_sd[:, None] * function.linear_weights + dynamics.prior_transition(d) / noise)[
        :, :, None
    ]
    own = np.broadcast_to(np.eye(d)[:, :, None] / noise, (d, d, len(past)))
    return np.concatenate([-slopes[d:], -slopes[:d], own])
