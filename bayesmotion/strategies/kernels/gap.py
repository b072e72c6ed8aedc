"""Whether two groups of trials have a gap between them, or are two halves of one continuum.

Any cloud of correlated features can be cut into groups that differ. So each trial is scored on a
discriminant that was fitted without it, and two accounts of the scores are compared: two peaks,
against one peak that may be Gaussian, flat or skewed.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.linalg import lapack
from scipy.special import betaincinv, logsumexp, ndtr, ndtri, stdtr

from bayesmotion.arrays import Flags, Floats, Integers, kernel

# Gaps are in SDs within the groups. The halves of a flat continuum lie 3.5 apart, so distinct
# groups start at 4; beyond 30 a wider gap says nothing more.
_LEAST_GAP, _DISTINCT_GAP, _MOST_GAP = 1.0, 4.0, 30.0
_SPREAD_RATIO_SD = 0.7  # of the log ratio of the groups' SDs: one is often twice the other
_MOST_SKEW = 0.8  # log-scale SD of the most skewed single peak
_STRAY_SHARE = 0.02  # scores that follow neither account
_SLACK = 0.4  # how far the scores' mean and log SD may be from the sample's
# No real continuum has exactly one of the shapes on offer. Counting more trials than this would
# turn a slight misfit into certainty.
_MOST_TRIALS = 100
# Nats that any cut but the most evident one pays: it is the sharpest of several tries.
SEARCH_COST = 4.0
_FOLDS, _MOST_SINGLE_FOLDS = 10, 24
_N_DRAWS = 2**14
_EDGES = np.concatenate([[-np.inf], np.linspace(-3.5, 3.5, 85), [np.inf]])


@dataclass(frozen=True)
class Gap:
    """What the held-out scores say about two groups."""

    size: float  # distance between the groups' mean scores, in pooled SDs
    log_bayes_factor: float  # of two distinct peaks against one
    scores: Floats  # held out, and standardised
    bins: Integers  # each trial's standardised score, as a bin

    def probability(self) -> Floats:
        """Each trial's posterior probability of the second group, given that there are two."""
        prior = _prior()
        weights = np.bincount(self.bins, minlength=len(prior.two)).astype(np.float32) @ prior.two
        weights = np.exp(weights - weights.max())
        return (prior.upper @ weights / weights.sum()).astype(float)[self.bins]


def measure_gap(rows: Floats, second: Flags, blocks: Integers | None = None) -> Gap:
    """Weigh the gap between the standardised rows in `second` and the others (two or more each).

    Rows with the same number in `blocks` are held out together.
    """
    scores = held_out_scores(rows, second, blocks)
    scores = (scores - scores.mean()) / max(scores.std(), 1e-12)
    lower, upper = scores[~second], scores[second]
    pooled = (lower.var() * len(lower) + upper.var() * len(upper)) / (len(scores) - 2)
    size = float((upper.mean() - lower.mean()) / np.sqrt(max(pooled, 1e-12)))
    bins = np.searchsorted(_EDGES, scores) - 1
    return Gap(size, log_bayes_factor(bins) if size > _LEAST_GAP else -np.inf, scores, bins)


def log_bayes_factor(bins: Integers) -> float:
    """Two distinct peaks against one, each averaged over its prior, for binned scores."""
    prior = _prior()
    used, counts = np.unique(bins, return_counts=True)
    weights = (counts * min(1.0, _MOST_TRIALS / len(bins))).astype(np.float32)
    two, one = (weights @ prior.two[used])[prior.distinct], weights @ prior.one[used]
    return float(logsumexp(two) - np.log(len(two)) - logsumexp(one) + np.log(len(one)))


def balanced_folds(labels: np.ndarray, n_folds: int) -> Integers:
    """A fold for each row, dealing each label's rows out in turn."""
    folds = np.empty(len(labels), dtype=np.int64)
    folds[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % n_folds
    return folds


def held_out_scores(rows: Floats, second: Flags, blocks: Integers | None = None) -> Floats:
    """Each row on a shrunken linear discriminant fitted to other rows, whose means score ±1/2."""
    n = len(rows)
    if blocks is None:
        folds = balanced_folds(second ^ second[0], n if n <= _MOST_SINGLE_FOLDS else _FOLDS)
    else:
        folds = blocks % _MOST_SINGLE_FOLDS
    rows, scores = np.require(rows, np.float64, ["C", "W"]), np.empty(n)
    for fold in np.unique(folds):
        held = folds == fold
        middle, difference, spread, residuals = _within_groups(rows, second, ~held)
        wide = len(residuals) <= rows.shape[1]
        system = residuals @ residuals.T if wide else residuals.T @ residuals
        ridge = max(system.trace() / len(residuals), 1e-9)  # the rows' mean eigenvalue
        system.flat[:: len(system) + 1] += ridge
        axis = lapack.dposv(system, residuals @ difference if wide else difference)[1]
        axis = difference - axis @ residuals if wide else axis
        scores[held] = (rows[held] - middle) @ (axis / spread) / max(difference @ axis, 1e-12)
    return scores


@kernel
def _within_groups(
    rows: Floats, second: Flags, kept: Flags
) -> tuple[Floats, Floats, Floats, Floats]:
    """The kept groups' midpoint, their difference, each feature's spread, and the residuals.

    The difference and the residuals are in units of the spread.
    """
    positions, size = np.flatnonzero(kept), rows.shape[1]
    means, counts = np.zeros((2, size)), np.zeros((2, 1))
    for i in positions:
        row, mean = rows[i], means[int(second[i])]
        counts[int(second[i])] += 1
        for j in range(size):
            mean[j] += row[j]
    means /= counts
    residuals, squares = np.empty((len(positions), size)), np.ones(size)  # one trial of the total
    for k, i in enumerate(positions):
        row, mean, residual = rows[i], means[int(second[i])], residuals[k]
        for j in range(size):
            residual[j] = row[j] - mean[j]
            squares[j] += residual[j] ** 2
    spread = np.sqrt(squares)
    residuals *= 1 / spread
    return (means[0] + means[1]) / 2, (means[1] - means[0]) / spread, spread, residuals


@dataclass(frozen=True)
class _Prior:
    """Quasi-random draws from both accounts, as `(bin, draw)` tables."""

    one: np.ndarray  # log probability of the bin
    two: np.ndarray
    upper: np.ndarray  # probability of the upper peak, given the bin
    distinct: Flags  # the draws of two peaks that are far enough apart


@cache
def _prior() -> _Prior:
    # An additive recurrence on the root of x^6 = x + 1 fills five dimensions evenly.
    steps = 1.1347241384015194 ** -np.arange(1.0, 6.0)
    shift, stretch, a, b, c = (0.5 + steps[:, None] * np.arange(1, _N_DRAWS + 1)) % 1
    edges = _EDGES[1:-1, None]
    x = (edges - _SLACK * (2 * shift - 1)) * np.exp(_SLACK * (2 * stretch - 1))
    stray = _STRAY_SHARE * _bin_masses(stdtr(3, edges / 2))

    def log_masses(masses: Floats) -> np.ndarray:
        return np.log((1 - _STRAY_SHARE) * masses + stray).astype(np.float32)

    half = _N_DRAWS // 2
    flat = _blurred_uniform(x[:, :half], 0.1 + 0.89 * a[:half])
    skewed = _log_normal(x[:, half:], _MOST_SKEW * (2 * a[half:] - 1))

    share = betaincinv(2, 2, a)
    gap = _LEAST_GAP * (_MOST_GAP / _LEAST_GAP) ** b
    upper_sd = np.exp(_SPREAD_RATIO_SD * ndtri(c) / 2)
    lower_sd = 1 / upper_sd
    distance = gap * (lower_sd + upper_sd) / 2
    x = x * np.sqrt(
        (1 - share) * lower_sd**2 + share * upper_sd**2 + share * (1 - share) * distance**2
    )
    lower = (1 - share) * _bin_masses(ndtr((x + share * distance) / lower_sd))
    upper = share * _bin_masses(ndtr((x - (1 - share) * distance) / upper_sd))
    # A stray score belongs to the peak on its side, the more surely the further out it lies.
    centres = np.concatenate([edges[:1], (edges[1:] + edges[:-1]) / 2, edges[-1:]])
    side = ndtr((centres - (0.5 - share) * 2) * 3)
    given_bin = (upper + stray * side) / (lower + upper + stray)
    return _Prior(
        log_masses(_bin_masses(np.hstack([flat, skewed]))),
        log_masses(lower + upper),
        given_bin.astype(np.float32),
        gap >= _DISTINCT_GAP,
    )


def _bin_masses(cdf: Floats) -> Floats:
    return np.maximum(np.diff(cdf, axis=0, prepend=0.0, append=1.0), 0)


def _blurred_uniform(x: Floats, blur: Floats) -> Floats:
    """The distribution function of a uniform plus a Gaussian of SD `blur`, of variance 1."""
    reach = np.sqrt(3 * (1 - blur**2))
    ends = np.stack([x + reach, x - reach]) / blur
    integral = ends * ndtr(ends) + np.exp(-(ends**2) / 2) / np.sqrt(2 * np.pi)
    return (integral[0] - integral[1]) * blur / (2 * reach)


def _log_normal(x: Floats, skew: Floats) -> Floats:
    """The distribution function of a standardised log-normal, mirrored where `skew` < 0."""
    sign, sigma = np.where(skew < 0, -1, 1), np.abs(skew) + 1e-3
    value = np.maximum(1 + sign * x * np.sqrt(np.expm1(sigma**2)), 1e-12)
    return ndtr(sign * (np.log(value) / sigma + sigma / 2))
