"""The parameters of the HMM's priors, which `model.py` declares and the kernels evaluate."""

from dataclasses import dataclass

import numpy as np

from bayesmotion.arrays import Floats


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
