"""The motion tree: growing it a level at a time, and what every method's result says of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesmotion.arrays import Floats, Integers
from bayesmotion.gpdm.kernels.fit import GPDMFit
from bayesmotion.inference.running import progress
from bayesmotion.inference.threads import map_threads
from bayesmotion.strategies.mixture.cuts import SMALLEST

SUPPORTED = 0.5  # a split counts when it is more probable than not
_LEVEL_SHARE = (
    0.25  # of a node's progress that its own fit stands for; its descendants have the rest
)


class Branching(Protocol):
    """What the tree needs of a method's fit to one node."""

    @property
    def labels(self) -> Integers | None:
        """Each member's child, or None if the node cannot be divided."""

    @property
    def holds(self) -> bool:
        """Whether that split is supported, or was asked for."""


@dataclass
class Node[Fit: Branching]:
    """A set of trials, and what was found in it."""

    members: Integers  # positions among all trials
    parent: int = -1
    depth: int = 0
    supported: bool = True  # every split above it holds
    tentative: bool = False  # the split that made it does not
    fit: Fit | None = None  # None if it is too small to examine
    children: list[int] = field(default_factory=list)


def grow_tree[Fit: Branching](
    n_trials: int,
    examine: Callable[[Integers, bool], Fit],
    max_depth: int | None,
    progressbar: bool,
) -> list[Node[Fit]]:
    """The nodes, breadth first. `examine` gets a node's members, and whether it is the root.

    The tree follows one split that does not hold, since clear strategies can lie beneath it, and
    stops at a second in a row.
    """

    def remaining(node: Node[Fit]) -> float:
        return len(node.members) * (1 - _LEVEL_SHARE) ** node.depth

    def visit(node: Node[Fit]) -> None:
        if node.depth == 0 or len(node.members) >= 2 * SMALLEST:
            node.fit = examine(node.members, node.depth == 0)
        advance(_LEVEL_SHARE * remaining(node))

    nodes, done = [Node[Fit](np.arange(n_trials))], 0
    with progress("Finding strategies", n_trials, progressbar) as advance:
        while level := nodes[done:]:
            map_threads(visit, level)
            for number, node in enumerate(level, done):
                labels, holds = (node.fit.labels, node.fit.holds) if node.fit else (None, False)
                if labels is None or node.depth == max_depth or (node.tentative and not holds):
                    advance((1 - _LEVEL_SHARE) * remaining(node))
                    continue
                for label in range(labels.max() + 1):
                    node.children.append(len(nodes))
                    members, supported = node.members[labels == label], node.supported and holds
                    nodes.append(Node(members, number, node.depth + 1, supported, not holds))
            done += len(level)
    return nodes


def tree_group(nodes: list[Node], **columns: ArrayLike) -> xr.Dataset:
    """A result's `tree`, with a method's own values for each node."""
    member = np.zeros((len(nodes), len(nodes[0].members)), dtype=bool)
    for row, node in zip(member, nodes, strict=True):
        row[node.members] = True
    return xr.Dataset(
        {
            "member": (("node", "trial"), member),
            "parent_node": ("node", [node.parent for node in nodes]),
            "depth": ("node", [node.depth for node in nodes]),
            "n_trials": ("node", member.sum(axis=1)),
            **{name: ("node", values) for name, values in columns.items()},
            "supported": ("node", [node.supported for node in nodes]),
        },
        {"node": np.arange(len(nodes))},
    )


def leaves_of(tree: xr.Dataset) -> Integers:
    """Each trial's deepest supported node."""
    deepest_first = np.flatnonzero(tree["supported"].values)[::-1]
    return deepest_first[tree["member"].values[deepest_first].argmax(axis=0)]


def latent_group(
    trials: xr.DataArray, positions: Integers, gpdm: GPDMFit, **paths: Floats
) -> xr.Dataset:
    """A node's latent space, from `(trial, time, latent_dim)` paths of the `positions`."""
    n_frames = len(gpdm.latent) // len(positions)
    last = trials["n_frames"].values[positions, None] - 1
    times = (last * (np.arange(n_frames) + 0.5) / n_frames).round().astype(np.int64)
    return xr.Dataset(
        {
            **{name: (("frame", "latent_dim"), np.concatenate(own)) for name, own in paths.items()},
            "variance_share": ("latent_dim", gpdm.variance_share),
            "gpdm_converged": gpdm.converged,
        },
        {
            "frame_trial": ("frame", np.repeat(positions, n_frames)),
            "frame_time": ("frame", times.ravel()),
        },
    )
