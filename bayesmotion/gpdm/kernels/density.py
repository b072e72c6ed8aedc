"""The density of a Gaussian process dynamical model (GPDM), and its gradient.

The unknowns are the latent positions `(frame, latent)` and two vectors of logarithms: those of the
dynamics, in the order of `DYNAMICS`, and those of the mapping to the channels, in the order of
`MAPPING` with one noise term per channel at the end. Every prior on them is Normal, so they need no
transformation. The density is unchanged by any rotation or reflection of the latents.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesmotion.arrays import Floats, Integers
from bayesmotion.gpdm.kernels.gaussian_process import PosteriorMean, Targets, gp_likelihood
from bayesmotion.gpdm.kernels.start import averaging_matrix, cluster_labels, initial_latents
from bayesmotion.gpdm.priors import CHANNEL_NOISE_FLOOR, PROCESS_NOISE_FLOOR

DYNAMICS = ("amplitude", "lengthscale_1", "lengthscale_2", "linear_1", "linear_2", "process_noise")
MAPPING = ("amplitude", "lengthscale")

# A noise-free recording would make the prediction error and the step 0, so they are at least this.
SMALLEST_STEP = 2e-3


class FactorValue(NamedTuple):
    """One factor of the density, with its gradient and the function that it learnt."""

    log_density: float
    d_latent: Floats
    d_logs: Floats
    function: PosteriorMean


@dataclass(frozen=True)
class ChannelMapping:
    """The factor `p(channels | latent, logs)`."""

    values: Floats  # (frame, channel), standardised, with NaN in gaps
    clusters: Integers  # the inducing point that each frame is averaged into; empty if exact

    @cached_property
    def targets(self) -> Targets:
        return Targets.of(self.values)

    @cached_property
    def _averaging(self) -> sparse.csc_array | None:
        return averaging_matrix(self.clusters) if len(self.clusters) else None

    @staticmethod
    def noise(logs: Floats) -> Floats:
        """Each channel's noise SD."""
        return CHANNEL_NOISE_FLOOR + np.exp(logs[..., len(MAPPING) :])

    def __call__(self, latent: Floats, logs: Floats) -> FactorValue:
        amplitude, lengthscale = np.exp(logs[: len(MAPPING)])
        inputs, noise = latent / lengthscale, self.noise(logs)
        gp = gp_likelihood(inputs, inputs[:, :0], amplitude, noise, self.targets, self._averaging)
        d_kernel = [gp.d_log_amplitude, -np.vdot(gp.d_inputs, inputs)]
        d_logs = np.concatenate([d_kernel, gp.d_log_noise * (1 - CHANNEL_NOISE_FLOOR / noise)])
        return FactorValue(gp.log_density, gp.d_inputs / lengthscale, d_logs, gp.function)


@dataclass(frozen=True)
class LatentDynamics:
    """The factor `p(latent | logs)`: how trials begin, and every transition inside them."""

    time: Integers  # each frame's position in its trial
    persistence: Floats  # prior mean of the linear dynamics: a weight for each lag
    step_sd: float  # of the step from a trial's first frame to its second
    prediction_error: float  # of the principal components under `persistence`
    clusters: Integers  # the inducing point that each transition is averaged into; empty if exact

    @cached_property
    def frames(self) -> tuple[Integers, Integers, Integers]:
        """The frames that come first in their trial, second, and later."""
        first, second, later = (np.flatnonzero(np.minimum(self.time, 2) == t) for t in range(3))
        return first, second, later

    @cached_property
    def triples(self) -> Integers:
        """`(transition, 3)`: the frame that it leads to, and the two before that."""
        return self.frames[2][:, None] - np.arange(3)

    @cached_property
    def _summing(self) -> sparse.csc_array:
        """Adds values at `triples` into their frames."""
        n = self.triples.size
        entries = (np.ones(n), self.triples.ravel(), np.arange(n + 1))
        return sparse.csc_array(entries, shape=(len(self.time), n))

    @cached_property
    def _averaging(self) -> sparse.csc_array | None:
        return averaging_matrix(self.clusters) if len(self.clusters) else None

    def noise(self, logs: Floats) -> Floats:
        """The SD of the process noise."""
        return self.prediction_error * (PROCESS_NOISE_FLOOR + np.exp(logs[..., -1]))

    def prior_transition(self, n_latent: int) -> Floats:
        """The prior mean of the next frame, as a matrix that multiplies `lagged` frames."""
        return np.vstack([weight * np.eye(n_latent) for weight in self.persistence])

    def __call__(self, latent: Floats, logs: Floats) -> FactorValue:
        d, scales = latent.shape[1], np.exp(logs)
        noise = np.full(d, self.noise(logs))
        # The GP's inputs, linear features and targets are linear maps of three frames in a row.
        triples, identity = latent.take(self.triples, axis=0).reshape(-1, 3 * d), np.eye(3 * d)
        to_inputs = identity[:, d:] / scales[1:3].repeat(d)
        to_linear = identity[:, d:] * scales[3:5].repeat(d)
        to_targets = identity[:, :d] - identity[:, d:] @ self.prior_transition(d)
        inputs, linear = triples @ to_inputs, triples @ to_linear
        innovation = Targets.of(triples @ to_targets)
        gp = gp_likelihood(inputs, linear, scales[0], noise, innovation, self._averaging)
        assert gp.d_targets is not None

        d_triples = gp.d_inputs @ to_inputs.T
        d_triples += gp.d_linear @ to_linear.T
        d_triples += gp.d_targets @ to_targets.T
        d_latent = self._summing @ d_triples.reshape(-1, d)
        d_logs = np.empty(len(DYNAMICS))
        d_logs[0] = gp.d_log_amplitude
        d_logs[1:3] = -(gp.d_inputs.T @ inputs).diagonal().reshape(2, d).sum(axis=1)
        d_logs[3:5] = (gp.d_linear.T @ linear).diagonal().reshape(2, d).sum(axis=1)
        d_logs[5] = gp.d_log_noise.sum() * self.prediction_error * scales[5] / noise[0]

        initial = self.initial_density(latent, d_latent)
        return FactorValue(gp.log_density + initial, d_latent, d_logs, gp.function)

    def initial_density(self, latent: Floats, d_latent: Floats) -> float:
        """The log density of each trial's first two frames. Its gradient is added to `d_latent`."""
        first, second, _ = self.frames
        origin, d_origin = log_normal(latent[first], 1.0)
        step, d_step = log_normal(latent[second] - latent[second - 1], self.step_sd)
        d_latent[first] += d_origin
        d_latent[second] += d_step
        d_latent[second - 1] -= d_step
        return origin + step


@dataclass(frozen=True)
class GPDMDensity:
    """A GPDM's two factors for one data set, and the principal components that scale them."""

    dynamics: LatentDynamics
    mapping: ChannelMapping
    start: Floats  # principal components (frame, latent)
    start_noise: Floats  # the SD that a linear mapping from them leaves in each channel

    @classmethod
    def of(cls, sequences: list[Floats], n_latent: int, n_inducing: int | None) -> "GPDMDensity":
        """Set up for standardised `(time, channel)` arrays.

        Each inducing point is the mean latent position of a fixed group of frames. It moves with
        them, so it adds no unknown and keeps the rotational symmetry. A GP is exact if `n_inducing`
        is None or at least its number of rows.
        """
        time = np.concatenate([np.arange(len(sequence)) for sequence in sequences])
        moved, later = np.flatnonzero(time >= 1), np.flatnonzero(time >= 2)
        if len(later) == 0:
            raise ValueError("a GPDM's second-order dynamics need a trial of at least 3 frames")
        start = initial_latents(sequences, n_latent)
        lags = np.stack([start[later - 1].ravel(), start[later - 2].ravel()], axis=1)
        persistence = np.linalg.lstsq(lags, start[later].ravel())[0]

        def size(values: Floats) -> float:
            return max(float(np.sqrt(np.mean(values**2))), SMALLEST_STEP)

        def clusters(points: Floats) -> Integers:
            if n_inducing is None or n_inducing >= len(points):
                return np.empty(0, dtype=np.int64)
            return cluster_labels(points, n_inducing)

        dynamics = LatentDynamics(
            time,
            persistence,
            size(start[moved] - start[moved - 1]),
            size(start[later].ravel() - lags @ persistence),
            clusters(lagged(start, later)),
        )
        mapping = ChannelMapping(np.concatenate(sequences), clusters(start))
        return cls(dynamics, mapping, start, _residual_sd(start, mapping.targets))


def lagged(latent: Floats, frames: Integers) -> Floats:
    """The dynamics' inputs for `frames`: the frame before each, beside the one before that."""
    return np.hstack([latent.take(frames - lag, axis=0) for lag in (1, 2)])


def log_normal(deviation: Floats, sd: Floats | float) -> tuple[float, Floats]:
    """The summed log density of independent `Normal(0, sd)` values, and its gradient."""
    z = deviation / sd
    return float(-(0.5 * z**2 + np.log(np.sqrt(2 * np.pi) * sd)).sum()), -z / sd


def _residual_sd(scores: Floats, channels: Targets) -> Floats:
    explained = np.zeros_like(channels.squares)
    for columns, missing in channels.groups:
        seen = scores.copy()
        seen[missing] = 0
        moments = seen.T @ channels.values[:, columns]
        explained[columns] = (moments * np.linalg.lstsq(seen.T @ seen, moments)[0]).sum(axis=0)
    # One more frame, left wholly unexplained, keeps the SD of a perfect fit above zero.
    return np.sqrt((channels.squares - explained + 1) / (channels.counts + 1))
