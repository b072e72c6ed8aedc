"""The posterior of any combination of the effects, with bands over phases and channels.

At one phase and channel it is Student's t. A copula joins these marginals: a direction `u` is drawn
uniformly in the space of the residual contrasts, and the quantile at each point is that of the
cosine between `u` and the point's own residuals. So points whose residuals agree move together.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import xarray as xr
from scipy.special import betainc, chdtri, stdtr, stdtrit

from bayesmotion.arrays import Floats
from bayesmotion.curves.strata import is_weak

_N_DIRECTIONS = 2000  # behind a band: its level is then within 0.7 points of 90%
_RAREST = 0.005  # the smallest rate that they resolve; limits for rarer ones are extrapolated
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
        rate = 1 - probability
        return self.interval(1 - rate / self.n_comparisons(rate, per_channel))

    def probability_beyond(self, smallest: Floats | float, per_channel: bool = False) -> Floats:
        """For each channel, the level of the widest band that somewhere lies beyond `smallest`.

        If the truth is in that band it exceeds `smallest`, so this bounds the probability of that
        from below.
        """
        with np.errstate(all="ignore"):
            excess = np.maximum(np.abs(self.location) - smallest, 0) / self.scale
        seen = np.nan_to_num(2 * stdtr(self.dof, -excess), nan=1.0).min(axis=0)
        return (self._least_tails(per_channel) > seen).mean(axis=0)

    def n_comparisons(self, rate: float, per_channel: bool = False) -> Floats:
        """The rate at which the field somewhere passes a limit, over the rate for one point."""
        rate = max(rate, _RAREST)
        return rate / np.clip(
            np.quantile(self._least_tails(per_channel), rate, axis=0), 1e-13, rate
        )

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

    def _least_tails(self, per_channel: bool) -> Floats:
        """`(draw, channel or 1)`: the smallest two-sided tail that each draw reaches."""
        cosines = self._largest_cosines
        return _tail(
            cosines if per_channel else cosines.max(axis=1, keepdims=True), len(self.vectors)
        )

    @cached_property
    def _largest_cosines(self) -> Floats:
        size, n_phases, n_channels = self.vectors.shape
        directions = _directions(_N_DIRECTIONS, size, np.random.default_rng(0))
        vectors = np.where(self.scale > 0, self.vectors, 0).transpose(2, 1, 0)
        step = max(_BLOCK // (n_phases * _N_DIRECTIONS), 1)
        largest = []
        for start in range(0, n_channels, step):
            cosines = np.ascontiguousarray(vectors[start : start + step]) @ directions.T
            largest.append(np.maximum(cosines.max(axis=1), -cosines.min(axis=1)))
        return np.concatenate(largest).T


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
    covariance: Floats  # (term, term, ...): the scale matrix
    sensitivity: Floats  # (source, term, term, ...): its derivative by each log variance
    variance: Floats  # (source, ...)
    dof: Floats  # (stratum, ...) of the mean squares, which are scaled inverse chi-square
    contrasts: Floats  # (contrast, ...): residual curves, as unit vectors in each stratum
    stratum: np.ndarray  # (contrast,)
    expectation: Floats  # (stratum, source), as in `Strata`
    tail_dof: Floats  # (channel,) of a trial's residual

    def student(self, weights: Floats, added: Floats | None = None) -> Student:
        """The posterior of `weights @ effects`, plus new random effects of `added @ variance`.

        Its variance is nearly a sum of the strata's mean squares, which gives Satterthwaite's
        degrees of freedom. Both are exact in a balanced design. A weak source enters that sum by
        its own variance, since its mean square and the later ones would give terms that cancel.
        """
        variance = np.einsum("a,b,ab...->...", weights, weights, self.covariance)
        parts = np.einsum("a,b,rab...->r...", weights, weights, self.sensitivity)
        if added is not None:
            new = added[:, None, None] * self.variance
            variance, parts = variance + new.sum(axis=0), parts + new
        summed = (
            self.expectation - np.triu(self.expectation, 1) * is_weak(self.expectation)[:, None]
        )
        with np.errstate(all="ignore"):
            slopes = parts / self.variance / variance
            for r in range(len(summed) - 1):
                # No random term's mean square is subtracted: the likelihood allows for its effects.
                slopes[r] = np.maximum(slopes[r], 0) / summed[r, r]
                slopes[r + 1 :] -= summed[r, r + 1 :, None, None] * slopes[r]
            shares = np.nan_to_num(slopes * np.tensordot(summed, self.variance, 1))
            errors = np.nan_to_num(slopes * self.mean_squares)
            # A new trial's own variance is uncertain as well, which gives it heavy tails.
            tails = 0.0 if added is None else np.nan_to_num(new[-1] / variance) ** 2 / self.tail_dof
        dof = np.clip(1 / np.maximum((errors**2 / self.dof).sum(axis=0) + tails, 1e-6), 1, None)
        location = np.tensordot(weights, self.mean, 1)
        return Student(location, np.sqrt(np.maximum(variance, 0)), dof, self._vectors(shares))

    @property
    def mean_squares(self) -> Floats:
        """`(stratum, phase, channel)`: those that the variances imply."""
        return np.tensordot(self.expectation, self.variance, 1)

    def variance_quantile(self, probability: Floats | float) -> Floats:
        """Of each source's variance, with the later sources' at their centres."""
        excess = self.mean_squares * (self.dof / chdtri(self.dof, probability) - 1)
        return np.maximum(self.variance + excess / np.diag(self.expectation)[:, None, None], 0)

    def _vectors(self, shares: Floats) -> Floats:
        """The residuals of the strata whose mean squares make up most of a variance."""
        usual = np.abs(shares).mean(axis=(1, 2))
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

    def joined(self, draws: Floats, rng: np.random.Generator) -> Floats:
        """Each point's own draws of the terms, put in an order that has the copula's dependence."""
        joined = np.empty_like(draws)
        np.put_along_axis(joined, self.draws(len(draws), rng).argsort(0), np.sort(draws, 0), 0)
        return joined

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
            dof=self.dof[..., source],
            contrasts=np.sign(scale) * self.contrasts[..., source],
            tail_dof=self.tail_dof[source],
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
    "dof": ("source", *_POINT),
    "contrasts": ("contrast", *_POINT),
    "stratum": ("contrast",),
    "expectation": ("source", "other_source"),
    "tail_dof": ("channel",),
}
