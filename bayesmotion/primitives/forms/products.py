"""Families in which a matrix of the data is the product of weights and sources."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import orthogonal_procrustes
from scipy.optimize import linear_sum_assignment

from bayesmotion.arrays import Floats
from bayesmotion.inference.supports import Point
from bayesmotion.primitives.forms.base import LOG_LOADING, Evaluation, Form, Prior
from bayesmotion.primitives.kernels.densities import WeightShape, weight_shape
from bayesmotion.primitives.kernels.least_squares import factorise
from bayesmotion.primitives.kernels.likelihood import regress_rows

_MIXING_SD = 0.7  # lets weights correlate by up to about 0.8, and differ about fourfold in size
_SHAPE_ROWS = 300  # of each person, evenly spread, show the shape of the weights' distribution
# Shares of the squared error. The first is enough to tell the basins of the starts apart.
_SCOUTING, _TOLERANCE = 5e-3, 1e-4
_SCOUTING_ROWS, _SCOUTING_SWEEPS = 1500, 100


@dataclass(frozen=True, kw_only=True)
class ProductForm(Form):
    """Rows are `weights @ loadings`, where the loadings are coefficients times a basis.

    Positive loadings are the exponential of that. Positive weights are correlated, so the
    likelihood sees `mixing @ loadings`, with a lower triangular `mixing` of free parameters.
    """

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
        return not (self.sparse or self.positive_sources or self.positive_weights)

    def source_priors(self, hyperparameters: Any, xp: Any = np) -> dict[str, Prior]:
        shape = self.order, len(self.basis)
        if self.positive_sources:
            priors = {"log_sources": Prior(LOG_LOADING, self.priors.log_loading_sd, shape)}
        else:
            priors = {"sources": Prior(0.0, self.source_rms, shape)}
        if self.positive_weights:
            priors["mixing"] = Prior(0.0, _MIXING_SD, (self.order * (self.order + 1) // 2,))
        return priors

    @property
    def source_rms(self) -> float:
        """The prior's root mean square of a signed source."""
        return self.priors.source_size / math.sqrt(max(self.order, 1))

    @property
    def source_name(self) -> str:
        """The variable that holds the sources' coefficients."""
        return "log_sources" if self.positive_sources else "sources"

    def factors(self, point: Point) -> tuple[Floats, Floats]:
        """Each person's `(source, column)` loadings, and their `(source, source)` mixing."""
        coefficients, mixing = point[self.source_name][None], point.get("mixing")
        mixings = np.tile(np.eye(self.order), (self.n_people, 1, 1))
        if "deviations" in point:
            own, by_mixing = np.split(point["deviations"], [coefficients.size], axis=1)
            coefficients = coefficients + own.reshape(self.n_people, *coefficients.shape[1:])
            mixing = point["mixing"] + by_mixing
        if mixing is not None:
            rows, columns = self._triangle
            mixings[:, rows, columns] = mixing
            sizes = np.exp(np.diagonal(mixings, axis1=1, axis2=2))
            mixings = (np.tril(mixings, -1) + np.eye(self.order)) * sizes[:, None]
        loadings = coefficients @ self.basis
        return np.exp(loadings) if self.positive_sources else loadings, mixings

    def factors_back(
        self, factors: tuple[Floats, Floats], by_loadings: Floats, by_mixings: Floats
    ) -> Point:
        """From gradients in `factors(point)` to those in the point."""
        loadings, mixings = factors
        own = (by_loadings * loadings if self.positive_sources else by_loadings) @ self.basis.T
        gradient = {self.source_name: own.sum(axis=0)}
        if self.positive_weights:
            rows, columns = self._triangle
            by_sizes = (by_mixings * mixings).sum(axis=1)
            by_entries = by_mixings[:, rows, columns] * mixings[:, columns, columns]
            by_entries = np.where(rows == columns, by_sizes[:, columns], by_entries)
            gradient["mixing"] = by_entries.sum(axis=0)
            if self.hierarchical:
                gradient["deviations"] = np.hstack([own.reshape(len(own), -1), by_entries])
        return gradient

    def sources_back(self, point: Point, by_sources: Floats) -> Point:
        """From a gradient in each person's `mixing @ loadings` to that in the point."""
        loadings, mixings = factors = self.factors(point)
        return self.factors_back(factors, mixings.mT @ by_sources, by_sources @ loadings.mT)

    def chained_information(self, point: Point, at: Evaluation, informations: Floats) -> Floats:
        """From each person's information about `mixing @ loadings` to that about the point."""
        loadings, mixings = self.factors(point)
        slopes = loadings if self.positive_sources else np.ones_like(loadings)
        shape, (rows, columns) = self._weight_shape(loadings), self._triangle
        identity, size, results = np.eye(self.order), self.order * self.n_columns, []
        for person, (information, mixing) in enumerate(zip(informations, mixings, strict=True)):
            tangents = self.basis * slopes[person][:, None]  # (source, coefficient, column)
            jacobian = np.einsum("aj,jkd->jkad", mixing, tangents).reshape(-1, size)
            n_coefficients = len(jacobian)
            if self.positive_weights:
                moved = identity[rows] * mixing[columns, columns][:, None]
                moved = np.where((rows == columns)[:, None], mixing.T[columns], moved)
                by_mixing = moved[:, :, None] * loadings[person, columns][:, None]
                jacobian = np.vstack([jacobian, by_mixing.reshape(-1, size)])
            result = jacobian @ information @ jacobian.T
            if shape is not None:
                own = np.einsum("aj,jkd->jkad", identity, tangents).reshape(-1, size)
                result[:n_coefficients, :n_coefficients] += own @ shape.information(person) @ own.T
            if self.positive_sources:  # the curvature of the exponential, where data press to zero
                pressure = np.maximum(-at.gradient["log_sources"], 0).ravel() / self.n_people
                result[np.diag_indices(n_coefficients)] += pressure
            results.append(result)
        return np.stack(results)

    def weights_log_density(self, point: Point) -> tuple[float, Point]:
        if not (self.positive_weights or self.sparse_weights):
            return 0.0, {}
        factors = self.factors(point)
        if (shape := self._weight_shape(factors[0])) is None:
            return 0.0, {}
        return shape.value, self.factors_back(factors, shape.gradient, np.zeros_like(factors[1]))

    @property
    def sparse_weights(self) -> bool:
        """Whether the weights, and not the sources, are heavy-tailed."""
        return False

    def _weight_shape(self, loadings: Floats) -> WeightShape | None:
        if self.order and self.positive_weights:
            tolerance = self.priors.negative_share
            return weight_shape(
                loadings, self._shape_rows, tolerance=tolerance, noise_sd=self._rest
            )
        if self.order and self.sparse_weights:
            count = self.signals.counts.sum() * self.values.shape[2]
            return weight_shape(loadings, self._shape_rows, count=count)
        return None

    @cached_property
    def _shape_rows(self) -> Floats:
        matrix = self.as_matrix(self.values)
        own = [matrix[self.person == p].reshape(-1, self.n_columns) for p in range(self.n_people)]
        count = min(_SHAPE_ROWS, max(map(len, own)))
        return np.stack([rows[np.arange(count) * len(rows) // count] for rows in own])

    @cached_property
    def _rest(self) -> float:
        """The SD of the values beyond their first `order` principal axes."""
        rows = self._shape_rows
        rest = np.linalg.svd(rows, compute_uv=False)[:, self.order :] ** 2
        n_left = math.prod(max(size - self.order, 1) for size in rows.shape[1:])
        return math.sqrt(rest.sum(axis=1).mean() / n_left)

    @cached_property
    def _triangle(self) -> tuple[Any, Any]:
        return np.tril_indices(self.order)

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
        if self.positive_sources or self.positive_weights:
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
            entries = np.tril(mixing / np.diag(mixing), -1) + np.diag(np.log(np.diag(mixing)))
            point["mixing"] = entries[self._triangle]
        return point

    def log_symmetries(self, point: Point) -> float:
        if not self.rotates:
            signs = 0 if self.positive_sources or self.positive_weights else self.order
            return math.lgamma(self.order + 1) + signs * math.log(2)
        # The prior's curvature gives each rotation a Gaussian width; the whole group replaces it.
        scores = point["sources"] / self.source_priors(point["hyperparameters"])["sources"].sd
        sizes = np.linalg.eigvalsh(scores @ scores.T)
        curvatures = np.add.outer(sizes, sizes)[np.triu_indices(self.order, 1)]
        spheres = (k / 2 * math.log(math.pi) - math.lgamma(k / 2) for k in range(1, self.order + 1))
        group = sum(spheres) + self.order * math.log(2)
        return group + float(np.log(np.maximum(curvatures, 1) / math.tau).sum()) / 2

    def aligned(self, point: Point, mode: Point) -> Point:
        if self.positive_sources or self.positive_weights or not self.order:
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
        if self.positive_sources or self.positive_weights or not self.order:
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
