"""What plots call a result's nodes and trials."""

import numpy as np
import xarray as xr

from bayesmotion.io.results import group


def node_name(found: xr.DataTree, node: int) -> str:
    """``strategy 1`` for a node at the top level, and ``node 5`` for any other."""
    strategies = group(found, "strategies")["strategy_node"].values.tolist()
    return f"strategy {strategies.index(node)}" if node in strategies else f"node {node}"


def trial_values(data: xr.Dataset, name: str) -> np.ndarray:
    """The coordinate `name` along a group's ``trial``, for a plot's ``by``."""
    coords = data["trial"].coords
    if f"given_{name}" in coords:  # how a result keeps a coordinate whose name it needs itself
        name = f"given_{name}"
    if name not in coords:
        raise ValueError(f"by={name!r} is not among the trials' {', '.join(map(str, coords))}")
    return coords[name].values
