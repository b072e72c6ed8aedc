"""How the latent variables go with the channels or joints."""

import numpy as np
import xarray as xr

from bayesmotion.checks import check_choice, check_count
from bayesmotion.curves.plots.comparisons import check_result
from bayesmotion.display import style
from bayesmotion.display.rows import draw_intervals, row_panels


def plot_correlations(
    correlations: xr.Dataset,
    variable: str = "correlation",
    *,
    most: int = 30,
    axes: style.Panels = None,
) -> np.ndarray:
    """Draw each latent variable's correlation with the channels or joints, with intervals.

    Parameters
    ----------
    correlations
        From `correlate_latents`.
    variable
        `"correlation"`, `"trial_correlation"` or `"pair_correlation"`.
    most
        Channels or joints to show: the most strongly correlated, in their own order.
    axes
        Axes for each latent variable to draw in, or an empty figure. By default, a new figure.

    Returns
    -------
    numpy.ndarray
        The axes.
    """
    check_result(correlations, "correlations", "correlate_latents")
    check_choice("variable", variable, ("correlation", "trial_correlation", "pair_correlation"))
    check_count("most", most)
    by = correlations.attrs["by"]
    strength = abs(correlations[variable]).max("latent_dim").values
    shown = correlations.isel({by: np.sort(np.argsort(-strength, kind="stable")[:most])})
    axes = row_panels(shown[by].values, len(strength), shown.sizes["latent_dim"], axes)
    signed = by == "channel" or variable == "pair_correlation"
    name = "multiple " * (not signed) + variable.replace("_", " ")
    for dim, ax in enumerate(axes):
        own = shown.isel(latent_dim=dim)
        draw_intervals(ax, own, variable, style.color(dim))
        ax.axvline(0, color=style.MUTED, lw=0.8)
        ax.set(xlim=(-1.0 * signed, 1), xticks=np.linspace(-1.0 * signed, 1, 5))
        title = f"latent {dim}: {float(own['progress']):.0%} progress"
        style.set_panel_title(ax, title)
        ax.set_xlabel(f"{name} ({shown.attrs['ci_prob']:.0%} interval)", fontsize=style.SMALL)
    style.label_panels(axes, f"Latent variables against {by}s", correlations)
    return axes
