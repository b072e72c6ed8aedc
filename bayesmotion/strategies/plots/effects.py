"""How conditions shift the choice of strategy, or a latent variable."""

import numpy as np
import xarray as xr

from bayesmotion.display import style
from bayesmotion.display.rows import draw_intervals, row_panels
from bayesmotion.io.results import group, kind_of, settings_of
from bayesmotion.strategies.comparisons.intervals import with_interval


def plot_effects(result: xr.DataTree, *, axes: style.Panels = None) -> np.ndarray:
    """Draw each term's median effect with its 90% interval, in a panel for each strategy.

    Parameters
    ----------
    result
        From `strategy_effects`.
    axes
        Axes for each strategy but the reference, or an empty figure. By default, a new figure.

    Returns
    -------
    numpy.ndarray
        The axes.
    """
    kind_of(result, "effects")
    settings, draws = settings_of(result), group(result, "posterior")["effect"]
    ends = draws.quantile([0.5, 0.05, 0.95], ("chain", "draw"))
    if settings["latent"] is None:
        label = f"log odds of strategy {{}} against {settings['reference']}"
        panels = [(label.format(k), k, ends.sel(strategy=k)) for k in ends["strategy"].values]
    else:
        panels = [(f"change in latent variable {settings['latent']}", 0, ends)]
    axes = row_panels(ends["term"].values, ends.sizes["term"], len(panels), axes)
    for ax, (label, k, own) in zip(axes, panels, strict=True):
        estimates = xr.Dataset(with_interval("effect", "term", *own.values))
        draw_intervals(ax, estimates, "effect", style.color(k))
        ax.axvline(0, color=style.MUTED, lw=0.8)
        ax.set_xlabel(label, fontsize=style.SMALL)
    style.label_panels(axes, "Effects, with 90% intervals", result)
    return axes
