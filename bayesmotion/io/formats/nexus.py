"""Vicon Nexus's CSV export: blocks that each have a title, a rate and three rows of headings."""

import re
from collections import Counter
from dataclasses import replace
from itertools import accumulate, zip_longest

import numpy as np

from bayesmotion.io.formats.channels import (
    choose_block,
    distinct,
    event_label,
    other_blocks,
    without_subjects,
    without_zeros,
)
from bayesmotion.io.formats.options import ReadOptions
from bayesmotion.io.text.cells import padded, split_cells
from bayesmotion.io.text.fixed import (
    delimiter_of,
    filled_lines,
    header_number,
    on_frames,
    read_rows,
)
from bayesmotion.trials.events import Event
from bayesmotion.trials.names import standard_unit
from bayesmotion.trials.recording import Recording

# In the order in which they are the default.
_BLOCKS = ("trajectories", "model outputs", "joints", "segments", "devices")
_ALIASES = {"markers": "trajectories", "angles": "model outputs", "analog": "devices"}
_TITLE = re.compile(r'[\s"]*([A-Za-z][A-Za-z ]{3,30}?)[\s,;|"]*')
_RATE = re.compile(r'[\s"]*(\d+(?:[.,]\d+)?)[\s,;|"]*')
_HEADINGS = re.compile(r"\W*(Frame\W+Sub ?Frame|Subject\W+Context\W+Name)", re.IGNORECASE)


def is_nexus(lines: list[str]) -> bool:
    """Whether these first lines of a file start one of the export's blocks."""
    blocks = [rows for name, rows in _blocks(lines).items() if name in (*_BLOCKS, "events")]
    headed = (len(rows) > 1 and re.match(r'("*[,;\t]"*){2}', lines[rows[1]]) for rows in blocks)
    return bool(blocks) and (any(map(_HEADINGS.match, lines)) or any(headed))


def read_nexus(lines: list[str], options: ReadOptions) -> list[Recording]:
    """The one recording in a block of the export."""
    blocks = _blocks(lines)
    events = blocks.pop("events", [])
    if not blocks:
        raise ValueError("it has no block such as Trajectories or Devices below a rate")
    names = [*(n for n in _BLOCKS if n in blocks), *(n for n in blocks if n not in _BLOCKS)]
    wanted = options.block and options.block.lower()
    block = choose_block(names, wanted and _ALIASES.get(wanted, wanted))
    # A cut in another block, or between two, may have taken whole blocks with it.
    delimiter = delimiter_of(lines[-2])
    if lines[-1] and lines[-1].count(delimiter) < lines[-2].count(delimiter):
        raise ValueError("its last line stops short, so it is truncated")
    for name, rows in blocks.items():
        if len(rows) < 5:
            raise ValueError(f"its block {name} has no rows of data, so it is truncated")
    recording, start = _read_block(lines, block, blocks[block], options)
    if wanted == "angles":
        recording = recording.take([i for i, u in enumerate(recording.units or ()) if u == "deg"])
    timed = tuple((label, time - start) for label, time in _events(lines, events))
    return [replace(recording, events=timed).noted(*other_blocks(names, block, wanted))]


def _blocks(lines: list[str]) -> dict[str, list[int]]:
    """The filled lines of each block, from its rate on."""
    filled = filled_lines(lines, 0)
    starts = [
        (k, title[1].lower())
        for k, i in enumerate(filled)
        if (title := _TITLE.fullmatch(lines[i]))
        and (_RATE.fullmatch(lines[filled[k + 1]]) if k + 1 < len(filled) else k > 0)
    ]
    names, _ = distinct(name for _, name in starts)
    stops = [k for k, _ in starts[1:]] + [len(filled)]
    return {n: filled[k + 1 : stop] for n, (k, _), stop in zip(names, starts, stops, strict=False)}


def _read_block(
    lines: list[str], block: str, rows: list[int], options: ReadOptions
) -> tuple[Recording, float]:
    """A block's recording, and the time of its first row."""
    if not _HEADINGS.match(lines[rows[2]]):
        raise ValueError(f"its block {block} lacks the headings Frame and Sub Frame")
    rate = header_number(lines[rows[0]].strip(' \t,;|"'), "rate") or np.nan
    delimiter = delimiter_of(lines[rows[2]])
    groups, parts, units = (split_cells(lines[i], delimiter)[2:] for i in rows[1:4])
    if re.match(r'[\s"]*\d', lines[rows[3]]):  # a row of units that were all empty
        units, rows = [], [*rows[:3], *rows[2:]]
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

    ends = [2 + i for i, owner in enumerate(owners) if i == 0 or owner != owners[i - 1]]
    headings = ["Frame", "Sub Frame", *channels]
    table = read_rows(lines, rows[4:], delimiter, headings, options.decimal, may_end_at=ends)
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
        attrs={"up": "z"} if block == "trajectories" else {},
    )
    if block == "trajectories" and "".join(parts).lower() == "xyz" * len(labels):
        recording = without_zeros(recording)
    return recording, numbers[0] / rate


def _is_axis(part: str) -> bool:
    return re.fullmatch(r"[RT]?[XYZ]'*", part, re.IGNORECASE) is not None


def _events(lines: list[str], rows: list[int]) -> list[Event]:
    events = []
    for i in rows[2:]:
        _, context, name, time = padded(split_cells(lines[i], delimiter_of(lines[rows[1]])), 4)
        label = event_label(context, name)
        events.append((label, header_number(time, f"time of {label}")))
    return events
