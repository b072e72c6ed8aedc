"""The baselines' trials as points on an MDS map."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesmotion.display import style
from bayesmotion.display.groups import add_key, groups_of, is_scale
from bayesmotion.display.labels import trial_values
from bayesmotion.io.results import group, kind_of

_MARKERS = "os^D"  # for each round of the palette
_TITLES = {"jcv": "Joint contribution vectors", "kinematic_synergies": "Kinematic synergies"}


def plot_embedding(result: xr.DataTree, *, by: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw each trial where multidimensional scaling puts it. Only distances mean anything.

    Parameters
    ----------
    result
        A result of `jcv` or `kinematic_synergies`.
    by
        A coordinate of the trials to colour by, such as ``"subject"``. By default, the clusters.
    ax
        Axes to draw on. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    kind = kind_of(result, *_TITLES)
    strategies = group(result, "strategies")
    points = strategies["embedding"].values
    values = strategies["label"].values if by is None else trial_values(strategies, by)
    ax = style.styled_axes(ax)
    look: dict[str, Any] = {
        "s": 12 + 30 * style.opacity(len(points)),
        "edgecolors": "white",
        "linewidths": 0.4,
    }
    if by is not None and is_scale(values):
        dots = ax.scatter(points[:, 0], points[:, 1], c=values, cmap=style.COLORMAP, **look)
        ax.figure.colorbar(dots, ax=ax, label=style.literal(by))
    else:
        groups, handles = groups_of(values), []
        for i, own in enumerate(groups.values()):
            marker = _MARKERS[i // len(style.PALETTE) % len(_MARKERS)]
            handles.append(ax.scatter(*points[own].T, color=style.color(i), marker=marker, **look))
        add_key(ax, groups, handles, by or "strategy")
    ax.set_aspect("equal", adjustable="datalim")
    stress = float(np.asarray(strategies["stress"]))
    ax.set(
        xlabel=f"MDS dimension 0 (distances distorted by {stress:.0%})", ylabel="MDS dimension 1"
    )
    style.set_title(ax, _TITLES[kind], result)
    return ax
