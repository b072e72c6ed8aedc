"""The posterior of any combination of the effects, with bands over phases and channels.

At one phase and channel it is Student's t. A copula joins these marginals: a direction `u` is drawn
uniformly in the space of the residual contrasts, and the quantile at each point is that of the
cosine between `u` and the point's own residuals. So points whose residuals agree move together.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import xarray as xr
from scipy.special import betainc, stdtr, stdtrit

from bayesmotion.arrays import Floats

_N_DIRECTIONS = 2000  # behind a band: its level is then within 0.7 points of 90%
_N_ANGLES = 2048  # at which a draw's quantile is tabulated
_DOF_STEPS = 50  # of that table, in 1 / dof
_LEAST_SHARE = 0.25  # of a variance, for a stratum's residuals to shape the copula
_BLOCK = 2_000_000  # numbers held at a time


@dataclass(frozen=True)
class Student:
    """A `(phase, channel)` field of t distributions, and the unit vectors of its copula."""

    location: Floats
    scale: Floats
    dof: Floats
    vectors: Floats  # (contrast, phase, channel)

    def interval(self, probability: float | Floats) -> tuple[Floats, Floats]:
        """The central interval at each point."""
        reach = -stdtrit(self.dof, (1 - probability) / 2) * self.scale
        return self.location - reach, self.location + reach

    def band(self, probability: float, per_channel: bool = False) -> tuple[Floats, Floats]:
        """Limits that hold the whole field with `probability`, or each channel's curve."""
        tails = self._least_tails if per_channel else self._least_tails.min(axis=1)
        tail = np.clip(np.quantile(tails, 1 - probability, axis=0), 1e-15, 1 - probability)
        return self.interval(1 - tail)

    def probability_beyond(self, smallest: Floats | float, per_channel: bool = False) -> Floats:
        """For each channel, the level of the widest band that somewhere lies beyond `smallest`.

        If the truth is in that band it exceeds `smallest`, so this bounds the probability of that
        from below.
        """
        with np.errstate(all="ignore"):
            excess = np.maximum(np.abs(self.location) - smallest, 0) / self.scale
        seen = np.nan_to_num(2 * stdtr(self.dof, -excess), nan=1.0).min(axis=0)
        tails = self._least_tails if per_channel else self._least_tails.min(axis=1, keepdims=True)
        return (tails > seen).mean(axis=0)

    def n_comparisons(self, level: float) -> float:
        """How many independent points would pass a limit as often as this field does at `level`."""
        return level / max(float(np.quantile(self._least_tails.min(axis=1), level)), 1e-15)

    def errors(self, n_draws: int, rng: np.random.Generator) -> np.ndarray:
        """`(draw, phase, channel)` draws of the standard t variables, in single precision."""
        size = len(self.vectors)
        steps, step = np.unique(
            np.rint(_DOF_STEPS / np.nan_to_num(self.dof, nan=1e3)), return_inverse=True
        )
        angles = (np.arange(_N_ANGLES // 2) + 0.5) * np.pi / _N_ANGLES
        tails = np.maximum(_tail(np.cos(angles), size) / 2, 1e-30)
        half = -stdtrit(_DOF_STEPS / np.maximum(steps, 0.01)[:, None], tails)
        table = np.c_[half, -half[:, ::-1]].astype(np.float32).ravel()
        cosines = np.tensordot(_directions(n_draws, size, rng), self.vectors, 1).astype(np.float32)
        angle = np.arccos(cosines.clip(-1, 1, out=cosines), out=cosines)
        angle *= np.float32(_N_ANGLES / np.pi * (1 - 1e-6))
        return table[angle.astype(np.int32) + (step * _N_ANGLES).astype(np.int32)]

    @cached_property
    def _least_tails(self) -> Floats:
        """`(draw, channel)`: the smallest two-sided tail that a draw reaches over the phases."""
        size, n_phases, n_channels = self.vectors.shape
        directions = _directions(_N_DIRECTIONS, size, np.random.default_rng(0))
        vectors = np.where(self.scale > 0, self.vectors, 0).transpose(2, 1, 0)
        step = max(_BLOCK // (n_phases * _N_DIRECTIONS), 1)
        largest = []
        for start in range(0, n_channels, step):
            cosines = np.ascontiguousarray(vectors[start : start + step]) @ directions.T
            largest.append(np.maximum(cosines.max(axis=1), -cosines.min(axis=1)))
        return _tail(np.concatenate(largest).T, size)


def _directions(n: int, size: int, rng: np.random.Generator) -> Floats:
    normal = rng.standard_normal((n, size))
    return normal / np.linalg.norm(normal, axis=1, keepdims=True)


def _tail(cosine: Floats, size: int) -> Floats:
    """The probability that a uniform direction in `size` dimensions has a cosine this large."""
    return betainc((size - 1) / 2, 0.5, np.maximum(1 - cosine**2, 0))


@dataclass(frozen=True)
class Marginals:
    """The posterior at each phase and channel, which are the last two axes throughout."""

    mean: Floats  # (term, ...)
    covariance: Floats  # (term, term, ...), at the variances' mode
    sensitivity: Floats  # (source, term, term, ...): its derivative by each log variance
    variance: Floats  # (source, ...), at the mode
    log_variance_covariance: Floats  # (source, source, ...)
    contrasts: Floats  # (contrast, ...): residual curves, as unit vectors in each stratum
    stratum: np.ndarray  # (contrast,)
    expectation: Floats  # (stratum, source), as in `Strata`

    def student(self, weights: Floats, added: Floats | None = None) -> Student:
        """The posterior of `weights @ effects`, plus new random effects of `added @ variance`.

        Its degrees of freedom are those of the scaled inverse chi-square that has the mode and
        curvature of its log variance, which is exact in a balanced design.
        """
        variance = np.einsum("a,b,ab...->...", weights, weights, self.covariance)
        parts = np.einsum("a,b,rab...->r...", weights, weights, self.sensitivity)
        if added is not None:
            new = added[:, None, None] * self.variance
            variance, parts = variance + new.sum(axis=0), parts + new
        with np.errstate(all="ignore"):
            shares = np.nan_to_num(parts / variance)
        spread = np.einsum("r...,s...,rs...->...", shares, shares, self.log_variance_covariance)
        dof = np.clip(2 / np.maximum(spread, 1e-6), 1, None)
        location = np.tensordot(weights, self.mean, 1)
        return Student(location, np.sqrt(np.maximum(variance, 0)), dof, self._vectors(shares))

    def _vectors(self, shares: Floats) -> Floats:
        """The residuals of the strata whose mean squares make up most of a variance."""
        with np.errstate(all="ignore"):
            slopes = np.tensordot(np.linalg.inv(self.expectation).T, shares / self.variance, 1)
        of_strata = np.nan_to_num(slopes * np.tensordot(self.expectation, self.variance, 1))
        usual = np.abs(of_strata).mean(axis=(1, 2)) + 1e-300
        vectors = self.contrasts[
            (usual >= min(_LEAST_SHARE * usual.sum(), usual.max()))[self.stratum]
        ]
        if len(vectors) == 1:  # one contrast says nothing of correlations: take none
            vectors = np.random.default_rng(0).standard_normal((16, *vectors.shape[1:]))
        length = np.linalg.norm(vectors, axis=0)
        vectors[0][length == 0] = 1.0
        return vectors / np.where(length > 0, length, 1)

    def draws(self, n_draws: int, rng: np.random.Generator) -> np.ndarray:
        """`(draw, term, phase, channel)`, for terms whose columns are orthogonal."""
        covariance = np.moveaxis(self.covariance, (0, 1), (2, 3))
        known, root = covariance[..., 0, 0] > 0, np.zeros(covariance.shape, dtype=np.float32)
        root[known] = np.linalg.cholesky(covariance[known])
        draws = np.tile(self.mean.astype(np.float32), (n_draws, 1, 1, 1))
        for k, weights in enumerate(np.eye(len(self.mean))):
            errors = self.student(weights).errors(n_draws, rng)
            for term in range(k, len(self.mean)):
                draws[:, term] += root[..., term, k] * errors
        return draws

    def transformed(self, matrix: Floats) -> "Marginals":
        """Of the effects `matrix @ effects`."""

        def both(values: Floats) -> Floats:
            return np.einsum("ia,jb,...abtc->...ijtc", matrix, matrix, values, optimize=True)

        mean, covariance = np.tensordot(matrix, self.mean, 1), both(self.covariance)
        return replace(self, mean=mean, covariance=covariance, sensitivity=both(self.sensitivity))

    def restored(self, source: np.ndarray, scale: Floats, shift: Floats) -> "Marginals":
        """In the user's channels: each term's `shift + scale * channels[source]`."""
        return replace(
            self,
            mean=shift[:, None] + scale * self.mean[..., source],
            covariance=scale**2 * self.covariance[..., source],
            sensitivity=scale**2 * self.sensitivity[..., source],
            variance=scale**2 * self.variance[..., source],
            log_variance_covariance=self.log_variance_covariance[..., source],
            contrasts=np.sign(scale) * self.contrasts[..., source],
        )

    def to_dataset(self) -> xr.Dataset:
        """The form in which a result stores it."""
        return xr.Dataset({name: (dims, getattr(self, name)) for name, dims in _DIMS.items()})

    @classmethod
    def from_dataset(cls, stored: xr.Dataset) -> "Marginals":
        """The inverse of `to_dataset`."""
        return cls(**{field.name: stored[field.name].values for field in fields(cls)})


_POINT = "phase", "channel"
_DIMS = {
    "mean": ("term", *_POINT),
    "covariance": ("term", "other_term", *_POINT),
    "sensitivity": ("source", "term", "other_term", *_POINT),
    "variance": ("source", *_POINT),
    "log_variance_covariance": ("source", "other_source", *_POINT),
    "contrasts": ("contrast", *_POINT),
    "stratum": ("contrast",),
    "expectation": ("source", "other_source"),
}
