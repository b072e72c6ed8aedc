"""Plots of how groups, conditions and people differ in their synergies."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesmotion.display import style
from bayesmotion.io.results import group, kind_of, settings_of

_MOST_NAMES = 30  # that fit along an axis


def plot_primitive_differences(comparison: xr.DataTree, *, axes: style.Panels = None) -> np.ndarray:
    """Each synergy's difference in weightings, and beside it in activation, with the joint bands.

    Filled dots and thick lines mark where a band excludes zero.

    Parameters
    ----------
    comparison
        What `compare_primitives` returned.
    axes
        Two axes for each synergy to draw in, or an empty figure. By default, a new figure.
    """
    kind_of(comparison, "primitive_comparison")
    if "weightings" not in comparison:
        raise ValueError("no groups were compared: call compare_primitives with by=")
    weightings, activations = group(comparison, "weightings"), group(comparison, "activations")
    n_levels, n_sources, n_channels = weightings["estimate"].shape
    axes = style.styled_panels(axes, style.grid(2 * n_sources, 2), (10, 1.2 + 1.6 * n_sources), "x")
    for source, (left, right) in enumerate(axes.reshape(-1, 2)):
        for i, level in enumerate(weightings["level"].values):
            own, color = weightings.isel(level=i, source=source), style.color(i)
            places = np.arange(n_channels) + 0.6 * (i - (n_levels - 1) / 2) / n_levels
            left.vlines(places, own["band_lower"], own["band_upper"], color=color, lw=1)
            faces = [color if differs else "white" for differs in own["differs"].values]
            left.scatter(places, own["estimate"], 20, faces, edgecolors=color, zorder=3)
            own = activations.isel(level=i, source=source)
            phase = 100 * own["phase"]
            right.fill_between(
                phase, own["band_lower"], own["band_upper"], color=color, alpha=0.25, lw=0
            )
            right.plot(phase, own["estimate"], color=color, lw=1, label=style.literal(level))
            right.plot(phase, own["estimate"].where(own["differs"]), color=color, lw=3)
        for ax in (left, right):
            ax.axhline(0, color=style.MUTED, lw=0.6, zorder=0)
        style.name_ticks(left.xaxis, weightings["channel"].values, _MOST_NAMES)
        left.set_ylabel(f"synergy {source}")
    first, last = axes.reshape(-1, 2)[[0, -1]]
    style.set_panel_title(first[0], "weightings (a synergy's RMS is 1)")
    style.set_panel_title(first[1], "activations")
    first[1].legend(**style.LEGEND)
    last[1].set_xlabel("% of the movement")
    settings = settings_of(comparison)
    title = f"Differences from {settings['by']} {weightings.attrs['reference']}"
    style.label_panels(
        axes, f"{style.literal(title)}, with {settings['ci_prob']:.0%} joint bands", comparison
    )
    return axes


def plot_primitive_people(comparison: xr.DataTree, *, ax: Axes | None = None) -> Axes:
    """How far each person's synergies are from the population's, and where unusual begins."""
    kind_of(comparison, "primitive_comparison")
    if "people" not in comparison:
        raise ValueError("this needs a hierarchical fit with draws, of trials that name people")
    people, ax = group(comparison, "people"), style.styled_axes(ax, (7, 3.6))
    places, colors = (
        np.arange(people.sizes["person"]),
        [style.color(int(u)) for u in people["unusual"]],
    )
    ax.vlines(places, people["angle_lower"], people["angle_upper"], colors=colors, lw=1)
    ax.scatter(places, people["angle"], 20, colors)
    ax.axhline(
        float(people["limit"]), color=style.MUTED, lw=0.8, ls="dashed", label="unusual above"
    )
    style.name_ticks(ax.xaxis, people["person"].values, _MOST_NAMES)
    ax.set(ylabel="angle from the population (degrees)", ylim=(0, None))
    ax.legend(**style.LEGEND)
    style.set_title(ax, "Whose synergies are unusual", comparison)
    return ax
