"""Marker trajectories in the TRC format of Motion Analysis and OpenSim."""

import math
import re

import numpy as np

from bayesmotion.io.formats.common import ReadOptions, point_recording, without_zeros
from bayesmotion.io.limits import check_counts
from bayesmotion.io.text.cells import (
    SPACES,
    check_length,
    delimiter_of,
    header_number,
    padded,
    split_cells,
    trimmed,
)
from bayesmotion.io.text.lines import Lines
from bayesmotion.io.text.values import read_rows
from bayesmotion.trials.clock import on_frames, rate_from_times
from bayesmotion.trials.recording import Recording
from bayesmotion.trials.skeleton import AXES

SIGNATURE = re.compile(r"\W*DataRate\W+CameraRate", re.IGNORECASE)


def read_trc(lines: Lines, options: ReadOptions) -> list[Recording]:
    """The one recording of a TRC file."""
    top = lines.find(SIGNATURE)
    if top is None or len(filled := lines.filled(top)) < 4:
        raise ValueError("its header is incomplete, so it is truncated or not a TRC file")
    delimiter = delimiter_of(lines[filled[0]])
    keys, settings, labels, axes = (split_cells(lines[i], delimiter) for i in filled[:4])
    if "" in trimmed(settings) and sum(map(bool, settings)) >= sum(map(bool, keys)):  # doubled tabs
        keys, settings = list(filter(None, keys)), list(filter(None, settings))
    header = dict(zip(map(str.lower, keys), settings, strict=False))
    rate, n_frames, n_markers = (
        header_number(header.get(key.lower(), ""), key)
        for key in ("DataRate", "NumFrames", "NumMarkers")
    )
    check_counts(int(n_frames), 3 * int(n_markers))
    has_axes = re.match("[xX]", "".join(axes)) is not None
    rows = filled[3 + has_axes :]
    notes = check_length(n_frames, len(rows), "NumFrames")
    markers = _marker_names(labels[2:], has_axes * sum(map(bool, axes)) // 3, int(n_markers))
    if len(rows) and delimiter not in lines[rows[0]]:
        delimiter = SPACES
    # Motion Analysis puts unlabelled points after the markers, as many as each frame has.
    widest = max((_width(line, delimiter) for _, line in lines.each(rows)), default=2)
    n_unnamed, rest = divmod(max(widest - 2 - 3 * len(markers), 0), 3)
    if not markers:
        markers = [f"*{i}" for i in range(n_unnamed)]
    elif n_unnamed and not rest:
        notes += (f"Points without a name were left out: {n_unnamed}.",)
    if not markers:
        raise ValueError("it has no markers")
    names = ["Frame#", "Time", *(f"{marker}_{axis}" for marker in markers for axis in AXES)]
    ends = range(2, len(names), 3)
    table = read_rows(
        lines, rows, delimiter, names, options.decimal, may_end_at=ends, has_surplus=not rest
    )
    values, stride = on_frames(table[:, 1:], table[:, 0])
    frames = np.flatnonzero(~np.isnan(values[:, 0]))
    times, rate = values[frames, 0], rate / stride or np.nan
    # Times are often rounded to milliseconds, so they overrule the header only beyond that.
    if len(frames) > 1 and not abs(np.ptp(times) - np.ptp(frames) / rate) < max(1 / rate, 0.002):
        timed = rate_from_times(times, frames - frames[0])
        if timed > 0:
            notes += (f"The rate is {timed:g} Hz by the times, and {rate:g} by the header.",)
            rate = timed
    points = values[:, 1:].reshape(len(values), -1, 3)
    recording = without_zeros(point_recording(points, markers, header.get("units", ""), rate))
    return [recording.noted(*notes)]


def _marker_names(cells: list[str], n_headed: int, n_claimed: int) -> list[str]:
    """The markers in a row of names, of which `n_headed` have the headings X, Y and Z below.

    The header's count may leave out virtual markers, or include unlabelled points, so it decides
    only where the names cannot.
    """
    names = [cell for cell in cells if cell]
    if [cell for cell in cells[::3] if cell] == names:  # each stands above its three columns
        up_to_last_name = math.ceil(len(trimmed(cells)) / 3) if names else 0
        count = max(up_to_last_name, n_headed if n_headed == n_claimed else 0)
        if len(names) != n_claimed or n_headed > n_claimed:
            return [name or f"*{i}" for i, name in enumerate(padded(cells[::3], count))]
    if len(names) not in (n_claimed, n_headed):
        raise ValueError(f"its header says {n_claimed} markers and names {len(names)}")
    return names


def _width(line: str, delimiter: str) -> int:
    """A row's cells, up to the last that is not empty."""
    if delimiter == SPACES:
        return len(line.split())
    return line.rstrip(delimiter + ' "').count(delimiter) + 1
