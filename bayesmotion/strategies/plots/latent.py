"""Trials as paths through a GPDM's latent space."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from bayesmotion.display import style
from bayesmotion.display.groups import add_key, groups_of, is_scale
from bayesmotion.display.labels import observed_trials, trial_values
from bayesmotion.display.stick_figures import can_draw
from bayesmotion.io.results import group, kind_of
from bayesmotion.strategies.comparisons.nodes import Tree
from bayesmotion.strategies.plots.latent_view import (
    draw_mean_paths,
    draw_poses,
    draw_regions,
    separating_view,
)
from bayesmotion.trials.skeleton import Skeleton
from bayesmotion.trials.subjects import subjects_of

_CROWD = 12  # trials in an average group, from which they recede behind its mean path


def plot_latent(
    result: xr.DataTree,
    *,
    node: int = 0,
    dims: tuple[int, int] | None = None,
    by: str | None = None,
    boundaries: bool = True,
    poses: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each trial's path through a latent space, with a dot where it starts.

    Many trials are drawn faintly, behind each group's mean path.

    Parameters
    ----------
    result
        A result of `find_strategies`, or a fit of `GPDM`.
    node
        The node of the motion tree whose latent space is drawn. Each node has its own.
    dims
        Two latent dimensions, counted from 0. By default, a node with strategies is seen in the
        plane that best shows them and their movement, and without each person's own offset if
        people use several. Any other space is seen in its first two dimensions, and a space of one
        dimension is drawn against time.
    by
        A coordinate of the trials to colour by, such as ``"subject"``. By default, trials are
        coloured by the strategies that the node holds, if its split is supported.
    boundaries
        Whether to shade each strategy's region, when trials are coloured by strategy.
    poses
        Whether to draw recorded poses as stick figures: along each strategy's mean path, or at the
        extremes of the space. By default, wherever the trials have a skeleton.
    ax
        Axes to draw on. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    tree = Tree.of(result) if kind_of(result, "strategies", "gpdm") == "strategies" else None
    if node and not tree:
        kind_of(result, "strategies")  # only a tree has nodes
    latent = tree.latent_frames(node) if tree else _fitted_latent(result)
    trials = observed_trials(result)
    assert trials is not None
    frame_trial, n_latent = latent["frame_trial"].values, latent.sizes["latent_dim"]
    positions = np.unique(frame_trial)
    paths, times = (
        [values[frame_trial == position] for position in positions]
        for values in (latent.values, latent["frame_time"].values)
    )
    children = _children(tree, node, positions) if tree else {}
    all_shown = children and all(members.any() for members in children.values())
    strategy = np.argmax(list(children.values()), axis=0) if all_shown else None
    if n_latent == 1:
        paths = [np.c_[time, path] for time, path in zip(times, paths, strict=True)]
        labels = ["frame", "latent dimension 0"]
    elif dims is None and strategy is not None:
        paths, labels = separating_view(paths, strategy, subjects_of(trials[positions]))
    elif len(dims := dims or (0, 1)) == 2 and all(dim in range(n_latent) for dim in dims):
        paths = [path[:, list(dims)] for path in paths]
        labels = [f"latent dimension {dim}" for dim in dims]
    else:
        raise ValueError(f"dims must be two of the dimensions 0 to {n_latent - 1}, not {dims!r}")
    if poses is None:
        poses = can_draw(trials)
    elif poses:
        Skeleton.of(trials)

    values = None
    if by is not None:
        values = trial_values(group(result, "observed_data"), by)[positions]
    ax = style.styled_axes(ax, (7.2, 5.6) if poses else (6.4, 4.8))
    if values is None:
        _draw_groups(ax, paths, children, None)
    elif is_scale(values):
        scale = ScalarMappable(cmap=style.COLORMAP)
        _draw(ax, paths, scale.to_rgba(values), ["solid"] * len(paths))
        ax.figure.colorbar(scale, ax=ax, label=style.literal(by))
    else:
        _draw_groups(ax, paths, groups_of(values), by)
    coloured = strategy if by is None else None
    if boundaries and coloured is not None:
        draw_regions(ax, paths, coloured)
    if poses:
        draw_poses(ax, paths, coloured, trials[positions], times)
    if tree and "\n" not in labels[1] and tree.omits_postures(positions):
        labels[1] += "\nwithout each subject's mean posture"  # in which strategies may differ
    ax.set(xlabel=labels[0], ylabel=labels[1])
    style.set_title(
        ax,
        "Latent space" + (f" of {style.literal(tree.name(node))}" if tree and node else ""),
        result,
    )
    return ax


def _fitted_latent(fit: xr.DataTree) -> xr.DataArray:
    return group(fit, "posterior")["latent"].mean(("chain", "draw"))


def _children(tree: Tree, node: int, positions: np.ndarray) -> dict[str, np.ndarray]:
    """Which of the trials at `positions` each supported strategy within `node` holds."""
    supported, top = group(tree.found, "tree")["supported"].values, tree.strategies(None)

    def within(parent: int) -> Iterator[int]:
        for child in np.flatnonzero((tree.parent == parent) & supported).tolist():
            yield from within(child) if tree.is_grouping(child) else [child]

    held = sorted(within(node), key=lambda child: top.index(child) if child in top else child)
    return {tree.name(child): tree.member[child, positions] for child in held}


def _draw_groups(
    ax: Axes, paths: list[np.ndarray], groups: dict[str, np.ndarray], title: str | None
) -> None:
    groups = groups or {"all trials": np.ones(len(paths), dtype=bool)}
    group_of = np.argmax(list(groups.values()), axis=0)
    crowded = len(paths) >= _CROWD * len(groups)
    colors, lines = [style.color(g) for g in group_of], [style.line_style(g) for g in group_of]
    _draw(ax, paths, colors, lines, 0.45 if crowded else 1.0)
    if crowded:
        draw_mean_paths(ax, paths, group_of)
    handles = [
        Line2D([], [], color=style.color(i), ls=style.line_style(i)) for i in range(len(groups))
    ]
    start = Line2D([], [], color=style.INK, marker="o", markersize=4, linestyle="none")
    add_key(ax, groups, handles, title, extra={"start": start})


def _draw(
    ax: Axes, paths: list[np.ndarray], colors: Any, line_styles: list[Any], fade: float = 1.0
) -> None:
    # Interleaved, so that the group that happens to come last does not hide the others.
    order = np.random.default_rng(0).permutation(len(paths))
    paths, colors, line_styles = (
        [items[i] for i in order] for items in (paths, colors, line_styles)
    )
    alpha = fade * style.opacity(len(paths))
    ax.add_collection(
        LineCollection(paths, colors=colors, linestyles=line_styles, lw=0.6 + alpha, alpha=alpha)
    )
    x, y = np.array([path[0] for path in paths]).T
    ax.scatter(x, y, s=6 + 22 * alpha, color=colors, edgecolors="white", linewidths=0.4, zorder=3)
    ax.autoscale_view()
