"""Which partition of a set of profiles the mixture is given, and into how many parts."""

from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import cut_tree, linkage

from bayesmotion.arrays import Integers
from bayesmotion.strategies.kernels.gap import SEARCH_COST
from bayesmotion.strategies.kernels.partitions import bisections, climb
from bayesmotion.strategies.mixture.cuts import Cutter, Partition

_MOST_CHILDREN = 8
_DECISIVE = 10.0  # nats; a finer partition needs this or half the evidence of the coarser
_MOST_UNSUPPORTED = 4  # groups in a row or a ring can show no gap until all are apart
# Groups are siblings if the nearest two are this share as far apart as the farthest two. The
# corners of a square (0.71) are two choices of two, and make two levels.
_EQUIDISTANT = 0.75
_NEXT_LEVEL = 0.5  # and if any gap inside them is at most this share as wide


def choose(cutter: Cutter) -> Partition | None:
    """The partition into as many groups as the gaps ask for. None if there are too few rows."""
    best = cutter.bisect()
    if best is None:
        return None
    labels: Integers | None = best.labels
    while best.log_odds <= 0 and labels is not None and labels.max() + 1 < _MOST_UNSUPPORTED:
        labels = _refine(cutter, labels)
        if labels is not None and (finer := cutter.weigh(labels, SEARCH_COST)).log_odds > 0:
            best = finer
    if best.log_odds <= 0 or (best.whole and not cutter.top):  # siblings could part a bundle
        return best
    return _siblings(cutter, best)


def choose_exactly(cutter: Cutter, n_groups: int) -> Partition | None:
    """The best partition into `n_groups`. None if the rows do not allow so many."""
    cutter = replace(cutter, smallest=min(cutter.smallest, len(cutter.rows) // n_groups))
    first = cutter.bisect()
    if first is None or n_groups == 2:
        return first
    labels: Integers | None = first.labels
    while labels is not None and labels.max() + 1 < n_groups:
        finer = _refine_shared(cutter, labels) if first.shared else None
        finer = _refine(cutter, labels) if finer is None else finer
        labels = _refine(replace(cutter, smallest=1), labels) if finer is None else finer
    return None if labels is None else cutter.weigh(labels)


def _siblings(cutter: Cutter, coarse: Partition) -> Partition:
    """More groups in place of the coarse ones, if they are equally far apart and form a level."""
    refine = _refine_shared if coarse.shared else _refine
    best, needed = coarse, min(coarse.log_odds / 2, _DECISIVE)
    while (labels := refine(cutter, best.labels)) is not None:
        distances = cutter.distances(labels)
        equidistant = distances.min() >= _EQUIDISTANT * distances.max()
        nearer = distances.min() < _NEXT_LEVEL * cutter.distances(best.labels).min()
        if not equidistant and (nearer or best is coarse):
            break
        finer = cutter.weigh(labels)
        if finer.log_odds <= needed:
            break
        if not equidistant or labels.max() >= _MOST_CHILDREN:
            return coarse
        best = finer
    return best


def _refine(cutter: Cutter, labels: Integers) -> Integers | None:
    """The most evident partition with one more group."""
    rows, smallest = cutter.rows, cutter.smallest
    starts = [cut_tree(linkage(rows, "ward"), labels.max() + 2)[:, 0]]
    for group in np.flatnonzero(np.bincount(labels) >= 2 * smallest):
        if cuts := bisections(rows[labels == group], smallest):
            starts.append(_divided(labels, group, cuts[0]))
    optima = [climb(rows, s, smallest) for s in starts if np.bincount(s).min() >= smallest]
    return max(optima, key=lambda optimum: optimum[0])[1] if optima else None


def _refine_shared(cutter: Cutter, labels: Integers) -> Integers | None:
    """One more group, by the shared cut that explains most variation."""
    options = []
    for group in np.flatnonzero(np.bincount(labels) >= 2 * cutter.smallest):
        inside = cutter.among(labels == group)
        if cut := inside.shared_cut():
            options.append((inside.explained(cut.labels), _divided(labels, group, cut.labels)))
    return max(options, key=lambda option: option[0])[1] if options else None


def _divided(labels: Integers, group: np.integer, cut: Integers) -> Integers:
    finer = labels.copy()
    finer[np.flatnonzero(labels == group)[cut == 1]] = labels.max() + 1
    return finer
