"""Growing the motion tree: how the strategies group, and what lies within each of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.inference.threads import map_threads
from bayesmotion.strategies.kernels.modes import gaps
from bayesmotion.strategies.kernels.state import State
from bayesmotion.strategies.kernels.sweep import threads_pay
from bayesmotion.strategies.mixture import Mixture, Node, StrategyDivision
from bayesmotion.strategies.tree import Branch

_LEAST_FITTED = 6  # distinct trials in a node that is examined for strategies of its own
_MEMBERSHIP_DRAWS = 18  # for the memberships below the top level


@dataclass
class Examined:
    """What the model finds in one node."""

    mixture: Mixture
    division: StrategyDivision
    draws: State

    @classmethod
    def sampled(cls, mixture: Mixture, division: StrategyDivision) -> "Examined":
        """From a short chain that needs no seed. A single strategy has no memberships to draw."""
        if division.n_strategies == 1:
            return cls(mixture, division, division.fit.state.at(None))
        rng = np.random.default_rng(0)
        return cls(mixture, division, division.sample(_MEMBERSHIP_DRAWS, [rng]))

    @cached_property
    def probability(self) -> Floats:
        """`(row, strategy)`, given that a trial is no outlier."""
        return self.division.probability(self.draws)

    @cached_property
    def outlier(self) -> Flags:
        """The rows that are more probably outliers than not."""
        return self.draws.memberships[..., -1].mean(axis=0) > 0.5

    @cached_property
    def labels(self) -> Integers:
        """Each row's strategy."""
        return self.division.labels(self.probability)

    @cached_property
    def dominant(self) -> Integers:
        """`(draw, strategy)`: the strategy of each draw that holds most of each one's trials."""
        return self.mixture.partitions.dominant(self.labels)

    @cached_property
    def component_gaps(self) -> Floats:
        """`(K, K)` in SDs, at the variational fit."""
        fit = self.division.fit
        means = fit.state.at(None)
        return gaps(fit.data, fit.priors, means, means.memberships.argmax(axis=2))[0][0]


@dataclass
class Fork(Branch):
    """A node of the motion tree."""

    level: int = 0  # how many fits lie above it
    tentative: bool = False  # it is one half of a strategy, and is not cut in half again
    node: Node | None = None  # its own description and latent space
    examined: Examined | None = None  # the model's fit to its trials
    split: Examined | None = None  # the fit that its children come from: its own or an ancestor's
    strategies: tuple[int, ...] = ()  # those of its parent's `split` that it holds
    support: float = 0.0
    one_strategy: float = np.nan
    gap: float = np.nan


def grow_tree(root: Examined, max_depth: int | None) -> list[Fork]:
    """The nodes, each after its parent, from the posterior at the root."""
    settings = root.mixture.node.settings

    def examine(fork: Fork) -> list[Fork]:
        if fork.split is None and fork.examined is None:
            distinct = len(np.unique(settings.study.first[fork.members]))
            if fork.level == max_depth or distinct < _LEAST_FITTED:
                return []
            fork.node = Node(settings, fork.members)
            own = Mixture(fork.node)
            fork.examined = Examined.sampled(own, own.division(None))
        elif fork.node is None and fork.level + 1 != max_depth:
            fork.node = Node(settings, fork.members)
        return _children(fork)

    def is_large(fork: Fork) -> bool:
        people = settings.study.subjects
        return threads_pay(
            len(fork.members), people is not None and len(set(people[fork.members])) > 1
        )

    forks, done = [Fork(root.mixture.node.members, node=root.mixture.node, examined=root)], 0
    while layer := range(done, done := len(forks)):
        large = [number for number in layer if is_large(forks[number])]
        ready = dict(zip(large, map_threads(examine, [forks[n] for n in large]), strict=True))
        for number in layer:
            fork = forks[number]
            for child in ready[number] if number in ready else examine(fork):
                child.parent, child.depth = number, fork.depth + 1
                fork.children.append(len(forks))
                forks.append(child)
    return forks


def _children(fork: Fork) -> list[Fork]:
    """Divide a node: into the two groups of its strategies, into its people, or else in half."""
    if fork.split is not None:  # it holds several of an ancestor's strategies
        return _grouped(fork, fork.split, fork.strategies, fork.supported)
    assert fork.examined is not None
    mixture, n_strategies = fork.examined.mixture, fork.examined.division.n_strategies
    if n_strategies > 1:
        children = _grouped(fork, fork.examined, tuple(range(n_strategies)), fork.supported)
        fork.one_strategy = mixture.partitions.count_probabilities()[0]
        return children
    if len(mixture.node.rows) < _LEAST_FITTED or not mixture.node.varies:
        return []
    children = []
    if mixture.data.has_people:
        person = mixture.data.person[mixture.node.row_of]
        children = [
            Fork(fork.members[person == p], supported=False, level=fork.level + 1)
            for p in range(mixture.data.n_people)
        ]
    elif not fork.tentative:
        children = _grouped(fork, Examined.sampled(mixture, mixture.division(2)), (0, 1), False)
        for child in children:
            child.tentative = True
    fork.one_strategy = mixture.partitions.count_probabilities()[0]
    fork.support = 1 - fork.one_strategy
    return children


def _grouped(fork: Fork, split: Examined, held: tuple[int, ...], supported: bool) -> list[Fork]:
    """The two groups that the `held` strategies form, and how probably they are distinct."""
    node, partitions = split.mixture.node, split.mixture.partitions
    labels, dominant = split.labels, split.dominant
    sides = _two_groups(node.described.scores, labels, held)
    same = dominant[:, sides[0], None] == dominant[:, None, sides[1]]
    fork.split, fork.support = split, partitions.weights @ ~same.any(axis=(1, 2))
    fork.one_strategy = partitions.weights @ same.all(axis=(1, 2))
    components = (np.isin(split.division.joined, side) for side in sides)
    fork.gap = split.component_gaps[np.ix_(*components)].min()
    return [
        Fork(
            node.members[np.isin(labels[node.row_of], side)],
            supported=supported,
            level=fork.level + (len(side) == 1),
            split=split if len(side) > 1 else None,
            strategies=side,
        )
        for side in sides
    ]


def _two_groups(scores: Floats, labels: Integers, held: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The cut across the main axis of the strategies' means that explains most variance."""
    sizes = np.bincount(labels)[list(held)]
    means = np.array([scores[labels == k].mean(axis=0) for k in held])
    means -= sizes @ means / sizes.sum()
    order = np.argsort(means @ np.linalg.eigh(means.T * sizes @ means)[1][:, -1])
    below, sums = sizes[order].cumsum()[:-1], (means * sizes[:, None])[order].cumsum(axis=0)[:-1]
    cut = 1 + np.argmax((sums**2).sum(axis=1) / (below * (sizes.sum() - below)))
    return sorted(tuple(sorted(held[i] for i in side)) for side in np.split(order, [cut]))
