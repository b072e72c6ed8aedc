"""The HMM's log posterior in PyMC's unconstrained space, in one kernel for NUTS to call."""

import math

import numpy as np

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.hmm.kernels.gradient import gradients_from_sums
from bayesmotion.hmm.kernels.priors import log_prior
from bayesmotion.hmm.kernels.recursion import smooth


@kernel
def log_posterior(
    vector: Floats,
    frames: Floats,
    bounds: Integers,
    pairs: Integers,
    constants: Floats,
    diagonal: bool,
) -> tuple[float, Floats]:
    """The log density of standardised trials with the Jacobian, and its gradient.

    `vector` holds the means, the precisions and the log odds of staying. A full precision is its
    Cholesky factor with a logged diagonal, and a diagonal one its logarithm.
    """
    n_channels, n_pairs = frames.shape[1], pairs.shape[1]
    n_states = (len(vector) + 1) // (n_channels + n_pairs + 1)
    first, second = n_states * n_channels, n_states * (n_channels + n_pairs)
    means = vector[:first].reshape(1, n_states, n_channels)
    factors = np.zeros((n_states, n_channels, n_channels))
    precisions, stay, gradient = (
        np.zeros_like(factors),
        np.empty(n_states - 1),
        np.zeros_like(vector),
    )
    power = 0.5 if diagonal else 1.0  # of the free number's exponential, on a factor's diagonal
    value = 0.0 if diagonal else first * math.log(2)
    for k in range(n_states):
        for p in range(n_pairs):
            i, j, at = pairs[0, p], pairs[1, p], first + k * n_pairs + p
            factors[k, i, j] = math.exp(power * vector[at]) if i == j else vector[at]
            if i == j:
                gradient[at] = 1 if diagonal else n_channels + 1 - i
                value += gradient[at] * vector[at]
            for c in range(j + 1):  # pairs come row by row, so these entries are there
                precisions[k, i, j] += factors[k, i, c] * factors[k, j, c]
            precisions[k, j, i] = precisions[k, i, j]
    for k in range(n_states - 1):
        stay[k] = 1 / (1 + math.exp(-vector[second + k]))
        value += math.log(stay[k] * (1 - stay[k]))

    values, sums, last = smooth(frames, bounds, means, precisions, stay, pairs, n_states > 0)
    by_mean, by_precision, by_stay = gradients_from_sums(sums, last, means, precisions, stay, pairs)
    prior, mean_pull, precision_pull, stay_pull = log_prior(
        means[0], precisions, stay, constants, diagonal
    )
    for k in range(n_states):
        for i in range(n_channels):
            gradient[k * n_channels + i] = by_mean[0, k, i] + mean_pull[k, i]
        for p in range(n_pairs):
            i, j, total = pairs[0, p], pairs[1, p], 0.0
            for c in range(j, n_channels):
                total += 2 * (by_precision[0, k, i, c] + precision_pull[k, i, c]) * factors[k, c, j]
            gradient[first + k * n_pairs + p] += total * (power * factors[k, i, i] if i == j else 1)
    for k in range(n_states - 1):
        slope = stay[k] * (1 - stay[k])
        gradient[second + k] = (by_stay[0, k] + stay_pull[k]) * slope + 1 - 2 * stay[k]
    return value + values.sum() + prior, gradient
