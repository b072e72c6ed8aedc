"""The look that all plots share. It is set on each axes, and never on Matplotlib's settings."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

# Okabe and Ito's colours, which colour-blind readers can tell apart; their yellow is too faint.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
LINE_STYLES = ("solid", "dashed", "dotted", "dashdot")
COLORMAP = "viridis"
INK = "#333333"
MUTED = "#858585"
SMALL = 8.5  # points, for annotations and legends


def color(group: int) -> str:
    """The colour of a group, such as a strategy. Past the palette, `line_style` differs too."""
    return PALETTE[group % len(PALETTE)]


def line_style(group: int) -> str:
    """The line style that goes with `color`."""
    return LINE_STYLES[group // len(PALETTE) % len(LINE_STYLES)]


def opacity(n_lines: int) -> float:
    """An alpha at which a few lines are solid and hundreds still show their density."""
    return float(np.clip(4 / np.sqrt(max(n_lines, 1)), 0.15, 0.95))


def styled_axes(ax: Axes | None = None, size: tuple[float, float] = (6.4, 4.8)) -> Axes:
    """`ax` in the shared style, or new axes on a figure of `size` inches."""
    if ax is None:
        _, ax = plt.subplots(figsize=size, layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(MUTED)
    ax.tick_params(color=MUTED, labelcolor=INK, labelsize=SMALL)
    return ax


def literal(name: object) -> str:
    """A user's name for something, escaped so that Matplotlib does not take it for a formula."""
    return str(name).replace("$", r"\$")


def unit_label(name: str, unit: str = "") -> str:
    """An axis label such as ``knee_flexion (°)``."""
    return literal(f"{name} ({'°' if unit == 'deg' else unit})" if unit else name)


def set_title(ax: Axes, title: str, result: xr.DataTree) -> None:
    """Title a plot of `result`, with the source of its trials: simulated data always say so."""
    observed = result.children["observed_data"].data_vars.values()
    source = next((data.attrs["source"] for data in observed if "source" in data.attrs), None)
    ax.set_title(literal(f"{title} ({source})" if source else title), loc="left", color=INK)
