"""Who stands out, and where: a table of people by joints."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from bayesmotion.checks import check_count
from bayesmotion.curves.subjects import ranked
from bayesmotion.display import style
from bayesmotion.io.results import kind_of

_CELL = 0.42, 0.28  # inches


def plot_subjects(result: xr.Dataset, *, most: int = 24, ax: Axes | None = None) -> Axes:
    """Draw each person's score at each joint or channel, and outline those that are unusual.

    Parameters
    ----------
    result
        From `compare_subjects`.
    most
        Subjects, and joints or channels, to show: those with the highest scores.
    ax
        Axes to draw on. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    kind_of(result, "subjects")
    check_count("most", most)
    by, shown = result.attrs["by"], ranked(result).isel(subject=slice(most))
    highest = shown["score"].fillna(0).max("subject").values
    shown = shown.isel({by: np.sort(np.argsort(-highest, kind="stable")[:most])})
    scores, needed = shown["score"].values, float(result["score_needed"])
    width, height = np.multiply(_CELL, scores.shape[::-1])
    ax = style.styled_axes(ax, (max(width + 2.4, 6.4), max(height + 2, 3.6)))
    image = ax.imshow(scores, cmap="Blues", vmin=0, vmax=needed, aspect="auto")
    for (row, column), score in np.ndenumerate(scores):
        text = "" if np.isnan(score) else f"{score:.1f}" if score < 100 else ">99"
        ink = "white" if score > 0.6 * needed else style.INK
        ax.text(column, row, text, ha="center", va="center", color=ink, fontsize=style.SMALL)
    for corner in np.argwhere(shown["unusual"].values.T) - 0.5:
        ax.add_patch(
            Rectangle(corner, 1, 1, fill=False, ec=style.color(4), lw=2.5, clip_on=False, zorder=3)
        )
    for axis, dim in ((ax.yaxis, "subject"), (ax.xaxis, by)):
        style.name_ticks(axis, shown[dim].values)
        part = f" ({most} of {result.sizes[dim]})" * (result.sizes[dim] > most)
        axis.set_label_text(dim + part)
    bar = ax.figure.colorbar(image, ax=ax, extend="max")
    bar.set_label(
        f"SDs between people\n(outlined if unusual: about {needed:.1f})", fontsize=style.SMALL
    )
    bar.ax.tick_params(labelsize=style.SMALL)
    style.set_title(ax, "Distance from the others", result)
    return ax
