"""Growing the motion tree, one level at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from bayesmotion.models.strategy_mixture.cuts import SMALLEST
from bayesmotion.models.strategy_mixture.split import Profiled, Split, divide
from bayesmotion.models.strategy_mixture.study import Study
from bayesmotion.numerics.compiled import Integers
from bayesmotion.numerics.parallel import map_threads

SUPPORTED = 0.5  # a split counts when it is more probable than not


@dataclass
class Node:
    """A set of trials, and what was found in it."""

    members: Integers  # positions among all trials
    parent: int = -1
    depth: int = 0
    supported: bool = True  # every split above it is supported, or was asked for
    tentative: bool = False  # the split that made it is neither
    profiled: Profiled | None = None
    split: Split | None = None  # its best split, whether or not the tree follows it
    children: list[int] = field(default_factory=list)

    @property
    def support(self) -> float:
        """The probability that it holds more than one strategy."""
        return self.split.support if self.split else 0.0


def grow_tree(
    study: Study,
    n_strategies: int | None,
    max_depth: int | None,
    n_latent: int | None,
    advance: Callable[[float], None],
) -> list[Node]:
    """The nodes, breadth first. The calls of `advance` sum to the number of trials.

    The tree follows one unsupported split, since clear strategies can lie beneath it, and stops
    at a second in a row.
    """

    people, bundles = study.people, study.bundles

    def examine(node: Node) -> None:
        given = n_strategies if node.depth == 0 and n_strategies != 1 else None
        if node.depth == 0 or len(node.members) >= 2 * SMALLEST:
            inside = node.members
            subjects = None if study.subjects is None else study.subjects[inside]
            node.profiled = Profiled.of(study.curves[inside], n_latent, None, given or 1, subjects)
            node.split = divide(
                node.profiled, given, people[inside], bundles[inside], node.depth == 0
            )
        advance(len(node.members) * 0.25 * 0.75**node.depth)

    nodes, done = [Node(np.arange(len(study.curves)))], 0
    while level := nodes[done:]:
        map_threads(examine, level)
        for number, node in enumerate(level, done):
            holds = node.support > SUPPORTED
            if node.depth == 0 and n_strategies is not None:
                holds = n_strategies > 1
            if node.split is None or node.depth == max_depth or (node.tentative and not holds):
                advance(len(node.members) * 0.75 ** (node.depth + 1))
                continue
            for label in range(node.split.probability.shape[1]):
                node.children.append(len(nodes))
                members = node.members[node.split.labels == label]
                supported = node.supported and holds
                nodes.append(Node(members, number, node.depth + 1, supported, not holds))
        done += len(level)
    return nodes
