"""A panel for each of several channels, over the course of the movement."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import FigureBase
from matplotlib.ticker import PercentFormatter

from bayesmotion.display import style

_SHOWN, _COLUMNS = 6, 3


def channel_panels(
    data: xr.Dataset, channels: str | Sequence[str] | None, size: np.ndarray, axes: style.Panels
) -> tuple[list[int], np.ndarray]:
    """Positions and axes of the named channels, or of the few with the largest `size`.

    Sizes are in the channels' own units. Different units cannot be compared, so they take turns.
    """
    names = data["channel"].values.tolist()
    if channels is None:
        most = _SHOWN if axes is None or isinstance(axes, FigureBase) else np.asarray(axes).size
        sizes = pd.Series(np.nan_to_num(size))
        ranks = sizes.groupby(data["unit"].values).rank(method="first", ascending=False)
        # A channel that copies or mirrors another ties with it, and would fill a second panel.
        copies = sizes.map("{:.9g}".format).duplicated()
        shown = np.lexsort([-sizes, ranks, copies, sizes == 0])[: most or 1].tolist()
    else:
        wanted = [channels] if isinstance(channels, str) else list(dict.fromkeys(channels))
        if not wanted or any(name not in names for name in wanted):
            raise ValueError(f"channels must be among {', '.join(names)}, not {channels!r}")
        shown = [names.index(name) for name in wanted]
    n_columns = min(len(shown), _COLUMNS)
    inches = max(3.3 * n_columns, 6.6), 2.3 * -(-len(shown) // n_columns) + 1.1
    axes = style.styled_panels(axes, style.grid(len(shown), n_columns), inches)
    for slot, (c, ax) in enumerate(zip(shown, axes, strict=True)):
        label = style.unit_label(names[c], data["unit"].values[c])
        style.set_panel_title(ax, label)
        ax.set_xlim(0, 1)
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        if slot + n_columns >= len(shown):
            ax.set_xlabel("of the movement", fontsize=style.SMALL)
    return shown, axes
