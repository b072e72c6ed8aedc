"""The motion tree as every method's result holds it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesmotion.arrays import Floats, Integers
from bayesmotion.gpdm.kernels.fit import GPDMFit

SUPPORTED = 0.5  # a split counts when it is more probable than not


@dataclass
class Branch:
    """A set of trials, and its place in the tree."""

    members: Integers  # positions among all trials, in rising order
    parent: int = -1
    depth: int = 0
    supported: bool = True  # every split above it holds
    children: list[int] = field(default_factory=list)


def tree_group(nodes: Sequence[Branch], **columns: ArrayLike) -> xr.Dataset:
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
