"""A GPDM's joint density as a function of one vector."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.gpdm.kernels.banded import (
    dynamics_band,
    mapping_band,
    mapping_slopes,
    transition_slopes,
)
from bayesmotion.gpdm.kernels.density import (
    DYNAMICS,
    MAPPING,
    FactorValue,
    GPDMDensity,
    log_normal,
)
from bayesmotion.gpdm.priors import GPDMPriors
from bayesmotion.inference.threads import run_pair

_FRAMES_FOR_THREADS = 2000  # from this many frames, the two factors run on a thread each


@dataclass(frozen=True)
class GPDMPosterior:
    """The joint log density as a function of one vector: latents, dynamics, then mapping."""

    density: GPDMDensity
    prior_mean: Floats
    prior_sd: Floats

    @classmethod
    def of(cls, density: GPDMDensity, priors: GPDMPriors) -> "GPDMPosterior":
        """Join `density` and `priors`."""
        mean, sd = np.hstack(
            [priors.dynamics(), priors.mapping(density.start.size, density.start_noise)]
        )
        return cls(density, mean, sd)

    def split(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        """The latents, the dynamics' logarithms and the mapping's, under any leading axes."""
        start = self.density.start
        latent, logs = point[..., : start.size], point[..., start.size :]
        latent = latent.reshape(point.shape[:-1] + start.shape)
        return latent, logs[..., : len(DYNAMICS)], logs[..., len(DYNAMICS) :]

    def start(self) -> Floats:
        """The principal components, with the noise that a linear mapping from them leaves."""
        point = np.concatenate([self.density.start.ravel(), self.prior_mean])
        self.split(point)[2][len(MAPPING) :] = np.log(self.density.start_noise)
        return point

    def side_by_side[R](self, first: Callable[[], R], second: Callable[[], R]) -> tuple[R, R]:
        """Both results, from a thread each if there are enough frames to repay that."""
        if len(self.density.start) < _FRAMES_FOR_THREADS:
            return first(), second()
        return run_pair(first, second)

    def terms(self, point: Floats) -> tuple[FactorValue, FactorValue]:
        """The dynamics' factor and the mapping's."""
        latent, dynamics, mapping = self.split(point)
        return self.side_by_side(
            partial(self.density.dynamics, latent, dynamics),
            partial(self.density.mapping, latent, mapping),
        )

    def __call__(self, point: Floats) -> tuple[float, Floats]:
        """The log density and its gradient."""
        latent = self.split(point)[0]
        try:
            of_dynamics, of_mapping = self.terms(point)
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros_like(point)
        prior, d_prior = log_normal(point[latent.size :] - self.prior_mean, self.prior_sd)
        d_latent = of_dynamics.d_latent + of_mapping.d_latent
        d_logs = np.concatenate([of_dynamics.d_logs, of_mapping.d_logs]) + d_prior
        value = of_dynamics.log_density + of_mapping.log_density + prior
        return value, np.concatenate([d_latent.ravel(), d_logs])

    def bands(self, point: Floats) -> tuple[Floats, Floats]:
        """The latents' banded precision from the dynamics, and from the channels."""
        latent, dynamics, mapping = self.split(point)
        density, (transition, channels) = self.density, self.terms(point)
        steps = transition_slopes(density.dynamics, latent, dynamics, transition.function)
        slopes = mapping_slopes(density.mapping, latent, mapping, channels.function)
        return dynamics_band(density.dynamics, steps), mapping_band(slopes)
