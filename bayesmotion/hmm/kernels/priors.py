"""The priors of an HMM's parameters, and their log density."""

import math

import numpy as np

from bayesmotion.arrays import Floats, kernel
from bayesmotion.hmm.kernels.emissions import inverted


@kernel
def log_prior(
    means: Floats, precisions: Floats, stay: Floats, constants: Floats, diagonal: bool
) -> tuple[float, Floats, Floats, Floats]:
    """The log density under `HMMPriors.constants`, and its gradients in the first three."""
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
