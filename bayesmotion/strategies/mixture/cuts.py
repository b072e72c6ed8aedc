"""Cutting a set of profiles in two: within people, between bundles, or freely."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.curves.resampling import RESOLUTION, discount_posture, group_means
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.strategies.kernels.bundles import whole_bisections
from bayesmotion.strategies.kernels.gap import SEARCH_COST, held_out_scores, measure_gap
from bayesmotion.strategies.kernels.partitions import (
    bisections,
    channel_bisections,
    distinct,
    hidden_bisections,
)
from bayesmotion.strategies.mixture.performers import Performers

SMALLEST = 3  # trials in a strategy that the evidence chose: fewer are outliers
_RUNNERS_UP, _HIDDEN = 4, 2  # cuts that are tried beside the most evident one
# Gaps in pooled SDs. Halves of a Gaussian give 2.7, at 6 one trial in 700 lies on the wrong side,
# and at 8 none does.
_CARRIED_GAP, PLAIN_GAP, _CLEAN_GAP = 3.0, 6.0, 8.0
# Among many clusters, the most evident cut can have a gap and still run through one of them. Unless
# its gap is clean, a sharper cut replaces it that explains at least half as much. Few trials cannot
# tell which is sharper.
_COMPARABLE, _LEAST_TO_COMPARE = 0.5, 30
_LEAST_PEOPLE = 3  # who use both sides of a cut, for it to be a choice that people share
_LEAST_WITHIN = 0.1  # SD within people that a feature is credited with, of its total of 1
_CROSSING = 0.25  # of a cut's variance lies within bundles: more than a few strays can make
# Along a continuum an extent bends where its peak jumps to another phase, and a discriminant can
# build a step from bends. So short of a clean gap, extents add no evidence to the states', but
# for these nats among few trials.
_EXTENTS_WORTH = 2.0
_MOST_MOVES = 4  # rounds of moving trials to the side of their held-out scores


@dataclass(frozen=True)
class Partition:
    """Labels, with the evidence for the weakest of the gaps that hold the groups apart."""

    labels: Integers
    log_odds: float  # of distinct strategies against a continuum, from even prior odds
    gap: float  # in pooled SDs
    shared: bool = False  # it recurs within people, and carries over to people held out
    whole: bool = False  # it was made between bundles


@dataclass(frozen=True)
class Cutter:
    """Standardised `(trial, feature)` rows, and what is known of who performed them."""

    rows: Floats
    units: Floats  # (state, channel): what the leading features weigh in a distance
    excursions: Floats  # (trial, feature): how far each channel moves, whatever the alignment
    performers: Performers
    top: bool = True  # these are all the trials, not a branch of them
    smallest: int = SMALLEST

    def among(self, inside: Flags) -> Self:
        """The same for some of the trials."""
        rows, excursions = self.rows[inside], self.excursions[inside]
        return replace(
            self, rows=rows, excursions=excursions, performers=self.performers.among(inside)
        )

    def bisect(self) -> Partition | None:
        """A shared cut, else one between bundles, else a free one.

        At the top, a far larger and clean cut may cross the bundles. In a branch it waits until
        the people are apart, so that each keeps a node.
        """
        if len(self.rows) < 2 * self.smallest:
            return None
        if shared := self.shared_cut():
            return self._or_between_performers(shared)
        whole = self._whole_cut()
        if whole is not None and whole.gap >= PLAIN_GAP and not self.top:
            return whole
        free = self._free_cut()
        if free is None or whole is None:
            return free or whole
        if whole.gap < PLAIN_GAP:
            return max(free, whole, key=lambda cut: cut.log_odds)
        larger = _COMPARABLE * self.explained(free.labels) > self.explained(whole.labels)
        # Trials that were aligned in two ways have a gap too, but move equally far.
        larger &= _share(self.excursions, free.labels) > _share(self.excursions, whole.labels)
        overrules = larger and free.gap > _CLEAN_GAP and self._crosses(free.labels)
        return free if overrules else whole

    def shared_cut(self) -> Partition | None:
        """A choice that several people make in the same way.

        People differ from each other in every channel, which outweighs a choice that changes a
        few. So this looks among the differences from each person's own mean.
        """
        people = self.performers.people
        counts = np.bincount(people)
        if (counts > 1).sum() < _LEAST_PEOPLE or self.smallest < 2:
            return None
        within_people = self.rows - group_means(self.rows, people)
        within = within_people / np.hypot(within_people.std(axis=0), _LEAST_WITHIN)
        movement = self._movement(within_people)
        movement /= np.hypot(movement.std(axis=0), RESOLUTION)
        cuts = bisections(within, self.smallest)[:3] + bisections(movement, self.smallest)[:1]
        cuts += channel_bisections(self._profiles(within_people), self.smallest)[:1]
        for cut in sorted(distinct(cuts), key=self.explained, reverse=True):
            for _ in range(_MOST_MOVES):  # someone who keeps to one side was cut in half
                if np.bincount(cut, minlength=2).min() < self.smallest:
                    break
                before, cut = cut, (held_out_scores(self.rows, cut == 1) > 0).astype(np.int64)
                if np.array_equal(before, cut):
                    break
            if between := not self._crosses(cut):
                cut = self._carried(cut)
            on_both = np.bincount(people, cut) % counts > 0
            if on_both.sum() < _LEAST_PEOPLE or np.bincount(cut).min() < self.smallest:
                continue
            if found := self._as_choice(cut, between):
                return found
        return None

    def _as_choice(self, cut: Integers, between: bool) -> Partition | None:
        """The cut as a shared one, if it carries over to people held out and has a gap."""
        people = self.performers.people
        carried = measure_gap(self.rows, cut == 1, people)
        within = 0.0 if between else _gap_within(carried.scores, cut, people)
        # People differ in where they make a choice and how strongly, which blurs their pooled
        # scores. A gap that is clean in each person's own is no accident of the search.
        clean = self.performers.named and within > _CLEAN_GAP
        # In a branch, a choice with blurred edges would scatter each person over the tree.
        sharp = between or within > PLAIN_GAP or (self.top and carried.log_bayes_factor > 0)
        if not (clean or (sharp and carried.size > _CARRIED_GAP)):
            return None
        found = self.weigh(cut)
        enough = found.log_odds > (0 if clean else SEARCH_COST)
        return replace(found, shared=True, whole=between) if enough else None

    def _or_between_performers(self, shared: Partition) -> Partition:
        """In place of a blurred choice at the top, a clean cut between guessed performers.

        A guess takes one person's two unlike movements for two people's, so such a cut can be a
        shared choice too. It is one if it carries over to performers held out.
        """
        if self.performers.named or not self.top or shared.gap >= PLAIN_GAP:
            return shared
        whole, people = self._whole_cut(), self.performers.people
        if whole is None or whole.gap <= _CLEAN_GAP or not _enough_people(whole.labels, people):
            return shared
        carries = measure_gap(self.rows, whole.labels == 1, people).size > _CARRIED_GAP
        return whole if carries else shared

    def _whole_cut(self) -> Partition | None:
        """The largest difference in movement between bundles, if it has a gap.

        Aligning unlike movements can make them look alike. So the top also looks among the
        excursions, and takes the cut that explains the larger share of its own view.
        """
        options = []
        for points in [self._movement(self.rows), self.excursions][: 1 + self.top]:
            cuts = whole_bisections(points, self.performers.bundles)
            for cut in [cut for cut in cuts if np.bincount(cut).min() >= self.smallest][:1]:
                options.append((_share(points, cut), cut))
        for _, cut in sorted(options, key=lambda option: -option[0]):
            if (found := self.weigh(self._carried(cut), SEARCH_COST)).log_odds > 0:
                return replace(found, whole=True)
        return None

    def _free_cut(self) -> Partition | None:
        """The cut with the clearest gap among the larger differences."""
        cuts = bisections(self.rows, self.smallest)[: 1 + _RUNNERS_UP]
        if not cuts:
            return None
        best = self.weigh(cuts[0])
        few = len(self.rows) < _LEAST_TO_COMPARE
        if best.log_odds > 0 and (best.gap > _CLEAN_GAP or few):
            return best
        others = cuts[1:] + hidden_bisections(self.rows, self.smallest)[:_HIDDEN]
        if not few:
            others += channel_bisections(self._profiles(self.rows), self.smallest)[:1]
        least = _COMPARABLE * self.explained(cuts[0]) if best.log_odds > 0 else 0.0
        for cut in distinct(others):
            if self.explained(cut) >= least:
                other = self.weigh(cut, SEARCH_COST)
                best = other if other.log_odds > max(best.log_odds, 0 if few else -np.inf) else best
        return best

    def _carried(self, cut: Integers) -> Integers:
        """The cut with each bundle on the side that other people put it on, if that settles.

        Someone who is unusual in many ways can lie nearer to the wrong side's mean.
        """
        people, latest = self.performers.people, cut
        for _ in range(_MOST_MOVES):
            if not _enough_people(latest, people):
                break
            scores = held_out_scores(self.rows, latest == 1, people)
            moved = _sides(scores, self.performers.bundles)
            if np.array_equal(moved, latest):
                return latest
            latest = moved
        return cut

    def _crosses(self, cut: Integers) -> bool:
        return bool((cut - group_means(cut, self.performers.bundles)).var() > _CROSSING * cut.var())

    def explained(self, cut: Integers) -> float:
        """The sum of squares between the two sides of a cut."""
        return float(len(cut) * cut.var() * self.distances(cut)[0] ** 2)

    def distances(self, labels: Integers) -> Floats:
        """Between each pair of groups, in movement."""
        means = [self.rows[labels == k].mean(axis=0) for k in range(labels.max() + 1)]
        return pdist(self._movement(np.array(means)))

    def _movement(self, rows: Floats) -> Floats:
        return discount_posture(self._profiles(rows))

    def _profiles(self, rows: Floats) -> Floats:
        return rows[:, : self.units.size].reshape(-1, *self.units.shape) * self.units

    def weigh(self, labels: Integers, cost: float = 0.0) -> Partition:
        """Test the gaps between neighbouring groups, along the shortest tree that joins them."""
        stop_if_cancelled()
        if np.bincount(labels).min() < 2:  # no trial can be held out
            return Partition(labels, -np.inf, np.nan)
        gaps, tree = [], minimum_spanning_tree(squareform(self.distances(labels) + 1))
        for a, b in zip(*tree.nonzero(), strict=True):
            pair = (labels == a) | (labels == b)
            gaps.append(self._gap(self.rows[pair], labels[pair] == b))
        log_bayes_factor, size = min(gaps)
        return Partition(labels, log_bayes_factor - cost, size)

    def _gap(self, rows: Floats, second: Flags) -> tuple[float, float]:
        """The log Bayes factor of a gap, and its size."""
        gap = measure_gap(rows, second)
        if gap.size > _CLEAN_GAP or rows.shape[1] == self.units.size:
            return gap.log_bayes_factor, gap.size
        in_states = measure_gap(rows[:, : self.units.size], second).log_bayes_factor
        worth = _EXTENTS_WORTH if len(rows) < _LEAST_TO_COMPARE else 0.0
        return min(gap.log_bayes_factor, in_states + worth), gap.size


def _sides(scores: Floats, bundles: Integers) -> Integers:
    """The side of each bundle's mean score, unless its scores lie plainly apart on both sides."""
    upper = scores > 0
    parts = group_means(scores, 2 * bundles + upper)
    means, share = group_means(scores, bundles), group_means(upper * 1.0, bundles)
    between = group_means((parts - means) ** 2, bundles)
    step = np.sqrt(between / np.maximum(share * (1 - share), 1e-12))
    within = np.sqrt(group_means((scores - parts) ** 2, bundles))
    divided = step > np.maximum(PLAIN_GAP * within, 0.5)  # the sides' means score 1 apart
    return np.where(divided, upper, means > 0).astype(np.int64)


def _share(points: Floats, cut: Integers) -> float:
    """Of the points' variance, what lies between the sides of a cut."""
    return float(group_means(points, cut).var(axis=0).sum() / max(points.var(axis=0).sum(), 1e-12))


def _enough_people(cut: Integers, people: Integers) -> bool:
    """Whether each side keeps several people when one is held out."""
    return min(len(np.unique(people[cut == side])) for side in (0, 1)) >= _LEAST_PEOPLE


def _gap_within(scores: Floats, cut: Integers, people: Integers) -> float:
    """How far apart a person's scores on the two sides lie, in SDs about their own on each."""
    own, side = (values - group_means(values, people) for values in (scores, cut))
    cells = 2 * people + cut
    squares = ((scores - group_means(scores, cells)) ** 2).sum()
    variance = squares / max(len(cut) - len(np.unique(cells)) - 1, 1)
    return float(own @ side / (side @ side) / np.sqrt(max(variance, 1e-12)))
