"""The priors of a GPDM's hyperparameters."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from bayesmotion.arrays import Floats

# The latents can copy a channel exactly, which would send its noise to zero. So each channel's
# noise SD is at least this share of the channel's SD.
CHANNEL_NOISE_FLOOR = 0.02
# The latents can also follow the dynamics exactly. So the process noise is at least this share of
# the prediction error of the principal components, a reference that suits any frame rate.
PROCESS_NOISE_FLOOR = 0.25
# The joint density grows in proportion to the number of latent values when the latents shrink and
# the mapping steepens, and such a mapping predicts nothing between the frames. No prior of fixed
# width prevents that, so the mapping's log hyperparameters have this precision per latent value.
KERNEL_PRECISION = 20.0

type LogNormal = tuple[float, float]  # median, and SD of the logarithm


@dataclass(frozen=True)
class GPDMPriors:
    """Log-normal priors, each as `(median, SD of the logarithm)`, for channels of SD 1.

    Attributes
    ----------
    signal, lengthscale
        The mapping's RBF kernel. Its amplitude is a ratio to the noise, with a median of `signal`
        over the noise that principal components leave. The latents start with SD 1. An SD of None
        stands for one that shrinks as the number of frames grows.
    channel_noise
        Each channel's noise SD above its floor.
    dynamics_amplitude, dynamics_lengthscale, dynamics_linear
        The dynamics' RBF and linear kernels, for both lags. SDs are ratios to the process noise.
    process_noise
        The process noise above its floor, relative to the principal components' prediction error.
    """

    signal: tuple[float, float | None] = (1.5, None)
    lengthscale: tuple[float, float | None] = (2.0, None)
    channel_noise: LogNormal = (0.2, 1.5)
    dynamics_amplitude: LogNormal = (1.0, 1.0)
    dynamics_lengthscale: LogNormal = (2.0, 0.5)
    dynamics_linear: LogNormal = (1.0, 1.5)
    process_noise: LogNormal = (0.7, 1.0)

    def __post_init__(self) -> None:
        for name, pair in vars(self).items():
            is_pair = np.shape(pair) == (2,)
            held = is_pair and pair[1] is None and name in ("signal", "lengthscale")
            given = pair[:1] if held else pair
            if not is_pair or not all(isinstance(v, Real) and 0 < float(v) < np.inf for v in given):
                raise ValueError(
                    f"the prior {name} must be a positive (median, log SD), not {pair}"
                )

    def dynamics(self) -> tuple[Floats, Floats]:
        """Mean and SD of the dynamics' logarithms."""
        lags = [self.dynamics_lengthscale] * 2 + [self.dynamics_linear] * 2
        median, sd = np.array([self.dynamics_amplitude, *lags, self.process_noise]).T
        return np.log(median), sd

    def mapping(self, n_latent_values: int, start_noise: Floats) -> tuple[Floats, Floats]:
        """Mean and SD of the mapping's logarithms, given the noise that PCA leaves per channel."""
        narrow = (KERNEL_PRECISION * n_latent_values) ** -0.5
        pairs = [(median, sd or narrow) for median, sd in (self.signal, self.lengthscale)]
        median, sd = np.array(pairs + [self.channel_noise] * len(start_noise)).T
        mean = np.log(median)
        mean[0] -= np.log(CHANNEL_NOISE_FLOOR + start_noise).mean()
        return mean, sd
