"""Each strategy's mean motion, channel by channel."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayesmotion.display import style
from bayesmotion.display.panels import channel_panels
from bayesmotion.io.results import group, settings_of
from bayesmotion.strategies.comparisons.exemplary import as_exemplars
from bayesmotion.strategies.comparisons.nodes import at_phases
from bayesmotion.trials.container import unpad
from bayesmotion.trials.scaling import Scaling

_PHASES = 24  # at which strategies are compared, to choose the channels


def plot_exemplars(
    result: xr.DataTree,
    channels: str | Sequence[str] | None = None,
    *,
    node: int | None = None,
    typical: bool = True,
    axes: style.Panels = None,
) -> np.ndarray:
    """Draw each strategy's mean motion with its credible band, and its most typical trial.

    Parameters
    ----------
    result
        A result of `find_strategies` or of `exemplars`.
    channels
        By default, the six in which the strategies differ most in your units or, for one
        strategy, that move most. With `axes`, as many as there are of those.
    node
        Draw the children of this node of the motion tree.
    typical
        Whether to add the most typical recorded trials.
    axes
        Axes for each channel to draw in, or an empty figure. By default, a new figure.

    Returns
    -------
    numpy.ndarray
        The axes.
    """
    result = as_exemplars(result, node)
    generated, recorded = group(result, "generated"), group(result, "observed_data")["trials"]
    parts = {name: unpad(generated[name]) for name in ("motion", "lower", "upper")}
    means = np.array([at_phases(motion, _PHASES) for motion in parts["motion"]])
    change = np.ptp(means, axis=0 if len(means) > 1 else 1).max(axis=0)
    shown, axes = channel_panels(generated, channels, change, axes)
    scaling = Scaling.from_dataset(group(result, "scaling"))
    key: dict[str, object] = {}
    for k, standardised in enumerate(scaling.apply(recorded)):
        trial = scaling.restore(standardised)  # unwrapped, as the mean is
        phase, color = np.linspace(0, 1, len(parts["motion"][k])), style.color(k)
        label = f"{generated['name'].values[k]} (n={generated['n_trials'].values[k]})"
        for c, ax in zip(shown, axes, strict=True):
            limits = parts["lower"][k][:, c], parts["upper"][k][:, c]
            ax.fill_between(phase, *limits, color=color, alpha=0.2, lw=0)
            (key[label],) = ax.plot(
                phase, parts["motion"][k][:, c], color=color, ls=style.line_style(k)
            )
            if typical:
                ax.plot(
                    np.linspace(0, 1, len(trial)), trial[:, c], color=color, lw=0.9, ls="dotted"
                )
    band = f"{settings_of(result)['ci_prob']:.0%} band of the mean"
    key[band] = Patch(color=style.MUTED, alpha=0.3, lw=0)
    if typical:
        key["most typical trial"] = Line2D([], [], color=style.INK, lw=0.9, ls="dotted")
    style.label_panels(axes, "Mean motions", recorded, key)
    return axes
