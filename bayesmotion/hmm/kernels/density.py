"""The HMM's log prior, log-likelihood and log posterior, each with its gradient.

By Fisher's identity, the gradient of the log-likelihood is the expected gradient with the states
known. So it follows from the sums that the forward-backward recursion returns.
"""

import math

import numpy as np

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.hmm.kernels.emissions import inverted
from bayesmotion.hmm.kernels.recursion import forward_backward


@kernel
def log_prior(
    means: Floats, precisions: Floats, stay: Floats, constants: Floats, diagonal: bool
) -> tuple[float, Floats, Floats, Floats]:
    """The log prior and its three gradients. `constants` is `HMMPriors.constants()`."""
    mean_sd, variance, weight, staying, leaving = constants
    n_states, n_channels = means.shape
    size = 1 if diagonal else n_channels
    freedom, scatter = size + 1 + weight, variance * weight
    normaliser = math.log(math.tau * mean_sd**2) / 2  # of a mean and a precision, for each channel
    normaliser += freedom / 2 * math.log(2 / scatter) + (size - 1) / 4 * math.log(math.pi)
    for i in range(size):
        normaliser += math.lgamma((freedom - i) / 2) / size
    log_beta = math.lgamma(staying) + math.lgamma(leaving) - math.lgamma(staying + leaving)
    value = -means.size * normaliser - len(stay) * log_beta
    by_precision, log_determinants = inverted(precisions)
    by_mean, by_stay = np.empty_like(means), np.empty_like(stay)
    for k in range(n_states):
        value += weight / 2 * log_determinants[k]
        for i in range(n_channels):
            value -= ((means[k, i] / mean_sd) ** 2 + scatter * precisions[k, i, i]) / 2
            by_mean[k, i] = -means[k, i] / mean_sd**2
            by_precision[k, i, i] -= variance
            for j in range(n_channels):
                by_precision[k, i, j] *= weight / 2
    for k in range(len(stay)):
        value += (staying - 1) * math.log(stay[k]) + (leaving - 1) * math.log1p(-stay[k])
        by_stay[k] = (staying - 1) / stay[k] - (leaving - 1) / (1 - stay[k])
    return value, by_mean, by_precision, by_stay


@kernel
def gradients_from_sums(
    sums: Floats, last: Floats, means: Floats, precisions: Floats, stay: Floats, pairs: Integers
) -> tuple[Floats, Floats, Floats]:
    """Gradients in the means, precisions and `stay`, for each row of `sums`, `last` and `means`."""
    n_rows, n_states, n_channels = means.shape
    covariances = inverted(precisions)[0]
    by_mean = np.zeros((n_rows, n_states, n_channels))
    by_precision = np.zeros((n_rows, n_states, n_channels, n_channels))
    by_stay = np.empty((n_rows, n_states - 1))
    for r in range(n_rows):
        passed = 0.0  # the probability of getting beyond state k
        for k in range(n_states - 1, -1, -1):
            count, mean, total = sums[r, k, 0], means[r, k], sums[r, k, 1:]
            for i in range(n_channels):
                for j in range(n_channels):
                    by_mean[r, k, i] += precisions[k, i, j] * (total[j] - count * mean[j])
            for p in range(pairs.shape[1]):
                i, j = pairs[0, p], pairs[1, p]
                scatter = (
                    total[n_channels + p]
                    - total[i] * mean[j]
                    - mean[i] * (total[j] - count * mean[j])
                )
                by_precision[r, k, i, j] = (count * covariances[k, i, j] - scatter) / 2
                by_precision[r, k, j, i] = by_precision[r, k, i, j]
            if k < n_states - 1:
                by_stay[r, k] = (count - passed - last[r, k]) / stay[k] - passed / (1 - stay[k])
            passed += last[r, k]
    return by_mean, by_precision, by_stay


@kernel
def log_likelihood_and_gradients(
    means: Floats,
    precisions: Floats,
    stay: Floats,
    padded: Floats,
    observed: Floats,
    lengths: Integers,
    pairs: Integers,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Each trial's log-likelihood and its gradients, for data in any units.

    `means` is `(trial, state, channel)`. `padded` is `(trial, time, channel)`, and counts only
    where `observed` is true and within `lengths`.
    """
    n_trials, n_states, n_channels = means.shape
    if (
        padded.shape[0] != n_trials
        or padded.shape[2] != n_channels
        or precisions.shape != (n_states, n_channels, n_channels)
        or len(stay) != n_states - 1
        or observed.shape != padded.shape
    ):
        raise ValueError("the HMM's parameters and data differ in their shapes")
    bounds = np.zeros(n_trials + 1, dtype=np.int64)
    for i in range(n_trials):
        bounds[i + 1] = bounds[i] + lengths[i]
    # Products lose digits far from 0, so data and means are centred on the first state's mean.
    frames, centred = np.empty((bounds[-1], n_channels)), np.empty((n_trials, n_states, n_channels))
    for i in range(n_trials):
        for c in range(n_channels):
            for k in range(n_states):
                centred[i, k, c] = means[i, k, c] - means[0, 0, c]
            for t in range(lengths[i]):
                frames[bounds[i] + t, c] = (
                    padded[i, t, c] - means[0, 0, c] if observed[i, t, c] else np.nan
                )
    precisions, stay, pairs = precisions.copy(), stay.copy(), pairs.copy()
    values, sums, last = forward_backward(
        frames, bounds, centred, precisions, stay, pairs, n_trials > 0
    )
    by_mean, by_precision, by_stay = gradients_from_sums(
        sums, last, centred, precisions, stay, pairs
    )
    return values, by_mean, by_precision, by_stay


@kernel
def unconstrained_log_posterior(
    vector: Floats,
    frames: Floats,
    bounds: Integers,
    pairs: Integers,
    constants: Floats,
    diagonal: bool,
) -> tuple[float, Floats]:
    """The log posterior in PyMC's unconstrained space and its gradient, for NUTS to call.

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
    power = 0.5 if diagonal else 1.0  # a factor's diagonal entry is exp(power * free value)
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

    values, sums, last = forward_backward(
        frames, bounds, means, precisions, stay, pairs, n_states > 0
    )
    by_mean, by_precision, by_stay = gradients_from_sums(sums, last, means, precisions, stay, pairs)
    prior, prior_by_mean, prior_by_precision, prior_by_stay = log_prior(
        means[0], precisions, stay, constants, diagonal
    )
    for k in range(n_states):
        for i in range(n_channels):
            gradient[k * n_channels + i] = by_mean[0, k, i] + prior_by_mean[k, i]
        for p in range(n_pairs):
            i, j, total = pairs[0, p], pairs[1, p], 0.0
            for c in range(j, n_channels):
                total += (
                    2 * (by_precision[0, k, i, c] + prior_by_precision[k, i, c]) * factors[k, c, j]
                )
            gradient[first + k * n_pairs + p] += total * (power * factors[k, i, i] if i == j else 1)
    for k in range(n_states - 1):
        slope = stay[k] * (1 - stay[k])
        gradient[second + k] = (by_stay[0, k] + prior_by_stay[k]) * slope + 1 - 2 * stay[k]
    return value + values.sum() + prior, gradient
