"""Long tables: one row per frame, with columns for the trial, the time and each channel."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesmotion.numerics.compiled import Floats
from bayesmotion.trials.names import is_frame, is_time

_TRIAL_COLUMNS = ("subject", "session", "condition", "trial", "repetition")


@dataclass(frozen=True)
class Recording:
    """One trial before it joins the others."""

    values: Floats  # (time, channel)
    channels: list[str] | None = None
    rate: float = np.nan
    metadata: dict[str, Any] = field(default_factory=dict)


def rate_from_times(times: Floats) -> float:
    """The frame rate of time stamps in seconds."""
    return (len(times) - 1) / float(times[-1] - times[0]) if len(times) > 1 else np.nan


def split_table(table: pd.DataFrame) -> list[Recording]:
    """The trials of a table, told apart by its text columns and those named like a trial."""
    if any(table.index.names):
        table = table.reset_index()
    table = table.rename(columns=str)
    keys = [
        name
        for name in table
        if name.lower() in _TRIAL_COLUMNS or not pd.api.types.is_numeric_dtype(table[name])
    ]
    clocks = [name for name in table if is_time(name) or is_frame(name)]
    channels = [name for name in table if name not in keys + clocks]
    seconds = next((name for name in clocks if is_time(name)), None)
    groups = table.groupby(keys, sort=False, dropna=False) if keys else [((), table)]
    recordings = []
    for labels, rows in groups:
        rows = rows.sort_values(clocks[0], kind="stable") if clocks else rows
        rate = rate_from_times(rows[seconds].to_numpy(float)) if seconds else np.nan
        metadata = dict(zip(keys, labels, strict=True))
        recordings.append(Recording(rows[channels].to_numpy(float), channels, rate, metadata))
    return recordings
