"""A fitted HMM's states over the trials that they describe."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from bayesmotion.display import style
from bayesmotion.display.panels import channel_panels
from bayesmotion.inference.intervals import CI_PROB, interval_quantiles
from bayesmotion.io.results import group, kind_of
from bayesmotion.trials.prepare.timing import on_one_clock
from bayesmotion.trials.scaling import Scaling


def plot_states(
    fit: xr.DataTree, channels: str | Sequence[str] | None = None, *, axes: style.Panels = None
) -> np.ndarray:
    """Draw the trials, and each state's mean over its average share of the movement.

    Parameters
    ----------
    fit
        A fit of `HMM`. With draws, each mean has its 90% interval.
    channels
        By default, the six whose state means differ most, or as many as there are `axes`.
    axes
        Axes for each channel to draw in, or an empty figure. By default, a new figure.

    Returns
    -------
    numpy.ndarray
        The axes.
    """
    kind_of(fit, "hmm")
    observed = on_one_clock(group(fit, "observed_data")["y"]).to_dataset(name="y")
    posterior = group(fit, "posterior")
    scaling = Scaling.from_dataset(group(fit, "scaling"))
    trials = [scaling.restore(values) for values in scaling.apply(observed["y"])]  # unwrapped
    states = group(fit, "states")
    edges = np.append(0, (states["duration"] / states["n_frames"]).mean("trial").cumsum())
    lower, upper = interval_quantiles()
    low, middle, high = (
        posterior["state_mean"].quantile([lower, 0.5, upper], ("chain", "draw")).values
    )
    shown, axes = channel_panels(observed, channels, np.ptp(middle, axis=0), axes)
    key: dict[str, object] = {"trials": Line2D([], [], color=style.MUTED, lw=0.8)}
    for c, ax in zip(shown, axes, strict=True):
        lines = [np.column_stack([np.linspace(0, 1, len(v)), v[:, c]]) for v in trials]
        alpha = style.opacity(len(lines)) / 2
        ax.add_collection(LineCollection(lines, colors=style.MUTED, lw=0.6, alpha=alpha))
        key["state mean"] = ax.hlines(middle[:, c], edges[:-1], edges[1:], style.color(0), zorder=3)
        if posterior.sizes["draw"] > 1:
            key[f"{CI_PROB:.0%} interval"] = ax.stairs(
                high[:, c], edges, baseline=low[:, c], fill=True, color=style.color(0), alpha=0.25
            )
    style.label_panels(axes, "States", observed["y"], key)
    return axes


def figures(result: xr.DataTree) -> style.Figures:
    """Draw the figures of a report one at a time, each with its caption."""
    yield "The trials, and the states' means with their intervals.", plot_states(result)
