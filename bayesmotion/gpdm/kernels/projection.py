"""The latent path of a new trial under a fitted GPDM, which the trial does not change."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.gpdm.kernels.banded import (
    BandFactor,
    band_cholesky,
    dynamics_band,
    frame_covariances,
    transition_slopes,
)
from bayesmotion.gpdm.kernels.density import LatentDynamics, lagged
from bayesmotion.gpdm.kernels.fit import TOLERANCE
from bayesmotion.gpdm.kernels.prediction import LearntGPDM
from bayesmotion.gpdm.kernels.start import interpolate
from bayesmotion.inference.laplace import laplace_log_evidence
from bayesmotion.inference.lbfgs import Preconditioner, maximise

_MAX_ITERATIONS = 1000
_CANDIDATES = 1000  # fitted frames among which a new frame looks for its nearest
_RIDGE = 1e-2  # of the linear start, on channels of variance 1


class Projection(NamedTuple):
    """A trial's most probable path."""

    latent: Floats  # (frame, latent)
    covariance: Floats  # (frame, latent, latent), given the two functions
    log_likelihood: float  # of the channels, with the path integrated out by Laplace's method
    converged: bool


@dataclass(frozen=True)
class NewTrial:
    """The density of one trial's path, in which each frame and step is predicted on its own."""

    learnt: LearntGPDM
    values: Floats  # (frame, channel), standardised, with NaN in gaps

    @cached_property
    def _dynamics(self) -> LatentDynamics:
        return replace(self.learnt.dynamics, time=np.arange(len(self.values)))

    def __call__(self, flat: Floats) -> tuple[float, Floats]:
        """The joint log density of the path and the channels, and its gradient."""
        latent = flat.reshape(len(self.values), -1)
        d = latent.shape[1]
        past, transition_mean = (
            lagged(latent, self._dynamics.frames[2]),
            self._dynamics.prior_transition(d),
        )
        of_dynamics = self.learnt.transition.score(past, latent[2:] - past @ transition_mean)
        of_mapping = self.learnt.mapping.score(latent, self.values)
        gradient, d_past = (
            of_mapping.d_inputs,
            of_dynamics.d_inputs - of_dynamics.d_targets @ transition_mean.T,
        )
        gradient[2:] += of_dynamics.d_targets
        gradient[1:-1] += d_past[:, :d]
        gradient[:-2] += d_past[:, d:]
        initial = self._dynamics.initial_density(latent, gradient)
        return of_dynamics.log_density + of_mapping.log_density + initial, gradient.ravel()

    def band(self, flat: Floats) -> Floats:
        """The path's Gauss-Newton precision, with each value and step at its predictive SD."""
        learnt, latent = self.learnt, flat.reshape(len(self.values), -1)
        mapping, transition = learnt.mapping, learnt.transition
        variance = transition.moments(lagged(latent, self._dynamics.frames[2]))[1]
        spread = np.sqrt(1 + variance / transition.noise**2).T
        logs = learnt.posterior.split(learnt.point)[1]
        steps = transition_slopes(self._dynamics, latent, logs, transition.function)
        band = dynamics_band(self._dynamics, steps / spread)
        weights = ~np.isnan(self.values) / (mapping.moments(latent)[1] + mapping.noise**2)
        slopes = mapping.slopes(latent)
        seen = (slopes * weights[:, :, None]).mT @ slopes
        for i, j in zip(*np.tril_indices(latent.shape[1]), strict=True):
            band[i - j, :, j] += seen[:, i, j]
        return band

    def precondition(self, flat: Floats) -> Preconditioner:
        """The inverse of `band`."""
        return BandFactor(self.band(flat)).solve


class Projector:
    """Finds the most probable latent path of a new trial, from two starts.

    One start is each frame's nearest fitted frame, which copes with a strongly curved mapping. The
    other is a linear map of the channels, which stays smooth where the first would jump.
    """

    def __init__(self, learnt: LearntGPDM) -> None:
        self.learnt = learnt
        self._candidates = learnt.latent[:: -(-len(learnt.latent) // _CANDIDATES)]
        self._poses = learnt.mapping.moments(self._candidates)[0]
        design = np.c_[self._poses, np.ones(len(self._poses))]
        moments = design.T @ design + _RIDGE * len(design) * np.eye(design.shape[1])
        self._linear = np.linalg.solve(moments, design.T @ self._candidates)

    def __call__(self, values: Floats, start: Floats | None = None) -> Projection:
        """Project standardised `(frame, channel)` values, from `start` alone if it is given."""
        trial = NewTrial(self.learnt, values)
        optima = [
            maximise(
                trial,
                x.ravel(),
                trial.precondition,
                max_iterations=_MAX_ITERATIONS,
                tolerance=TOLERANCE,
            )
            for x in (self._starts(values) if start is None else [start])
        ]
        best = max(optima, key=lambda optimum: optimum.value)
        band = trial.band(best.point)
        log_determinant = 2 * np.log(band_cholesky(band)[0]).sum()
        log_likelihood = laplace_log_evidence(best.value, log_determinant, len(best.point))
        latent = best.point.reshape(len(values), -1)
        return Projection(latent, frame_covariances(band), log_likelihood, best.converged)

    def _starts(self, values: Floats) -> list[Floats]:
        filled = interpolate(values)
        weights = ~np.isnan(filled[0]) / self.learnt.mapping.noise**2
        closeness = np.nan_to_num(filled) * weights @ self._poses.T - self._poses**2 @ weights / 2
        nearest = closeness.argmax(axis=1)
        filled = np.where(np.isnan(filled), self._poses[nearest], filled)
        return [self._candidates[nearest], filled @ self._linear[:-1] + self._linear[-1]]
