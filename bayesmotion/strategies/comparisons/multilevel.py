"""A regression whose coefficients vary between people, by nested Laplace approximations.

Person `s` has the `(column, contrast)` coefficients `coefficient + scale * deviation[s]`. The joint
mode of such a model sends its scales to zero or infinity. So the coefficients and deviations are
integrated out for each of many values of the few scales, and those values are weighed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.linalg import helmert
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import softmax, stdtrit
from scipy.stats import qmc

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.threads import stop_if_cancelled

# Priors, in log odds between any two strategies or in SDs of a latent variable.
COEFFICIENT_SD = 2.5  # odds ratios up to about 100 are plausible, and separation stays finite
SCALE_SD = {  # of half-normals
    "subject_sd": 2.0,  # some people nearly always make the same choice
    "slope_sd": 0.5,  # people differ less in their response than in their habit
    "noise_sd": 1.0,  # the outcome is standardised
}

_POINTS = 128  # values of the scales
_TAILS = 4  # degrees of freedom of the Student's t that proposes their logarithms
_PROBES = 16  # pairs of opposite draws, that move each Gaussian from the mode to the mean
_SHIFTS = 2  # such moves
_NEWTON_STEPS, _TOLERANCE = 100, 1e-6
_LARGEST = 300  # log odds, whose exponential is still finite


class Response(Protocol):
    """A likelihood of each trial's `(..., trial, contrast)` predictor."""

    @property
    def n_contrasts(self) -> int:
        """The length of the predictor."""

    def density(self, predictor: Floats, noise: float) -> tuple[Floats, Floats]:
        """Each trial's log-likelihood, and its gradient."""

    def information(self, predictor: Floats, noise: float) -> tuple[Floats, Floats]:
        """Each trial's negative Hessian, and a stand-in for it that is never indefinite."""


@dataclass(frozen=True)
class Choice:
    """A strategy that is chosen by a softmax, and is seen only through the trial's movement."""

    evidence: Floats  # (trial, strategy): the likelihood of the movement, up to a factor

    @property
    def n_contrasts(self) -> int:
        return self.evidence.shape[1] - 1

    @cached_property
    def basis(self) -> Floats:
        """`(contrast, strategy)`, such that every pair of strategies has the same prior."""
        return helmert(self.evidence.shape[1]) / np.sqrt(2)

    def shares(self, predictor: Floats) -> Floats:
        """The probability of choosing each strategy."""
        odds = np.exp(np.clip(predictor @ self.basis, -_LARGEST, _LARGEST))
        return odds / np.einsum("...k->...", odds)[..., None]

    def density(self, predictor: Floats, noise: float) -> tuple[Floats, Floats]:
        shares = self.shares(predictor)
        joint = shares * self.evidence
        total = np.maximum(np.einsum("...k->...", joint)[..., None], 1e-300)
        return np.log(total[..., 0]), (joint / total - shares) @ self.basis.T

    def information(self, predictor: Floats, noise: float) -> tuple[Floats, Floats]:
        squares = np.einsum("ak,bk->kab", self.basis, self.basis)

        def covariance(weights: Floats) -> Floats:
            mean = weights @ self.basis.T
            return np.tensordot(weights, squares, 1) - mean[..., None, :] * mean[..., None]

        shares = self.shares(predictor)
        joint, if_seen = shares * self.evidence, covariance(shares)
        return if_seen - covariance(joint / np.einsum("...k->...", joint)[..., None]), if_seen


@dataclass(frozen=True)
class Score:
    """A normal outcome that is measured with a known error."""

    value: Floats
    error: Floats
    n_contrasts: int = 1

    def density(self, predictor: Floats, noise: float) -> tuple[Floats, Floats]:
        variance, residual = noise**2 + self.error**2, self.value - predictor[..., 0]
        log_density = -(np.log(2 * np.pi * variance) + residual**2 / variance) / 2
        return log_density, (residual / variance)[..., None]

    def information(self, predictor: Floats, noise: float) -> tuple[Floats, Floats]:
        precision = np.ones_like(predictor)[..., None] / (noise**2 + self.error[:, None, None] ** 2)
        return precision, precision


@dataclass(frozen=True)
class Multilevel:
    """The model. A *state* is `(..., 1 + person, column, contrast)`: coefficients, deviations."""

    design: Floats  # (trial, column)
    people: Integers
    varies: dict[str, Floats]  # for each scale in the model, the columns that it applies to
    outcome: Response

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        """Of a state."""
        return 2 + int(self.people.max()), self.design.shape[1], self.outcome.n_contrasts

    @cached_property
    def _spread_out(self) -> csr_array:
        """`(trial, person * column)`: the design, with each trial in its person's columns."""
        n_trials, n_columns = self.design.shape
        columns = self.people[:, None] * n_columns + np.arange(n_columns)
        starts = np.arange(n_trials + 1) * n_columns
        return csr_array((self.design.ravel(), columns.ravel(), starts))

    def own(self, state: Floats, scales: Floats) -> Floats:
        """Each person's `(..., person, column, contrast)` coefficients."""
        return state[..., :1, :, :] + self._scale(scales)[..., None, :, None] * state[..., 1:, :, :]

    def predictor(self, own: Floats) -> Floats:
        """`(draw, trial, contrast)` from `(draw, person, column, contrast)`."""
        flat = own.transpose(1, 2, 0, 3).reshape(-1, len(own) * self.shape[2])
        return (self._spread_out @ flat).reshape(-1, len(own), self.shape[2]).transpose(1, 0, 2)

    def noise(self, scales: Floats) -> float:
        """The outcome's own scale, if it has one."""
        return float(dict(zip(self.varies, scales, strict=True)).get("noise_sd", 0.0))

    def log_density(self, states: Floats, scales: Floats) -> tuple[Floats, Floats]:
        """Of each of several states given the scales, up to a constant, and its gradient."""
        predictor = self.predictor(self.own(states, scales))
        values, slopes = self.outcome.density(predictor, self.noise(scales))
        pull = self._spread_out.T @ slopes.transpose(1, 0, 2).reshape(len(self.design), -1)
        pull = pull.reshape(-1, self.shape[1], len(states), self.shape[2]).transpose(2, 0, 1, 3)
        prior = -states
        prior[:, 0] /= COEFFICIENT_SD**2
        gradient = np.concatenate([pull.sum(1)[:, None], self._scale(scales)[:, None] * pull], 1)
        return values.sum(axis=1) + (prior * states).sum(axis=(1, 2, 3)) / 2, gradient + prior

    def log_prior(self, scales: Floats) -> float:
        """Of the scales, up to a constant."""
        return -float(((scales / [SCALE_SD[name] for name in self.varies]) ** 2).sum()) / 2

    def conditional(self, scales: Floats, start: Floats) -> "Gaussian":
        """The Laplace approximation given the scales, by Newton's method."""
        state = start
        (value,), (gradient,) = self.log_density(state[None], scales)
        for _ in range(_NEWTON_STEPS):
            predictor = self.predictor(self.own(state[None], scales))[0]
            exact, stand_in = self.outcome.information(predictor, self.noise(scales))
            try:
                gaussian = self._gaussian(state, value, exact, scales)
            except np.linalg.LinAlgError:  # far from the mode, with uncertain memberships
                gaussian = self._gaussian(state, -np.inf, stand_in, scales)
            step = gaussian.solve(gradient)
            if (step * gradient).sum() < _TOLERANCE:
                break
            while (trial := self.log_density((state + step)[None], scales))[0][0] < value - 1e-9:
                step = step / 2
            state, ((value,), (gradient,)) = state + step, trial
        return gaussian

    def sample(
        self, n_draws: int, rng: np.random.Generator, advance: Callable[[float], None]
    ) -> tuple[Floats, Floats, float]:
        """Draws of the state and of the scales, and the effective number of the scales' values."""
        latest = self.conditional(np.ones(len(self.varies)), np.zeros(self.shape))

        def marginal(log_scales: Floats) -> float:
            nonlocal latest
            stop_if_cancelled()
            scales = np.exp(log_scales)
            latest = self.conditional(scales, latest.mode)
            return latest.log_volume + self.log_prior(scales) + log_scales.sum()

        points, log_weights = _proposals(marginal, len(self.varies), rng)
        gaussians = []
        for i, point in enumerate(points):
            log_weights[i] += marginal(point)
            gaussians.append(latest)
            advance(1 / len(points))
        weights = softmax(log_weights)
        chosen = np.searchsorted(weights.cumsum(), (np.arange(n_draws) + 0.5) / n_draws)
        states = []
        for i, count in zip(*np.unique(chosen, return_counts=True), strict=True):
            gaussian = self._matched(gaussians[i], np.exp(points[i]), rng)
            states.append(gaussian.mode + gaussian.deviations(count, rng))
        order = rng.permutation(n_draws)
        return np.concatenate(states)[order], np.exp(points[chosen])[order], 1 / (weights @ weights)

    def _matched(
        self, gaussian: "Gaussian", scales: Floats, rng: np.random.Generator
    ) -> "Gaussian":
        """Move from the mode of a skewed density toward its mean and covariance.

        Over the density itself, the gradient averages zero and the Hessian the precision.
        """
        for _ in range(_SHIFTS):
            probes = gaussian.deviations(_PROBES, rng)
            probes = np.concatenate([probes, -probes])
            gradients = self.log_density(gaussian.mode + probes, scales)[1]
            mean = gaussian.mode + gaussian.solve(gradients.mean(axis=0))
            predictors = self.predictor(self.own(mean + probes, scales))
            weight = self.outcome.information(predictors, self.noise(scales))[0].mean(axis=0)
            try:
                gaussian = self._gaussian(mean, np.nan, weight, scales)
            except np.linalg.LinAlgError:  # the mode's curvature stands
                gaussian = replace(gaussian, mode=mean)
        return gaussian

    def _scale(self, scales: Floats) -> Floats:
        return scales @ np.reshape(list(self.varies.values()), (-1, self.shape[1]))

    def _gaussian(self, state: Floats, value: float, weight: Floats, scales: Floats) -> "Gaussian":
        _, n_columns, n_contrasts = self.shape
        size = n_columns * n_contrasts
        terms = (weight[:, :, None] * self.design[:, None, :, None]).reshape(len(weight), -1)
        each = (self._spread_out.T @ terms).reshape(-1, size, size)
        scale = np.repeat(self._scale(scales), n_contrasts)
        lower = np.linalg.cholesky(scale[:, None] * each * scale + np.eye(size))
        within = np.linalg.inv(lower)
        coupling = within @ (scale[:, None] * each)
        shared = (each - coupling.mT @ coupling).sum(axis=0) + np.eye(size) / COEFFICIENT_SD**2
        between = np.linalg.inv(np.linalg.cholesky(shared))
        log_volume = value + np.log(np.einsum("sii->si", within)).sum()
        return Gaussian(
            state, log_volume + np.log(np.diag(between)).sum(), between, within, coupling
        )


@dataclass(frozen=True)
class Gaussian:
    """A Gaussian over states. People are independent given the coefficients, so cost is linear."""

    mode: Floats
    log_volume: float
    between: Floats  # inverse Cholesky factor of the coefficients' marginal precision
    within: Floats  # (person, ...) the same for each person's deviations, given the coefficients
    coupling: Floats

    def _colour(self, white: Floats) -> Floats:
        shared = white[..., :1, :] @ self.between
        own = np.vecmat(white[..., 1:, :] - np.matvec(self.coupling, shared), self.within)
        return np.concatenate([shared, own], axis=-2).reshape(*white.shape[:-2], *self.mode.shape)

    def deviations(self, n_draws: int, rng: np.random.Generator) -> Floats:
        """Draws around zero."""
        return self._colour(rng.standard_normal((n_draws, len(self.mode), len(self.between))))

    def solve(self, gradient: Floats) -> Floats:
        """The covariance times a gradient."""
        flat = gradient.reshape(len(gradient), -1)
        own = np.matvec(self.within, flat[1:])
        shared = self.between @ (flat[0] - np.vecmat(own, self.coupling).sum(axis=0))
        return self._colour(np.vstack([shared, own]))


def _proposals(
    log_density: Callable[[Floats], float], size: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Evenly spread points around a density's mode, and minus their own log density."""
    if size == 0:
        return np.zeros((1, 0)), np.zeros(1)
    options = {"xatol": 0.02, "fatol": 0.02, "initial_simplex": -np.eye(size + 1, size)}
    best = minimize(
        lambda x: -log_density(x), np.zeros(size), method="Nelder-Mead", options=options
    )
    step = 0.3
    drops = [
        -2 * best.fun - sum(log_density(best.x + s * step * e) for s in (-1, 1))
        for e in np.eye(size)
    ]
    spread = step / np.sqrt(np.maximum(drops, step**2))
    white = stdtrit(_TAILS, qmc.Sobol(size, rng=rng).random(_POINTS))
    points = np.minimum(best.x + spread * white, np.log(10 * max(SCALE_SD.values())))
    return points, (_TAILS + 1) / 2 * np.log1p(white**2 / _TAILS).sum(axis=1)
