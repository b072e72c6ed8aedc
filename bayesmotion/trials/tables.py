"""Long tables as trials: which columns are channels, clocks and labels, and where trials start."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesmotion.arrays import Floats, Integers
from bayesmotion.trials.clock import ordering, timed_frames, with_numeric_clock
from bayesmotion.trials.names import Role, listed, role_of, split_unit
from bayesmotion.trials.recording import Recording

_TAKEN = ("time", "channel", "joint", "unit", "file")  # coordinates that trials already have
_FEWEST_FRAMES_CONSTANT = 3  # over fewer, a channel can stand still by chance
_VAGUE = ("index", "t")  # these may also mean a finger, a temperature or a torque
_UNEVEN = 0.25  # a column whose steps vary by more, relative to a clock's, is not a clock


def split_table(
    table: pd.DataFrame,
    *,
    time: str | Literal[False] | None = None,
    trial: Sequence[str] | None = None,
    channels: Collection[str] = (),
    simulated: bool = False,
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
    simulated
        The times are those of a variable-step integrator, whose long steps are no gaps.
    """
    table = _flattened(table)
    time_column = _find_column(table, time) if time else None
    roles = _column_roles(table, time_column)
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
        keys = [_find_column(table, name) for name in trial]
    else:
        keys = [name for name, role in roles.items() if role in ("trial", "group")]
        if naming and order and table.duplicated(keys + order).any():
            table = _widened(table, naming, keys + stamps + texts, roles)
            return split_table(table, time=time, channels=channels)
        traits = [name for name, role in roles.items() if role == "trait" and name not in texts]
        keys += _further_keys(table, keys, [n for n in texts if n not in keys], traits, order)
    table, respelt = _one_spelling(table, keys, order)
    groups = _trial_rows(table, keys)
    if order and trial is None and 2 * len(groups) > len(table) > _FEWEST_FRAMES_CONSTANT:
        name = max(keys, key=lambda name: table[name].nunique())
        if 2 * table[order[0]].nunique() > len(table):
            raise ValueError(
                f"column {name!r} is named as trials are, but changes on most rows; rename it if "
                "it is a channel, or name the trials' columns with trial="
            )

    claimed = {*keys, *stamps, *texts}
    others = [name for name in roles if name not in claimed]
    values = (table if len(others) == len(roles) else table[others]).to_numpy(float)
    # What stands between a trial's name and its time describes the trial.
    leading = set(takewhile(lambda name: name not in stamps, roles)) if keys and stamps else set()
    named = [roles[name] == "trait" or name in leading for name in others]
    described = _describes_trials(values, groups, named)
    described &= np.array([name not in channels for name in others], bool)
    measured = [name for name, is_label in zip(others, described, strict=True) if not is_label]
    if not measured:
        raise ValueError(f"no column holds a channel's numbers; the columns are {listed(roles)}")
    if described.any():
        del values  # before its replacement takes memory
        values = table[measured].to_numpy(float)

    unlabelled = {*measured, *stamps}
    labels = [name for name in roles if name not in unlabelled]
    metadata, notes = _metadata(table, labels, groups)
    clock = {name: table[name].to_numpy(float) for name in clocks}
    seconds = time_column or next((name for name in clocks if roles[name] == "time"), None)
    recordings = []
    for rows, labelled in zip(groups, metadata, strict=True):
        own = _as_slice(rows)
        try:
            frames, rate, resampled = timed_frames(
                values[own], {n: c[own] for n, c in clock.items()}, order, seconds, simulated
            )
        except ValueError as error:
            where = ", ".join(f"{name} {table[name].iloc[rows[0]]}" for name in keys)
            raise ValueError(f"{where}: {error}" if where else str(error)) from None
        stated = labelled.pop("rate", np.nan)
        rate = float(stated) if np.isnan(rate) else rate
        recordings.append(
            Recording(frames, measured, rate, labelled, notes=notes + respelt + resampled)
        )
    return recordings


def _as_slice(rows: Integers) -> slice | Integers:
    """Rising row numbers as a slice if they follow each other, which selects without a copy."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows


def _describes_trials(values: Floats, groups: list[Integers], traits: list[bool]) -> np.ndarray:
    """Which numeric columns are metadata: constant in each trial, and named so or set per trial."""
    named = np.array(traits, dtype=bool)
    if len(groups) == 1 and not named.any():
        return named
    constant = np.ones(len(named), dtype=bool)
    for rows in groups:
        block = values[_as_slice(rows)]
        constant &= (block == block[0]).all(axis=0) | np.isnan(block).all(axis=0)
    firsts = values[[rows[0] for rows in groups]]
    differs = np.fmax.reduce(firsts) > np.fmin.reduce(firsts)
    long_enough = max(map(len, groups)) >= _FEWEST_FRAMES_CONSTANT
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


def _flattened(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its index as columns and its headings as distinct text."""
    index = table.index
    clocks = (name for name in table.columns if role_of(str(name)) in ("time", "frame"))
    in_seconds = index.dtype.kind == "f" and index.is_monotonic_increasing and not any(clocks)
    in_seconds = in_seconds and len(index) > 1 and (index[0], index[-1]) not in ((0, 1), (0, 100))
    if (in_seconds or index.dtype.kind in "mM") and not index.name:
        table = table.rename_axis("time")
    if levels := [name for name in table.index.names if name and name not in table]:
        table = table.reset_index(levels)
    headings = table.columns.tolist()
    names = ["_".join(map(str, n)).strip("_") if isinstance(n, tuple) else str(n) for n in headings]
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"column names repeat: {listed(repeated)}")
    if table.empty:
        raise ValueError("the table is empty")
    table = table if names == headings else table.set_axis(names, axis=1)
    return table.infer_objects()


def _find_column(table: pd.DataFrame, wanted: str) -> str:
    """The heading that the caller means, in any letter case and with or without its unit."""
    for name in table.columns:
        if wanted.casefold() in (name.casefold(), split_unit(name)[0].casefold()):
            return str(name)
    raise ValueError(f"there is no column {wanted!r}; the columns are {listed(table.columns)}")


def _column_roles(table: pd.DataFrame, time: str | None) -> dict[str, Role]:
    """What each column holds. `time` is the heading of the time stamps, if the caller gave it."""
    names = table.columns.tolist()
    roles: dict[str, Role] = {name: "time" if name == time else role_of(name) for name in names}
    return roles | _misnamed(table, roles, time)


def _misnamed(table: pd.DataFrame, roles: dict[str, Role], time: str | None) -> dict[str, Role]:
    """Roles for the columns whose values, compared with a clock's, contradict their names."""
    doubtful = [name for name, role in roles.items() if role != "other"]
    numeric = [name for name in doubtful if table[name].dtype.kind in "iuf"]
    vague = [name for name in numeric if name.casefold() in _VAGUE and name != time]
    clocks = [name for name in numeric if roles[name] in ("time", "frame") and name not in vague]
    if not clocks or len(table) <= _FEWEST_FRAMES_CONSTANT:
        return {}
    found: dict[str, Role] = {}
    for name in numeric:
        counts = table[name].dtype.kind in "iu" and table[name].is_unique  # rows, and not trials
        if roles[name] in ("trial", "group") and counts and table[clocks[0]].is_unique:
            found[name] = "frame"
    for name in vague:
        column = table[name].to_numpy(float, na_value=np.nan)
        steps, ticks = np.diff(column), np.diff(table[clocks[0]].to_numpy(float, na_value=np.nan))
        usable = np.isfinite(steps + ticks) & (ticks != 0)
        numbers_rows = table[name].is_unique and column.min() >= 0 and not (column % 1).any()
        is_the_time = roles[name] == "time" and all(roles[clock] != "time" for clock in clocks)
        if usable.any() and not numbers_rows and not is_the_time:
            slopes = steps[usable] / ticks[usable]
            usual = np.median(slopes)
            if np.median(np.abs(slopes - usual)) > _UNEVEN * usual:
                found[name] = "other"
    return found


def _widened(
    table: pd.DataFrame, naming: list[str], labels: list[str], roles: dict[str, Role]
) -> pd.DataFrame:
    """A row per frame and channel as a row per frame."""
    numbers = [name for name in table if name not in labels and roles[name] != "trait"]
    numbers = numbers or [name for name in table if name not in labels]
    of_channel = [name for name in table if name.casefold() in ("unit", "units")]
    index = [name for name in table if name not in numbers + naming + of_channel]
    naming = [name for name in naming if name.casefold() == "channel"] or naming
    if table.duplicated(index + naming).any():
        raise ValueError(f"rows repeat the same {listed(index + naming)}; add a 'trial' column")
    row = table.groupby(index, sort=False, dropna=False).ngroup().to_numpy()
    wide = {name: table[name][~table.duplicated(index)].reset_index(drop=True) for name in index}
    for rows in _trial_rows(table, naming):
        channel = "_".join(str(table[name].iloc[rows[0]]) for name in naming)
        for name in numbers:
            heading = f"{channel}_{name}" if len(numbers) > 1 else channel
            wide[heading] = pd.Series(table[name].to_numpy()[rows], index=row[rows])
    return pd.DataFrame(wide)


def _further_keys(
    table: pd.DataFrame, keys: list[str], texts: list[str], traits: list[str], order: list[str]
) -> list[str]:
    """The columns that tell trials apart although their names do not say so.

    A label of each frame, such as the phase of a lift, must not cut a trial in pieces. So a column
    counts only if time would repeat without it.
    """
    if not order:
        full = [name for name in texts if table[name].notna().all()]
        numbered = any(role_of(name) == "trial" for name in keys)
        for name in full if numbered else []:
            if any(
                np.ptp(r) < len(r) and table[name].iloc[r].nunique() > 1
                for r in _trial_rows(table, keys)
            ):
                raise ValueError(
                    f"column {name!r} changes within a trial, so it may label either trials or "
                    "frames; add a time or frame column, or remove this one"
                )
        return full
    if not (texts or traits) or not table.duplicated(keys + order).any():
        return []
    changes = {
        name: np.count_nonzero(np.diff(table[name].factorize()[0])) for name in texts + traits
    }
    needed = [n for n in changes if n in texts or table[n].nunique() * 2 <= len(table)]
    repeats = table.duplicated(keys + needed + order).sum()
    for name in sorted(needed, key=lambda name: -changes[name]):
        rest = [other for other in needed if other != name]
        if table.duplicated(keys + rest + order).sum() == repeats:
            needed = rest
    return needed


def _one_spelling(
    table: pd.DataFrame, keys: list[str], order: list[str]
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The table without slips such as `ann` for `Ann`, where they would cut a trial in pieces."""
    notes = []
    for name in keys if order else ():
        usual: dict[str, str] = {}
        slips = {}
        for label in table[name].value_counts().index if table[name].dtype.kind == "O" else ():
            folded = unicodedata.normalize("NFKC", str(label)).casefold().rstrip(".")
            if usual.setdefault(folded, label) != label:
                slips[label] = usual[folded]
        if slips:
            mended = table.assign(**{name: table[name].astype(object).replace(slips)})
            joins = mended.duplicated(keys).sum() > table.duplicated(keys).sum()
            if joins and not mended.duplicated(keys + order).any():
                table = mended
                notes += [f"In {name}, {slip!r} was taken as {a!r}." for slip, a in slips.items()]
    return table, tuple(notes)


def _trial_rows(table: pd.DataFrame, keys: list[str]) -> list[np.ndarray]:
    """The row numbers of each trial."""
    if not keys:
        return [np.arange(len(table), dtype=np.int32)]
    codes = table.groupby(keys, sort=False, dropna=False, observed=True).ngroup().to_numpy()
    sizes = np.bincount(codes)
    for name in keys:
        blank = table[name].isna()
        if blank.any() and not blank.all() and (role_of(name) == "trial" or sizes.min() == 1):
            raise ValueError(
                f"column {name!r} is empty in row {blank.argmax() + 1} of the data, so that row's "
                "trial is unknown; fill it in on every row"
            )
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(sizes)[:-1])
