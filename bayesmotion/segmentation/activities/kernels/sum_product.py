"""Sum-product over the segmentations of a recording whose durations are log-normal.

One sweep scores the segments that can matter at any typical duration. The posterior at a given
typical duration is then a pass over those candidates, with nothing scored again.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.segmentation.activities.kernels.evidence import (
    Regressions,
    log_evidence,
    step_intercepts,
)
from bayesmotion.segmentation.kernels.segmentations import Segmentations, mixture

_OPEN, _PROTECTED = 96, 32  # starts that pruning keeps open, and how many of them are the newest
_NEGLIGIBLE = 30.0  # nats behind the best alternative
_CELLS_PER_CALL = 2048  # between chances to cancel


class Candidates(NamedTuple):
    """Segments, in cells and sorted by their stop, and the log evidence of each."""

    start: Integers
    stop: Integers
    score: Floats


def log_duration_prior(n_cells: int, log_typical: float, spread: float) -> tuple[Floats, Floats]:
    """`(2, length)` log priors of each length, and their derivatives in `log_typical`.

    Row 0 is the log-normal density. Row 1 is its survival function, which is for the last segment,
    since the end of the recording cuts that one short.
    """
    log_length = np.log(np.maximum(np.arange(n_cells + 1), 0.5))
    z = (log_length - log_typical) / spread
    log_normal, log_survival = -(z**2) / 2 - math.log(spread * math.sqrt(math.tau)), log_ndtr(-z)
    slopes = z / spread, np.exp(log_normal - log_survival)
    return np.array([log_normal - log_length, log_survival]), np.array(slopes)


def score_candidates(
    sums: Floats,
    regressions: Regressions,
    log_priors: Floats,
    limits: tuple[int, int],
    *,
    drift: float,
    prune: bool,
) -> tuple[Candidates, int]:
    """The segments that matter under any of the `(typical duration, 2, length)` priors.

    `sums` are `(cell, entry)`, and `drift` is the relative variance of the intercepts' step from
    one cell to the next. Also gives the number of starts that pruning gave up.
    """
    n_cells, (shortest, longest) = len(sums), limits
    n_open = min(_OPEN + shortest, longest) if prune else longest
    forward = np.full((n_cells + 1, len(log_priors)), -np.inf)
    forward[0] = 0.0
    totals = np.zeros((sums.shape[1], n_open)), np.zeros((len(regressions.power), n_open))
    state = forward, np.full(n_open, -1), *totals, np.zeros(n_open), np.zeros(n_open)
    parts, n_pruned = [], 0
    for first in range(0, n_cells, _CELLS_PER_CALL):
        stop_if_cancelled()
        cells = sums[first : first + _CELLS_PER_CALL]
        *found, pruned = _sweep(cells, first, regressions, drift, log_priors, limits, *state)
        parts.append(found)
        n_pruned += pruned
    return Candidates._make(map(np.concatenate, zip(*parts, strict=True))), n_pruned


@kernel
def _sweep(
    cells: Floats,
    first: int,
    regressions: Regressions,
    drift: float,
    log_priors: Floats,
    limits: tuple[int, int],
    forward: Floats,
    starts: Integers,
    open_sums: Floats,
    counts: Floats,
    offset: Floats,
    standing: Floats,
) -> tuple[Integers, Integers, Floats, int]:
    """Each open start has a slot. A new one takes a free slot, or that of the lowest `standing`.

    A start's standing is its log probability of being the current segment's, relative to the best
    start's, under the typical duration that favours it most.
    """
    (shortest, longest), n_open, n_cells = limits, len(starts), len(forward) - 1
    size = len(cells) * n_open
    start, stop, score = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size)
    work, terms, relevance = np.empty_like(open_sums), np.empty(n_open), np.empty(n_open)
    columns = regressions.n_regressors + regressions.n_outputs
    entries = columns * (columns + 1) // 2
    count_entries, n, n_pruned = np.cumsum(entries) - entries, 0, 0
    for t in range(first + 1, first + len(cells) + 1):
        if forward[t - 1, 0] > -np.inf:
            for k in range(n_open):
                if starts[k] < 0 or t - starts[k] > longest:
                    starts[k], standing[k] = -1, -np.inf
                elif t - starts[k] <= shortest + _PROTECTED:
                    standing[k] = np.inf
            slot = np.argmin(standing)
            n_pruned += starts[slot] >= 0
            starts[slot], open_sums[:, slot], counts[:, slot], offset[slot] = t - 1, 0.0, 0.0, 0.0
        for e in range(len(work)):
            added = cells[t - 1 - first, e]
            for k in range(n_open):
                work[e, k] = open_sums[e, k] = open_sums[e, k] + added
        for r, e in enumerate(count_entries):
            for k in range(n_open):
                counts[r, k] += cells[t - 1 - first, e]
        scores, last = log_evidence(work, regressions, counts) + offset, int(t == n_cells)
        step_intercepts(open_sums, regressions, drift, offset)
        standing[:], relevance[:] = -np.inf, -np.inf
        for g in range(len(log_priors)):
            best_open = best_closed = -np.inf
            for k in range(n_open):
                terms[k] = forward[starts[k], g] + scores[k] if starts[k] >= 0 else -np.inf
                best_open = max(best_open, terms[k] + log_priors[g, 1, t - max(starts[k], 0)])
            for k in range(n_open):
                length = t - max(starts[k], 0)
                standing[k] = max(standing[k], terms[k] + log_priors[g, 1, length] - best_open)
                allowed = shortest <= length <= longest
                terms[k] = terms[k] + log_priors[g, last, length] if allowed else -np.inf
                best_closed = max(best_closed, terms[k])
            total = 0.0
            for k in range(n_open):
                if terms[k] > best_closed - _NEGLIGIBLE:
                    total += math.exp(terms[k] - best_closed)
                    relevance[k] = 0.0
            forward[t, g] = best_closed + math.log(total)
        for k in range(n_open):
            if relevance[k] == 0:
                start[n], stop[n], score[n] = starts[k], t, scores[k]
                n += 1
    return start[:n].copy(), stop[:n].copy(), score[:n].copy(), n_pruned


@kernel
def segment_probabilities(candidates: Candidates, log_prior: Floats) -> tuple[float, Floats]:
    """The log evidence under one `(2, length)` prior, and each candidate's probability."""
    start, stop, score = candidates
    n_cells = stop[-1]
    forward, share = np.full(n_cells + 1, -np.inf), np.empty(len(start))
    forward[0], low = 0.0, 0
    while low < len(start):
        t, high, peak, total = stop[low], low, -np.inf, 0.0
        prior = log_prior[int(t == n_cells)]
        while high < len(start) and stop[high] == t:
            share[high] = forward[start[high]] + score[high] + prior[t - start[high]]
            peak = max(peak, share[high])
            high += 1
        for e in range(low, high):
            share[e] = math.exp(share[e] - peak) if share[e] > peak - _NEGLIGIBLE else 0.0
            total += share[e]
        if total > 0:
            forward[t] = peak + math.log(total)
            for e in range(low, high):
                share[e] /= total
        low = high
    ends = np.zeros(n_cells + 1)
    ends[n_cells] = 1.0
    for e in range(len(start) - 1, -1, -1):
        share[e] *= ends[stop[e]]
        ends[start[e]] += share[e]
    return forward[n_cells], share


def mixed_posterior(
    candidates: Candidates, log_typicals: Floats, weights: Floats, spread: float, tolerance: float
) -> Segmentations:
    """The posterior over segmentations, averaged over typical durations with these weights."""
    n_cells, parts = int(candidates.stop[-1]), []
    for log_typical, weight in zip(log_typicals, weights, strict=True):
        log_prior = log_duration_prior(n_cells, log_typical, spread)[0]
        evidence, probability = segment_probabilities(candidates, log_prior)
        kept = np.flatnonzero(probability > tolerance / weight)
        edges = candidates.start[kept], candidates.stop[kept], probability[kept]
        parts.append(Segmentations(*edges, np.arange(n_cells + 1), evidence))
    return mixture(parts, weights)
