"""The banded curvature of a GPDM's latents, with the two learnt functions held fixed.

It preconditions the optimiser and gives each frame's uncertainty, at a cost linear in frames. A
*band* is `(3 * latent, frame, latent)`: `band[k, t, i]` lies `k` below the diagonal, in the column
of `latent[t, i]`. Flattening its last two axes gives LAPACK's lower form.
"""

import numpy as np
from scipy.linalg import cholesky_banded

from bayesmotion.arrays import Floats, kernel
from bayesmotion.gpdm.kernels.density import ChannelMapping, LatentDynamics, lagged
from bayesmotion.gpdm.kernels.gaussian_process import (
    PosteriorMean,
    inverse_factor,
    rbf,
    rbf_slopes,
    whitening_transform,
)


def mapping_band(
    mapping: ChannelMapping, latent: Floats, logs: Floats, function: PosteriorMean
) -> Floats:
    """The Gauss-Newton precision that its observed channels give each frame."""
    d, slopes = latent.shape[1], _mapping_slopes(mapping, latent, logs, function)
    band = np.zeros((3 * d, *latent.shape))
    for i, j in zip(*np.tril_indices(d), strict=True):
        band[i - j, :, j] = np.einsum("cn,cn->n", slopes[i], slopes[j])
    return band


def dynamics_band(
    dynamics: LatentDynamics,
    latent: Floats,
    logs: Floats,
    function: PosteriorMean,
    spread: Floats | float = 1.0,
) -> Floats:
    """The Gauss-Newton precision of the transitions, and of each trial's first two frames.

    `spread` is the SD of the transitions `(latent, transition)`, as a ratio to the process noise.
    """
    (n_frames, d), (first, second, later) = latent.shape, dynamics.frames
    slopes = np.zeros((3 * d, d, n_frames))  # of each residual in three frames, in time order
    slopes[:, :, later] = _residual_slopes(dynamics, latent, logs, function) / spread
    band = np.zeros((3 * d, n_frames, d))
    for i, j in zip(*np.tril_indices(3 * d), strict=True):
        lag = 2 - j // d
        band[i - j, : n_frames - lag, j % d] += np.einsum("cn,cn->n", slopes[i], slopes[j])[lag:]
    band[0, first] += 1
    band[0, second] += dynamics.step_sd**-2
    band[0, second - 1] += dynamics.step_sd**-2
    band[d, second - 1] -= dynamics.step_sd**-2
    return band


def band_cholesky(band: Floats) -> Floats:
    """The Cholesky factor, in LAPACK's lower form."""
    return cholesky_banded(band.reshape(len(band), -1), lower=True, check_finite=False)


def band_in_basis(band: Floats, basis: Floats) -> Floats:
    """The band's quadratic form in `c.ravel()`, for latents that move by `(c @ basis).T`."""
    n_frames, d = band.shape[1:]
    lower = np.zeros((d, len(basis), d, len(basis)))
    for k, j in np.ndindex(3 * d, d):
        lag, i = divmod(j + k, d)
        if lag < 3:
            weight = band[k, : n_frames - lag, j] / (1 if k else 2)
            lower[i, :, j] += (basis[:, lag:] * weight) @ basis[:, : n_frames - lag].T
    half = lower.reshape(d * len(basis), -1)
    return half + half.T


def absorbed_by_mapping(
    mapping: ChannelMapping, latent: Floats, logs: Floats, function: PosteriorMean, basis: Floats
) -> Floats:
    """The part of the channels' `band_in_basis` that vanishes if the mapping adapts to the move."""
    amplitude, lengthscale = np.exp(logs[:2])
    features = rbf(function.centres, latent / lengthscale)
    features = whitening_transform(function.centres, amplitude, 0) @ features
    features = inverse_factor(features @ features.T + np.eye(len(features)))[0] @ features
    fitted = [
        np.hstack([(basis * slope) @ features.T for slope in along_axis])
        for along_axis in _mapping_slopes(mapping, latent, logs, function)
    ]
    stacked = np.vstack(fitted)
    return stacked @ stacked.T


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


def _mapping_slopes(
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


def _residual_slopes(
    dynamics: LatentDynamics, latent: Floats, logs: Floats, function: PosteriorMean
) -> Floats:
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
