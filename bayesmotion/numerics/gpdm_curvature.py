"""The banded curvature of a GPDM's latents, with the two learnt functions held fixed.

It preconditions the optimiser and gives each frame's uncertainty, at a cost linear in frames.
"""

import numpy as np
from scipy.linalg import cholesky_banded

from bayesmotion.numerics.compiled import Floats, kernel
from bayesmotion.numerics.gaussian_process import PosteriorMean, rbf
from bayesmotion.numerics.gpdm import GPDMDensity, LatentDynamics, lagged


def precision_factor(
    density: GPDMDensity,
    latent: Floats,
    dynamics: Floats,
    mapping: Floats,
    functions: tuple[PosteriorMean, PosteriorMean],
) -> Floats:
    """The Cholesky factor of the Gauss-Newton precision of `latent.ravel()`, as a lower band.

    `functions` are those of the dynamics and of the mapping at this point.
    """
    n_frames, d = latent.shape
    (first, second, later), step_sd = density.dynamics.frames, density.dynamics.step_sd
    band = np.zeros((3 * d, n_frames, d))  # band[k, t, i] is k entries below the diagonal at (t, i)

    seen = _mapping_slopes(density, latent, np.exp(mapping[1]), functions[1])
    for i, j in zip(*np.tril_indices(d), strict=True):
        band[i - j, :, j] += np.einsum("cn,cn->n", seen[i], seen[j])

    # Each transition's residual depends on three frames, in time order.
    residual = np.zeros((3 * d, d, n_frames))
    residual[:, :, later] = _residual_slopes(density.dynamics, latent, dynamics, functions[0])
    for i, j in zip(*np.tril_indices(3 * d), strict=True):
        lag = 2 - j // d
        product = np.einsum("cn,cn->n", residual[i], residual[j])
        band[i - j, : n_frames - lag, j % d] += product[lag:]

    band[0, first] += 1
    band[0, second] += step_sd**-2
    band[0, second - 1] += step_sd**-2
    band[d, second - 1] -= step_sd**-2
    return cholesky_banded(band.reshape(3 * d, -1), lower=True, check_finite=False)


@kernel
def banded_variances(factor: Floats) -> Floats:
    """The diagonal of a banded matrix's inverse, from its lower Cholesky band (Takahashi)."""
    width, size = factor.shape
    inverse = np.zeros((size, width))
    for column in range(size - 1, -1, -1):
        reach = min(width, size - column)
        for k in range(reach - 1, -1, -1):
            total = 1 / factor[0, column] if k == 0 else 0.0
            for j in range(1, reach):
                total -= factor[j, column] * inverse[column + min(j, k), abs(j - k)]
            inverse[column, k] = total / factor[0, column]
    return inverse[:, 0]


def _slopes(inputs: Floats, centres: Floats, weights: Floats) -> Floats:
    """The Jacobian `(input, output, row)` of `rbf(inputs, centres) @ weights`."""
    basis = rbf(centres, inputs)
    slopes = (weights.T * centres.T[:, None, :]) @ basis
    slopes -= inputs.T[:, None, :] * (weights.T @ basis)
    return slopes


def _mapping_slopes(
    density: GPDMDensity, latent: Floats, lengthscale: float, function: PosteriorMean
) -> Floats:
    weights = function.weights / lengthscale
    gaps = [(columns, rows) for columns, rows in density.mapping.targets.groups if len(rows)]
    if not gaps and weights.shape[1] > len(weights):
        weights = np.linalg.qr(weights.T, mode="r").T  # the same inner products in fewer columns
    slopes = _slopes(latent / lengthscale, function.centres, weights)
    for columns, rows in gaps:
        slopes[:, columns[:, None], rows] = 0
    return slopes


def _residual_slopes(
    dynamics: LatentDynamics, latent: Floats, logs: Floats, function: PosteriorMean
) -> Floats:
    d = latent.shape[1]
    lengthscale, linear_sd = np.exp(logs[1:3]).repeat(d), np.exp(logs[3:5]).repeat(d)
    noise, past = dynamics.noise(logs), lagged(latent, dynamics.frames[2])
    slopes = _slopes(past / lengthscale, function.centres, function.weights)
    slopes /= lengthscale[:, None, None]
    slopes += (linear_sd[:, None] * function.linear_weights + dynamics.carry(d) / noise)[:, :, None]
    own = np.broadcast_to(np.eye(d)[:, :, None] / noise, (d, d, len(past)))
    return np.concatenate([-slopes[d:], -slopes[:d], own])
