"""The look that all plots share. It is set on each axes, and never on Matplotlib's settings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure, SubFigure

from bayesmotion.display.labels import Sourced, credited

# Where a plot of several panels draws: in these axes, in this empty figure, or in a new one.
type Panels = Axes | Sequence[Axes] | np.ndarray | Figure | SubFigure | None
# What a package's `figures(result)` yields for a report: a caption, and what a plot returned.
type Figures = Iterator[tuple[str, Any]]

# Okabe and Ito's colours, which colour-blind readers can tell apart; their yellow is too faint.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
LINE_STYLES = ("solid", "dashed", "dotted", "dashdot")
COLORMAP = "viridis"
INK = "#333333"
MUTED = "#858585"
SMALL = 8.5  # points, for annotations and legends
LEGEND: dict[str, Any] = {"frameon": False, "fontsize": SMALL, "title_fontsize": SMALL}
_LEVEL_LETTERS, _MOST_SLANTED = 50, 24  # of names along an axis: characters, and names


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


def grid(count: int, n_columns: int) -> list[tuple[int, int]]:
    """The `(row, column)` of that many panels, row by row."""
    return [divmod(i, n_columns) for i in range(count)]


def styled_panels(
    axes: Panels,
    places: Sequence[tuple[int, int]],
    size: tuple[float, float],
    share: Literal["x", "y"] | None = None,
) -> np.ndarray:
    """Axes in the shared style for each `(row, column)`: the first of those given, or new ones.

    New ones `share` x within a column or y within a row, on a figure of `size` inches.
    """
    if axes is None:
        axes = plt.figure(figsize=size, layout="constrained")
    if not isinstance(axes, Figure | SubFigure):
        given = np.asarray(axes).ravel()
        if len(given) < len(places):
            raise ValueError(f"this plot needs {len(places)} axes, not {len(given)}")
        return np.array([styled_axes(ax) for ax in given[: len(places)]])
    cells = axes.add_gridspec(*np.max(places, axis=0) + 1)
    made: dict[tuple[int, int], Axes] = {}
    for row, column in places:
        above, beside = made.get((row - 1, column)), made.get((row, column - 1))
        ax = made[row, column] = styled_axes(axes.add_subplot(cells[row, column]))
        if share == "x" and above:
            ax.sharex(above)
            above.tick_params(labelbottom=False)
        elif share == "y" and beside:
            ax.sharey(beside)
            ax.tick_params(labelleft=False)
    return np.array(list(made.values()))


def literal(name: object) -> str:
    """A user's name for something, escaped so that Matplotlib does not take it for a formula."""
    return str(name).replace("$", r"\$")


def unit_label(name: str, unit: str = "") -> str:
    """An axis label such as ``knee_flexion (°)``."""
    return literal(f"{name} ({'°' if unit == 'deg' else unit})" if unit else name)


def name_ticks(axis: Axis, names: np.ndarray, most: int | None = None) -> None:
    """Put the user's names at 0, 1, 2..., or evenly spaced ones if there are more than `most`."""
    step = -(-len(names) // (most or len(names)))
    labels = [literal(name) for name in names[::step]]
    axis.set_ticks(range(0, len(names), step), labels)
    if isinstance(axis, XAxis) and sum(len(label) + 1 for label in labels) > _LEVEL_LETTERS:
        angle, va = (45, "top") if len(labels) <= _MOST_SLANTED else (90, "center")
        plt.setp(axis.get_ticklabels(), rotation=angle, ha="right", va=va, rotation_mode="anchor")


def set_title(ax: Axes, title: str, data: Sourced) -> None:
    """Title a plot, with the source of `data`."""
    ax.set_title(literal(credited(title, data)), loc="left", color=INK, wrap=True)


def set_panel_title(ax: Axes, title: str) -> None:
    """Title one of several panels."""
    ax.set_title(title, loc="left", fontsize=SMALL + 1, color=INK)


def label_panels(
    axes: np.ndarray, title: str, data: Sourced, key: Mapping[str, Any] | None = None
) -> None:
    """Give panels a title with the source of `data`, and a legend of the handles in `key`.

    Both go around the figure if the panels have it to themselves, and else stay with the panels.
    """
    first, last, title = axes.flat[0], axes.flat[-1], literal(credited(title, data))
    figure = first.figure
    alone = len(figure.axes) == axes.size and not figure.get_suptitle()
    if alone:
        figure.suptitle(title, x=0.01, ha="left", color=INK, wrap=True)
    else:
        set_panel_title(first, f"{title}\n{first.get_title('left')}".strip())
    if key:
        entries = list(key.values()), [literal(name) for name in key]
        if alone and figure.get_figure(root=True).get_constrained_layout():
            figure.legend(*entries, loc="outside lower center", ncols=min(len(key), 4), **LEGEND)
        else:
            last.legend(*entries, **LEGEND)
