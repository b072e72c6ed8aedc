"""The sets that parameters live in, each mapped to unconstrained space as PyMC maps it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit, log_softmax, logit, softmax

from bayesmotion.arrays import Floats

type Point = dict[str, Floats]  # a value for each free variable of a PyMC model


class Real:
    """No constraint. `constrain` and `unconstrain` take any leading axes, here and below."""

    def constrain(self, free: Floats) -> Floats:
        return free

    def unconstrain(self, value: Floats) -> Floats:
        return value

    def log_jacobian(self, free: Floats) -> float:
        return 0.0

    def pull_back(self, free: Floats, gradient: Floats) -> Floats:
        """The gradient in `free` of a log density plus the log Jacobian, by the chain rule."""
        return gradient


class Positive(Real):
    """Positive numbers, by their logarithm."""

    def constrain(self, free: Floats) -> Floats:
        return np.exp(free)

    def unconstrain(self, value: Floats) -> Floats:
        return np.log(value)

    def log_jacobian(self, free: Floats) -> float:
        return float(np.sum(free))

    def pull_back(self, free: Floats, gradient: Floats) -> Floats:
        return gradient * np.exp(free) + 1


@dataclass(frozen=True)
class Interval(Real):
    """Numbers between two bounds, by their log odds."""

    lower: float = 0.0
    upper: float = 1.0

    def constrain(self, free: Floats) -> Floats:
        return self.lower + (self.upper - self.lower) * expit(free)

    def unconstrain(self, value: Floats) -> Floats:
        return logit((value - self.lower) / (self.upper - self.lower))

    def log_jacobian(self, free: Floats) -> float:
        return float(np.sum(log_expit(free) + log_expit(-free) + math.log(self.upper - self.lower)))

    def pull_back(self, free: Floats, gradient: Floats) -> Floats:
        share = expit(free)
        return gradient * (self.upper - self.lower) * share * (1 - share) + 1 - 2 * share


class Simplex(Real):
    """Shares that sum to one along the last axis, by centred log ratios."""

    def _completed(self, free: Floats) -> Floats:
        return np.concatenate([free, -free.sum(axis=-1, keepdims=True)], axis=-1)

    def constrain(self, free: Floats) -> Floats:
        return softmax(self._completed(free), axis=-1)

    def unconstrain(self, value: Floats) -> Floats:
        logs = np.log(value)
        return (logs - logs.mean(axis=-1, keepdims=True))[..., :-1]

    def log_jacobian(self, free: Floats) -> float:
        logs = log_softmax(self._completed(free), axis=-1)
        return float(np.sum(logs.sum(axis=-1) + math.log(logs.shape[-1])))

    def pull_back(self, free: Floats, gradient: Floats) -> Floats:
        shares = self.constrain(free)
        weighted = gradient * shares + 1
        full = weighted - shares * weighted.sum(axis=-1, keepdims=True)
        return full[..., :-1] - full[..., -1:]


class PositiveDefinite(Real):
    """Matrices on the last two axes, by their Cholesky factor with a logged diagonal."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._rows, self._columns = np.tril_indices(size)
        self._diagonal = np.flatnonzero(self._rows == self._columns)
        self._powers = size + 1.0 - np.arange(size)  # of the factor's diagonal, in the Jacobian

    def _factor(self, free: Floats) -> Floats:
        entries = free.copy()
        entries[..., self._diagonal] = np.exp(free[..., self._diagonal])
        factor = np.zeros((*free.shape[:-1], self.size, self.size))
        factor[..., self._rows, self._columns] = entries
        return factor

    def constrain(self, free: Floats) -> Floats:
        factor = self._factor(free)
        return factor @ factor.mT

    def unconstrain(self, value: Floats) -> Floats:
        free = np.linalg.cholesky(value)[..., self._rows, self._columns]
        free[..., self._diagonal] = np.log(free[..., self._diagonal])
        return free

    def log_jacobian(self, free: Floats) -> float:
        return float(np.sum(free[..., self._diagonal] @ self._powers + self.size * math.log(2)))

    def pull_back(self, free: Floats, gradient: Floats) -> Floats:
        result = ((gradient + gradient.mT) @ self._factor(free))[..., self._rows, self._columns]
        result[..., self._diagonal] *= np.exp(free[..., self._diagonal])
        result[..., self._diagonal] += self._powers
        return result


class Coordinates:
    """One flat unconstrained vector for a whole point, in the order of the point's names."""

    def __init__(self, example: Point, supports: Mapping[str, Real]) -> None:
        self.supports = {name: supports.get(name, Real()) for name in example}
        self._value_ndim = {name: np.ndim(value) for name, value in example.items()}
        self.shapes = {
            name: np.shape(support.unconstrain(np.asarray(example[name], dtype=float)))
            for name, support in self.supports.items()
        }
        self.slices, self.size = {}, 0
        for name, shape in self.shapes.items():
            self.slices[name] = slice(self.size, self.size + math.prod(shape))
            self.size += math.prod(shape)

    def _parts(self, vector: Floats) -> Point:
        return {
            name: vector[..., part].reshape(vector.shape[:-1] + self.shapes[name])
            for name, part in self.slices.items()
        }

    def constrain(self, vector: Floats) -> Point:
        """The point at `vector`, or the points at `(..., size)` vectors."""
        return {n: self.supports[n].constrain(free) for n, free in self._parts(vector).items()}

    def unconstrain(self, point: Point) -> Floats:
        """The inverse of `constrain`."""
        parts = []
        for name, support in self.supports.items():
            value = np.asarray(point[name], dtype=float)
            leading = value.shape[: value.ndim - self._value_ndim[name]]
            parts.append(
                np.reshape(support.unconstrain(value), (*leading, math.prod(self.shapes[name])))
            )
        return np.concatenate(parts, axis=-1)

    def log_jacobian(self, vector: Floats) -> float:
        """The log determinant of `constrain` at `vector`."""
        return sum(self.supports[n].log_jacobian(free) for n, free in self._parts(vector).items())

    def pull_back(self, vector: Floats, gradient: Point) -> Floats:
        """The gradient in `vector` of a log density and the Jacobian, from that in the point."""
        parts = self._parts(vector).items()
        return np.concatenate(
            [np.ravel(self.supports[name].pull_back(free, gradient[name])) for name, free in parts]
        )
