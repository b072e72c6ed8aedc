"""Plots of fitted primitives: a panel for each, with its sources, weights or delays."""

import math

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesmotion.display import style
from bayesmotion.io.results import group
from bayesmotion.primitives.families import fit_in

_MOST_ROWS = 5
_MOST_BELOW, _MOST_BESIDE = 30, 10  # channel names that fit along an axis
_MOST_POINTS = 1500  # in a panel: more merge into a blot


def plot_sources(
    result: xr.DataTree, *, prob: float = 0.9, axes: style.Panels = None
) -> np.ndarray:
    """Each primitive's shape, with a pointwise interval if the fit has draws.

    Sources over time are curves, and over channels bars. Those over both are images of their
    posterior mean. A space-by-time fit shows its two sets of modules, and a hierarchical one a dot
    for each person beside the population's bars.

    Parameters
    ----------
    result
        A fit of primitives, or a selection, whose best fit is drawn.
    prob
        The probability of the intervals.
    axes
        Axes for each primitive to draw in, or an empty figure. By default, a new figure.

    Returns
    -------
    numpy.ndarray
        The axes.
    """
    posterior = group(fit_in(result), "posterior")
    names = (
        ["temporal_modules", "spatial_modules"] if "spatial_modules" in posterior else ["sources"]
    )
    title = _title("Primitives", posterior, prob)
    if not posterior.sizes["source"]:
        return _nothing(result, axes)
    bands = [_band(posterior[name], prob) for name in names]
    parts = [(band.dims[1], i, band[:, i]) for band in bands for i in range(band.shape[1])]
    is_image = bands[0].ndim == 4
    title = "Primitives" if is_image else title
    n_rows = max(band.shape[1] for band in bands) if len(bands) > 1 else None
    places = (
        [(i, j) for j, band in enumerate(bands) for i in range(band.shape[1])] if n_rows else None
    )
    axes = _panels(result, title, len(parts), axes, places, height=2.0 if is_image else 1.5)
    for ax, (dim, i, band) in zip(axes, parts, strict=True):
        ax.set_ylabel(f"{dim} {i}")
        if is_image:
            image = ax.imshow(
                band[1].T, aspect="auto", cmap=style.COLORMAP, vmin=0, vmax=float(bands[0][1].max())
            )
            style.name_ticks(ax.yaxis, band["channel"].values, _MOST_BESIDE)
        elif "time" in band.dims:
            ax.fill_between(band["time"], band[0], band[2], color=style.color(i), alpha=0.3, lw=0)
            ax.plot(band["time"], band[1], color=style.color(i))
        else:
            ax.bar(range(band.shape[1]), band[1], color=style.color(i), alpha=0.8)
            ax.vlines(range(band.shape[1]), band[0], band[2], color=style.INK, lw=1)
            if "person_sources" in posterior:
                own = posterior["person_sources"].isel(source=i).mean(("chain", "draw")).values
                beside = np.arange(own.shape[1]) + np.linspace(0.1, 0.35, len(own))[:, None]
                ax.plot(beside.ravel(), own.ravel(), ".", ms=2.5, color=style.INK, alpha=0.6)
            style.name_ticks(ax.xaxis, band["channel"].values, _MOST_BELOW)
        _label_x(ax, band)
    if is_image:
        axes[0].figure.colorbar(image, ax=list(axes), shrink=0.6, label="activity (RMS 1)")
    return axes


def plot_weights(
    result: xr.DataTree, *, prob: float = 0.9, axes: style.Panels = None
) -> np.ndarray:
    """Each primitive's weights in every trial. The arguments are those of `plot_sources`.

    Weights over time are a line for each trial, under the mean of trials and its interval. Others
    are points with their intervals, by trial or, within each channel, side by side. Where they
    are too many for that, each channel shows the median and the range of its trials.
    """
    units = set(group(fit_in(result), "observed_data")["unit"].values)
    unit = "the channels' units" if len(units) > 1 else "".join(units)
    return _plot_own(result, "weights", f"Weights in {unit}" if unit else "Weights", prob, axes)


def plot_delays(result: xr.DataTree, *, prob: float = 0.9, axes: style.Panels = None) -> np.ndarray:
    """Each primitive's delays in every trial, laid out as by `plot_weights`."""
    if "delays" not in group(fit_in(result), "posterior"):
        raise ValueError("this model has no delays; AMM and TimeVaryingSynergies do")
    return _plot_own(result, "delays", "Delays in frames", prob, axes)


def _plot_own(
    result: xr.DataTree, name: str, title: str, prob: float, axes: style.Panels
) -> np.ndarray:
    posterior = group(fit_in(result), "posterior")
    if not posterior.sizes["source"]:
        return _nothing(result, axes)
    values = posterior[name].transpose("chain", "draw", "source", "trial", ...)
    by_channel = "channel" in values.dims
    crowded = by_channel and values[0, 0, 0].size > _MOST_POINTS
    title = _title(title, posterior, prob, crowded)
    axes = _panels(result, title, values.sizes["source"], axes)
    for i, ax in enumerate(axes):
        own = values.isel(source=i)
        if "time" in own.dims:
            _draw_courses(ax, own, prob, style.color(i))
        elif crowded:
            ends = [(1 - prob) / 2, 0.5, (1 + prob) / 2]
            spread = own.mean(("chain", "draw")).quantile(ends, "trial", skipna=False)
            _draw_points(ax, np.arange(own.sizes["channel"]), spread, style.color(i))
        else:
            places = np.arange(own.sizes["trial"], dtype=float)
            if by_channel:
                offsets = (places - places.mean()) * min(0.7 / len(places), 0.12)
                places = np.arange(own.sizes["channel"]) + offsets[:, None]
            _draw_points(ax, places.ravel(), _band(own, prob), style.color(i))
        if by_channel:
            style.name_ticks(ax.xaxis, own["channel"].values, _MOST_BELOW)
        else:
            ax.xaxis.get_major_locator().set_params(integer=True)
        ax.set_ylabel(f"source {i}")
        _label_x(ax, own)
    return axes


def _nothing(result: xr.DataTree, axes: style.Panels) -> np.ndarray:
    axes = _panels(result, "No primitives: the model is noise alone", 1, axes)
    axes[0].set_axis_off()
    return axes


def _draw_courses(ax: Axes, draws: xr.DataArray, prob: float, color: str) -> None:
    band, each = _band(draws.mean("trial"), prob), draws.mean(("chain", "draw"))
    ax.plot(draws["time"], each.T, color=style.MUTED, lw=0.5, alpha=style.opacity(len(each)) / 2)
    ax.fill_between(draws["time"], band[0], band[2], color=color, alpha=0.35, lw=0, zorder=3)
    ax.plot(draws["time"], band[1], color=color, zorder=4)


def _draw_points(ax: Axes, places: np.ndarray, band: xr.DataArray, color: str) -> None:
    low, middle, high = band.values.reshape(3, -1)
    ax.vlines(places, low, high, color=color, lw=0.8, alpha=0.5)
    ax.plot(places, middle, ".", color=color, ms=3 if places.size > 100 else 6)
    ax.axhline(0, color=style.MUTED, lw=0.6, zorder=0)


def _band(draws: xr.DataArray, prob: float) -> xr.DataArray:
    """The interval's lower end, the mean and the upper end, along a new first axis."""
    band = draws.quantile([(1 - prob) / 2, 0.5, (1 + prob) / 2], ("chain", "draw"), skipna=False)
    band.values[1] = draws.values.mean(axis=(0, 1))
    return band


def _title(what: str, posterior: xr.Dataset, prob: float, crowded: bool = False) -> str:
    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1, not {prob}")
    if crowded:
        return f"{what}: the median and {prob:.0%} of the trials"
    return f"{what}, with {prob:.0%} intervals" if posterior.sizes["draw"] > 1 else what


def _panels(
    result: xr.DataTree,
    title: str,
    count: int,
    axes: style.Panels,
    places: list[tuple[int, int]] | None = None,
    height: float = 1.5,
) -> np.ndarray:
    """Axes at `places`, `(row, column)`, or else down one column after another."""
    if places is None:
        n_rows = math.ceil(count / math.ceil(count / _MOST_ROWS))
        places = [(i % n_rows, i // n_rows) for i in range(count)]
    n_rows, n_columns = np.max(places, axis=0) + 1
    axes = style.styled_panels(axes, places, (2.4 + 4 * n_columns, 1 + height * n_rows), "x")
    style.label_panels(axes, title, result)
    return axes


def _label_x(ax: Axes, values: xr.DataArray) -> None:
    label = "frame" if "time" in values.dims else "trial"
    if "channel" in values.dims and "time" not in values.dims:
        count = values.sizes["channel"]
        label = f"{count} channels, of which some are named" * (count > _MOST_BELOW)
    if ax.xaxis.get_tick_params().get("labelbottom"):
        ax.set_xlabel(label)
