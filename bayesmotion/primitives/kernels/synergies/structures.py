"""How non-negative factors combine into `(trial, time, channel)` signals.

A factor is a `(block, size)` array. Given the other factors, the signals are linear in it and its
blocks are independent, which is all that the fitter relies on.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from bayesmotion.arrays import Floats, Integers

type Factors = Mapping[str, Floats]


class Scale(NamedTuple):
    """A factor's columns by primitive: what it gains in scale, the weights can lose."""

    factor: str
    columns: Integers  # the primitive of each of the factor's columns
    weight_columns: Integers  # and of each of the weights' columns


class Squares(dict[str, Floats]):
    """Second moments `(block, size, size)` by factor, each computed when it is first needed."""

    def __init__(self, means: Factors, covariances: Factors) -> None:
        super().__init__()
        self.means, self.covariances = means, covariances

    def __missing__(self, name: str) -> Floats:
        self[name] = np.einsum("bi,bj->bij", self.means[name], self.means[name])
        if name in self.covariances:
            self[name] += self.covariances[name]
        return self[name]

    def total(self, name: str) -> Floats:
        """Their sum over blocks, without forming each."""
        total = self.means[name].T @ self.means[name]
        return total + self.covariances[name].sum(axis=0) if name in self.covariances else total


class Structure(ABC):
    """`precision` is the noise's: a number, or an array like the signals that is 0 at gaps."""

    shapes: dict[str, tuple[int, int]]  # of the non-negative factors, "weights" first
    scales: list[Scale]
    timed: str = ""  # the factor, if any, that has a block for each frame
    located: bool = True  # whether each primitive's weights have a location of their own
    delay_sd: float = 0.0  # of the prior, where there is a further, signed factor "delays"

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape

    @property
    def prior_sds(self) -> dict[str, float]:
        """Of the half-normal priors. The weights' gives the signals a mean square of 1."""
        n_terms, overlap = self.shapes["weights"][1], (2 / math.pi) ** len(self.shapes)
        weights = (n_terms + n_terms * (n_terms - 1) * overlap) ** -0.5
        return dict.fromkeys(self.shapes, 1.0) | {"weights": weights}

    @property
    def log_orbit(self) -> float:
        """The log of the number of ways to label the primitives."""
        return sum(math.lgamma(scale.columns.max() + 2) for scale in self.scales)

    @abstractmethod
    def combine(self, factors: Factors) -> Floats:
        """The signals."""

    @abstractmethod
    def project(self, name: str, factors: Factors, signals: Floats) -> Floats:
        """The gradient of `sum(signals * combine(factors))` in one factor."""

    @abstractmethod
    def gram(self, name: str, squares: Squares, precision: Any) -> Floats:
        """The expected curvature of the log-likelihood in each block of one factor."""

    @abstractmethod
    def mean_square(self, squares: Squares) -> Floats:
        """The expected square of the signals, for independent factors."""

    def trade_offs(self, factors: Factors) -> Iterator[tuple[str, Floats]]:
        """Changes of one factor that others can undo: adding one primitive to another."""
        for scale in self.scales:
            yield from mixings(scale.factor, factors)

    def response(self, name: str, factors: Factors, change: Floats) -> Floats:
        """The derivative of the signals along a change of one factor."""
        return self.combine({**factors, name: change})

    def retime(self, factors: Factors, values: Floats, precision: Any, scan: bool) -> Floats:
        """Better delays, by a local step or, with `scan`, a search over all of them first."""
        raise TypeError("this structure has no delays")


def mixings(name: str, factors: Factors) -> Iterator[tuple[str, Floats]]:
    """Each column of a factor, put in the place of each."""
    for unit in np.eye(factors[name].shape[1]):
        for column in factors[name].T:
            yield name, np.outer(column, unit)


def _flat(squares: Floats) -> Floats:
    return squares.reshape(len(squares), -1)


def _square(flat: Floats) -> Floats:
    size = math.isqrt(flat.shape[1])
    return flat.reshape(-1, size, size)


class Product(Structure):
    """NMF: a matrix of the signals is `weights @ sources.T`.

    Its rows are frames and its columns channels or, if `temporal`, signals and frames.
    """

    def __init__(self, shape: tuple[int, ...], order: int, temporal: bool) -> None:
        super().__init__(shape)
        self.axes = (0, 2, 1) if temporal else (0, 1, 2)
        self.arranged = tuple(shape[axis] for axis in self.axes)
        n_rows, n_columns = math.prod(self.arranged[:2]), self.arranged[2]
        self.shapes = {"weights": (n_rows, order), "sources": (n_columns, order)}
        self.scales = [Scale("sources", np.arange(order), np.arange(order))]
        self.timed = "sources" if temporal else "weights"

    def combine(self, factors: Factors) -> Floats:
        matrix = factors["weights"] @ factors["sources"].T
        return matrix.reshape(self.arranged).transpose(*self.axes)

    def matrix(self, signals: Floats) -> Floats:
        return signals.transpose(self.axes).reshape(-1, self.arranged[2])

    def project(self, name: str, factors: Factors, signals: Floats) -> Floats:
        matrix = self.matrix(signals)
        return matrix @ factors["sources"] if name == "weights" else matrix.T @ factors["weights"]

    def gram(self, name: str, squares: Squares, precision: Any) -> Floats:
        other = "sources" if name == "weights" else "weights"
        if np.ndim(precision) == 0:
            return precision * squares.total(other)[None]
        return _square(self.project(name, {other: _flat(squares[other])}, precision))

    def mean_square(self, squares: Squares) -> Floats:
        return self.combine({name: _flat(squares[name]) for name in self.shapes})


class Tucker(Structure):
    """Space by time: a trial is `temporal @ weights[trial] @ spatial.T`, with weights flattened."""

    timed = "temporal"
    located = False  # a weight belongs to two modules

    def __init__(self, shape: tuple[int, ...], n_temporal: int, n_spatial: int) -> None:
        super().__init__(shape)
        self.orders = n_temporal, n_spatial
        self.shapes = {
            "weights": (shape[0], n_temporal * n_spatial),
            "temporal": (shape[1], n_temporal),
            "spatial": (shape[2], n_spatial),
        }
        rows, columns = np.indices(self.orders).reshape(2, -1)
        self.scales = [
            Scale("temporal", np.arange(n_temporal), rows),
            Scale("spatial", np.arange(n_spatial), columns),
        ]

    def combine(self, factors: Factors) -> Floats:
        temporal, spatial = factors["temporal"], factors["spatial"]
        core = factors["weights"].reshape((-1, temporal.shape[1], spatial.shape[1]))
        return temporal @ (core @ spatial.T)

    def project(self, name: str, factors: Factors, signals: Floats) -> Floats:
        temporal, spatial = factors["temporal"], factors["spatial"]
        if name == "weights":
            return _flat(temporal.T @ signals @ spatial)
        core = factors["weights"].reshape(-1, temporal.shape[1], spatial.shape[1])
        if name == "temporal":
            return (signals @ (spatial @ core.mT)).sum(axis=0)
        return (signals.mT @ temporal @ core).sum(axis=0)

    def _paired(self, squares: Squares) -> Factors:
        """Second moments as the factors of a model whose modules are pairs of modules."""
        core = squares["weights"].reshape(-1, *self.orders, *self.orders).swapaxes(2, 3)
        return {name: _flat(core if name == "weights" else squares[name]) for name in self.shapes}

    def gram(self, name: str, squares: Squares, precision: Any) -> Floats:
        (p, q), paired = self.orders, self._paired(squares)
        if np.ndim(precision) == 0:  # every sum over blocks can then be taken first
            paired = {factor: pairs.sum(axis=0, keepdims=True) for factor, pairs in paired.items()}
            precision = np.full((1, 1, 1), precision)
        gram = self.project(name, paired, precision)
        return _square(
            _flat(gram.reshape(-1, p, p, q, q).swapaxes(2, 3)) if name == "weights" else gram
        )

    def mean_square(self, squares: Squares) -> Floats:
        return self.combine(self._paired(squares))
