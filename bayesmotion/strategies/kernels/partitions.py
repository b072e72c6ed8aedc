"""The search for groups among standardised `(trial, feature)` rows."""

import math

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from bayesmotion.arrays import Floats, Integers, kernel

# Normal-inverse-gamma prior of a group's mean and variance in each feature, whose total variance
# is 1: worth two trials, with a group expected to hold a third of that variance.
SHAPE, RATE, MEAN_WEIGHT = 1.0, 0.3, 0.3
CONCENTRATION = 2.0  # Dirichlet prior of the shares, which vanishes at an empty group
_WARD_CUTS = range(2, 7)
_START_AXES = 4
_MOST_AXES = 12  # principal axes searched for a gap that larger, continuous variation hides
_SHARP = 0.75  # of the variance explained: what halving a flat distribution gives
_TRIALS_PER_AXIS = 5  # with fewer, some direction shows a gap by chance


@kernel
def _group_evidence(n: int, sums: Floats, squares: Floats, row: Floats, sign: np.int64) -> float:
    """Log evidence of a group of `n` after `row` is added (1), removed (-1) or ignored (0)."""
    n += int(sign)
    log_rates, product = 0.0, 1.0
    for j in range(len(row)):
        total = sums[j] + sign * row[j]
        product *= RATE + 0.5 * (squares[j] + sign * row[j] ** 2 - total**2 / (n + MEAN_WEIGHT))
        if j % 16 == 15:  # one logarithm serves many features
            log_rates += math.log(product)
            product = 1.0
    each = math.lgamma(SHAPE + n / 2) - math.lgamma(SHAPE) + SHAPE * math.log(RATE)
    each += 0.5 * math.log(MEAN_WEIGHT / (MEAN_WEIGHT + n)) - n / 2 * math.log(2 * math.pi)
    log_rates += math.log(product)
    return len(row) * each - (SHAPE + n / 2) * log_rates + math.lgamma(n + CONCENTRATION)


@kernel
def _climb(rows: Floats, labels: Integers, n_groups: int, smallest: int) -> float:
    counts = np.zeros(n_groups, dtype=np.int64)
    sums, squares = np.zeros((n_groups, rows.shape[1])), np.zeros((n_groups, rows.shape[1]))
    for i in range(len(rows)):
        counts[labels[i]] += 1
        for j in range(rows.shape[1]):
            sums[labels[i], j] += rows[i, j]
            squares[labels[i], j] += rows[i, j] ** 2
    scores = np.zeros(n_groups)
    ignore, add, remove = np.int64(0), np.int64(1), np.int64(-1)
    for k in range(n_groups):
        scores[k] = _group_evidence(counts[k], sums[k], squares[k], rows[0], ignore)
    moved = True
    while moved:
        moved = False
        for i in range(len(rows)):
            for k in range(n_groups):
                own = labels[i]
                if k == own or counts[own] <= smallest:
                    continue
                left = _group_evidence(counts[own], sums[own], squares[own], rows[i], remove)
                joined = _group_evidence(counts[k], sums[k], squares[k], rows[i], add)
                if left + joined > scores[own] + scores[k] + 1e-6:
                    for group, sign in ((own, remove), (k, add)):
                        counts[group] += sign
                        for j in range(rows.shape[1]):
                            sums[group, j] += sign * rows[i, j]
                            squares[group, j] += sign * rows[i, j] ** 2
                    scores[own], scores[k], labels[i], moved = left, joined, k, True
    return scores.sum()


def climb(rows: Floats, labels: Integers, smallest: int) -> tuple[float, Integers]:
    """Move single rows between groups while the evidence rises; give it and the labels.

    The evidence is that of independent features, each with a mean and variance per group that are
    integrated out, times the prior of the labels up to a constant.
    """
    labels = labels.astype(np.int64)
    return _climb(np.ascontiguousarray(rows), labels, int(labels.max()) + 1, smallest), labels


def principal_scores(rows: Floats, most: int) -> tuple[Floats, Floats]:
    """Unit-variance scores on the leading principal axes, and the variance along each axis."""
    centred = rows - rows.mean(axis=0)
    wide = len(rows) <= rows.shape[1]
    values, vectors = np.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    leading = np.flatnonzero(values > 1e-10 * max(values[-1], 1e-10))[::-1][:most]
    values, vectors = values[leading], vectors[:, leading]
    scores = vectors if wide else centred @ vectors / np.sqrt(values)
    scores = scores * np.where((scores**3).sum(axis=0) < 0, -1, 1)  # whatever the features' order
    return scores * np.sqrt(len(rows)), values / len(rows)


def bisections(rows: Floats, smallest: int) -> list[Integers]:
    """Distinct local optima of the evidence for two groups, best first."""
    scores, _ = principal_scores(rows, _START_AXES)
    starts = [best_cut(axis, smallest)[1] for axis in scores.T]
    ward = linkage(rows, "ward")
    for n_groups in _WARD_CUTS:
        cut = fcluster(ward, n_groups, "maxclust")
        starts += [(cut == group).astype(np.int64) for group in np.unique(cut)]
    allowed = [s for s in distinct(starts) if smallest <= s.sum() <= len(s) - smallest]
    optima = sorted((climb(rows, start, smallest) for start in allowed), key=lambda o: -o[0])
    return distinct([labels for _, labels in optima])


def hidden_bisections(rows: Floats, smallest: int) -> list[Integers]:
    """Cuts along the most two-peaked directions of the whitened rows, sharpest first.

    Whitening removes the advantage of directions that merely vary most, so this finds a
    difference in a few channels beneath variation that all channels share.
    """
    scores, _ = principal_scores(rows, min(_MOST_AXES, len(rows) // _TRIALS_PER_AXIS))
    if scores.shape[1] < 2:
        return []
    kurtosis = (scores * (scores**2).sum(axis=1, keepdims=True)).T @ scores
    found = []
    for start in np.hstack([scores, scores @ np.linalg.eigh(kurtosis)[1]]).T:
        explained, labels = best_cut(start, smallest)
        while True:
            direction = labels @ scores
            better, moved = best_cut(scores @ direction / np.linalg.norm(direction), smallest)
            if better <= explained + 1e-9:
                break
            explained, labels = better, moved
        found.append((explained, labels))
    return distinct([labels for _, labels in sorted(found, key=lambda f: -f[0])])


def channel_bisections(profiles: Floats, smallest: int) -> list[Integers]:
    """Cuts where one channel of `(trial, state, channel)` has two peaks, sharpest first.

    Among many channels that vary, a difference in one leaves no mark on the principal axes.
    """
    centred = (profiles - profiles.mean(axis=0)).transpose(2, 0, 1)
    variances, axes = np.linalg.eigh(centred.mT @ centred / len(profiles))
    scores = (centred @ axes[:, :, -1:])[:, :, 0] / np.sqrt(variances[:, -1:] + 1e-12)
    found = sorted((best_cut(values, smallest) for values in scores), key=lambda f: -f[0])
    return distinct([labels for explained, labels in found if explained > _SHARP])


def best_cut(values: Floats, smallest: int) -> tuple[float, Integers]:
    """The threshold on centred values that explains most variance: that variance, and labels."""
    n, order = len(values), np.argsort(values, kind="stable")
    sizes = np.arange(smallest, n - smallest + 1)
    explained = np.cumsum(values[order])[sizes - 1] ** 2 / (sizes * (n - sizes))
    labels = np.zeros(n, dtype=np.int64)
    labels[order[sizes[explained.argmax()] :]] = 1
    return float(explained.max()), labels


def distinct(cuts: list[Integers]) -> list[Integers]:
    """The cuts in two without repeats, each with its first row on side 0."""
    return list({(cut ^ cut[0]).tobytes(): cut ^ cut[0] for cut in cuts}.values())
