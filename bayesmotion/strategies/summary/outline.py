"""The motion tree as indented text."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from bayesmotion.display.labels import probability
from bayesmotion.display.text import first_few
from bayesmotion.strategies.comparisons.metadata import sides_of
from bayesmotion.strategies.tree import SUPPORTED
from bayesmotion.trials.subjects import subject_name

_MOST_LEVELS, _MOST_NAMED = 3, 5


def outline(
    tree: xr.Dataset, top: list[int], node: int = 0, own: str = "", below: str = ""
) -> Iterator[str]:
    """A line for `node` and for each supported node under it. `top` are the strategies' nodes."""
    children = np.flatnonzero((tree["parent_node"].values == node) & tree["supported"].values)
    name = f"strategy {top.index(node)} (node {node})" if node in top else f"node {node}"
    text = f"{own}{name}: {tree['n_trials'].values[node]} trials"
    support, gap = tree["support"].values[node], tree["gap"].values[node]
    if len(children):
        text += f", split with probability {probability(support)}"
        text += "" if np.isnan(gap) else f" (gap {gap:.1f} SD)"
        if people := people_in(tree, children.tolist()):
            yield f"{text}, which merely separates people: {people}"
            if node:
                return
            text = ""
    elif support > SUPPORTED:
        reason = "not followed" if node in tree["parent_node"].values else "beyond max_depth"
        text += f", would split with probability {probability(support)} ({reason})"
    elif not np.isnan(gap):
        text += f", one strategy with probability {probability(1 - support)}"
    if len(children) and tree["depth"].values[node] == _MOST_LEVELS:
        yield f"{text} ..."
        return
    if text:
        yield text
    for child in children:
        last = child == children[-1]
        yield from outline(
            tree,
            top,
            int(child),
            below + ("`- " if last else "|- "),
            below + ("   " if last else "|  "),
        )


def people_in(tree: xr.Dataset, nodes: list[int]) -> str:
    """Each node's people, as `1, 4 | 2, 3`, if the nodes merely separate people."""
    name = subject_name(tree["trial"])
    sides = sides_of(tree[name].values, tree["member"].values[nodes]) if name else []
    return " | ".join(first_few(side, _MOST_NAMED) for side in sides)
