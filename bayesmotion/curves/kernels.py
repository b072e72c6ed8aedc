"""The linear mixed model of one phase and channel: its likelihood and its effects.

Effects are integrated out exactly, by a Cholesky factor of Henderson's mixed model equations.
Their columns are the random effects, then the fixed effects, then the outcome. A row is stored
from its first nonzero column to the diagonal, so the cost is linear in the number of people.

A *source* is a variance: one for each random term, and last the residual's.
"""

from typing import NamedTuple

import numpy as np

from bayesmotion.arrays import Floats, Integers, kernel


class Equations(NamedTuple):
    """The design as sparse rows, and the layout of the symmetric matrix that it makes."""

    columns: Integers  # (trial, entry), ascending; the last entry is the outcome's
    entries: Floats  # (trial, entry), without the outcome
    first: Integers  # (column,) where each row of the matrix begins
    offset: Integers  # (column,) element (i, j) is stored at offset[i] + j
    source: Integers  # (random effect,)
    n_fixed: int


def envelope(columns: Integers, n_columns: int) -> tuple[Integers, Integers]:
    """`first` and `offset` of the matrix that rows with these nonzero columns make."""
    first = np.arange(n_columns)
    np.minimum.at(first, columns, columns[:, :1])
    diagonal = np.cumsum(np.arange(n_columns) - first + 1) - 1
    return first, diagonal - np.arange(n_columns)


@kernel
def _add_trials(
    gram: Floats, equations: Equations, trials: Integers, y: Floats, weights: Floats, sign: float
) -> tuple[float, float]:
    """Add or remove trials' cross products. Returns their number and their log weights' sum."""
    columns, entries, offset = equations.columns, equations.entries, equations.offset
    width, count, log_weights = entries.shape[1], 0.0, 0.0
    for i in trials:
        if np.isnan(y[i]):
            continue
        count += 1
        log_weights += np.log(weights[i])
        for a in range(width + 1):
            left = sign * weights[i] * (entries[i, a] if a < width else y[i])
            row = offset[columns[i, a]]
            for b in range(a + 1):
                gram[row + columns[i, b]] += left * (entries[i, b] if b < width else y[i])
    return count, log_weights


@kernel
def _cholesky(matrix: Floats, first: Integers, offset: Integers) -> float:
    """Factor in place, and return the log determinant without the last row.

    The diagonal then holds reciprocals, except that its last element is the Schur complement.
    """
    last, log_det, product = len(first) - 1, 0.0, 1.0
    for i in range(last + 1):
        row, pivot = offset[i], matrix[offset[i] + i]
        for j in range(first[i], i):
            other, value = offset[j], matrix[row + j]
            for k in range(max(first[i], first[j]), j):
                value -= matrix[row + k] * matrix[other + k]
            value *= matrix[other + j]
            matrix[row + j] = value
            pivot -= value * value
        if i == last:
            matrix[row + i] = pivot
        else:
            matrix[row + i] = 1 / np.sqrt(pivot)
            product *= pivot
            if not 1e-200 < product < 1e200:
                log_det, product = log_det + np.log(product), 1.0
    return log_det + np.log(product)


@kernel
def _marginal(
    gram: Floats, equations: Equations, log_v: Floats, effect_variance: float, factor: Floats
) -> tuple[float, float]:
    """`log det(V) - n log(residual variance) + sum log(weights)` and `y' V^-1 y`.

    `V` is the outcome's covariance with all effects integrated out. `factor` is overwritten.
    """
    offset, source = equations.offset, equations.source
    for k in range(len(gram)):
        factor[k] = gram[k]
    log_det, ratio, previous = 0.0, 0.0, -1
    for j in range(len(source)):
        if source[j] != previous:
            ratio, previous = np.exp(log_v[-1] - log_v[source[j]]), source[j]
        factor[offset[j] + j] += ratio
        log_det += log_v[source[j]] - log_v[-1]
    residual = np.exp(log_v[-1])
    for j in range(len(source), len(offset) - 1):
        factor[offset[j] + j] += residual / effect_variance
    log_det += equations.n_fixed * (np.log(effect_variance) - log_v[-1])
    return log_det + _cholesky(factor, equations.first, offset), factor[-1] / residual


@kernel
def cross_products(equations: Equations, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """For `(point, trial)` values, each point's stored matrix and its number of trials."""
    grams = np.zeros((len(y), equations.offset[-1] + len(equations.offset)))
    counts, everyone = np.zeros(len(y)), np.arange(y.shape[1])
    for m in range(len(y)):
        counts[m] = _add_trials(grams[m], equations, everyone, y[m], weights[m], 1.0)[0]
    return grams, counts


@kernel
def marginal_likelihoods(
    equations: Equations,
    effect_variance: float,
    grams: Floats,
    counts: Floats,
    points: Integers,
    log_variances: Floats,
) -> tuple[Floats, Floats]:
    """The log likelihood of each row of log variances at its point, up to a constant.

    Also returns `(row, fixed + 1, fixed)` corners of the factors: a triangle `L`, with reciprocals
    on its diagonal, and a last row `z`. Given the variances, the fixed effects have the mean
    `L'^-1 z` and the precision `L L'` over the residual variance.
    """
    n, start, offset = equations.n_fixed, len(equations.source), equations.offset
    values, corners = np.zeros(len(points)), np.zeros((len(points), n + 1, n))
    factor = np.zeros(grams.shape[1])
    for row, m in enumerate(points):
        log_v = log_variances[row]
        log_det, squares = _marginal(grams[m], equations, log_v, effect_variance, factor)
        values[row] = -0.5 * (counts[m] * log_v[-1] + log_det + squares)
        for i in range(n + 1):
            for j in range(min(i + 1, n)):
                corners[row, i, j] = factor[offset[start + i] + start + j]
    return values, corners


@kernel
def solve_corners(corners: Floats, right: Floats) -> Floats:
    """`L'^-1 right` for `(row, fixed, column)` right-hand sides."""
    result = right.copy()
    for row in range(len(corners)):
        for i in range(corners.shape[2] - 1, -1, -1):
            for c in range(right.shape[2]):
                for k in range(i + 1, corners.shape[2]):
                    result[row, i, c] -= corners[row, k, i] * result[row, k, c]
                result[row, i, c] *= corners[row, i, i]
    return result


@kernel
def held_out(
    equations: Equations,
    effect_variance: float,
    y: Floats,
    weights: Floats,
    log_variances: Floats,
    points: Integers,
    trials: Integers,
    bounds: Integers,
) -> Floats:
    """For each unit, `log p(its trials | all other trials, variances)` summed over points.

    Unit `u` is `trials[bounds[u]:bounds[u + 1]]`. The `(unit, 3)` result holds its number of
    values, the log determinant of their covariance and their squared Mahalanobis distance.
    """
    size = equations.offset[-1] + len(equations.offset)
    factor, sums = np.zeros(size), np.zeros((len(bounds) - 1, 3))
    for m in points:
        gram, log_v = np.zeros(size), log_variances[m]
        _add_trials(gram, equations, trials, y[m], weights[m], 1.0)
        log_det, squares = _marginal(gram, equations, log_v, effect_variance, factor)
        for u in range(len(sums)):
            others, own = gram.copy(), trials[bounds[u] : bounds[u + 1]]
            count, log_weights = _add_trials(others, equations, own, y[m], weights[m], -1.0)
            without = _marginal(others, equations, log_v, effect_variance, factor)
            sums[u, 0] += count
            sums[u, 1] += log_det - without[0] + count * log_v[-1] - log_weights
            sums[u, 2] += squares - without[1]
    return sums
