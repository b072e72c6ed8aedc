"""Many small Gaussians restricted to non-negative values: their modes, moments and integrals.

Each *block* is the function `exp(linear @ x - x @ precision @ x / 2)` on `x >= 0`. `linear` is
`(block, size)`. `precision` is `(block, size, size)`, or has one matrix that all blocks share.
"""

import math

import numpy as np

from bayesmotion.arrays import Floats, kernel

_FAR_TAIL = -5.0  # SDs below the bound, past which the direct moments lose digits
_FRACTION_TERMS = 24
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@kernel
def climb(precision: Floats, linear: Floats, start: Floats, n_sweeps: int) -> Floats:
    """Move each block from `start` towards its mode, by sweeps of coordinate ascent."""
    n_blocks, size = linear.shape
    point = start.copy()
    for _ in range(n_sweeps):
        for i in range(size):
            for block in range(n_blocks):  # innermost, since no block waits for another
                own = block if len(precision) > 1 else 0
                slope = linear[block, i]
                for j in range(size):
                    slope -= precision[own, i, j] * point[block, j]
                point[block, i] = max(point[block, i] + slope / precision[own, i, i], 0.0)
    return point


@kernel
def truncated_moments(z: float) -> tuple[float, float, float]:
    """Of a unit Gaussian centred on `z`: the log of its mass above 0, its mean and its variance."""
    if z > _FAR_TAIL:
        mass = 0.5 * math.erfc(-z / math.sqrt(2.0))
        hazard = math.exp(-0.5 * z * z - _LOG_ROOT_TWO_PI) / mass
        return math.log(mass), z + hazard, 1 - hazard * (z + hazard)
    tail = 0.0  # Laplace's continued fraction for Mills' ratio, from its far end
    for term in range(_FRACTION_TERMS, 1, -1):
        tail = term / (tail - z)
    mean = 1 / (tail - z)
    return -0.5 * z * z - _LOG_ROOT_TWO_PI - math.log(mean - z), mean, mean * (tail - mean)


@kernel
def propagate(
    precision: Floats, linear: Floats, sites: Floats, n_sweeps: int
) -> tuple[Floats, Floats, Floats]:
    """Each block's mean, covariance and entropy, by expectation propagation.

    The log integral is the entropy plus the mean of the exponent.

    `sites` is `(block, size, 2)`: the precision and linear term of the Gaussian factor that stands
    in for each bound. It starts at zero or at a neighbouring problem's, and is updated in place.
    """
    n_blocks, size = linear.shape
    means, covariances = np.empty((n_blocks, size)), np.empty((n_blocks, size, size))
    entropies, column = np.empty(n_blocks), np.empty(size)
    for block in range(n_blocks):
        mean, covariance, site = means[block], covariances[block], sites[block]
        own = block if len(precision) > 1 else 0
        for i in range(size):
            for j in range(size):
                covariance[i, j] = precision[own, i, j]
            covariance[i, i] += site[i, 0]
        total = size * _LOG_ROOT_TWO_PI - 0.5 * _invert(covariance, column)
        for i in range(size):
            mean[i] = 0.0
            for j in range(size):
                mean[i] += covariance[i, j] * (linear[block, j] + site[j, 1])
        for sweep in range(n_sweeps):
            for i in range(size):
                old_mean, old = mean[i], covariance[i, i]
                cavity = max(1 / old - site[i, 0], 1e-12 / old)
                pull, sd = old_mean / old - site[i, 1], 1 / math.sqrt(cavity)
                log_mass, unit_mean, unit_variance = truncated_moments(pull * sd)
                new_mean, new = sd * unit_mean, unit_variance / cavity
                site[i, 0], site[i, 1] = 1 / new - cavity, new_mean / new - pull
                total += 0.5 * math.log(new / old)
                if sweep == n_sweeps - 1:
                    total += log_mass - 0.5 * math.log(unit_variance)
                    total += 0.5 * (pull * pull / cavity - new_mean * new_mean / new)
                for j in range(size):
                    column[j] = covariance[i, j] / old
                for j in range(size):
                    mean[j] += column[j] * (new_mean - old_mean)
                    step = column[j] * (new - old)
                    for m in range(size):
                        covariance[j, m] += step * column[m]
        for i in range(size):
            total += 0.5 * mean[i] * (site[i, 1] - linear[block, i])
            for j in range(size):
                total += 0.5 * precision[own, i, j] * (covariance[i, j] + mean[i] * mean[j])
        entropies[block] = total
    return means, covariances, entropies


@kernel
def _invert(matrix: Floats, row: Floats) -> float:
    """Invert a positive definite matrix in place (Gauss-Jordan), and give its log determinant."""
    log_determinant = 0.0
    for i in range(len(matrix)):
        pivot = matrix[i, i]
        log_determinant += math.log(pivot)
        matrix[i, i] = 1.0
        for m in range(len(matrix)):
            row[m] = matrix[i, m] / pivot
        for j in range(len(matrix)):
            share = matrix[j, i]
            matrix[j, i] = 0.0
            for m in range(len(matrix)):
                matrix[j, m] -= share * row[m]
        for m in range(len(matrix)):
            matrix[i, m] = row[m]
    return log_determinant
