"""The linear mixed model of one phase and channel: its likelihood, and Laplace's method on it.

Effects are integrated out exactly, by a Cholesky factor of Henderson's mixed model equations.
Their columns are the random effects, then the fixed effects, then the outcome. A row is stored
from its first nonzero column to the diagonal, so the cost is linear in the number of people.

A *source* is a variance: one for each random term, and last the residual's.
"""

from typing import NamedTuple

import numpy as np

from bayesmotion.arrays import Floats, Integers, kernel

_STEP = 0.02  # of finite differences in a log variance
_GRADIENT_STEP = 1e-3  # of one-sided ones, for NUTS, whose acceptance step corrects their error
_TOLERANCE = 1e-5  # nats that Newton's next step would gain
_MAX_ITERATIONS = 60
_LONGEST_MOVE = 2.0  # in a log variance, in one iteration


class Equations(NamedTuple):
    """The design as sparse rows, and the layout of the symmetric matrix that it makes."""

    columns: Integers  # (trial, entry), ascending; the last entry is the outcome's
    entries: Floats  # (trial, entry), without the outcome
    first: Integers  # (column,) where each row of the matrix begins
    offset: Integers  # (column,) element (i, j) is stored at offset[i] + j
    source: Integers  # (random effect,)
    n_fixed: int


class VariancePrior(NamedTuple):
    """The priors of `model.declare`, with the same names."""

    expectation: Floats  # (source, source)
    dof: Floats  # (point, source)
    centre: Floats  # (point, source)
    share_power: float
    effect_variance: float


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
def _log_posterior(
    gram: Floats,
    count: float,
    equations: Equations,
    prior: VariancePrior,
    point: int,
    log_v: Floats,
    factor: Floats,
) -> float:
    """Of the log variances, up to a constant."""
    log_det, squares = _marginal(gram, equations, log_v, prior.effect_variance, factor)
    value = -0.5 * (count * log_v[-1] + log_det + squares)
    for r in range(len(log_v)):
        mean_square = 0.0
        for s in range(r, len(log_v)):
            mean_square += prior.expectation[r, s] * np.exp(log_v[s])
        half = prior.dof[point, r] / 2
        value -= half * (np.log(mean_square) + prior.centre[point, r] / mean_square)
        value += prior.share_power * (log_v[r] - np.log(mean_square))
    return value


@kernel
def _fixed_effects(
    factor: Floats, equations: Equations, log_residual: float, mean: Floats, covariance: Floats
) -> None:
    """Read their conditional mean and covariance from the corner of a factor."""
    n, start, offset = equations.n_fixed, len(equations.source), equations.offset
    inverse = np.zeros((n, n))
    for i in range(n):
        row = offset[start + i] + start
        inverse[i, i] = factor[row + i]
        for j in range(i):
            for k in range(j, i):
                inverse[i, j] -= factor[row + i] * factor[row + k] * inverse[k, j]
    residual = np.exp(log_residual)
    for i in range(n):
        mean[i] = 0.0
        for k in range(i, n):
            mean[i] += inverse[k, i] * factor[offset[-1] + start + k]
        for j in range(n):
            covariance[i, j] = 0.0
            for k in range(max(i, j), n):
                covariance[i, j] += residual * inverse[k, i] * inverse[k, j]


@kernel
def _newton_move(curvature: Floats, slope: Floats, damping: float, move: Floats) -> float:
    """Solve for the move, and return the gain that it promises: NaN if not positive definite."""
    n = len(slope)
    rows = np.zeros((n, n + 1))
    for i in range(n):
        for j in range(n):
            rows[i, j] = curvature[i, j]
        rows[i, i] += damping
        rows[i, n] = slope[i]
    for i in range(n):
        if not rows[i, i] > 0:
            return np.nan
        for j in range(n):
            multiple = 0.0 if j == i else rows[j, i] / rows[i, i]
            for k in range(n + 1):
                rows[j, k] -= multiple * rows[i, k]
    gain = 0.0
    for i in range(n):
        move[i] = rows[i, n] / rows[i, i]
        gain += move[i] * slope[i] / 2
    return gain


@kernel
def cross_products(equations: Equations, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """For `(point, trial)` values, each point's stored matrix and its number of trials."""
    grams = np.zeros((len(y), equations.offset[-1] + len(equations.offset)))
    counts, everyone = np.zeros(len(y)), np.arange(y.shape[1])
    for m in range(len(y)):
        counts[m] = _add_trials(grams[m], equations, everyone, y[m], weights[m], 1.0)[0]
    return grams, counts


@kernel
def log_posterior_and_gradient(
    equations: Equations, prior: VariancePrior, grams: Floats, counts: Floats, log_variances: Floats
) -> tuple[float, Floats]:
    """Of all points' `(point, source)` log variances, up to a constant."""
    total, gradient, factor = 0.0, np.zeros_like(log_variances), np.zeros(grams.shape[1])
    for m in range(len(grams)):
        log_v = log_variances[m]
        value = _log_posterior(grams[m], counts[m], equations, prior, m, log_v, factor)
        for r in range(len(log_v)):
            log_v[r] += _GRADIENT_STEP
            ahead = _log_posterior(grams[m], counts[m], equations, prior, m, log_v, factor)
            log_v[r] -= _GRADIENT_STEP
            gradient[m, r] = (ahead - value) / _GRADIENT_STEP
        total += value
    return total, gradient


@kernel
def conditional_effects(
    equations: Equations, effect_variance: float, grams: Floats, log_variances: Floats
) -> tuple[Floats, Floats]:
    """Each point's mean and covariance of the fixed effects, given its variances."""
    n, factor = equations.n_fixed, np.zeros(grams.shape[1])
    means, covariances = np.zeros((len(grams), n)), np.zeros((len(grams), n, n))
    for m in range(len(grams)):
        _marginal(grams[m], equations, log_variances[m], effect_variance, factor)
        _fixed_effects(factor, equations, log_variances[m, -1], means[m], covariances[m])
    return means, covariances


@kernel
def maximise(
    equations: Equations,
    prior: VariancePrior,
    y: Floats,
    weights: Floats,
    log_variances: Floats,
    points: Integers,
    curvatures: Floats,
    means: Floats,
    covariances: Floats,
) -> int:
    """Move `(point, source)` log variances to their mode, and return how many points did not.

    `y` and `weights` are `(point, trial)`. It fills `curvatures (point, source, source)`, and the
    fixed effects' conditional `means (point, 1 + source, fixed)` and `covariances`: first at the
    mode, and then their derivatives by each log variance.
    """
    n, size = log_variances.shape[1], equations.offset[-1] + len(equations.offset)
    everyone, factor = np.arange(y.shape[1]), np.zeros(size)
    slope, move, ahead, tried = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    lower_mean, lower = np.zeros(means.shape[2]), np.zeros((means.shape[2], means.shape[2]))
    n_failed = 0
    for m in points:
        gram, log_v, curvature = np.zeros(size), log_variances[m], curvatures[m]
        count = _add_trials(gram, equations, everyone, y[m], weights[m], 1.0)[0]
        peak = _log_posterior(gram, count, equations, prior, m, log_v, factor)
        for iteration in range(_MAX_ITERATIONS):
            _fixed_effects(factor, equations, log_v[-1], means[m, 0], covariances[m, 0])
            for r in range(n):
                mean, covariance = means[m, 1 + r], covariances[m, 1 + r]
                log_v[r] -= _STEP
                behind = _log_posterior(gram, count, equations, prior, m, log_v, factor)
                _fixed_effects(factor, equations, log_v[-1], lower_mean, lower)
                log_v[r] += 2 * _STEP
                ahead[r] = _log_posterior(gram, count, equations, prior, m, log_v, factor)
                _fixed_effects(factor, equations, log_v[-1], mean, covariance)
                slope[r] = (ahead[r] - behind) / (2 * _STEP)
                curvature[r, r] = (2 * peak - ahead[r] - behind) / _STEP**2
                for s in range(r):
                    log_v[s] += _STEP
                    both = _log_posterior(gram, count, equations, prior, m, log_v, factor)
                    log_v[s] -= _STEP
                    curvature[r, s] = (ahead[r] + ahead[s] - both - peak) / _STEP**2
                    curvature[s, r] = curvature[r, s]
                log_v[r] -= _STEP
                for i in range(len(mean)):
                    mean[i] = (mean[i] - lower_mean[i]) / (2 * _STEP)
                    for j in range(len(mean)):
                        covariance[i, j] = (covariance[i, j] - lower[i, j]) / (2 * _STEP)
            gain = _newton_move(curvature, slope, 0.0, move)
            if gain < _TOLERANCE:
                break
            damping, value = 0.0, -np.inf
            while damping < 1e6:  # Levenberg and Marquardt's search for a move that gains
                if _newton_move(curvature, slope, damping, move) > 0:
                    for r in range(n):
                        tried[r] = log_v[r] + min(max(move[r], -_LONGEST_MOVE), _LONGEST_MOVE)
                    value = _log_posterior(gram, count, equations, prior, m, tried, factor)
                    if value > peak:
                        break
                damping = 0.1 + 8 * damping
            if not value > peak or iteration == _MAX_ITERATIONS - 1:
                n_failed += not gain < 0.05  # less is the error of the finite differences
                break
            peak = value
            for r in range(n):
                log_v[r] = tried[r]
    return n_failed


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
