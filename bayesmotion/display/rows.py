"""Estimates with their intervals, in a named row each."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesmotion.display import style


def row_panels(names: np.ndarray, total: int, n_panels: int, axes: style.Panels) -> np.ndarray:
    """Panels side by side, with a row for each name, of `total` that there are."""
    size = (max(1.6 + 2.9 * n_panels, 6.4), 1.7 + 0.24 * len(names))
    axes = style.styled_panels(axes, style.grid(n_panels, n_panels), size, "y")
    for ax in axes:
        ax.grid(axis="y", color="0.93")
        style.name_ticks(ax.yaxis, names)
        ax.set(axisbelow=True, ylim=(len(names) - 0.5, -0.5))
    if total > len(names):
        axes[0].set_ylabel(f"{len(names)} of {total}", fontsize=style.SMALL)
    return axes


def draw_intervals(ax: Axes, data: xr.Dataset, name: str, color: str) -> None:
    """The estimate `name` in each row, with its lower and upper end."""
    rows = np.arange(data[name].size)
    ax.hlines(rows, data[f"{name}_lower"], data[f"{name}_upper"], color=color, lw=2, alpha=0.55)
    ax.plot(data[name], rows, "o", color=color, markersize=5, clip_on=False)
