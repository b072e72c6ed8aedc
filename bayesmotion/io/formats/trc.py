"""Marker trajectories in the TRC format of Motion Analysis and OpenSim."""

import re

import numpy as np

from bayesmotion.io.formats.channels import point_recording, without_zeros
from bayesmotion.io.formats.options import ReadOptions
from bayesmotion.io.limits import check_counts
from bayesmotion.io.text.cells import SPACES, padded, split_cells
from bayesmotion.io.text.fixed import (
    check_length,
    delimiter_of,
    filled_lines,
    find_line,
    header_number,
    on_frames,
    read_rows,
)
from bayesmotion.trials.clock import rate_from_times
from bayesmotion.trials.recording import Recording
from bayesmotion.trials.skeleton import AXES

SIGNATURE = re.compile(r"\W*DataRate\W+CameraRate", re.IGNORECASE)


def read_trc(lines: list[str], options: ReadOptions) -> list[Recording]:
    """The one recording of a TRC file."""
    top = find_line(lines, SIGNATURE)
    filled = [] if top is None else filled_lines(lines, top)
    if len(filled) < 4:
        raise ValueError("its header is incomplete, so it is truncated or not a TRC file")
    delimiter = delimiter_of(lines[filled[0]])
    keys, settings, labels, axes = (split_cells(lines[i], delimiter) for i in filled[:4])
    header = dict(zip(map(str.lower, keys), settings, strict=False))
    rate, n_frames, n_markers = (
        header_number(header.get(key.lower(), ""), key)
        for key in ("DataRate", "NumFrames", "NumMarkers")
    )
    check_counts(int(n_frames), 3 * int(n_markers))
    markers = [label for label in labels[2:] if label]
    if len(markers) != n_markers:
        spaced = [label for label in labels[2::3] if label] == markers and delimiter != SPACES
        if not spaced or sum(map(bool, axes)) != 3 * n_markers:
            raise ValueError(f"its header says {n_markers:.0f} markers and names {len(markers)}")
        cells = padded(labels[2::3], int(n_markers))
        markers = [label or f"*{i}" for i, label in enumerate(cells)]  # unlabelled, as Vicon has it

    rows = filled[4:] if re.match("[xX]", "".join(axes)) else filled[3:]
    names = ["Frame#", "Time", *(f"{marker}_{axis}" for marker in markers for axis in AXES)]
    notes = check_length(n_frames, len(rows), "NumFrames")
    if rows and delimiter not in lines[rows[0]]:
        delimiter = SPACES
    table = read_rows(
        lines, rows, delimiter, names, options.decimal, may_end_at=range(2, len(names), 3)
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
