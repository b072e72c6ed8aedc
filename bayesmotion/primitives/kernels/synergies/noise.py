"""Noise with a scale for each row and each column of the signals, as synergies estimate it."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

from bayesmotion.arrays import Floats

_NEWTON_STEPS = 3  # an update; the sweeps around it do the rest


class NoisePrior(NamedTuple):
    """The variance is `rows * (floor + exp(level + column_sd * columns))`.

    `rows ~ InverseGamma(dof / 2, dof / 2)`, `columns ~ Normal(0, 1)` and
    `level ~ Normal(level_mean, level_sd)`. Without a `column_sd` there is only the level.
    """

    dof: float
    column_sd: float
    level_mean: float
    level_sd: float
    floor: float

    def column_variance(self, level: Any, columns: Any) -> Any:
        """For arrays and for PyTensor's variables."""
        return self.floor + np.exp(level + self.column_sd * columns)


@dataclass(frozen=True)
class NoiseState:
    """An inverse-gamma posterior of each row's scale, and a Gaussian one of the rest.

    Arrays broadcast against `(trial, time, channel)`. Each frame counts for `share` of an
    independent one, and so does a scale that belongs to a frame.
    """

    prior: NoisePrior
    column_axis: int  # 1 if columns are frames and rows signals; 2 for channels and frames
    share: float
    level: float
    columns: Any = 0.0
    row_shape: Any = 1.0
    row_rate: Any = 1.0
    column_curvature: Any = 0.0  # of the log-likelihood, in each column's log variance

    @property
    def precision(self) -> Any:
        """The expected inverse variance."""
        return self.row_precision / self.column_variance

    @property
    def row_precision(self) -> Any:
        return self.row_shape / self.row_rate

    @property
    def column_variance(self) -> Any:
        return self.prior.column_variance(self.level, self.columns)

    @property
    def row_share(self) -> float:
        return self.share if self.column_axis == 2 else 1.0

    @property
    def column_share(self) -> float:
        return self.share if self.column_axis == 1 else 1.0

    def with_rows(self, errors: Floats, seen: Floats) -> "NoiseState":
        """The rows' scales, given expected squared errors, which are 0 where `seen` is."""
        if not self.prior.column_sd:
            return self
        weight, axis = self.share / self.row_share / 2, self.column_axis
        scaled = errors / self.column_variance
        return replace(
            self,
            row_shape=self.prior.dof / 2 + weight * seen.sum(axis, keepdims=True),
            row_rate=self.prior.dof / 2 + weight * scaled.sum(axis, keepdims=True),
        )

    def with_columns(self, errors: Floats, seen: Floats) -> "NoiseState":
        """The level and the columns' scales, by Newton's steps that never overshoot."""
        prior, level, columns = self.prior, self.level, self.columns
        axes = (0, 3 - self.column_axis) if prior.column_sd else None
        total = (errors * self.row_precision).sum(axes, keepdims=True)
        count = seen.sum(axes, keepdims=True)
        for _ in range(_NEWTON_STEPS):
            variance = prior.column_variance(level, columns)
            weight = self.share * (1 - prior.floor / variance) / 2
            slope = weight * (total / variance - count)
            curvature = weight * np.maximum(total / variance, count)
            stiffness = self.column_share + prior.column_sd**2 * curvature
            pull = (prior.column_sd * slope - self.column_share * columns) / stiffness
            step = (slope - prior.column_sd * curvature * pull).sum()
            step -= (level - prior.level_mean) / prior.level_sd**2
            step /= (self.column_share * curvature / stiffness).sum() + prior.level_sd**-2
            level = level + float(step)
            if prior.column_sd:
                columns = columns + pull - prior.column_sd * curvature / stiffness * step
        return replace(self, level=level, columns=columns, column_curvature=curvature)

    def log_likelihood(self, errors: Floats, seen: Floats) -> Floats:
        """Each trial's expected log-likelihood."""
        log_variance = np.log(2 * np.pi * self.column_variance)
        if not self.prior.column_sd:
            terms = self.precision * errors.sum((1, 2)) + log_variance * seen.sum((1, 2))
            return -0.5 * self.share * terms
        log_variance = log_variance + np.log(self.row_rate) - digamma(self.row_shape)
        return -0.5 * self.share * (self.precision * errors + log_variance * seen).sum((1, 2))

    def row_terms(self) -> tuple[Any, Any]:
        """Each trial's expected log prior of its rows' scales, and their entropy."""
        if not self.prior.column_sd:
            return 0.0, 0.0
        half, shape, rate = self.prior.dof / 2, self.row_shape, self.row_rate
        log_scale = np.log(rate) - digamma(shape)
        log_prior = half * math.log(half) - gammaln(half) - (half + 1) * log_scale
        log_prior -= half * shape / rate
        entropy = shape + gammaln(shape) + (shape + 1) * log_scale - shape * np.log(rate)
        return self.row_share * log_prior.sum((1, 2)), self.row_share * entropy.sum((1, 2))

    def column_terms(self) -> tuple[float, float]:
        """The log prior of the level and the columns' scales, and Laplace's log volume."""
        prior = self.prior
        stiffness, level_precision = self._precisions()
        n_free = 1 + (self.column_share * np.size(self.columns) if prior.column_sd else 0)
        log_prior = -0.5 * ((self.level - prior.level_mean) / prior.level_sd) ** 2
        log_prior -= math.log(prior.level_sd) + 0.5 * self.column_share * np.sum(self.columns**2)
        log_volume = -0.5 * (
            math.log(level_precision) + self.column_share * np.log(stiffness).sum()
        )
        constant = 0.5 * n_free * math.log(2 * math.pi)
        return float(log_prior - constant), float(log_volume + constant)

    def _precisions(self) -> tuple[Any, float]:
        """Of each column given the level, and of the level."""
        stiffness = 1 + self.prior.column_sd**2 * self.column_curvature / self.column_share
        return stiffness, float(np.sum(self.column_curvature / stiffness) + self.prior.level_sd**-2)

    def draws(self, n_draws: int, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
        """Of the level, the columns' scales and the rows'."""
        stiffness, level_precision = self._precisions()
        step = rng.normal(size=(n_draws, 1, 1, 1)) / math.sqrt(level_precision)
        follow = self.prior.column_sd * self.column_curvature / self.column_share / stiffness
        own = rng.normal(size=(n_draws, *np.shape(stiffness))) / np.sqrt(stiffness)
        rows = self.row_rate / rng.gamma(self.row_shape, size=(n_draws, *np.shape(self.row_rate)))
        return self.level + step.ravel(), self.columns - follow * step + own, rows
