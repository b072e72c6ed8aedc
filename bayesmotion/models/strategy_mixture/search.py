"""Which partition of a set of profiles to start the mixture from, and into how many parts."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

from bayesmotion.numerics.compiled import Flags, Floats, Integers
from bayesmotion.numerics.curves import RESOLUTION
from bayesmotion.numerics.gap import held_out_scores, measure_gap
from bayesmotion.numerics.parallel import stop_if_cancelled
from bayesmotion.numerics.partitions import bisections, climb, hidden_bisections

SMALLEST = 3  # trials in a strategy that the evidence chose: fewer are outliers
_RUNNERS_UP, _HIDDEN = 4, 2  # cuts that are tried beside the most evident one
# Nats that each of those pays: it is the sharpest of many directions, and one of several tries.
_SEARCH_COST = 4.0
# Among many clusters, the most evident cut can have a gap and still run through one of them. Unless
# its gap is clean, a sharper cut replaces it that explains at least half as much. Few trials cannot
# tell which is sharper.
_CLEAN_GAP, _COMPARABLE, _LEAST_TO_COMPARE = 8.0, 0.5, 30
_MOST_CHILDREN = 8
_MOST_UNSUPPORTED = 4  # groups in a row or a ring can show no gap until all are apart
# Groups are siblings if the nearest two are this share as far apart as the farthest two. The
# corners of a square (0.71) are two choices of two, and make two levels.
_EQUIDISTANT = 0.75
_DECISIVE = 10.0  # nats; a finer partition needs this or half the evidence of the coarser
_LEAST_PEOPLE = 3  # who use both sides of a cut, for it to be a choice that people share
_CARRIED_GAP = 3.0  # pooled SDs among people held out; halves of a Gaussian give 2.7
_LEAST_WITHIN = 0.1  # SD within people that a feature is credited with, of its total of 1


@dataclass(frozen=True)
class Partition:
    """Labels, with the evidence for the weakest of the gaps that hold the groups apart."""

    labels: Integers
    log_odds: float  # of distinct strategies against a continuum, from even prior odds
    gap: float  # in pooled SDs
    shared: bool = False  # it recurs within people, and carries over to people held out


@dataclass(frozen=True)
class Search:
    """The search among standardised `(trial, feature)` rows."""

    rows: Floats
    units: Floats  # (state, channel): turns each feature into its channel's SDs
    people: Integers  # who performed each trial
    smallest: int = SMALLEST

    def choose(self) -> Partition | None:
        """The partition into as many groups as the gaps ask for. None if there are too few rows."""
        best = self._bisect()
        if best is None:
            return None
        latest = best
        for count in range(3, _MOST_CHILDREN + 1):
            supported = best.log_odds > 0
            if not supported and count > _MOST_UNSUPPORTED:
                break
            labels = self._refine(latest.labels)
            if labels is None:
                break
            distances = self._distances(labels)
            if supported and (best.shared or distances.min() < _EQUIDISTANT * distances.max()):
                break
            latest = self._weigh(labels, 0.0 if supported else _SEARCH_COST)
            if latest.log_odds > (min(best.log_odds / 2, _DECISIVE) if supported else 0):
                best = latest
        return best

    def choose_exactly(self, n_groups: int) -> Partition | None:
        """The best partition into `n_groups`. None if the rows do not allow so many."""
        search = replace(self, smallest=min(self.smallest, len(self.rows) // n_groups))
        first = search._bisect()
        if first is None or n_groups == 2:
            return first
        labels: Integers | None = first.labels
        while labels is not None and labels.max() + 1 < n_groups:
            finer = search._refine_shared(labels) if first.shared else None
            finer = search._refine(labels) if finer is None else finer
            labels = replace(self, smallest=1)._refine(labels) if finer is None else finer
        return None if labels is None else self._weigh(labels)

    def _among(self, inside: Flags) -> "Search":
        return replace(self, rows=self.rows[inside], people=self.people[inside])

    def _bisect(self) -> Partition | None:
        """A shared cut, else the one with the clearest gap among the larger differences."""
        if len(self.rows) < 2 * self.smallest:
            return None
        if shared := self._shared_cut():
            return shared
        cuts = bisections(self.rows, self.smallest)[: 1 + _RUNNERS_UP]
        if not cuts:
            return None
        best = self._weigh(cuts[0])
        if best.log_odds > 0 and (best.gap > _CLEAN_GAP or len(self.rows) < _LEAST_TO_COMPARE):
            return best
        others = cuts[1:] + hidden_bisections(self.rows, self.smallest)[:_HIDDEN]
        least = _COMPARABLE * self._explained(cuts[0]) if best.log_odds > 0 else 0.0
        for cut in {cut.tobytes(): cut for cut in others}.values():
            if self._explained(cut) >= least:
                other = self._weigh(cut, _SEARCH_COST)
                best = other if other.log_odds > best.log_odds else best
        return best

    def _shared_cut(self) -> Partition | None:
        """A choice that several people make in the same way.

        People differ from each other in every channel, which outweighs a choice that changes a
        few. So this looks among the differences from each person's own mean.
        """
        people, counts = np.unique(self.people, return_inverse=True, return_counts=True)[1:]
        if (counts > 1).sum() < _LEAST_PEOPLE or self.smallest < 2:
            return None
        member = np.eye(len(counts))[people]
        within_people = self.rows - (member.T @ self.rows / counts[:, None])[people]
        within = within_people / np.hypot(within_people.std(axis=0), _LEAST_WITHIN)
        movement = self._movement(within_people)
        movement /= np.hypot(movement.std(axis=0), RESOLUTION)
        cuts = bisections(within, self.smallest)[:3] + bisections(movement, self.smallest)[:1]
        for cut in sorted(cuts, key=self._explained, reverse=True):
            for _ in range(3):  # someone who keeps to one side was cut in half: mend that
                if np.bincount(cut, minlength=2).min() >= self.smallest:
                    cut = (held_out_scores(self.rows, cut == 1) > 0).astype(np.int64)
            on_both = (cut @ member > 0) & (cut @ member < counts)
            if on_both.sum() < _LEAST_PEOPLE or np.bincount(cut).min() < self.smallest:
                continue
            if measure_gap(self.rows, cut == 1, people).size > _CARRIED_GAP:
                found = self._weigh(cut)
                if found.log_odds > _SEARCH_COST:
                    return replace(found, shared=True)
        return None

    def _refine(self, labels: Integers) -> Integers | None:
        """The most evident partition with one more group."""
        n_groups = labels.max() + 1
        starts = [cut_tree(linkage(self.rows, "ward"), n_groups + 1)[:, 0]]
        for group in np.flatnonzero(np.bincount(labels) >= 2 * self.smallest):
            if cuts := bisections(self.rows[labels == group], self.smallest):
                starts.append(_divided(labels, group, cuts[0]))
        starts = [start for start in starts if np.bincount(start).min() >= self.smallest]
        optima = [climb(self.rows, start, self.smallest) for start in starts]
        return max(optima, key=lambda optimum: optimum[0])[1] if optima else None

    def _refine_shared(self, labels: Integers) -> Integers | None:
        """One more group, by the shared cut that explains most variation."""
        options = []
        for group in np.flatnonzero(np.bincount(labels) >= 2 * self.smallest):
            inside = self._among(labels == group)
            if cut := inside._shared_cut():
                options.append((inside._explained(cut.labels), _divided(labels, group, cut.labels)))
        return max(options, key=lambda option: option[0])[1] if options else None

    def _explained(self, cut: Integers) -> float:
        """The sum of squares between the two sides of a cut."""
        return float(len(cut) * cut.var() * self._distances(cut)[0] ** 2)

    def _distances(self, labels: Integers) -> Floats:
        means = [self.rows[labels == k].mean(axis=0) for k in range(labels.max() + 1)]
        return pdist(self._movement(np.array(means)))

    def _movement(self, rows: Floats) -> Floats:
        """Rows in their channels' SDs, where a posture held throughout counts as one state.

        Counted in every state, it would outrank any difference in the movement itself.
        """
        profiles = rows.reshape(-1, *self.units.shape) * self.units
        held = profiles.mean(axis=1, keepdims=True)
        return (profiles - (1 - len(self.units) ** -0.5) * held).reshape(rows.shape)

    def _weigh(self, labels: Integers, cost: float = 0.0) -> Partition:
        """Test the gaps between neighbouring groups, along the shortest tree that joins them."""
        stop_if_cancelled()
        if np.bincount(labels).min() < 2:  # no trial can be held out
            return Partition(labels, -np.inf, np.nan)
        gaps, tree = [], minimum_spanning_tree(squareform(self._distances(labels) + 1))
        for a, b in zip(*tree.nonzero(), strict=True):
            pair = (labels == a) | (labels == b)
            gaps.append(measure_gap(self.rows[pair], labels[pair] == b))
        weakest = min(gaps, key=lambda gap: gap.log_bayes_factor)
        return Partition(labels, weakest.log_bayes_factor - cost, weakest.size)


def _divided(labels: Integers, group: np.integer, cut: Integers) -> Integers:
    finer = labels.copy()
    finer[np.flatnonzero(labels == group)[cut == 1]] = labels.max() + 1
    return finer
