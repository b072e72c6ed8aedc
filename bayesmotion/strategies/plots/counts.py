"""The posterior of the number of strategies."""

import xarray as xr
from matplotlib.axes import Axes

from bayesmotion.display import style
from bayesmotion.display.labels import probability
from bayesmotion.io.results import group, kind_of

_VISIBLE = 0.005  # a less probable count has no label


def plot_strategy_count(found: xr.DataTree, *, ax: Axes | None = None) -> Axes:
    """Draw the probability of each number of strategies. The reported number is in colour.

    Parameters
    ----------
    found
        A result of `find_strategies`.
    ax
        Axes to draw on. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    kind_of(found, "strategies")
    if "counts" not in found:
        raise ValueError(
            "this result has no probabilities of counts: the published method and version 0.1.0 "
            "give none"
        )
    chances = group(found, "counts")["probability"].to_series()
    reported, ax = found["strategies"].sizes["strategy"], style.styled_axes(ax, (5.6, 3.2))
    colors = [style.color(0) if count == reported else style.MUTED for count in chances.index]
    bars = ax.bar(chances.index, chances, color=colors)
    labels = [probability(p).replace("0.", ".") if p >= _VISIBLE else "" for p in chances]
    ax.bar_label(bars, labels, fontsize=style.SMALL, color=style.INK, padding=2)
    ax.set(xlabel="strategies", ylabel="probability", xticks=chances.index, ylim=(0, 1.08))
    style.set_title(ax, "Number of strategies", found)
    return ax
