"""The strategy model's likelihood, and its blocks' distributions given the other blocks.

Variational Bayes takes the moments of these distributions and Gibbs sampling draws from them, so
both use one set of formulas: `sample` says which is wanted. The axes are those of `state.py`, and
the blocks that only people have are in `people.py`.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.strategies.kernels.algebra import covariance_roots, digamma, inner, normalise, pick
from bayesmotion.strategies.kernels.state import (
    SCALE_UNCERTAINTY,
    SPREAD_LOG_PRIOR,
    CovariancePrior,
    normal_grid,
)

_SCORES, _LOG_PRIOR = normal_grid(401)
LOG_RATIOS = SCALE_UNCERTAINTY * _SCORES  # of a scale to its prior's median
RATIOS = np.exp(LOG_RATIOS)
LEAST_SHARE = 1e-12  # a Dirichlet draw with a small concentration can round to 0


@kernel
def on_grid(log_likelihoods: Floats, rng: Generator, sample: bool) -> tuple[float, float]:
    """A draw or the geometric mean of `RATIOS`, and what integrating adds to the density there."""
    weights, mean = np.empty(len(RATIOS)), 0.0
    for g in range(len(weights)):
        weights[g] = log_likelihoods[g] + _LOG_PRIOR[g]
    log_sum = normalise(weights)
    for g in range(len(weights)):
        mean += g * weights[g]
    at = pick(weights, rng) if sample else int(mean + 0.5)
    return RATIOS[at], log_sum - log_likelihoods[at]


@kernel
def effect_sd(
    squares: float,
    variance: float,
    size: int,
    sd: float,
    median: float,
    rng: Generator,
    sample: bool,
) -> tuple[float, float]:
    """The next SD of `size` normal effects, and their term in the bound less its determinant.

    `variance` is the sum of their variational variances. MacKay's update then counts only the
    effects that the data determine. It has the fixed point of EM, which is slow near an SD of 0.
    """
    count = size if sample else size - variance / (sd * sd)
    count *= count > 0
    log_likelihoods = np.empty(len(RATIOS))
    for g in range(len(RATIOS)):
        value = median * RATIOS[g]
        log_likelihoods[g] = -count * LOG_RATIOS[g] - squares / (2 * value * value)
    ratio, integral = on_grid(log_likelihoods, rng, sample)
    expected = size * (0.5 - math.log(sd)) - (squares + variance) / (2 * sd * sd)
    return median * ratio, integral + expected


@kernel
def expect_precision(
    prior: CovariancePrior, scatter: Floats, count: float, precision: Floats
) -> tuple[float, float, float]:
    """Set a precision to its mean, given the scatter of `count` rows.

    Returns the means of its spread and of its log determinant, and the rows' log density with
    both integrated out.
    """
    n_axes, n_grid, freedom = len(scatter), len(prior.scatters), prior.freedom + count
    root, log_dets, weights = np.empty(scatter.shape), np.empty(n_grid), np.empty(n_grid)
    variances, axes = np.linalg.eigh(scatter)
    for g in range(n_grid):
        product = 1.0
        for a in range(n_axes):
            product *= prior.scatters[g] + variances[a]
        log_dets[g] = math.log(product)
        weights[g] = prior.log_weights[g] - freedom / 2 * log_dets[g]
    log_evidence = normalise(weights)
    log_det = -inner(weights, log_dets)
    for a in range(n_axes):
        half, inverse = (freedom - a) / 2, 0.0
        log_evidence += math.lgamma(half) - count * math.log(math.pi) / 2
        log_det += digamma(half) + math.log(2.0)
        for g in range(n_grid):
            inverse += weights[g] / (prior.scatters[g] + variances[a])
        for b in range(n_axes):
            root[b, a] = axes[b, a] * math.sqrt(freedom * inverse)
    np.dot(root, root.T, precision)
    return inner(weights, prior.spreads), log_det, log_evidence


@kernel
def draw_precision(
    prior: CovariancePrior,
    scatter: Floats,
    count: float,
    spread: float,
    precision: Floats,
    rng: Generator,
) -> tuple[float, float]:
    """Draw a precision given the scatter of `count` rows and its spread, and then the spread.

    Returns that spread, and the precision's log determinant.
    """
    n_axes, log_det, trace = len(scatter), 0.0, 0.0
    total, factor = np.empty((1, n_axes, n_axes)), np.zeros(scatter.shape)
    for a in range(n_axes):
        for b in range(n_axes):
            total[0, a, b] = scatter[a, b]
            factor[a, b] = rng.standard_normal() if b > a else 0.0  # Bartlett's decomposition
        total[0, a, a] += _scatter(prior, spread)
        factor[a, a] = math.sqrt(2 * rng.standard_gamma((prior.freedom + count - a) / 2))
    lower = covariance_roots(total)[0]
    root = np.dot(lower, factor.T, np.empty(scatter.shape))
    np.dot(root, root.T, precision)
    for a in range(n_axes):
        log_det += 2 * math.log(lower[a, a] * factor[a, a])
        trace += precision[a, a]
    weights = np.empty(len(prior.scatters))
    for g in range(len(weights)):
        weights[g] = prior.log_weights[g] - prior.scatters[g] * trace / 2
    normalise(weights)
    return prior.spreads[pick(weights, rng)], log_det


@kernel
def _scatter(prior: CovariancePrior, spread: float) -> float:
    return prior.weight * (prior.least_spread * prior.least_spread + spread * spread)


@kernel
def normal_terms(
    moments: Floats, precision: Floats, cells: Floats, drift: Floats, term: int
) -> tuple[Floats, Floats]:
    """The log likelihood's gradient and negative Hessian, from the cells' `(P, K, d)` means.

    Term 0 of `[1, cosines]` gives them for each location, and a cosine for each person's drift.
    """
    (n_people, n_components, n_axes), n_terms = cells.shape, 1 + len(drift)
    size, first = n_people if term else n_components, term * (n_terms + n_axes)
    slopes, curvatures = np.zeros((size, n_axes)), np.zeros((size, n_axes, n_axes))
    for p in range(n_people):
        for k in range(n_components):
            m, square = p if term else k, moments[p, k, first + term]
            for a in range(n_axes if square else 0):
                left = moments[p, k, first + n_terms + a] - moments[p, k, first] * cells[p, k, a]
                for q in range(len(drift)):
                    left -= moments[p, k, first + 1 + q] * drift[q, p, a]
                for b in range(n_axes):
                    slopes[m, b] += left * precision[k, a, b]
                    curvatures[m, a, b] += square * precision[k, a, b]
    return slopes, curvatures


@kernel
def update_normals(
    values: Floats,
    covariances: Floats,
    slopes: Floats,
    curvatures: Floats,
    variances: Floats,
    sd: float,
    rng: Generator,
    sample: bool,
) -> tuple[float, float, float]:
    """Update `(m, d)` values, and their covariances, under Normal(0, `sd^2 diag(variances)`).

    Returns, with the axes scaled by `variances`, the values' sum of squares, the sum of their
    variances, and half their covariances' log determinant.
    """
    (size, n_axes), squares, variance, log_det = values.shape, 0.0, 0.0, 0.0
    for m in range(size):
        for a in range(n_axes):
            curvatures[m, a, a] += 1 / (sd * sd * variances[a])
            slopes[m, a] -= values[m, a] / (sd * sd * variances[a])
    roots = covariance_roots(curvatures)
    for m in range(size):
        np.dot(roots[m], roots[m].T, covariances[m])
        product = 1.0
        for a in range(n_axes):
            values[m, a] += inner(covariances[m, a], slopes[m])
            noise = rng.standard_normal() if sample else 0.0
            for b in range(a + 1):
                values[m, b] += roots[m, b, a] * noise
            variance += covariances[m, a, a] / variances[a]
            product *= roots[m, a, a] / math.sqrt(variances[a])
        for a in range(n_axes):
            squares += values[m, a] * values[m, a] / variances[a]
        log_det += math.log(product)
    return squares, variance, log_det


@kernel
def update_shares(
    concentration: float,
    counts: Floats,
    shares: Floats,
    log_shares: Floats,
    prior: Floats,
    rng: Generator,
    sample: bool,
) -> float:
    """Update `(P, K)` shares under Dirichlet(`concentration * prior`), and their logarithms.

    Returns minus their divergence from the prior.
    """
    bound = 0.0
    for p in range(len(counts)):
        before, after, total = 0.0, 0.0, 0.0
        for k in range(len(prior)):
            own = concentration * prior[k] + counts[p, k]
            before, after = before + concentration * prior[k], after + own
            bound += math.lgamma(own) - math.lgamma(concentration * prior[k])
            shares[p, k] = rng.standard_gamma(own) + LEAST_SHARE if sample else own
            log_shares[p, k] = math.log(shares[p, k]) if sample else digamma(own)
            total += shares[p, k]
        for k in range(len(prior)):
            shares[p, k] /= total
            log_shares[p, k] -= math.log(total) if sample else digamma(after)
            bound -= counts[p, k] * log_shares[p, k]
        bound += math.lgamma(before) - math.lgamma(after)
    return bound


@kernel
def spread_again(
    prior: CovariancePrior,
    spread: float,
    count: float,
    total: float,
    freedom: float,
    rng: Generator,
) -> tuple[float, float]:
    """Another draw of a component's spread, and the factor on its covariance.

    Its `count` trials' weights, which sum to `total`, grow by the same factor. That leaves the
    likelihood as it is, so the weights no longer hold the spread in place.
    """
    before, weights = _scatter(prior, spread), np.empty(len(prior.scatters))
    for g in range(len(weights)):
        ratio = prior.scatters[g] / before
        weights[g] = SPREAD_LOG_PRIOR[g] + freedom / 2 * (count * math.log(ratio) - total * ratio)
    normalise(weights)
    at = pick(weights, rng)
    return prior.spreads[at], prior.scatters[at] / before


@kernel
def without_drift(scores: Floats, person: Integers, cosines: Floats, drift: Floats) -> Floats:
    """`(d, n)` the scores less their drift. Loops over this layout vectorise."""
    level = np.empty((scores.shape[1], len(scores)))
    for i in range(len(scores)):
        for a in range(len(level)):
            value = scores[i, a]
            for q in range(len(drift)):
                value -= cosines[i, q] * drift[q, person[i], a]
            level[a, i] = value
    return level
