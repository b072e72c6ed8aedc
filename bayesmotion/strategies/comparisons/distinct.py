"""How sure it is that groups found in the data are strategies, and not parts of one."""

from itertools import combinations

import numpy as np
from scipy.special import expit, logit, stdtr

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.curves.resampling import RESOLUTION, spaced
from bayesmotion.strategies.comparisons.metadata import people_of
from bayesmotion.strategies.comparisons.nodes import Tree, at_phases
from bayesmotion.strategies.comparisons.sample import Sample, trials_of
from bayesmotion.strategies.kernels.gap import SEARCH_COST, measure_gap

_GAP_PHASES = 12  # of a curve, in the test for a gap
_MOST_TESTED = 600
_FEW = 30  # people; with more, a discriminant is precise, and normality too much to assume


def probability_distinct(tree: Tree, first: int, second: int) -> float:
    """That of the least sure split on the way from one node to the other."""
    way = set(tree.lineage(first)) ^ set(tree.lineage(second))
    least = 1.0
    for parent in {int(tree.parent[node]) for node in way}:
        on_way = np.isin(tree.strategies(parent), list(way))
        rivals = on_way if on_way.sum() == 2 else ~on_way
        least = min(least, between_children(tree, parent)[np.ix_(on_way, rivals)].min())
    return float(least)


def between_children(tree: Tree, node: int) -> Floats:
    """`(child, child)` probabilities of being distinct, with 1 on the diagonal.

    A split's support speaks for all its children at once. With more than two, each pair is tested,
    and is only as distinct as the widest gap on any way between them: the outer thirds of a
    continuum have a gap, which the middle third fills.
    """
    children, support = tree.strategies(node), tree.support[node]
    itself = np.eye(len(children))
    if len(children) == 1 or (len(children) == 2 and not np.isnan(support)):
        return np.fmax(itself, support)
    member = tree.members(children)[0]
    curves, member = (
        Sample.within(tree.found, member.any(axis=0)).curves,
        member[:, member.any(axis=0)],
    )
    pairs = np.zeros_like(itself)
    for a, b in combinations(range(len(children)), 2):
        either = member[a] | member[b]
        pairs[a, b] = pairs[b, a] = gap_probability(curves[either], member[b, either])
    for via in range(len(children)):
        pairs = np.minimum(pairs, np.maximum.outer(pairs[via], pairs[via]))
    charged = expit(logit(pairs) - SEARCH_COST)
    return np.maximum(itself, np.fmax(charged, np.minimum(pairs, support)))


def between_people(tree: Tree) -> list[float]:
    """For each pair of top-level strategies, the probability with each person counted once.

    It is empty where the people are too few to be the units.
    """
    nodes = tree.strategies(None)
    member = tree.members(nodes)[0]
    used = member.any(axis=0)
    people, people_are_units = people_of(trials_of(tree.found)["trial"][used])
    if not people_are_units:
        return []
    curves, member, pairs = Sample.within(tree.found, used).curves, member[:, used], []
    by_trial = between_children(tree, 0)
    for a, b in combinations(range(len(nodes)), 2):
        either = member[a] | member[b]
        by_person = gap_probability(curves[either], member[b, either], people[either])
        pairs.append(min(by_person, by_trial[a, b]))
    return pairs


def gap_probability(curves: Floats, second: Flags, people: Integers | None = None) -> float:
    """The probability, from even odds, of a gap between two groups of curves.

    With `people`, each person's mean in a group is one observation.
    """
    rows = at_phases(curves, _GAP_PHASES).reshape(len(curves), _GAP_PHASES * curves.shape[2])
    if people is not None:
        cells, cell = np.unique(2 * people + second, return_inverse=True)
        rows = np.array([rows[cell == i].mean(axis=0) for i in range(len(cells))])
        second, people = cells % 2 == 1, np.unique(cells // 2, return_inverse=True)[1]
    kept = spaced(len(rows), _MOST_TESTED)
    rows, second = rows[kept], second[kept]
    if min(second.sum(), (~second).sum()) < 2:
        return 0.5
    unexplained = 0.0 if people is None or len(rows) > _FEW else _beyond_any_cut(rows, second)
    rows = (rows - rows.mean(axis=0)) / np.hypot(rows.std(axis=0), RESOLUTION)
    blocks = None if people is None or len(people) == people.max() + 1 else people[kept]
    return max(unexplained, float(expit(measure_gap(rows, second, blocks).log_bayes_factor)))


def _beyond_any_cut(rows: Floats, second: Flags) -> float:
    """A floor on the chance that no cut of one normal population parts any feature so clearly.

    A discriminant fitted to a handful of people is noisy. Bonferroni's bound over every cut and
    feature needs no fit, and is enough where one joint differs by many SDs.
    """
    groups, n = (rows[~second], rows[second]), len(rows)
    variance = sum(len(part) * part.var(axis=0) for part in groups) / (n - 2) + RESOLUTION**2
    error = np.sqrt(variance * n / (len(groups[0]) * len(groups[1])))
    largest = np.abs((groups[1].mean(axis=0) - groups[0].mean(axis=0)) / error).max()
    return max(0.0, 1 - 2.0**n * rows.shape[1] * float(stdtr(n - 2, -largest)))
