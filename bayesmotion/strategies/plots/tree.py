"""The motion tree, drawn from its root on the left."""

from collections import Counter
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bayesmotion.arrays import Flags, Floats
from bayesmotion.display import style
from bayesmotion.display.labels import probability, trial_values
from bayesmotion.io.results import group
from bayesmotion.strategies.comparisons.nodes import Tree
from bayesmotion.strategies.tree import SUPPORTED

# Inches that a branch needs for its text to be legible.
ROW = 0.3
COLUMN = 1.65
NOTES = 1.9  # right of the leaves, for the counts of `by`
PEOPLE = 1.1  # right of the leaves, for the number of people alone
MARGIN = 0.9  # for the title and the key
LARGEST_FIGURE = (13.0, 13.0)
NOTE_LENGTH = 34  # characters
GROUPING_WIDTH, PERSON_WIDTH = 0.55, 1.5  # columns
NAME_LENGTH = 26  # characters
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
    The people of a strategy that does not divide are only counted, unless it is `node` itself.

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
        Also draw, dashed and grey, the first unsupported split on each branch, and the splits
        that were found within one person.
    ax
        Axes to draw on. By default, a new figure that is sized to the tree.

    Returns
    -------
    matplotlib.axes.Axes
    """
    nodes, tree = Tree.of(found), group(found, "tree")
    if node not in range(tree.sizes["node"]):
        raise ValueError(f"there is no node {node!r}: the tree has 0 to {tree.sizes['node'] - 1}")
    values = None if by is None else trial_values(group(found, "strategies"), by)
    notes = 0.3 if by is None else NOTES
    if nodes.people:
        notes = max(notes + 0.35, PEOPLE)  # the note then starts after a probability

    width, height = LARGEST_FIGURE if ax is None else _inches(ax)
    ends, depth = _ends(nodes, node), tree["depth"].values - tree["depth"].values[node]
    if max_depth is None:
        within, most_leaves = ends <= (width - notes) / COLUMN, (height - MARGIN) / ROW
    else:
        within, most_leaves = depth <= max_depth, np.inf
    children = _visible_splits(nodes, node, within, most_leaves, unsupported)
    rows = _rows(children, node)
    n_rows, n_columns = max(rows.values()) + 1, ends[list(rows)].max()
    if ax is None:
        width, height = max(n_columns * COLUMN + notes, 5.5), max(1.3 * n_rows * ROW + MARGIN, 2.2)
    ax = style.styled_axes(ax, (width, min(height, LARGEST_FIGURE[1])))

    member, parents, supported = nodes.member, nodes.parent, tree["supported"].values
    hidden = np.isin(parents, list(set(rows) - set(children)))
    people = np.isin(np.arange(len(parents)), list(nodes.people)) & unsupported
    folded = set(parents[hidden & (supported | people & (nodes.support > SUPPORTED))])
    for branch, y in sorted(rows.items()):
        x, fork_y = (0, y) if branch == node else (ends[parents[branch]], rows[parents[branch]])
        end, n_trials = ends[branch], int(member[branch].sum())
        ink = style.INK if supported[branch] else style.MUTED
        ax.plot(
            [x, x, end],
            [fork_y, y, y],
            color=_color(found, branch) if supported[branch] else style.MUTED,
            linestyle="solid" if supported[branch] else UNSUPPORTED,
            linewidth=1 + 3 * supported[branch] * n_trials / member[node].sum(),
            solid_capstyle="butt",
        )
        name = nodes.name(branch)
        name = name if len(name) <= NAME_LENGTH else name[: NAME_LENGTH - 1] + "…"
        name += "" if branch != node and nodes.is_grouping(branch) else f" (n={n_trials})"
        _write(ax, style.literal(name), (x, y), (15 if branch != node else 0, 3), ink, va="bottom")
        n_people = (hidden & people & (parents == branch)).sum()
        # The published method gives no probabilities.
        if (branch in children or n_people) and not np.isnan(nodes.support[branch]):
            edge = style.INK if supported[parents == branch].any() else style.MUTED
            box = {"boxstyle": "round,pad=0.25", "facecolor": "white", "edgecolor": edge}
            support = probability(nodes.support[branch]).replace("0.", ".")
            _write(ax, support, (end, y), (0, 0), edge, ha="center", va="center", bbox=box)
        if branch in children:
            continue
        parts = [f"{n_people} people"] if n_people else []
        if values is not None:
            parts.append(_composition(values[member[branch]], NOTE_LENGTH - len("".join(parts))))
        if note := ("+ " if branch in folded else "") + ": ".join(parts):
            _write(ax, style.literal(note), (end, y), (19 if n_people else 4, 0), ink, va="center")

    ax.set_xlim(0, n_columns * width / (width - notes))
    ax.set_ylim(n_rows - 0.4, -0.8)
    ax.set_axis_off()
    style.set_title(ax, "Motion tree", found)
    if children or (hidden & people).any():
        has_support = not np.isnan(nodes.support[node])
        _add_key(ax, has_support, not supported[list(rows)].all(), bool(folded))
    return ax


def _inches(ax: Axes) -> tuple[float, float]:
    box = ax.get_window_extent()
    return box.width / ax.figure.dpi, box.height / ax.figure.dpi + MARGIN


def _ends(nodes: Tree, root: int) -> Floats:
    """Where each branch ends, in columns from the start of `root`. Other branches have NaN."""
    ends = np.full(len(nodes.parent), np.nan)
    for node in range(root, len(ends)):  # parents come before their children
        width = PERSON_WIDTH if node in nodes.people else 1
        if node == root:
            ends[node] = width
        elif not np.isnan(start := ends[nodes.parent[node]]):
            ends[node] = start + (GROUPING_WIDTH if nodes.is_grouping(node) else width)
    return ends


def _visible_splits(
    nodes: Tree, root: int, within: Flags, most_leaves: float, unsupported: bool
) -> dict[int, list[int]]:
    """Children of the nodes to open: supported splits first, level by level while they fit."""
    supported, depth = (group(nodes.found, "tree")[name].values for name in ("supported", "depth"))

    def opens(leaf: int, children: list[int]) -> bool:
        if children[0] in nodes.people:
            return leaf == root and len(children) <= most_leaves
        reached = supported[leaf] or nodes.support[leaf] > SUPPORTED
        return leaf == root or bool(reached and within[children].all())

    splits: dict[int, list[int]] = {}
    leaves = [root]
    for wanted in (True, False) if unsupported else (True,):
        for level in range(depth[root], depth.max()):
            opened = {
                leaf: children
                for leaf in leaves
                if depth[leaf] == level
                and (children := np.flatnonzero(nodes.parent == leaf).tolist())
                and supported[children[0]] == wanted
                and opens(leaf, children)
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


def _composition(values: np.ndarray, length: int) -> str:
    counts = Counter(f"{v:.3g}" if isinstance(v, float) else str(v) for v in values.tolist())
    text = ", ".join(f"{name} ({n})" for name, n in counts.most_common())
    if len(text) <= length:
        return text
    (name, n), *others = counts.most_common()
    rest = f" ({n})" + (f" and {len(others)} more" if others else "")
    room = max(length - len(rest), 4)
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
    key = {"probability of distinct strategies": fork} if has_support else {}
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
