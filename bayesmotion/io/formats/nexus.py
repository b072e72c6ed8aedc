"""Vicon's CSV export: blocks that each have a title, a rate and rows of headings.

Nexus 2 heads a block's columns with `Frame` and `Sub Frame`, and so does Captury, which writes one
block with no title. Nexus 1 and Workstation head them with `Field #` or `Sample #`.
"""

import re
from collections import Counter
from dataclasses import replace
from itertools import accumulate, zip_longest

import numpy as np

from bayesmotion.io.formats.common import (
    ReadOptions,
    choose_block,
    distinct,
    event_label,
    other_blocks,
    point_kind,
    point_recording,
    without_subjects,
    without_zeros,
)
from bayesmotion.io.text.cells import (
    delimiter_of,
    header_number,
    padded,
    split_cells,
    stated_rate,
    trimmed,
)
from bayesmotion.io.text.lines import HEAD, Lines, Rows
from bayesmotion.io.text.values import read_rows
from bayesmotion.trials.clock import on_frames
from bayesmotion.trials.events import Event
from bayesmotion.trials.names import standard_unit
from bayesmotion.trials.recording import Recording
from bayesmotion.trials.skeleton import AXES

# The default block is the first of these that a file has.
_BLOCKS = ("trajectories", "model outputs", "joints", "segments", "devices", "analog")
_ALIASES = {"markers": "trajectories", "angles": "model outputs", "analog": "devices"}
_TITLE = re.compile(r'[\s"]*([A-Za-z][A-Za-z ]{3,30}?)[\s,;|"]*')
_RATE = re.compile(r'[\s"]*(\d+(?:[.,]\d+)?)[\s,;|"]*(?:Hz[\s,;|"]*)?')
_HEADINGS = re.compile(r"\W*(Frame\W+Sub ?Frame|Subject\W+Context\W+Name)", re.IGNORECASE)
_OLD_HEADINGS = re.compile(r"\W*(Field|Frame|Sample) ?#", re.IGNORECASE)
_CAPTURY = re.compile(r"\W*Frame\W+Sub ?Frame\W+Annotations", re.IGNORECASE)


def is_nexus(lines: Lines) -> bool:
    """Whether a text file starts with one of the export's blocks."""
    if lines.find(_CAPTURY) is not None:
        return True
    blocks = [rows for name, rows in _blocks(lines, HEAD).items() if name in (*_BLOCKS, "events")]
    if not blocks:
        return False
    headed = (len(rows) > 1 and re.match(r'("*[,;\t]"*){2}', lines[rows[1]]) for rows in blocks)
    return any(lines.find(row) is not None for row in (_HEADINGS, _OLD_HEADINGS)) or any(headed)


def read_nexus(lines: Lines, options: ReadOptions) -> list[Recording]:
    """The one recording in a block of the export."""
    if (top := lines.find(_CAPTURY)) is not None:
        choose_block(["trajectories"], options.block and _ALIASES.get(options.block, options.block))
        rows = lines.filled(int(lines.filled(0, top).max(initial=0)))
        return [_read_block(lines, "trajectories", rows, stated_rate(lines.head(top)), options)[0]]
    blocks = _blocks(lines)
    events = blocks.pop("events", np.array([], np.int32))
    if not blocks:
        raise ValueError("it has no block such as Trajectories or Devices below a rate")
    names = [*(n for n in _BLOCKS if n in blocks), *(n for n in blocks if n not in _BLOCKS)]
    wanted = options.block and options.block.lower()
    is_old = {
        name: any(_OLD_HEADINGS.match(lines[i]) for i in rows[:3]) for name, rows in blocks.items()
    }
    # The older layout keeps a model's angles among the trajectories.
    aliases = _ALIASES | ({"angles": "trajectories"} if is_old.get("trajectories") else {})
    block = choose_block(
        names, wanted if wanted in names else wanted and aliases.get(wanted, wanted)
    )
    # Check every block for truncation, since a cut anywhere may have removed the wanted one.
    delimiter = delimiter_of(lines[-2])
    if lines[-1] and lines[-1].count(delimiter) < lines[-2].count(delimiter):
        raise ValueError("its last line stops short, so it is truncated")
    for name, rows in blocks.items():
        if len(rows) < (3 if is_old[name] or name not in _BLOCKS else 5):
            raise ValueError(f"its block {name} has no rows of data, so it is truncated")
    rows = blocks[block]
    stated = _RATE.fullmatch(lines[rows[0]])
    rate = header_number(stated[1] if stated else "", "rate") or np.nan
    read_block = _read_old_block if is_old[block] else _read_block
    recording, start = read_block(lines, block, rows[1:], rate, options)
    if wanted == "angles":
        recording = recording.take([i for i, u in enumerate(recording.units or ()) if u == "deg"])
    timed = tuple((label, time - start) for label, time in _events(lines, events))
    return [replace(recording, events=timed).noted(*other_blocks(names, block, wanted))]


def _blocks(lines: Lines, stop: int | None = None) -> dict[str, Rows]:
    """The filled lines of each block, from its rate on."""
    filled, worded = lines.filled(0, stop), lines.worded(stop)
    starts = []
    for i, line in lines.each(worded):
        if title := _TITLE.fullmatch(line):
            k = int(np.searchsorted(filled, i))
            below = lines[filled[k + 1]] if k + 1 < len(filled) else None
            if k > 0 if below is None else _RATE.fullmatch(below):
                starts.append((k, title[1].lower()))
    names, _ = distinct(name for _, name in starts)
    stops = [k for k, _ in starts[1:]] + [len(filled)]
    return {n: filled[k + 1 : end] for n, (k, _), end in zip(names, starts, stops, strict=False)}


def _read_block(
    lines: Lines, block: str, rows: Rows, rate: float, options: ReadOptions
) -> tuple[Recording, float]:
    """A block's recording, and the time of its first row. `rows` start with its headings."""
    if len(rows) < 3 or not _HEADINGS.match(lines[rows[1]]):
        raise ValueError(f"its block {block} lacks the headings Frame and Sub Frame")
    delimiter = delimiter_of(lines[rows[1]])
    is_captury = _CAPTURY.match(lines[rows[1]]) is not None
    leading = ["Frame", "Sub Frame", *["Annotations"] * is_captury]
    groups, parts, units = (split_cells(lines[i], delimiter)[len(leading) :] for i in rows[:3])
    has_units = not re.match(r'[\s"]*\d', lines[rows[2]])  # a row of empty units counts as empty
    units, rows = (units, rows[3:]) if has_units else ([], rows[2:])
    while parts and not parts[-1]:
        parts.pop()
    labels, notes = distinct(without_subjects([group for group in groups if group]))
    owners = list(accumulate(bool(g) for g, _ in zip_longest(groups[: len(parts)], parts)))
    if not parts or not owners[0]:
        raise ValueError(f"its block {block} does not name its channels")
    joints = [labels[owner - 1] for owner in owners]
    counts = Counter(parts)
    alone = [block == "devices" and counts[p] == 1 and not _is_axis(p) for p in parts]
    channels, renamed = distinct(
        part if own else f"{joint}_{part.lower() if _is_axis(part) else part}"
        for joint, part, own in zip(joints, parts, alone, strict=True)
    )

    ends = [len(leading) + i for i, owner in enumerate(owners) if i == 0 or owner != owners[i - 1]]
    columns = [0, 1, *range(len(leading), len(leading) + len(channels))]
    table = read_rows(
        lines,
        rows,
        delimiter,
        leading + channels,
        options.decimal,
        may_end_at=ends,
        has_surplus=is_captury,
        columns=columns,
    )
    if is_captury and any(split_cells(lines[rows[0]], delimiter)[columns[-1] + 1 :]):
        notes += ("Columns without a name were left out.",)
    per_frame = table[:, 1].max() + 1
    numbers = (table[:, 0] - 1) * per_frame + table[:, 1]
    values, stride = on_frames(table[:, 2:], numbers)
    recording = Recording(
        values,
        channels,
        rate / stride,
        units=[standard_unit(unit) for unit in padded(units, len(parts))],
        joints=[c if own else j for c, j, own in zip(channels, joints, alone, strict=True)],
        notes=notes + renamed,
        attrs={"up": "z"} if block == "trajectories" and not is_captury else {},
    )
    if block == "trajectories" and "".join(parts).lower() == "xyz" * len(labels):
        recording = without_zeros(recording)
    return recording, numbers[0] / rate


def _read_old_block(
    lines: Lines, block: str, rows: Rows, rate: float, options: ReadOptions
) -> tuple[Recording, float]:
    """As `_read_block`, for the layout with one column of frame numbers and no units for points."""
    k = next(k for k, i in enumerate(rows) if _OLD_HEADINGS.match(lines[i]))
    delimiter = delimiter_of(lines[rows[k]])
    counter, *parts = trimmed(split_cells(lines[rows[k]], delimiter))
    groups = split_cells(lines[rows[k - 1]], delimiter)[1:] if k else []
    units, rows = [], rows[k + 1 :]
    if len(rows) and re.match(r'[\s"]*(Units|[,;\t])', lines[rows[0]], re.IGNORECASE):
        units, rows = split_cells(lines[rows[0]], delimiter)[1:], rows[1:]
    # A section that has no rate, such as the corners of the force plates, may follow the rows.
    titles = (
        i for i, line in lines.each(rows[np.isin(rows, lines.worded())]) if _TITLE.fullmatch(line)
    )
    rows = rows[rows < next(titles, len(lines))]
    labels = [group for group in groups if group]
    are_points = "".join(parts).lower() == "xyz" * len(labels)
    names = [f"{label}_{axis}" for label in labels for axis in AXES] if are_points else parts
    ends = range(1, len(parts) + 1, 3) if are_points else ()
    table = read_rows(lines, rows, delimiter, [counter, *names], options.decimal, may_end_at=ends)
    values, stride = on_frames(table[:, 1:], table[:, 0])
    start = (table[0, 0] - 1) / rate
    if not are_points:
        channels, notes = distinct(parts)
        units = [standard_unit(unit) for unit in padded(units, len(parts))]
        return Recording(values, channels, rate / stride, units=units, notes=notes), start
    kinds = [point_kind(label) for label in labels]
    units = [{"markers": "mm", "angles": "deg"}.get(kind, "") for kind in kinds]
    recording = point_recording(values.reshape(len(values), -1, 3), labels, units, rate / stride)
    recording = without_zeros(recording, [kind == "markers" for kind in kinds])
    return replace(recording, attrs={"up": "z"}), start


def _is_axis(part: str) -> bool:
    return re.fullmatch(r"[RT]?[XYZ]'*", part, re.IGNORECASE) is not None


def _events(lines: Lines, rows: Rows) -> list[Event]:
    events = []
    for i in rows[2:]:
        _, context, name, time = padded(split_cells(lines[i], delimiter_of(lines[rows[1]])), 4)
        label = event_label(context, name)
        events.append((label, header_number(time, f"time of {label}")))
    return events
