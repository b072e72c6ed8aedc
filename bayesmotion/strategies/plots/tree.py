"""The motion tree, drawn from its root on the left."""

from collections import Counter
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bayesmotion.display import style
from bayesmotion.display.labels import probability, trial_values
from bayesmotion.io.results import group
from bayesmotion.strategies.comparisons.nodes import Tree

# Inches that a branch needs for its text to be legible.
ROW = 0.3
COLUMN = 1.65
NOTES = 1.9  # right of the leaves
MARGIN = 0.9  # for the title and the key
LARGEST_FIGURE = (13.0, 13.0)
NOTE_LENGTH = 34  # characters
UNSUPPORTED = (0, (3, 2))


def plot_tree(
    found: xr.DataTree,
    *,
    node: int = 0,
    by: str | None = None,
    max_depth: int | None = None,
    unsupported: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw the motion tree, with the probability of each split at its fork.

    Branches take their strategy's colour, and are thicker for more trials. Where the whole tree
    would not be legible, its deepest splits are folded away and marked ``+``: open one with `node`.

    Parameters
    ----------
    found
        A result of `find_strategies`.
    node
        The node to start from.
    by
        A coordinate of the trials, such as ``"subject"``, whose counts are written at each leaf.
    max_depth
        Levels to draw below `node`. By default, as many as fit.
    unsupported
        Also draw, dashed and grey, the first unsupported split on each branch.
    ax
        Axes to draw on. By default, a new figure that is sized to the tree.

    Returns
    -------
    matplotlib.axes.Axes
    """
    name_of, tree = Tree.of(found).name, group(found, "tree")
    if node not in range(tree.sizes["node"]):
        raise ValueError(f"there is no node {node!r}: the tree has 0 to {tree.sizes['node'] - 1}")
    values = None if by is None else trial_values(group(found, "strategies"), by)
    notes = 0.3 if by is None else NOTES

    width, height = LARGEST_FIGURE if ax is None else _inches(ax)
    levels = max(int((width - notes) / COLUMN) - 1, 1) if max_depth is None else max_depth
    most_leaves = (height - MARGIN) / ROW if max_depth is None else np.inf
    children = _visible_splits(tree, node, levels, most_leaves, unsupported)
    rows = _rows(children, node)
    depth = tree["depth"].values - tree["depth"].values[node]
    n_rows, n_columns = max(rows.values()) + 1, depth[list(rows)].max() + 1
    if ax is None:
        width, height = max(n_columns * COLUMN + notes, 5.5), max(1.3 * n_rows * ROW + MARGIN, 2.2)
    ax = style.styled_axes(ax, (width, min(height, LARGEST_FIGURE[1])))

    member, parents = tree["member"].values, tree["parent_node"].values
    supported = tree["supported"].values
    folded = set(parents[supported]) & set(rows) - set(children)
    for branch, y in sorted(rows.items()):
        x, n_trials = depth[branch], int(member[branch].sum())
        ink = style.INK if supported[branch] else style.MUTED
        ax.plot(
            [x, x, x + 1],
            [y if branch == node else rows[parents[branch]], y, y],
            color=_color(found, branch) if supported[branch] else style.MUTED,
            linestyle="solid" if supported[branch] else UNSUPPORTED,
            linewidth=1 + 3 * supported[branch] * n_trials / member[node].sum(),
            solid_capstyle="butt",
        )
        name = f"{name_of(branch)} (n={n_trials})"
        _write(ax, name, (x, y), (15 if branch != node else 0, 3), ink, va="bottom")
        if branch in children and np.isnan(tree["support"].values[branch]):
            continue  # the published method gives no probabilities
        if branch in children:
            ink = style.INK if supported[children[branch][0]] else style.MUTED
            box = {"boxstyle": "round,pad=0.25", "facecolor": "white", "edgecolor": ink}
            support = probability(tree["support"].values[branch]).replace("0.", ".")
            _write(ax, support, (x + 1, y), (0, 0), ink, ha="center", va="center", bbox=box)
            continue
        note = "+ " if branch in folded else ""
        if values is not None:
            note += _composition(values[member[branch]])
        if note:
            _write(ax, style.literal(note), (x + 1, y), (4, 0), ink, va="center")

    ax.set_xlim(0, n_columns * width / (width - notes))
    ax.set_ylim(n_rows - 0.4, -0.8)
    ax.set_axis_off()
    style.set_title(ax, "Motion tree", found)
    if children:
        has_support = not np.isnan(tree["support"].values[node])
        _add_key(ax, has_support, not supported[list(rows)].all(), bool(folded))
    return ax


def _inches(ax: Axes) -> tuple[float, float]:
    box = ax.get_window_extent()
    return box.width / ax.figure.dpi, box.height / ax.figure.dpi + MARGIN


def _visible_splits(
    tree: xr.Dataset, root: int, levels: int, most_leaves: float, unsupported: bool
) -> dict[int, list[int]]:
    """Children of the nodes to open: supported splits first, level by level while they fit."""
    parents, supported, depth = (
        tree[name].values for name in ("parent_node", "supported", "depth")
    )
    splits: dict[int, list[int]] = {}
    leaves = [root]
    for wanted in (True, False) if unsupported else (True,):
        for level in range(depth[root], depth[root] + levels):
            opened = {
                leaf: children
                for leaf in leaves
                if depth[leaf] == level
                and (supported[leaf] or leaf == root)
                and (children := np.flatnonzero(parents == leaf).tolist())
                and supported[children[0]] == wanted
            }
            grown = [child for leaf in leaves for child in opened.get(leaf, [leaf])]
            if len(grown) > most_leaves and splits:
                return splits
            splits, leaves = splits | opened, grown
    return splits


def _rows(children: dict[int, list[int]], root: int) -> dict[int, float]:
    """Leaves get a row each, and a parent lies midway between its children."""
    rows: dict[int, float] = {}

    def place(node: int) -> float:
        below = [place(child) for child in children.get(node, [])]
        rows[node] = (below[0] + below[-1]) / 2 if below else max(rows.values(), default=-1) + 1
        return rows[node]

    place(root)
    return rows


def _color(found: xr.DataTree, node: int) -> str:
    labels = np.unique(
        group(found, "strategies")["label"].values[group(found, "tree")["member"].values[node]]
    )
    return style.color(labels[0]) if len(labels) == 1 else style.INK


def _composition(values: np.ndarray) -> str:
    counts = Counter(f"{v:.3g}" if isinstance(v, float) else str(v) for v in values.tolist())
    text = ", ".join(f"{name} ({n})" for name, n in counts.most_common())
    if len(text) <= NOTE_LENGTH:
        return text
    (name, n), *others = counts.most_common()
    rest = f" ({n})" + (f" and {len(others)} more" if others else "")
    room = NOTE_LENGTH - len(rest)
    return (name if len(name) <= room else "…" + name[1 - room :]) + rest


def _write(
    ax: Axes,
    text: str,
    at: tuple[float, float],
    shift: tuple[float, float],
    ink: str,
    **options: Any,
) -> None:
    options |= {"color": ink, "fontsize": style.SMALL, "zorder": 3}
    ax.annotate(text, at, shift, textcoords="offset points", **options)


def _add_key(ax: Axes, has_support: bool, has_unsupported: bool, has_folded: bool) -> None:
    fork = Line2D([], [], marker="s", color=style.INK, markerfacecolor="white", linestyle="none")
    key = {"probability of more than one strategy": fork} if has_support else {}
    if has_unsupported:
        key["unsupported split"] = Line2D([], [], color=style.MUTED, linestyle=UNSUPPORTED)
    if has_folded:
        key["more splits below"] = Line2D([], [], marker="+", color=style.INK, linestyle="none")
    if not key:
        return
    ax.legend(
        key.values(),
        key,
        loc="upper left",
        bbox_to_anchor=(0, 0),
        ncols=2,
        columnspacing=1,
        **style.LEGEND,
    )
