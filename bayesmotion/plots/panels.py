"""A panel for each of several channels, over the course of the movement."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bayesmotion.numerics.compiled import Floats
from bayesmotion.plots import style

_SHOWN, _COLUMNS = 6, 3


def set_suptitle(figure: Figure, title: str, attrs: Mapping) -> None:
    """Title a whole figure, with the source of the data: simulated data always say so."""
    title = f"{title} ({attrs['source']})" if "source" in attrs else title
    figure.suptitle(style.literal(title), x=0.01, ha="left", color=style.INK)


def channel_panels(
    data: xr.Dataset, channels: str | Sequence[str] | None, interest: Floats
) -> tuple[Figure, dict[int, Axes]]:
    """Axes by channel position: for the named channels, or the few with most `interest`."""
    names = data["channel"].values.tolist()
    if channels is None:
        shown = np.argsort(-np.nan_to_num(interest), kind="stable")[:_SHOWN].tolist()
    else:
        wanted = [channels] if isinstance(channels, str) else list(dict.fromkeys(channels))
        if not wanted or any(name not in names for name in wanted):
            raise ValueError(f"channels must be among {', '.join(names)}, not {channels!r}")
        shown = [names.index(name) for name in wanted]
    n_columns = min(len(shown), _COLUMNS)
    n_rows = -(-len(shown) // n_columns)
    figure = plt.figure(
        figsize=(max(3.3 * n_columns, 6.6), 2.3 * n_rows + 1.1), layout="constrained"
    )
    axes = {}
    for slot, c in enumerate(shown):
        ax = axes[c] = style.styled_axes(figure.add_subplot(n_rows, n_columns, slot + 1))
        label = style.unit_label(names[c], data["unit"].values[c])
        ax.set_title(label, loc="left", fontsize=style.SMALL + 1, color=style.INK)
        ax.set_xlim(0, 1)
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        if slot + n_columns >= len(shown):
            ax.set_xlabel("of the movement", fontsize=style.SMALL)
    return figure, axes


def add_key(figure: Figure, handles: Mapping[str, Any]) -> None:
    """A legend below the panels."""
    figure.legend(
        list(handles.values()),
        [style.literal(name) for name in handles],
        loc="outside lower center",
        ncols=min(len(handles), 4),
        frameon=False,
        fontsize=style.SMALL,
    )
