"""Families in which a matrix of the data is the product of weights and sources."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.linalg import orthogonal_procrustes
from scipy.optimize import linear_sum_assignment

from bayesmotion.arrays import Floats
from bayesmotion.inference.supports import Point
from bayesmotion.primitives.forms.base import Form
from bayesmotion.primitives.kernels.densities import LogShares, Normal, WeightShape, weight_shape
from bayesmotion.primitives.kernels.least_squares import factorise
from bayesmotion.primitives.kernels.likelihood import regress_rows

WEIGHT_POWER = 5.0  # a non-negative weight's mean square over its variance: its mean is two SDs
_SHAPE_ROWS = 300  # of each person, evenly spread, show the shape of the weights' distribution
# Shares of the squared error. The first is enough to tell the basins of the starts apart.
_SCOUTING, _TOLERANCE = 5e-3, 1e-4
_SCOUTING_ROWS, _SCOUTING_SWEEPS = 1500, 100


class Factors(NamedTuple):
    """The parts of the sources, in each set of trials."""

    loadings: Floats  # (set, source, column)
    sizes: Floats  # (set, source, 1): the SD of each source's weight, given those after it
    mixings: Floats  # (set, source, source): lower triangular, and makes the weights correlated

    @property
    def sized(self) -> Floats:
        """The loadings times their sizes."""
        return self.sizes * self.loadings

    @property
    def sources(self) -> Floats:
        """What independent standard normal weights multiply."""
        return self.mixings @ self.sized


@dataclass(frozen=True, kw_only=True)
class ProductForm(Form):
    """Rows are `weights @ loadings`, where the loadings are coefficients times a basis.

    Positive loadings are the exponential of that. Positive weights have a free covariance.
    """

    spans_time: ClassVar[bool]

    sparse: bool = False

    @abstractmethod
    def as_matrix(self, values: Floats) -> Floats:
        """`(trial, channel, frame)` values as `(trial, row of the trial, column)`, and back."""

    @property
    def n_columns(self) -> int:
        """Of the modelled matrix."""
        return self.as_matrix(self.values).shape[2]

    @cached_property
    def basis(self) -> Floats:
        """`(coefficient, column)`."""
        return np.eye(self.n_columns)

    @property
    def rotates(self) -> bool:
        """Whether any rotation of the sources gives the same posterior density."""
        return not (self.sparse or self.keeps_zero)

    def source_priors(self, hyperparameters: Any, xp: Any = np) -> dict[str, Normal]:
        shape = self.order, len(self.basis)
        if self.positive_sources:
            prior = self.loading_prior(self.source_rms, shape, over_time=self.spans_time)
            priors: dict[str, Normal] = {"log_sources": prior}
        else:
            priors = {"sources": Normal(0.0, self.source_rms, shape)}
        if self.positive_weights:
            kind = LogShares if self.order else Normal
            priors["log_sizes"] = kind(0.0, self.priors.size_shape**-0.5, (self.order,))
            priors["mixing"] = Normal(0.0, self.priors.correlation_sd, (len(self._triangle[0]),))
        return priors

    @property
    def source_rms(self) -> float:
        """The prior's root mean square of a signed source."""
        return self.priors.source_size / math.sqrt(max(self.order, 1))

    @property
    def source_name(self) -> str:
        """The variable that holds the sources' coefficients."""
        return "log_sources" if self.positive_sources else "sources"

    def set_parameters(self, point: Point) -> Point:
        """The sources' variables, with a leading axis over the sets of trials."""
        return {n: point[n][None] for n in (self.source_name, "log_sizes", "mixing") if n in point}

    def set_parameters_back(self, by_parameters: Point) -> Point:
        """From a gradient in `set_parameters` to that in the point."""
        return {name: values[0] for name, values in by_parameters.items()}

    def factors(self, point: Point) -> Factors:
        """Of each set of trials."""
        own = self.set_parameters(point)
        loadings = own[self.source_name] @ self.basis
        loadings = np.exp(loadings) if self.positive_sources else loadings
        mixings = np.tile(np.eye(self.order), (len(loadings), 1, 1))
        if not self.positive_weights:
            return Factors(loadings, np.ones((len(loadings), self.order, 1)), mixings)
        mixings[:, *self._triangle] = own["mixing"]
        return Factors(loadings, np.exp(own["log_sizes"])[..., None], mixings)

    def factors_back(
        self, factors: Factors, by_sized: Floats, by_mixings: Floats | None = None
    ) -> Point:
        """From gradients in the sized loadings and the mixings to those in the point."""
        by_sums = by_sized * (factors.sized if self.positive_sources else factors.sizes)
        gradient = {self.source_name: by_sums @ self.basis.T}
        if self.positive_weights:
            by_mixings = np.zeros_like(factors.mixings) if by_mixings is None else by_mixings
            gradient["log_sizes"] = np.vecdot(by_sized, factors.sized)
            gradient["mixing"] = by_mixings[:, *self._triangle]
        return self.set_parameters_back(gradient)

    def sources_back(self, factors: Factors, by_sources: Floats) -> Point:
        """From a gradient in `factors.sources` to that in the point."""
        by_sized, by_mixings = factors.mixings.mT @ by_sources, by_sources @ factors.sized.mT
        return self.factors_back(factors, by_sized, by_mixings)

    def chained_information(self, point: Point, informations: Floats) -> Floats:
        """From each set's information about `factors.sources` to that about its parameters."""
        if not self.order:
            return informations
        factors, results = self.factors(point), []
        shape, (rows, columns) = self._weight_shape(factors.sized), self._triangle
        units, size = np.eye(self.order)[..., None], self.order * self.n_columns
        for i, (sized, mixing) in enumerate(zip(factors.sized, factors.mixings, strict=True)):
            # What each parameter adds to the sized loadings, as (parameter, source, column).
            slopes = sized if self.positive_sources else factors.sizes[i] * np.ones_like(sized)
            moves = np.concatenate(units[:, None] * (self.basis * slopes[:, None])[:, :, None])
            if self.positive_weights:
                moves = np.concatenate([moves, units * sized])
            jacobian, moves = (mixing @ moves).reshape(-1, size), moves.reshape(-1, size)
            if self.positive_weights:
                by_mixing = units[rows] * sized[columns, None]
                jacobian = np.vstack([jacobian, by_mixing.reshape(-1, size)])
            result = jacobian @ informations[i] @ jacobian.T
            if shape is not None:
                result[: len(moves), : len(moves)] += moves @ shape.information(i) @ moves.T
            results.append(result)
        return np.stack(results)

    def weights_log_density(self, point: Point) -> tuple[float, Point]:
        if not (self.positive_weights or self.sparse_weights):
            return 0.0, {}
        factors = self.factors(point)
        if (shape := self._weight_shape(factors.sized)) is None:
            return 0.0, {}
        return shape.value, self.factors_back(factors, shape.gradient)

    @property
    def sparse_weights(self) -> bool:
        """Whether the weights, and not the sources, are heavy-tailed."""
        return False

    def _weight_shape(self, sized: Floats) -> WeightShape | None:
        if self.order and self.positive_weights:
            scales, noise = self._shape_noise
            slack, tolerance = self.priors.slack * noise, self.priors.negative_share
            ridge = 1 / WEIGHT_POWER
            return weight_shape(
                sized, self._shape_rows, scales, ridge, tolerance=tolerance, slack=slack
            )
        if self.order and self.sparse_weights:
            count = self.signals.counts.sum() * self.values.shape[2] * self.noise_share
            return weight_shape(sized, self._shape_rows, np.ones(1), 1e-6, count=count)
        return None

    @cached_property
    def _shape_rows(self) -> Floats:
        matrix, sets = self.as_matrix(self.values), range(self.n_sets)
        own = [matrix[self.trial_set == i].reshape(-1, self.n_columns) for i in sets]
        count = min(_SHAPE_ROWS, max(map(len, own)))
        return np.stack([rows[np.arange(count) * len(rows) // count] for rows in own])

    @cached_property
    def _shape_noise(self) -> tuple[Floats, Floats]:
        """What makes each column's typical noise 1, and then the SD of each row's.

        Noise is what lies beyond the first `order` principal axes. It may grow with a row's size.
        """
        scales = 1 / (self._shape_rows.std(axis=1, keepdims=True) + 0.1)
        rows = self._shape_rows * scales
        left, sizes, _ = np.linalg.svd(rows, full_matrices=False)
        rest = ((left * sizes[:, None])[..., self.order :] ** 2).sum(axis=2) + 1e-6
        rest *= rows.shape[1] / math.prod(max(size - self.order, 1) for size in rows.shape[1:])
        design = np.stack([np.ones_like(rest), np.vecdot(rows, rows)], axis=1)
        slopes = regress_rows(rest, design, np.arange(len(rows)), nonnegative=True)
        typical = rest.mean(axis=1)[:, None, None]
        return scales / np.sqrt(typical), np.sqrt(np.vecmat(slopes, design)[:, None] / typical)

    @cached_property
    def _triangle(self) -> tuple[Any, Any]:
        return np.tril_indices(self.order, -1)

    def factorise_matrix(
        self, matrix: Floats, rng: np.random.Generator, factors: Point | None
    ) -> tuple[Floats, Floats, bool]:
        """Least-squares `(source, column)` sources, `(row, source)` weights, and convergence."""
        start = None if factors is None else factors["sources"]
        if not self.order:
            return matrix[:0], matrix[:, :0], True
        if self.nonnegative:
            return self._factorise_nonnegative(matrix, rng, start)
        if len(matrix) < matrix.shape[1]:
            sources = np.linalg.svd(matrix, full_matrices=False)[2][: self.order]
        else:
            sources = np.linalg.eigh(matrix.T @ matrix)[1].T[::-1][: self.order]
        sources = np.pad(sources, ((0, self.order - len(sources)), (0, 0)))
        if self.keeps_zero:
            if start is None:
                start = self._factorise_nonnegative(np.abs(matrix), rng, None)[0]
            sources = start
            for _ in range(_SCOUTING_SWEEPS):
                weights = regress_rows(matrix, sources[None], nonnegative=self.positive_weights)
                sources = regress_rows(
                    matrix.T, weights.T[None], nonnegative=self.positive_sources
                ).T
        return sources, regress_rows(matrix, sources[None], nonnegative=self.positive_weights), True

    def _factorise_nonnegative(
        self, matrix: Floats, rng: np.random.Generator, start: Floats | None
    ) -> tuple[Floats, Floats, bool]:
        size = np.sqrt(np.mean(matrix**2))
        columns = np.ascontiguousarray(matrix.T / size)
        if start is None:
            few = np.ascontiguousarray(columns[:, :: math.ceil(len(matrix) / _SCOUTING_ROWS)])
            scouts = []
            for _ in range(self.n_restarts):
                guesses = (rng.random((self.order, n)) / self.order**0.5 for n in few.shape)
                sources, weights, _ = factorise(
                    few, next(guesses), next(guesses), _SCOUTING, _SCOUTING_SWEEPS
                )
                scouts.append((np.sum((few - sources.T @ weights) ** 2), sources))
            start = min(scouts, key=lambda scout: scout[0])[1]
        start = np.maximum(start / np.maximum(start.max(axis=1, keepdims=True), 1e-300), 1e-9)
        weights = regress_rows(columns.T, start[None], nonnegative=True).T + 1e-9
        sources, weights, converged = factorise(
            columns, start, weights, _TOLERANCE, self.max_iterations
        )
        strongest = np.argsort(-np.sum(sources**2, axis=1) * np.sum(weights**2, axis=1))
        return sources[strongest], size * weights[strongest].T, converged

    def start_with(self, sources: Floats, weights: Floats) -> Point:
        """The sources' parameters, from sources and `(row, source)` weights whose mean is 0."""
        covariance = weights.T @ weights / len(weights) + 1e-12 * np.eye(self.order)
        sizes = np.sqrt(np.diag(covariance))
        loadings = sources * sizes[:, None]
        if self.positive_sources:
            loadings = np.log(np.maximum(loadings, 0) + 0.02)
        # The faint ridge is for a basis that runs past the ends of the trial.
        gram = self.basis @ self.basis.T
        gram += 0.003 * np.diag(np.diag(gram) + 1e-9)
        point = {self.source_name: np.linalg.solve(gram, self.basis @ loadings.T).T}
        if self.positive_weights:
            correlation = 0.95 * covariance / np.outer(sizes, sizes) + 0.05 * np.eye(self.order)
            mixing = np.linalg.cholesky(correlation[::-1, ::-1])[::-1, ::-1].T
            point["log_sizes"] = np.log(np.diag(mixing))
            point["mixing"] = (mixing / np.diag(mixing))[self._triangle]
        return point

    def log_symmetries(self, point: Point) -> float:
        if not self.rotates:
            signs = 0 if self.keeps_zero else self.order
            return math.lgamma(self.order + 1) + signs * math.log(2)
        # The prior's curvature gives each rotation a Gaussian width; the whole group replaces it.
        scores = point["sources"] / self.source_priors(point["hyperparameters"])["sources"].sd
        sizes = np.linalg.eigvalsh(scores @ scores.T)
        curvatures = np.add.outer(sizes, sizes)[np.triu_indices(self.order, 1)]
        spheres = (k / 2 * math.log(math.pi) - math.lgamma(k / 2) for k in range(1, self.order + 1))
        group = sum(spheres) + self.order * math.log(2)
        return group + float(np.log(np.maximum(curvatures, 1) / math.tau).sum()) / 2

    def aligned(self, point: Point, mode: Point) -> Point:
        if self.keeps_zero or not self.order:
            return point
        own, target = point["sources"] @ self.basis, mode["sources"] @ self.basis
        if self.rotates:
            return point | {
                "sources": orthogonal_procrustes(own.T, target.T)[0].T @ point["sources"]
            }
        products = target @ own.T
        pairs = linear_sum_assignment(np.abs(products), maximize=True)
        return self.relabelled(point, pairs[1], np.where(products[pairs] < 0, -1.0, 1.0))

    def canonical(self, point: Point) -> Point:
        """Principal axes if sources rotate, the strongest first, each with its largest value up."""
        if self.keeps_zero or not self.order:
            return point
        values = point["sources"] @ self.basis
        if self.rotates:
            axes = np.linalg.eigh(values @ values.T)[1].T
            point, values = point | {"sources": axes @ point["sources"]}, axes @ values
        order = np.argsort(-np.sum(values**2, axis=1))
        peaks = values[order, np.abs(values[order]).argmax(axis=1)]
        return self.relabelled(point, order, np.where(peaks < 0, -1.0, 1.0))

    def relabelled(self, point: Point, order: Any, signs: Floats) -> Point:
        """With the signed sources, and any delays, in another order."""
        delays = {"delays": point["delays"][..., order]} if "delays" in point else {}
        return point | delays | {"sources": point["sources"][order] * signs[:, None]}
