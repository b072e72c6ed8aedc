"""What a table's columns hold, and tables of other shapes as a column for each channel."""

from collections import Counter

import numpy as np
import pandas as pd

from bayesmotion.trials.names import Role, listed, role_of, split_unit
from bayesmotion.trials.tables.keys import trial_rows

FEWEST_FRAMES_CONSTANT = 3  # over fewer, a channel can stand still by chance
_VAGUE = ("index", "t")  # also a finger, and a temperature or torque
_UNEVEN = 0.25  # of its usual step: a second clock keeps closer to the first


def flattened(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its index as columns and its headings as distinct text."""
    if isinstance(table.index, pd.DatetimeIndex | pd.TimedeltaIndex) and not table.index.name:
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


def find_column(table: pd.DataFrame, wanted: str) -> str:
    """The heading that the caller means, in any letter case and with or without its unit."""
    for name in table.columns:
        if wanted.casefold() in (name.casefold(), split_unit(name)[0].casefold()):
            return str(name)
    raise ValueError(f"there is no column {wanted!r}; the columns are {listed(table.columns)}")


def column_roles(table: pd.DataFrame, time: str | None) -> dict[str, Role]:
    """What each column holds. `time` is the heading of the time stamps, if the caller gave it."""
    names = table.columns.tolist()
    roles: dict[str, Role] = {name: "time" if name == time else role_of(name) for name in names}
    return roles | _misnamed(table, roles, time)


def _misnamed(table: pd.DataFrame, roles: dict[str, Role], time: str | None) -> dict[str, Role]:
    """Other roles for the columns whose values, beside a clock, belie their names."""
    doubtful = [name for name, role in roles.items() if role != "other"]
    numeric = [name for name in doubtful if table[name].dtype.kind in "iuf"]
    vague = [name for name in numeric if name.casefold() in _VAGUE and name != time]
    clocks = [name for name in numeric if roles[name] in ("time", "frame") and name not in vague]
    if not clocks or len(table) <= FEWEST_FRAMES_CONSTANT:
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


def widened(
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
    for rows in trial_rows(table, naming):
        channel = "_".join(str(table[name].iloc[rows[0]]) for name in naming)
        for name in numbers:
            heading = f"{channel}_{name}" if len(numbers) > 1 else channel
            wide[heading] = pd.Series(table[name].to_numpy()[rows], index=row[rows])
    return pd.DataFrame(wide)
