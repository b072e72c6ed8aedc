"""Trials told apart by colour: as groups with a legend, or on a scale of numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesmotion.arrays import Flags
from bayesmotion.display import style

_MOST_GROUPS = len(style.PALETTE) * len(style.LINE_STYLES)  # more cannot be told apart in a key
_KEY_ROWS = 20


def is_scale(values: np.ndarray) -> bool:
    """Whether these numbers have too many levels for a legend. Integers may have more levels."""
    most = len(style.PALETTE) if values.dtype.kind == "f" else _MOST_GROUPS
    return values.dtype.kind in "iuf" and len(np.unique(values)) > most


def groups_of(values: np.ndarray) -> dict[str, Flags]:
    """The trials with each value, in order."""
    codes, levels = pd.factorize(values, sort=True, use_na_sentinel=False)
    return {
        f"{level:.10g}" if isinstance(level, float) else str(level): codes == i
        for i, level in enumerate(levels)
    }


def add_key(
    ax: Axes,
    groups: Mapping[str, Flags],
    handles: Sequence[Any],
    title: str | None,
    extra: Mapping[str, Any] | None = None,
) -> None:
    """A legend beside the axes: the groups with their sizes, and then `extra`."""
    labels = [style.literal(f"{name} (n={members.sum()})") for name, members in groups.items()]
    if len(groups) > _MOST_GROUPS:
        handles, labels = [], []
        title = f"{title or 'strategy'} ({len(groups)} values:\ncolours repeat)"
    extra = extra or {}
    ax.legend(
        [*handles, *extra.values()],
        [*labels, *extra],
        title=title and style.literal(title),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=1 + len(labels) // _KEY_ROWS,
        **style.LEGEND,
    )
