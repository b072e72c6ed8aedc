"""Splitting a table into trials, each with its channels, clock and metadata."""

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesmotion.arrays import Floats, Integers
from bayesmotion.trials.clock import ordering, timed_frames, with_numeric_clock
from bayesmotion.trials.names import listed, role_of, split_unit
from bayesmotion.trials.recording import Recording
from bayesmotion.trials.tables.columns import (
    FEWEST_FRAMES_CONSTANT,
    column_roles,
    find_column,
    flattened,
    widened,
)
from bayesmotion.trials.tables.keys import further_keys, one_spelling, trial_rows

_TAKEN = ("time", "channel", "joint", "unit", "file")  # coordinates that trials already have


def split_table(
    table: pd.DataFrame,
    *,
    time: str | Literal[False] | None = None,
    trial: Sequence[str] | None = None,
    channels: Collection[str] = (),
) -> list[Recording]:
    """The trials of a table, in the order in which they first appear.

    Parameters
    ----------
    table
        A row per frame, or a row per frame and channel with a column that names the channel.
    time
        The column of time stamps, if its name does not say so. With False, rows are taken as
        consecutive frames, and time and frame columns are left out.
    trial
        The columns that tell trials apart, if their names do not say so.
    channels
        Columns to keep as channels even where they look like metadata.
    """
    table = flattened(table)
    time_column = find_column(table, time) if time else None
    roles = column_roles(table, time_column)
    stamps = [name for name, role in roles.items() if role in ("time", "frame")]
    roles |= {name: "other" for name in channels if name in roles and name not in stamps}
    clocks = [] if time is False else [name for name in stamps if table[name].notna().any()]
    for name in clocks:
        table = with_numeric_clock(table, name)
    kinds = zip(roles, table.dtypes.tolist(), strict=True)
    texts = [name for name, dtype in kinds if dtype.kind not in "iuf" and name not in stamps]

    order = ordering(table, clocks, time_column)
    naming = [name for name in texts if roles[name] == "channel name"]
    if trial is not None:
        keys = [find_column(table, name) for name in trial]
    else:
        keys = [name for name, role in roles.items() if role in ("trial", "group")]
        if naming and order and table.duplicated(keys + order).any():
            table = widened(table, naming, keys + stamps + texts, roles)
            return split_table(table, time=time, channels=channels)
        traits = [name for name, role in roles.items() if role == "trait" and name not in texts]
        keys += further_keys(table, keys, [n for n in texts if n not in keys], traits, order)
    table, respelt = one_spelling(table, keys, order)
    groups = trial_rows(table, keys)
    if order and trial is None and 2 * len(groups) > len(table) > FEWEST_FRAMES_CONSTANT:
        name = max(keys, key=lambda name: table[name].nunique())
        if 2 * table[order[0]].nunique() > len(table):
            raise ValueError(
                f"column {name!r} is named as trials are, but changes on most rows; rename it if "
                "it is a channel, or name the trials' columns with trial="
            )

    claimed = {*keys, *stamps, *texts}
    others = [name for name in roles if name not in claimed]
    values = (table if len(others) == len(roles) else table[others]).to_numpy(
        float, na_value=np.nan
    )
    # What stands between a trial's name and its time describes the trial.
    leading = set(takewhile(lambda name: name not in stamps, roles)) if keys and stamps else set()
    named = [roles[name] == "trait" or name in leading for name in others]
    described = _describes_trials(values, groups, named)
    described &= [name not in channels for name in others]
    measured = [name for name, is_label in zip(others, described, strict=True) if not is_label]
    if not measured:
        raise ValueError(f"no column holds a channel's numbers; the columns are {listed(roles)}")
    if described.any():
        values = values[:, ~described]

    unlabelled = {*measured, *stamps}
    labels = [name for name in roles if name not in unlabelled]
    metadata, notes = _metadata(table, labels, groups)
    clock = {name: table[name].to_numpy(float, na_value=np.nan) for name in clocks}
    seconds = time_column or next((name for name in clocks if roles[name] == "time"), None)
    recordings = []
    for rows, labelled in zip(groups, metadata, strict=True):
        frames = values[rows] if len(groups) > 1 else values
        try:
            frames, rate = timed_frames(
                frames, {n: c[rows] for n, c in clock.items()}, order, seconds
            )
        except ValueError as error:
            where = ", ".join(f"{name} {table[name].iloc[rows[0]]}" for name in keys)
            raise ValueError(f"{where}: {error}" if where else str(error)) from None
        stated = labelled.pop("rate", np.nan)
        rate = float(stated) if np.isnan(rate) else rate
        recordings.append(Recording(frames, measured, rate, labelled, notes=notes + respelt))
    return recordings


def _describes_trials(values: Floats, groups: list[Integers], traits: list[bool]) -> np.ndarray:
    """Which numeric columns are metadata: constant in each trial, and named so or set per trial."""
    named = np.array(traits, dtype=bool)
    if len(groups) == 1 and not named.any():
        return named
    constant = np.ones(len(named), dtype=bool)
    for rows in groups:
        block = values[rows]
        constant &= (block == block[0]).all(axis=0) | np.isnan(block).all(axis=0)
    firsts = values[[rows[0] for rows in groups]]
    differs = np.fmax.reduce(firsts) > np.fmin.reduce(firsts)
    long_enough = max(map(len, groups)) >= FEWEST_FRAMES_CONSTANT
    return constant & (named | (differs & long_enough & ~constant.all()))


def _metadata(
    table: pd.DataFrame, labels: list[str], groups: list[Integers]
) -> tuple[list[dict[str, Any]], tuple[str, ...]]:
    """Each trial's metadata, and a note on the columns that label frames instead."""
    columns, varying = {}, []
    for heading in labels:
        codes = table[heading].factorize()[0]
        if any(np.ptp(codes[rows]) for rows in groups):
            varying.append(heading)
            continue
        name = split_unit(heading)[0]
        name = (name if role_of(name) == "other" else name.lower()).replace("/", "_")
        values = table[heading].iloc[[rows[0] for rows in groups]]
        ambiguous = name == "trial" and not values.is_unique
        if ambiguous or name in _TAKEN or (name == "rate" and values.dtype.kind not in "iuf"):
            name += "_label"
        if name != "n_frames" and not (role_of(name) == "trial" and values.isna().all()):
            columns[heading if name in columns else name] = values.tolist()
    metadata = [{name: column[i] for name, column in columns.items()} for i in range(len(groups))]
    note = f"Left out as labels that change within a trial: {listed(varying)}."
    return metadata, (note,) if varying else ()
