"""The likelihood of every model of primitives: rows that are noisy sums of a few sources.

With the noise whitened, a row is `weights @ sources + noise`, where

    weights ~ Normal(0, gain * scale),  noise ~ Normal(0, scale),
    scale ~ InverseGamma(dof / 2, dof / 2).

The weights and the scale integrate out, which leaves a multivariate Student t.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.inference.triangular import inverse_cholesky

_SWEEPS = 200  # of coordinate descent on a row's non-negative weights, at most


class Rows(NamedTuple):
    """Whitened rows, and the sources that each is made of."""

    values: Floats  # (row, column)
    sources: Floats  # (set, source, column)
    source_set: Integers  # (row,): which set of sources the row has
    gains: Floats  # (row,): the prior variance of its weights
    counts: Floats  # (row,): the power to which its likelihood is raised


class RowFit(NamedTuple):
    """Each row's log-likelihood, the gradients of their counted sum, and posterior means."""

    log_likelihood: Floats  # (row,)
    by_values: Floats
    by_sources: Floats
    by_log_gains: Floats
    weights: Floats  # (row, source)
    precisions: Floats  # (row,): of 1 / scale
    residual_squares: Floats  # (row,)


def fit_rows(rows: Rows, dof: float, rest: tuple[Floats, int] | None = None) -> RowFit:
    """Evaluate the likelihood.

    Rows may be given within a subspace that holds the sources. `rest` is then each row's sum of
    squares outside it, and the number of dimensions there.
    """
    squares, n_outside = rest or (np.zeros(len(rows.values)), 0)
    return RowFit(*_fit_rows(*_contiguous(*rows, squares), n_outside, float(dof)))  # type: ignore[call-arg]


def _contiguous(*arrays: Any) -> tuple[Any, ...]:
    """Of one layout, so that a kernel is compiled only once."""
    return tuple(np.require(array, requirements=["C", "W"]) for array in arrays)


def student_constant(dof: float, size: int) -> float:
    """The log density at the centre of a standard multivariate Student t."""
    normaliser = size / 2 * math.log(math.pi * dof)
    return math.lgamma((dof + size) / 2) - math.lgamma(dof / 2) - normaliser


@kernel
def _inner_products(first: Floats, second: Floats, out: Floats) -> None:
    """`out = first @ second.T` for a symmetric result, without the overhead of BLAS."""
    for j in range(len(first)):
        for k in range(j + 1):
            value = 0.0
            for d in range(first.shape[1]):
                value += first[j, d] * second[k, d]
            out[j, k] = out[k, j] = value


@kernel
def _fit_rows(
    values: Floats,
    sources: Floats,
    source_set: Integers,
    gains: Floats,
    counts: Floats,
    outside: Floats,
    n_outside: int,
    dof: float,
) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats, Floats]:
    (n_rows, n_columns), (n_sets, n_sources, _) = values.shape, sources.shape
    size = n_columns + n_outside
    constant = math.lgamma((dof + size) / 2) - math.lgamma(dof / 2)
    constant -= size / 2 * math.log(math.pi * dof)
    log_likelihood, by_log_gains = np.empty(n_rows), np.empty(n_rows)
    precisions, squares = np.empty(n_rows), np.empty(n_rows)
    by_values, by_sources = np.empty_like(values), np.zeros_like(sources)
    weights, projection = np.empty((n_rows, n_sources)), np.empty(n_sources)
    grams, summed = (
        np.empty((n_sets, n_sources, n_sources)),
        np.zeros((n_sets, n_sources, n_sources)),
    )
    inverse, covariance = np.zeros((n_sources, n_sources)), np.empty((n_sources, n_sources))
    for s in range(n_sets):
        _inner_products(sources[s], sources[s], grams[s])
    half_log_determinant = 0.0
    for i in range(n_rows):
        s, gain, count, residual = source_set[i], gains[i], counts[i], by_values[i]
        if i == 0 or s != source_set[i - 1] or gain != gains[i - 1]:
            half_log_determinant = inverse_cholesky(grams[s], 1 / gain, inverse)
            half_log_determinant += n_sources / 2 * math.log(gain)
            for j in range(n_sources):
                for k in range(j + 1):
                    value = 0.0
                    for m in range(j, n_sources):
                        value += inverse[m, j] * inverse[m, k]
                    covariance[j, k] = covariance[k, j] = value
        for j in range(n_sources):
            value = 0.0
            for d in range(n_columns):
                value += sources[s, j, d] * values[i, d]
            projection[j] = value
        for d in range(n_columns):
            residual[d] = values[i, d]
        size_of_weights, trace = 0.0, 0.0
        for j in range(n_sources):
            value = 0.0
            for k in range(n_sources):
                value += covariance[j, k] * projection[k]
                summed[s, j, k] += count * covariance[j, k]
            weights[i, j] = value
            size_of_weights += value**2 / gain
            trace += covariance[j, j] / gain
            for d in range(n_columns):
                residual[d] -= value * sources[s, j, d]
        value = outside[i]
        for d in range(n_columns):
            value += residual[d] ** 2
        squares[i], misfit = value, value + size_of_weights
        log_likelihood[i] = constant - half_log_determinant
        log_likelihood[i] -= (dof + size) / 2 * math.log1p(misfit / dof)
        precisions[i] = precision = (dof + size) / (dof + misfit)
        by_log_gains[i] = count * (precision * size_of_weights + trace - n_sources) / 2
        for d in range(n_columns):
            residual[d] *= -count * precision
        for j in range(n_sources):
            value = weights[i, j]
            for d in range(n_columns):
                by_sources[s, j, d] -= value * residual[d]
    for s in range(n_sets):
        for j in range(n_sources):
            for k in range(n_sources):
                value = summed[s, j, k]
                for d in range(n_columns):
                    by_sources[s, j, d] -= value * sources[s, k, d]
    return log_likelihood, by_values, by_sources, by_log_gains, weights, precisions, squares


def source_information(
    sources: Floats,
    tangents: Floats,
    gains: Floats,
    counts: Floats,
    n_free: int,
    *,
    floored: bool = True,
) -> Floats:
    """Fisher's information of rows about the coefficients of their first `n_free` sources.

    A coefficient adds a row of `tangents` to its source. `counts[i]` rows have the gain `gains[i]`.
    Near zero a source has a quartic log-likelihood, which Fisher's information would call flat. If
    it is `floored`, no source has less information than one that is just detectable.
    """
    strengths, axes = np.linalg.eigh(sources @ sources.T)
    strengths, size = np.maximum(strengths, 0), len(strengths)
    shrunk = gains[:, None] / (1 + gains[:, None] * strengths)
    products = (shrunk.T * counts) @ shrunk
    detectable = min(math.sqrt(2 * counts @ gains**2), float(counts @ gains)) * floored
    outside = np.maximum(counts * gains @ shrunk * strengths, detectable)
    inside = (shrunk.T * counts * gains) @ shrunk * strengths[:, None]
    # directions[j, m] adds the principal source m to the principal source j.
    directions = np.einsum("aj,mk->jmak", axes[:n_free], axes.T @ sources @ tangents.T)
    weighted = products[..., None, None] * directions.swapaxes(0, 1)
    weighted -= inside[..., None, None] * directions
    shape = size**2, n_free * len(tangents)
    matrix = directions.reshape(shape).T @ weighted.reshape(shape)
    return matrix + np.kron((axes[:n_free] * outside) @ axes[:n_free].T, tangents @ tangents.T)


def regress_rows(
    values: Floats,
    sources: Floats,
    source_set: Integers | None = None,
    *,
    ridge: float = 1e-9,
    noise: Floats | None = None,
    nonnegative: bool = False,
) -> Floats:
    """Each row's `(row, source)` weights by ridge regression on its values that are not NaN.

    `noise` holds normal draws with the SD of each row's noise, and makes the weights a draw from
    their Gaussian posterior. Non-negative weights are the nearest ones in that Gaussian's metric.
    """
    if source_set is None:
        source_set = np.zeros(len(values), dtype=np.int64)
    if noise is None:
        noise = np.zeros((len(values), sources.shape[1]))
    values, sources, sets, draws = _contiguous(values, sources, source_set, noise)
    return _regress_rows(values, sources, sets, draws, float(ridge), nonnegative)


@kernel
def _regress_rows(
    values: Floats,
    sources: Floats,
    source_set: Integers,
    noise: Floats,
    ridge: float,
    nonnegative: bool,
) -> Floats:
    (n_rows, n_columns), n_sources = values.shape, sources.shape[1]
    weights, white = np.empty((n_rows, n_sources)), np.empty(n_sources)
    gram, inverse = np.empty((n_sources, n_sources)), np.zeros((n_sources, n_sources))
    seen, row = np.empty((n_sources, n_columns)), np.empty(n_columns)
    slope, had_gaps = np.empty(n_sources), True
    for i in range(n_rows):
        own, has_gaps, w = sources[source_set[i]], False, weights[i]
        for d in range(n_columns):
            has_gaps |= np.isnan(values[i, d])
            row[d] = 0.0 if np.isnan(values[i, d]) else values[i, d]
        if has_gaps or had_gaps or source_set[i] != source_set[i - 1]:
            for j in range(n_sources):
                for d in range(n_columns):
                    seen[j, d] = 0.0 if np.isnan(values[i, d]) else own[j, d]
            _inner_products(seen, own, gram)
            inverse_cholesky(gram, ridge, inverse)
        had_gaps = has_gaps
        for j in range(n_sources):
            value = 0.0
            for d in range(n_columns):
                value += own[j, d] * row[d]
            slope[j], white[j] = value, noise[i, j]
            for k in range(j + 1):
                white[j] += inverse[j, k] * slope[k]
        for j in range(n_sources):
            w[j], slope[j] = 0.0, 0.0
            for k in range(j, n_sources):
                w[j] += inverse[k, j] * white[k]
        for _ in range(_SWEEPS if nonnegative else 0):
            moved, total = 0.0, 0.0
            for j in range(n_sources):
                curvature = gram[j, j] + ridge
                step = max(slope[j] / curvature, -w[j])
                total += curvature * w[j] ** 2
                if step != 0:
                    w[j] += step
                    moved += curvature * step**2
                    slope[j] -= ridge * step
                    for k in range(n_sources):
                        slope[k] -= gram[j, k] * step
            if moved <= 1e-7 * total:
                break
    return weights
