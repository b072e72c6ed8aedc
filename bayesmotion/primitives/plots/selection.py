"""Plots of a selection among models of primitives."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesmotion.checks import check_choice
from bayesmotion.display import style
from bayesmotion.io.results import group, kind_of
from bayesmotion.primitives.selection.tables import is_still_rising

_NAMES = {
    "lap": "log evidence (LAP)",
    "aic": "AIC",
    "bic": "BIC",
    "held_out": "held-out log-likelihood",
    "vaf": "VAF",
}
_LINEAR_NATS = 10  # differences that matter are shown to scale, and hopeless ones compressed


def plot_criteria(
    selection: xr.DataTree, criterion: str = "lap", *, ax: Axes | None = None
) -> Axes:
    """A criterion against the order, for each family. Higher is better, and rings mark the best.

    Parameters
    ----------
    selection
        What `select_model` returned.
    criterion
        `"lap"`, `"aic"`, `"bic"` or `"held_out"`, as the distance from the best model; or `"vaf"`.
    """
    kind_of(selection, "selection")
    table = group(selection, "comparison")
    check_choice("criterion", criterion, [name for name in _NAMES if name in table])
    ax, values = style.styled_axes(ax), table[criterion]
    if criterion != "vaf":
        values = values.min() - values if criterion in ("aic", "bic") else values - values.max()
        ax.set_yscale("symlog", linthresh=_LINEAR_NATS)
        ax.yaxis.set_major_formatter(lambda value, _: f"{abs(value):,.0f}")
        ax.set_ylim(min(1.5 * float(values.fillna(0).min()), -_LINEAR_NATS), 0.2 * _LINEAR_NATS)
    for i, row in enumerate(values):
        label = style.literal(row["family"].item()) + ("" if row.notnull().any() else " (failed)")
        ax.plot(
            row["order"],
            row,
            marker="o",
            ms=4,
            color=style.color(i),
            ls=style.line_style(i),
            label=label,
        )
        if criterion != "vaf" and row.notnull().any():
            ax.plot(row.idxmax(), row.max(), "o", ms=11, mfc="none", color=style.color(i))
    name = _NAMES[criterion]
    ax.set(xlabel="number of primitives", xticks=table["order"].values)
    ax.set_ylabel(name if criterion == "vaf" else f"{name}: distance from the best")
    ax.legend(**style.LEGEND)
    style.set_title(ax, "Model comparison", selection)
    return ax


def plot_probabilities(selection: xr.DataTree, *, ax: Axes | None = None) -> Axes:
    """Each model's posterior probability, over families and orders. A cross marks a failed fit."""
    kind_of(selection, "selection")
    table = group(selection, "comparison")
    ax = style.styled_axes(ax, (6.4, 1.4 + 0.45 * table.sizes["family"]))
    draw_shares(ax, table["probability"].where(table["valid"]), uncertain=True)
    rising = " (the evidence is still rising at the last)" * is_still_rising(table)
    ax.set_xlabel(f"number of primitives{rising}")
    style.set_title(ax, "Model probabilities", selection)
    return ax


def plot_prediction(selection: xr.DataTree, *, ax: Axes | None = None) -> Axes:
    """How much of new trials each order of the best family explains, and the recommended order."""
    kind_of(selection, "selection")
    if "prediction" not in selection:
        raise ValueError("this selection was saved without a recommended order: select again")
    table, ax = group(selection, "prediction"), style.styled_axes(ax)
    orders, explained, color = table["order"].values, table["explained"], style.color(0)
    ax.fill_between(
        orders, table["explained_lower"], table["explained_upper"], color=color, alpha=0.3, lw=0
    )
    ax.plot(orders, explained, marker="o", ms=4, color=color)
    enough, order = (
        float(explained.max()) - table.attrs["tolerance"],
        table.attrs["recommended_order"],
    )
    ax.axhline(enough, color=style.MUTED, lw=0.8, ls="dashed", label="about as good as any")
    ax.plot(
        order, explained.sel(order=order), "o", ms=11, mfc="none", color=color, label="recommended"
    )
    ax.set(xlabel="number of primitives", xticks=orders, ylabel="share of variance explained")
    ax.legend(**style.LEGEND)
    held_out = table.attrs["held_out"]
    style.set_title(
        ax,
        "Fit of the one trial" if held_out == "nothing" else f"Prediction of new {held_out}",
        selection,
    )
    return ax


def draw_shares(ax: Axes, shares: xr.DataArray, *, uncertain: bool = False) -> None:
    """A labelled matrix of numbers from 0 to 1. If they are `uncertain`, none is shown as 1."""
    ax.imshow(shares.fillna(0), cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), share in np.ndenumerate(shares.values):
        text = f"{share:.2f}" if share >= 0.005 else "·"
        text = ">.99" if share > 0.99 and uncertain else text
        text = "\N{MULTIPLICATION SIGN}" if np.isnan(share) else text
        ink = "white" if share > 0.6 else style.INK
        ax.text(column, row, text, ha="center", va="center", color=ink, fontsize=style.SMALL)
    for axis, dim in zip((ax.yaxis, ax.xaxis), shares.dims, strict=True):
        style.name_ticks(axis, shares[dim].values)
