"""How conditions shift the choice of strategy, or a latent variable."""

import numpy as np
import xarray as xr

from bayesmotion.curves.plots.effects import plot_effect_curves
from bayesmotion.display import style
from bayesmotion.display.rows import draw_intervals, row_panels
from bayesmotion.inference.intervals import CI_PROB, interval_quantiles, with_interval
from bayesmotion.io.results import group, kind_of, settings_of


def plot_effects(result: xr.DataTree, *, axes: style.Panels = None) -> np.ndarray:
    """Draw each term's median effect with its 90% interval, in a panel for each strategy.

    Parameters
    ----------
    result
        From `strategy_effects`. A result of `regress` goes to `plot_effect_curves`.
    axes
        Axes for each strategy but the reference, or an empty figure. By default, a new figure.

    Returns
    -------
    numpy.ndarray
        The axes.
    """
    if kind_of(result, "effects", "regression") == "regression":
        return plot_effect_curves(result, axes=axes)
    settings, draws = settings_of(result), group(result, "posterior")["effect"]
    ends = draws.quantile([0.5, *interval_quantiles()], ("chain", "draw"))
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
    style.label_panels(axes, f"Effects, with {CI_PROB:.0%} intervals", result)
    return axes
