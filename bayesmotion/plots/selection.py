"""Plots of a selection among models of primitives, and of a study of such selections."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesmotion.inference.model import check_choice
from bayesmotion.io.results import group, kind_of
from bayesmotion.plots import style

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
    _shares(ax, table["probability"].where(table["valid"]))
    ax.set_xlabel("number of primitives")
    style.set_title(ax, "Model probabilities", selection)
    return ax


def plot_confusion(study: xr.Dataset, *, axes: style.Panels = None) -> np.ndarray:
    """Which family each criterion chose for each generator: a row of axes a level of noise."""
    confusion = _study(study)["confusion"].transpose("noise", "criterion", "generator", "family")
    n_rows, n_columns, n_generators, n_families = confusion.shape
    size = n_columns * (1 + 0.55 * n_families), n_rows * (1 + 0.4 * n_generators) + 0.7
    axes = style.styled_panels(axes, style.grid(n_rows * n_columns, n_columns), size).reshape(
        n_rows, -1
    )
    for index, ax in np.ndenumerate(axes):
        panel = confusion[index]
        _shares(ax, panel)
        title = f"{panel['criterion'].item().upper()}, noise {panel['noise'].item():g}"
        style.set_panel_title(ax, title)
    for ax in axes[-1]:
        ax.set_xlabel("chosen family", fontsize=style.SMALL + 1)
    for ax in axes[:, 0]:
        ax.set_ylabel("generator", fontsize=style.SMALL + 1)
    style.label_panels(axes, "Shares of simulated data sets", study)
    return axes


def plot_recovery(
    study: xr.Dataset,
    what: str = "similarity",
    *,
    generator: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each family's mean `"similarity"` or `"order_error"` against the noise, with standard errors.

    The data are those of one `generator`: by default, the study's last.
    """
    check_choice("what", what, ("similarity", "order_error"))
    values = _study(study)[what]
    generator = generator or str(values["generator"].values[-1])
    check_choice("generator", generator, values["generator"].values.tolist())
    values = values.sel(generator=generator).sortby("noise").stack(run=("n_sources", "repetition"))
    ax, noise = style.styled_axes(ax), values["noise"].values
    criteria = values["criterion"].values if what == "order_error" else [""]
    n_lines, span = len(criteria) * values.sizes["family"], np.ptp(noise) or 0.1
    for i, family in enumerate(values["family"].values):
        for j, criterion in enumerate(criteria):
            runs = values.sel({"family": family} | ({"criterion": criterion} if criterion else {}))
            by_noise = runs.transpose("run", "noise").to_pandas()
            ax.errorbar(
                noise + 0.008 * span * (i * len(criteria) + j - (n_lines - 1) / 2),  # side by side
                by_noise.mean(),
                by_noise.sem(),
                color=style.color(i),
                marker="os^"[j],
                ls=("-", "--", ":")[j],
                ms=4,
                label=style.literal(f"{family} {criterion.upper()}".strip()),
            )
    ax.axhline(0, color=style.MUTED, lw=0.8, zorder=0)
    label = "normalised similarity" if what == "similarity" else "chosen less true order"
    ax.set(xlabel="noise (1 - R²)", xticks=noise, ylabel=label)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), **style.LEGEND)
    style.set_title(ax, f"Simulated {generator} mixtures", study)
    return ax


def _study(study: xr.Dataset) -> xr.Dataset:
    if getattr(study, "attrs", {}).get("kind") != "study":
        raise ValueError("expected what order_study returned or saved")
    return study


def _shares(ax: Axes, shares: xr.DataArray) -> None:
    """A labelled matrix of numbers from 0 to 1."""
    ax.imshow(shares.fillna(0), cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), share in np.ndenumerate(shares.values):
        text = (
            "\N{MULTIPLICATION SIGN}"
            if np.isnan(share)
            else f"{share:.2f}"
            if share >= 0.005
            else "·"
        )
        ink = "white" if share > 0.6 else style.INK
        ax.text(column, row, text, ha="center", va="center", color=ink, fontsize=style.SMALL)
    for set_ticks, dim in zip((ax.set_yticks, ax.set_xticks), shares.dims, strict=True):
        set_ticks(range(shares.sizes[dim]), [style.literal(name) for name in shares[dim].values])
