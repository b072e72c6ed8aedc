"""The TSV export of Qualisys Track Manager: markers, or analog channels, forces or bodies."""

import re
from dataclasses import replace

import numpy as np

from bayesmotion.io.formats.common import ReadOptions, distinct, point_recording, without_zeros
from bayesmotion.io.limits import check_counts
from bayesmotion.io.text.cells import (
    MISSING,
    check_length,
    delimiter_of,
    header_number,
    is_number,
    split_cells,
    trimmed,
)
from bayesmotion.io.text.lines import Lines
from bayesmotion.io.text.values import read_rows
from bayesmotion.trials.clock import on_frames
from bayesmotion.trials.names import role_of
from bayesmotion.trials.recording import Recording

SIGNATURE = re.compile(r"\W*NO_OF_(FRAMES|SAMPLES)\W+\d", re.IGNORECASE)


def read_qualisys(lines: Lines, options: ReadOptions) -> list[Recording]:
    """The one recording of an export, with or without its column headings, frames and times."""
    top = lines.find(SIGNATURE)
    if top is None:
        raise ValueError("it has no NO_OF_FRAMES line; export it from QTM with the TSV header")
    delimiter = delimiter_of(lines[top])
    filled = lines.filled(top)
    header: dict[str, list[str]] = {}
    events, rows, cells, above = [], filled[:0], [], [""]
    for k, i in enumerate(filled):
        cells = split_cells(lines[i], delimiter)
        if is_number(cells[0]) or cells[0].lower() in MISSING:
            rows = filled[k:]
            break
        above = trimmed(cells)
        header[above[0].upper()] = above[1:]
        events += [above[1:3]] * (above[0].upper() == "EVENT" and len(above) > 2)

    def number(key: str) -> float:
        return header_number("".join(header.get(key, [])[:1]), key)

    count = "NO_OF_FRAMES" if "NO_OF_FRAMES" in header else "NO_OF_SAMPLES"
    markers = header.get("MARKER_NAMES", [])
    check_counts(int(number(count)), 3 * len(markers))
    notes = check_length(number(count), len(rows), count)
    rate = number("FREQUENCY") or np.nan
    stated = [f"{marker} {axis}" for marker in markers for axis in "XYZ"]
    stated = stated or header.get("CHANNEL_NAMES", [])
    if role_of(above[0]) in ("frame", "time") or above[0].lower().endswith((" x", "_x")):
        headings = above
    elif stated and len(trimmed(cells)) <= len(stated) + 2:
        timed = any(
            len(trimmed(split_cells(line, delimiter))) > len(stated) for _, line in lines.each(rows)
        )
        headings = ["Frame", "Time"] * timed + stated
    else:
        raise ValueError("its columns cannot be told apart; export it with the column header")
    clocks = [i for i, name in enumerate(headings[:2]) if role_of(name) in ("frame", "time")]
    kept = [i for i, name in enumerate(headings) if name and i not in clocks]
    if markers:  # each may have further columns, such as its residual or type
        kept = [i for i in kept if re.search(r"[ _][xyz]$", headings[i].lower())]
        if len(kept) != 3 * len(markers):
            raise ValueError(f"it names {len(markers)} markers and has {len(kept)} coordinates")
    frames = [i for i in clocks if role_of(headings[i]) == "frame"][:1]
    values = read_rows(lines, rows, delimiter, headings, options.decimal, columns=frames + kept)
    first, stride = values[0, 0] if frames else 1, 1
    if frames:
        values, stride = on_frames(values[:, 1:], values[:, 0])

    if markers:
        points = values.reshape(len(values), -1, 3)
        recording = without_zeros(point_recording(points, markers, "mm", rate / stride))
    else:
        channels, renamed = distinct(headings[i] for i in kept)
        recording = Recording(values, channels, rate / stride, notes=renamed)
    timed_events = ((n, (header_number(f, f"frame of {n}") - first) / rate) for n, f in events)
    return [replace(recording, events=tuple(timed_events)).noted(*notes)]
