"""Plots of fitted primitives: a panel for each, with its sources, weights or delays."""

import math

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesmotion.io.results import group
from bayesmotion.plots import style
from bayesmotion.primitives.families import fit_in

_MOST_ROWS = 5
_MOST_LABELS = 30  # channel names that fit along an axis


def plot_sources(
    result: xr.DataTree, *, prob: float = 0.9, axes: style.Panels = None
) -> np.ndarray:
    """Each primitive's shape, with a pointwise interval if the fit has draws.

    Sources over time are curves, and over channels bars. Those over both are images of their
    posterior mean. A space-by-time fit shows its two sets of modules.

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
    bands = [_band(posterior[name], prob) for name in names]
    parts = [(band.dims[1], i, band[:, i]) for band in bands for i in range(band.shape[1])]
    is_image = bands[0].ndim == 4
    title = _title("Primitives", posterior, None if is_image else prob)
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
            _name_channels(ax, band, "y")
        elif "time" in band.dims:
            ax.fill_between(band["time"], band[0], band[2], color=style.color(i), alpha=0.3, lw=0)
            ax.plot(band["time"], band[1], color=style.color(i))
        else:
            ax.bar(range(band.shape[1]), band[1], color=style.color(i), alpha=0.8)
            ax.vlines(range(band.shape[1]), band[0], band[2], color=style.INK, lw=1)
            _name_channels(ax, band, "x")
        _finish(ax, "frame" if "time" in band.dims else "")
    if is_image:
        axes[0].figure.colorbar(image, ax=list(axes), shrink=0.6, label="activity (RMS 1)")
    return axes


def plot_weights(
    result: xr.DataTree, *, prob: float = 0.9, axes: style.Panels = None
) -> np.ndarray:
    """Each primitive's weights in every trial. The arguments are those of `plot_sources`.

    Weights over time are a line for each trial, under the mean of trials and its interval. Others
    are points with their intervals, by trial or, within each channel, side by side.
    """
    return _plot_own(result, "weights", "Weights", prob, axes)


def plot_delays(result: xr.DataTree, *, prob: float = 0.9, axes: style.Panels = None) -> np.ndarray:
    """Each primitive's delays in every trial, laid out as by `plot_weights`."""
    if "delays" not in group(fit_in(result), "posterior"):
        raise ValueError("this model has no delays; AMM and TimeVaryingSynergies do")
    return _plot_own(result, "delays", "Delays in frames", prob, axes)


def _plot_own(
    result: xr.DataTree, name: str, title: str, prob: float, axes: style.Panels
) -> np.ndarray:
    posterior = group(fit_in(result), "posterior")
    values = posterior[name].transpose("chain", "draw", "source", "trial", ...)
    axes = _panels(result, _title(title, posterior, prob), values.sizes["source"], axes)
    n_trials = values.sizes["trial"]
    for i, ax in enumerate(axes):
        own = values.isel(source=i)
        ax.set_ylabel(f"source {i}")
        if "time" in own.dims:
            band, each = _band(own.mean("trial"), prob), own.mean(("chain", "draw"))
            ax.plot(
                own["time"], each.T, color=style.MUTED, lw=0.5, alpha=style.opacity(n_trials) / 2
            )
            ax.fill_between(
                own["time"], band[0], band[2], color=style.color(i), alpha=0.35, lw=0, zorder=3
            )
            ax.plot(own["time"], band[1], color=style.color(i), zorder=4)
            _finish(ax, "frame")
            continue
        places = np.arange(n_trials, dtype=float)
        if "channel" in own.dims:
            places = np.arange(own.sizes["channel"]) + 0.7 * (
                (places[:, None] + 0.5) / n_trials - 0.5
            )
            _name_channels(ax, own, "x")
        else:
            ax.xaxis.get_major_locator().set_params(integer=True)
        low, middle, high = _band(own, prob).values.reshape(3, -1)
        ax.vlines(places.ravel(), low, high, color=style.color(i), lw=0.8, alpha=0.5)
        ax.plot(places.ravel(), middle, ".", color=style.color(i), ms=3 if places.size > 100 else 5)
        ax.axhline(0, color=style.MUTED, lw=0.6, zorder=0)
        _finish(ax, "" if "channel" in own.dims else "trial")
    return axes


def _band(draws: xr.DataArray, prob: float) -> xr.DataArray:
    """The interval's lower end, the mean and the upper end, along a new first axis."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1, not {prob}")
    band = draws.quantile([(1 - prob) / 2, 0.5, (1 + prob) / 2], ("chain", "draw"), skipna=False)
    band.values[1] = draws.values.mean(axis=(0, 1))
    return band


def _title(what: str, posterior: xr.Dataset, prob: float | None) -> str:
    return f"{what}, with {prob:.0%} intervals" if prob and posterior.sizes["draw"] > 1 else what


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


def _name_channels(ax: Axes, values: xr.DataArray, axis: str) -> None:
    names = [style.literal(name) for name in values["channel"].values]
    ticks = range(0, len(names), math.ceil(len(names) / (_MOST_LABELS if axis == "x" else 14)))
    labels = [names[i] for i in ticks]
    if axis == "y":
        ax.set_yticks(ticks, labels, fontsize=style.SMALL - 2)
    elif sum(len(label) + 1 for label in labels) > 50:
        angle, va = (45, "top") if len(labels) <= _MOST_LABELS / 2 else (90, "center")
        ax.set_xticks(ticks, labels, rotation=angle, ha="right", va=va, rotation_mode="anchor")
    else:
        ax.set_xticks(ticks, labels)


def _finish(ax: Axes, xlabel: str) -> None:
    if ax.xaxis.get_tick_params().get("labelbottom"):
        ax.set_xlabel(xlabel)
