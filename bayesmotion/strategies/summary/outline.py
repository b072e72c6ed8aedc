"""The motion tree as indented text."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from bayesmotion.display.labels import probability
from bayesmotion.display.text import counted, first_few
from bayesmotion.strategies.summary.crossing import sides_of
from bayesmotion.strategies.tree import SUPPORTED
from bayesmotion.trials.subjects import subject_name

_MOST_LEVELS = 3  # within a strategy; the strategies themselves are always shown
_MOST_NAMED = 5


def outline(
    tree: xr.Dataset, top: list[int], node: int = 0, own: str = "", below: str = ""
) -> Iterator[str]:
    """A line for `node` and for each supported node under it. `top` are the strategies' nodes."""
    children = np.flatnonzero((tree["parent_node"].values == node) & tree["supported"].values)
    name = f"strategy {top.index(node)} (node {node})" if node in top else f"node {node}"
    text = f"{own}{name}: {counted(tree['n_trials'].values[node], 'trial')}"
    support, gap, one = (tree[name].values[node] for name in ("support", "gap", "one_strategy"))
    if len(children):
        text += f", split with probability {probability(support)}"
        text += "" if np.isnan(gap) else f" (gap {gap:.1f} SD)"
        if people := _people_in(tree, node, children):
            text += f", which separates people: {people}"
    elif support > SUPPORTED:
        text += f", would split with probability {probability(support)}"
    elif not np.isnan(one):
        text += f", one strategy with probability {probability(one)}"
    member, depth = tree["member"].values, tree["depth"].values
    holding = [k for k in top if member[k, member[node]].all()]
    if len(children) and holding and depth[node] - depth[holding[0]] == _MOST_LEVELS:
        yield f"{text} ..."
        return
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


def within_people(tree: xr.Dataset) -> Iterator[str]:
    """A line that names the people whose own trials of a strategy divide further."""
    if (name := subject_name(tree["trial"])) is None:
        return
    people = [set(np.broadcast_to(tree[name], own.shape)[own]) for own in tree["member"].values]
    divided = [
        f"{next(iter(people[node]))} (node {node}, {probability(support)})"
        for node, support in enumerate(tree["support"].values)
        if support > SUPPORTED
        and len(people[node]) == 1 < len(people[tree["parent_node"].values[node]])
    ]
    if divided and len(people[0]) > 1:
        yield f"People with ways of their own, and how probably: {first_few(divided, _MOST_NAMED)}."


def _people_in(tree: xr.Dataset, node: int, children: np.ndarray) -> str:
    """Each child's people, if the children separate people."""
    name, member = subject_name(tree["trial"]), tree["member"].values
    if name is None or not tree[name].dims:
        return ""
    return sides_of(tree[name].values[member[node]], member[children][:, member[node]].argmax(0))
