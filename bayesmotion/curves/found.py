"""Strategies that were found in the same trials, as a term of a regression.

Cut one strategy in two, and the halves differ. So such a term has no effect at all with the
probability that the strategies are parts of one.
"""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from bayesmotion.io.results import group, kind_of, settings_of
from bayesmotion.trials.prepare.place import remove_place

STRATEGY = "strategy"
MAYBE_ONE = (
    "These may be parts of one strategy that varies continuously, which would differ just by "
    "being cut apart. So every interval of their difference reaches zero."
)


def probability_distinct(found: xr.DataTree, nodes: list[int]) -> float:
    """The support of the least sure split on the way between these nodes of the motion tree.

    Between two strategies of the top level, only the split that parts them counts. One of them may
    be half of a real strategy, which still differs from another.
    """
    tree = group(found, "tree")
    parent, support = tree["parent_node"].values, tree["support"].values

    def lineage(node: int) -> Iterator[int]:
        while node:
            yield node
            node = int(parent[node])

    lineages = [set(lineage(node)) for node in nodes]
    apart = list(set.union(*lineages) - set.intersection(*lineages))
    if len(nodes) == 2 and set(nodes) <= set(group(found, "strategies")["strategy_node"].values):
        apart = [node for node in apart if parent[node] not in apart]
    # A split that was never scored, as in the published method, gives no reason to trust it.
    return float(np.nan_to_num(support[parent[apart]]).min(initial=1.0))


def placed_trials(found: xr.DataTree) -> xr.DataArray:
    """The recorded trials of a result, less their place in the room if the fit removed that."""
    kind_of(found, "strategies")
    trials = group(found, "observed_data")["trials"]
    was_placed = "place_heading" in found["strategies"].coords
    if not was_placed or not settings_of(found)["remove_place"]:
        return trials
    return remove_place(trials)


def with_strategies(found: xr.DataTree) -> tuple[xr.DataArray, float, list[str]]:
    """A result's trials with their `strategy`, the probability that those differ, and notes."""
    trials, strategies = placed_trials(found), group(found, "strategies")
    if STRATEGY in trials.coords:
        trials = trials.rename({STRATEGY: f"given_{STRATEGY}"})
    trials = trials.assign_coords({STRATEGY: ("trial", strategies["label"].values.astype(str))})
    odd = (strategies["outlier"] | strategies.get("duplicate", False)).values
    distinct = probability_distinct(found, strategies["strategy_node"].values.tolist())
    notes = [f"Outlying or duplicate trials left out: {odd.sum()}."] * bool(odd.any())
    return trials.isel(trial=~odd), distinct, notes
