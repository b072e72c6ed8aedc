"""Plots of a simulation study of how models and their orders are chosen."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesmotion.checks import check_choice
from bayesmotion.display import style
from bayesmotion.primitives.plots.selection import draw_shares


def plot_confusion(study: xr.Dataset, *, axes: style.Panels = None) -> np.ndarray:
    """Which family each criterion chose for each generator: a row of axes a level of noise."""
    confusion = _study(study)["confusion"].transpose("noise", "criterion", "generator", "family")
    n_rows, n_columns, n_generators, n_families = confusion.shape
    size = n_columns * max(1 + 0.55 * n_families, 2), n_rows * (1 + 0.4 * n_generators) + 0.7
    axes = style.styled_panels(axes, style.grid(n_rows * n_columns, n_columns), size).reshape(
        n_rows, -1
    )
    for index, ax in np.ndenumerate(axes):
        panel = confusion[index]
        draw_shares(ax, panel)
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


def figures(result: xr.Dataset) -> style.Figures:
    """Draw the figures of a report one at a time, each with its caption."""
    yield "Which family each criterion chose.", plot_confusion(result)
