"""The density of a Gaussian process dynamical model (GPDM), and its gradient.

The unknowns are the latent positions `(frame, latent)` and two vectors of logarithms: those of the
dynamics, in the order of `DYNAMICS`, and those of the mapping to the channels, in the order of
`MAPPING` with one noise term per channel at the end. Every prior on them is Normal, so the space is
unconstrained as it stands. The density is unchanged by any rotation or reflection of the latents.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesmotion.numerics.compiled import Floats, Integers
from bayesmotion.numerics.gaussian_process import PosteriorMean, Targets, regress
from bayesmotion.numerics.gpdm_start import cluster_averaging, principal_scores

DYNAMICS = ("amplitude", "lengthscale_1", "lengthscale_2", "linear_1", "linear_2", "process_noise")
MAPPING = ("amplitude", "lengthscale")

# The latents can copy a channel exactly, which would send its noise to zero. No channel is trusted
# beyond this share of its SD.
CHANNEL_NOISE_FLOOR = 0.02
# Likewise the latents can follow the dynamics exactly. The process noise stays above this share of
# the principal components' own prediction error, a yardstick that suits any frame rate.
PROCESS_NOISE_FLOOR = 0.5
# The least prediction error and step that the yardstick may report, for noise-free recordings.
SMALLEST_STEP = 2e-3
# Shrinking the latents and the length scales together fits the channels equally well and flatters
# the dynamics by up to 1 nat per latent value and e-fold. A Normal factor on the log of the
# latents' spread, with this precision per value, holds the spread within about 1/20 of 1.
SPREAD_PRECISION = 20.0


@dataclass(frozen=True)
class GPDMPriors:
    """Log-normal priors, each as `(median, SD of the logarithm)`.

    Channels have SD 1 and latents a spread of 1. Amplitudes are ratios to the noise SD.

    Attributes
    ----------
    amplitude, lengthscale
        The mapping's RBF kernel: a signal well above the noise, which bends on the scale of the
        whole movement.
    channel_noise
        Each channel's noise SD above its floor.
    dynamics_amplitude, dynamics_lengthscale, dynamics_linear
        The dynamics' RBF and linear kernels, for both lags.
    process_noise
        The process noise above its floor, relative to the principal components' prediction error.
    """

    amplitude: tuple[float, float] = (5.0, 1.0)
    lengthscale: tuple[float, float] = (2.0, 0.5)
    channel_noise: tuple[float, float] = (0.2, 1.5)
    dynamics_amplitude: tuple[float, float] = (1.0, 1.0)
    dynamics_lengthscale: tuple[float, float] = (2.0, 0.5)
    dynamics_linear: tuple[float, float] = (1.0, 1.5)
    process_noise: tuple[float, float] = (0.7, 1.0)

    def __post_init__(self) -> None:
        for name, pair in vars(self).items():
            if np.shape(pair) != (2,) or not all(0 < value < np.inf for value in pair):
                raise ValueError(
                    f"the prior {name} must be a positive (median, log SD), not {pair}"
                )

    def dynamics(self) -> tuple[Floats, Floats]:
        """Mean and SD of the dynamics' logarithms."""
        lags = [self.dynamics_lengthscale] * 2 + [self.dynamics_linear] * 2
        median, sd = np.array([self.dynamics_amplitude, *lags, self.process_noise]).T
        return np.log(median), sd

    def mapping(self, n_channels: int) -> tuple[Floats, Floats]:
        """Mean and SD of the mapping's logarithms."""
        pairs = [self.amplitude, self.lengthscale] + [self.channel_noise] * n_channels
        median, sd = np.array(pairs).T
        return np.log(median), sd


class Term(NamedTuple):
    """One factor of the density, with its gradient and the function that it learnt."""

    log_density: float
    d_latent: Floats
    d_logs: Floats
    function: PosteriorMean


@dataclass(frozen=True)
class GPDMDensity:
    """A GPDM's two factors for one data set, and the constants that they take from it."""

    channels: Targets
    start: Floats  # principal components (frame, latent)
    first: Integers  # each trial's first frame
    second: Integers
    later: Integers  # frames with two before them in the same trial
    persistence: Floats  # prior mean of the linear dynamics: a weight for each lag
    step_sd: float  # of the step from a trial's first frame to its second
    prediction_error: float  # of the principal components under `persistence`
    mapping_averaging: sparse.csr_array | None  # None where the GP is exact
    dynamics_averaging: sparse.csr_array | None

    @classmethod
    def of(cls, sequences: list[Floats], n_latent: int, n_inducing: int | None) -> "GPDMDensity":
        """Set up for standardised `(time, channel)` arrays.

        Each inducing point is the mean latent position of a fixed group of frames. It moves with
        them, so it adds no unknown and keeps the rotational symmetry. A GP is exact if `n_inducing`
        is None or at least its number of rows.
        """
        time = np.concatenate([np.arange(len(sequence)) for sequence in sequences])
        later = np.flatnonzero(time >= 2)
        if len(later) == 0:
            raise ValueError("second-order dynamics need a trial of at least 3 frames")
        start = principal_scores(sequences, n_latent)
        lags = np.stack([start[later - 1].ravel(), start[later - 2].ravel()], axis=1)
        persistence = np.linalg.lstsq(lags, start[later].ravel())[0]
        moved = np.flatnonzero(time >= 1)

        def size(values: Floats) -> float:
            return max(float(np.sqrt(np.mean(values**2))), SMALLEST_STEP)

        def averaging(points: Floats) -> sparse.csr_array | None:
            if n_inducing is None or n_inducing >= len(points):
                return None
            return cluster_averaging(points, n_inducing)

        return cls(
            Targets.of(np.concatenate(sequences)),
            start,
            np.flatnonzero(time == 0),
            np.flatnonzero(time == 1),
            later,
            persistence,
            size(start[moved] - start[moved - 1]),
            size(start[later].ravel() - lags @ persistence),
            averaging(start),
            averaging(np.hstack([start[later - 1], start[later - 2]])),
        )

    def channel_noise(self, mapping: Floats) -> Floats:
        """Each channel's noise SD."""
        return CHANNEL_NOISE_FLOOR + np.exp(mapping[..., len(MAPPING) :])

    def process_noise(self, dynamics: Floats) -> Floats:
        """The SD of the process noise."""
        return self.prediction_error * (PROCESS_NOISE_FLOOR + np.exp(dynamics[..., -1]))

    def lagged(self, latent: Floats) -> Floats:
        """The dynamics' inputs `(transition, 2 * latent)`: the last frame, then the one before."""
        return np.hstack([latent.take(self.later - lag, axis=0) for lag in (1, 2)])

    def log_likelihood(self, latent: Floats, mapping: Floats) -> Term:
        """`log p(channels | latent, mapping)`."""
        amplitude, lengthscale = np.exp(mapping[: len(MAPPING)])
        inputs, noise = latent / lengthscale, self.channel_noise(mapping)
        gp = regress(inputs, inputs[:, :0], amplitude, noise, self.channels, self.mapping_averaging)
        d_kernel = [gp.d_log_amplitude, -np.vdot(gp.d_inputs, inputs)]
        d_logs = np.concatenate([d_kernel, gp.d_log_noise * (1 - CHANNEL_NOISE_FLOOR / noise)])
        return Term(gp.log_density, gp.d_inputs / lengthscale, d_logs, gp.function)

    def log_dynamics(self, latent: Floats, dynamics: Floats) -> Term:
        """`log p(latent | dynamics)`: how trials begin, and every transition inside them."""
        d = latent.shape[1]
        scales = np.exp(dynamics)
        lengthscale, linear_sd = scales[1:3].repeat(d), scales[3:5].repeat(d)
        noise = np.full(d, self.process_noise(dynamics))
        lagged = self.lagged(latent)
        carry = np.vstack([weight * np.eye(d) for weight in self.persistence])
        innovation = Targets.of(latent.take(self.later, axis=0) - lagged @ carry)
        inputs, linear = lagged / lengthscale, lagged * linear_sd
        gp = regress(inputs, linear, scales[0], noise, innovation, self.dynamics_averaging)
        assert gp.d_targets is not None

        d_lagged = gp.d_inputs / lengthscale + gp.d_linear * linear_sd - gp.d_targets @ carry.T
        # On a grid of all frames, lags are shifted slices, which is faster than three scatters.
        by_frame = np.zeros((len(latent), 3 * d))
        by_frame[self.later] = np.hstack([gp.d_targets, d_lagged])
        d_latent = by_frame[:, :d].copy()
        d_latent[:-1] += by_frame[1:, d : 2 * d]
        d_latent[:-2] += by_frame[2:, 2 * d :]
        d_logs = np.empty(len(DYNAMICS))
        d_logs[0] = gp.d_log_amplitude
        d_logs[1:3] = -np.einsum("nk,nk->k", gp.d_inputs, inputs).reshape(2, d).sum(axis=1)
        d_logs[3:5] = np.einsum("nk,nk->k", gp.d_linear, linear).reshape(2, d).sum(axis=1)
        d_logs[5] = gp.d_log_noise.sum() * self.prediction_error * scales[5] / noise[0]

        origin, d_origin = log_normal(latent[self.first], 1.0)
        step, d_step = log_normal(latent[self.second] - latent[self.second - 1], self.step_sd)
        d_latent[self.first] += d_origin
        d_latent[self.second] += d_step
        d_latent[self.second - 1] -= d_step
        return Term(gp.log_density + origin + step, d_latent, d_logs, gp.function)


def log_spread_factor(latent: Floats) -> tuple[float, Floats]:
    """The log of the factor that holds the latents' spread near 1, and its gradient."""
    centred = latent - np.ones(len(latent)) @ latent / len(latent)
    squares = np.vdot(centred, centred)
    log_spread = 0.5 * np.log(squares / latent.size)
    value, slope = log_normal(log_spread, (SPREAD_PRECISION * latent.size) ** -0.5)
    return value, centred * (slope / squares)


def log_normal(deviation: Floats, sd: Floats | float) -> tuple[float, Floats]:
    """The summed log density of independent `Normal(0, sd)` values, and its gradient."""
    z = deviation / sd
    return float(-(0.5 * z**2 + np.log(np.sqrt(2 * np.pi) * sd)).sum()), -z / sd
