"""Delimited text: one trial in a file, or many in a long table."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesmotion.io.formats.common import ReadOptions
from bayesmotion.io.text.cells import ISO_DATE, stated_rate
from bayesmotion.io.text.layout import TableLayout, find_layout
from bayesmotion.io.text.lines import Lines
from bayesmotion.io.text.values import read_cells
from bayesmotion.trials.names import listed, role_of, split_unit
from bayesmotion.trials.recording import Recording
from bayesmotion.trials.tables import split_table

_CONFIDENCE = re.compile(r"(.+[_. ])(likelihood|score|confidence|visibility|error|ncams)")
_ANIPOSE_FRAME = re.compile(r"m_[012][012]|center_[012]")  # the axes that it aligned points to
# A channel may move steadily for a moment, but only a clock keeps within a tenth of a step of a
# straight line for ten frames, or lies exactly on one.
_CLOCK_FRAMES = 10
_CLOCK_SCATTER = 0.1


def read_delimited(lines: Lines, options: ReadOptions) -> list[Recording]:
    """The trials of a CSV, TSV or similar file."""
    layout = find_layout(lines)
    recordings = table_recordings(lines, layout, options)
    if (rate := stated_rate(lines[i] for i in layout.above)) > 0:
        recordings = [replace(r, rate=rate) if np.isnan(r.rate) else r for r in recordings]
    return without_confidences(recordings, options.channels)


def table_recordings(
    lines: Lines, layout: TableLayout, options: ReadOptions, *, simulated: bool = False
) -> list[Recording]:
    """The trials of any text table, for this format and those that put a header above one.

    For `simulated`, see `split_table`.
    """
    if layout.names is None and layout.delimiter == "," and layout.width == 2:
        if options.decimal == ",":
            layout = replace(layout, delimiter=";", width=1, units=[""])
        elif not options.decimal and all(
            re.fullmatch(r"-?\d+,\d+", line) for _, line in lines.each(layout.rows)
        ):
            raise ValueError(
                f"{lines.name(layout.rows[0])}: {lines[layout.rows[0]]!r} may be one number "
                "or two; say which with decimal=',' or decimal='.'"
            )
    table = read_cells(lines, layout, options.decimal)
    if layout.names is None and _only_channels(table, layout, options):
        return [Recording(table.to_numpy())]
    names = layout.names or [""] * layout.width
    names = [  # Delsys heads its clocks `X [s]`
        "time" if unit == "s" and split_unit(name)[0] == "X" else name
        for name, unit in zip(names, layout.units, strict=True)
    ]
    used = layout.width
    while used > 1 and not names[used - 1] and _is_empty(table, used - 1):
        used -= 1  # delimiters at the ends of the rows
    margin = 0
    while layout.names and margin < used - 1 and not names[margin] and _is_empty(table, margin):
        margin += 1
    if (margin, used) != (0, layout.width):
        table = table.iloc[:, margin:used]
    headings, notes = _headings(table, names[margin:used], options)

    between = lines.each(lines.empty(layout.rows[0], layout.rows[-1]))
    bare = sum(bool(re.fullmatch(r"\s*([,;]\s*)+|\t+", line)) for _, line in between)
    if bare and not any(role_of(heading) in ("time", "frame") for heading in headings):
        # With no clock to show a gap, these could also have been frames that were lost.
        notes += (f"Rows of bare delimiters were skipped, not taken as missing frames: {bare}.",)

    units = {}
    for i, unit in enumerate(layout.units[margin:used]):
        if unit and (role_of(headings[i]) == "time" or headings[i] == options.time or unit == "%"):
            timed = f"{headings[i]} ({unit})"
            headings[i] = timed if role_of(timed) != "other" or unit != "%" else headings[i]
        units[headings[i]] = unit
    table.columns = pd.Index(headings, dtype=object)
    recordings = split_table(
        table,
        time=options.time,
        trial=options.trial,
        channels=options.channels,
        simulated=simulated,
    )
    channels = recordings[0].channels or []
    return [
        replace(
            recording,
            channels=channels if layout.names else None,
            units=[units.get(name, "") for name in channels],
            notes=notes + recording.notes,
        )
        for recording in recordings
    ]


def without_confidences(recordings: list[Recording], wanted: tuple[str, ...]) -> list[Recording]:
    """A table's trials without what a pose tracker says of its own estimates, unless wanted."""
    names = recordings[0].channels or []
    known, asked = ({name.casefold() for name in group} for group in (names, wanted))
    unwanted = [name for name in names if _is_confidence(name.casefold(), known)]
    unwanted = [name for name in unwanted if name.casefold() not in asked]
    if not unwanted:
        return recordings
    note = (
        "Left out as a tracker's confidence or calibration, unless named in channels=: "
        f"{listed(unwanted, 3)}."
    )
    kept = [i for i, name in enumerate(names) if name not in unwanted]
    return [recording.take(kept).noted(note) for recording in recordings]


def _is_confidence(name: str, names: set[str]) -> bool:
    if _ANIPOSE_FRAME.fullmatch(name):
        return {"m_00", "m_22", "center_0"} <= names
    if not (match := _CONFIDENCE.fullmatch(name)):
        return False
    # `hand_error` may be a measurement, so it counts only beside Anipose's `hand_ncams`.
    beside = "ncams" if match[2] == "error" else "x"
    return match[1] + beside in names or name == "instance.score"  # SLEAP's, of a whole body


def _only_channels(table: pd.DataFrame, layout: TableLayout, options: ReadOptions) -> bool:
    """Whether a table without a header is one block of channels, with nothing to sort out."""
    if any(dtype.kind != "f" for dtype in set(table.dtypes.tolist())):
        return False
    values = table.to_numpy()
    return (
        not (options.time or options.trial)
        and layout.rows[-1] - layout.rows[0] < len(layout.rows)
        and not np.isnan(values[0, -1])
        and _clock_step(values[:, 0]) is None
    )


def _is_empty(table: pd.DataFrame, column: int) -> bool:
    return bool(pd.isna(table.iat[0, column]) and table[column].isna().all())


def _headings(
    table: pd.DataFrame, names: list[str], options: ReadOptions
) -> tuple[list[str], tuple[str, ...]]:
    """A distinct heading for each column, and notes on those that had to be made up."""
    names, notes = list(names), []
    named = any(names)
    for i in range(min(2, len(names) - 1)):
        if names[i] or (options.time is False and not named):
            break
        if i == 0 and named and _is_time_index(table.iloc[:, 0], names):
            names[0] = "time"
            notes.append("Column 1 has no name and rises: it was taken as time.")
            break
        step = _clock_step(table.iloc[:, i], exact=named) or _clock_step(table.iloc[:, i])
        if step is None or (not named and _clock_step(table.iloc[:, -1]) is not None):
            break
        # 0 to 1 is more likely a share of the movement than exactly one second.
        in_seconds = step < 1 and not (table.iloc[0, i] == 0 and table.iloc[-1, i] in (1, 100))
        names[i] = "time" if in_seconds and not named else ("row", "index")[i]
        if not named:
            meaning = "time in seconds" if in_seconds else "a count of frames"
            notes.append(f"Column {i + 1} has no name and rises evenly: it was taken as {meaning}.")
    if not named and isinstance(table.iat[0, 0], str):
        raise ValueError(
            f"its first column holds text ({str(table.iloc[0, 0])[:40]!r}) and there is no header "
            "to say what it is; add a row of column names"
        )

    headings: dict[str, None] = {}
    clocks = sum(name in ("time", "row", "index") for name in names[:2])
    for i, name in enumerate(names):
        heading = name or f"channel_{i - clocks}"
        copy = 1
        while heading in headings:
            copy += 1
            heading = f"{name}_{copy}"
        if copy > 1 and role_of(name) in ("time", "frame"):  # as where each sensor has a clock
            first = table.iloc[:, names.index(name)]
            if not first.equals(table.iloc[:, i]):
                raise ValueError(f"it has several columns named {name!r}, and they differ")
            heading = name + "#" * copy
        elif copy > 1:
            notes.append(f"A repeated name was changed from {name} to {heading}.")
        headings[heading] = None
    return list(headings), tuple(notes)


def _is_time_index(column: pd.Series, names: list[str]) -> bool:
    """Whether an unnamed first column is an index that pandas wrote, of dates or of seconds."""
    if any(role_of(name) == "time" for name in names):
        return False
    if column.dtype.kind not in "iuf":
        return ISO_DATE.match(str(column.iloc[0])) is not None
    steps = np.diff(column.dropna().to_numpy(float))
    is_share = column.iloc[0] == 0 and column.iloc[-1] in (1, 100)
    return len(steps) > 0 and steps.min() > 0 and np.median(steps) < 1 and not is_share


def _clock_step(column: pd.Series | np.ndarray, *, exact: bool = False) -> float | None:
    """The step of a column that rises evenly, or None. `exact` asks for row numbers instead."""
    if column.dtype.kind not in "iuf" or len(column) < 2:
        return None
    values = np.asarray(column, float)
    if not np.isfinite(values).all():
        return None
    if exact:  # an index that pandas or R wrote, perhaps of joined or filtered tables
        return 1.0 if values.min() >= 0 and not (values % 1).any() else None
    step = (values[-1] - values[0]) / (len(values) - 1)
    if step <= 0 or values[0] < 0 or len(values) < 3:
        return None
    scatter = np.abs(values - values[0] - step * np.arange(len(values))).max() / step
    return (
        float(step)
        if scatter < (_CLOCK_SCATTER if len(values) >= _CLOCK_FRAMES else 1e-9)
        else None
    )
