"""The priors of an HMM's parameters, and their log density."""

import math
from dataclasses import dataclass

import numpy as np

from bayesmotion.arrays import Floats, kernel
from bayesmotion.hmm.kernels.emissions import inverted


@dataclass(frozen=True)
class HMMPriors:
    """The HMM's priors, on channels standardised to mean 0 and SD 1.

    Parameters
    ----------
    mean_sd
        SD of the normal prior on state means: wide enough for any pose in the data.
    variance
        Prior mean of a state's variance in each channel. A state covers a small part of the
        movement, and a small value disturbs sharp states least.
    variance_weight
        How many frames that guess is worth. The precision is Wishart with
        `channels + 1 + variance_weight` degrees of freedom, so covariances are proper on any data.
    stay, leave
        The beta prior on the probability of staying. Above 1, its mode is inside (0, 1).
    """

    mean_sd: float = 2.0
    variance: float = 0.05
    variance_weight: int = 1
    stay: float = 2.0
    leave: float = 1.5

    def __post_init__(self) -> None:
        if not (self.mean_sd > 0 and self.variance > 0 and self.stay > 1 and self.leave > 1):
            raise ValueError("mean_sd and variance must exceed 0, and stay and leave must exceed 1")
        if self.variance_weight < 1 or self.variance_weight % 1:
            raise ValueError("variance_weight must be a whole number of frames, at least 1")

    def wishart(self, size: int) -> tuple[int, float]:
        """Degrees of freedom and inverse scale for a block of `size` channels."""
        return size + 1 + int(self.variance_weight), self.variance * self.variance_weight

    def constants(self) -> Floats:
        """The fields in their order, for kernels."""
        return np.array([*vars(self).values()], dtype=float)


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
