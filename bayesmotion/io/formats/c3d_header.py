"""Checking a C3D file before ezc3d sees it.

The library trusts the counts and offsets in a file: a wrong one can crash it or keep it reading
for hours, and it takes a truncated file for a shorter recording.
"""

import math
import struct
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bayesmotion.io.formats.c3d_parameters import (
    DEC,
    INTEL,
    MIPS,
    MOST_PARAMETER_BYTES,
    SHORT,
    Parameters,
    as_floats,
    parameter_number,
    parameter_parts,
    read_parameters,
)
from bayesmotion.io.limits import check_bytes, check_counts

_BLOCK = 512
_KEY = 0x50


@dataclass(frozen=True)
class Header:
    """What a sound file says of itself."""

    parameters: Parameters  # by GROUP:NAME
    n_points: int
    n_analog: int
    n_frames: int
    claimed_frames: int
    first_frame: int  # from 1
    rate: float
    head: bytes  # all that comes before the frames, in a form that is safe for the library
    frame_bytes: int

    def texts(self, name: str) -> list[str]:
        """A list of text, with its continuations."""
        return [
            text
            for part in parameter_parts(self.parameters, name)
            if isinstance(part, list)
            for text in part
        ]


def read_header(path: Path) -> Header:
    """The header and parameters of a file that is safe to read, or a `ValueError`."""
    size = path.stat().st_size
    with path.open("rb") as file:
        data = file.read(MOST_PARAMETER_BYTES)
    start, processor, data_start = _sections(data, size)
    n_points, _, first, last = struct.unpack_from("<4H", data, 2)
    parameters, head = read_parameters(data[:data_start], start + 4, processor)
    number = partial(parameter_number, parameters)

    rate = number("POINT:RATE", 0) or float(as_floats(data[20:24], processor)[0])
    n_analog, analog_rate = int(number("ANALOG:USED", 0)), number("ANALOG:RATE", 0)
    if number("POINT:USED", 0) != n_points:
        raise ValueError("its header and its parameters differ in their points, so it is damaged")
    if not 1 <= rate < 1e6 or not 0 <= analog_rate < 1e5 * rate or n_analog < 0:
        raise ValueError(f"its rates ({rate:g} and {analog_rate:g} Hz) cannot be right")
    samples = round(analog_rate / rate)
    if n_analog * samples != struct.unpack_from("<H", data, 4)[0] and n_analog * samples <= SHORT:
        raise ValueError("its header and its parameters differ in their analog samples")
    _check_scales(parameters, n_points, n_analog)
    stored_as_floats = number("POINT:SCALE", float(as_floats(data[12:16], processor)[0])) < 0
    frame_bytes = (4 * n_points + n_analog * samples) * (4 if stored_as_floats else 2)
    if not frame_bytes:
        raise ValueError("it holds neither points nor analog channels")

    first, claimed = _frames(parameters, first, last, number("POINT:FRAMES", 0))
    present, rest = divmod(size - data_start, frame_bytes)
    # Some writers let the count stop at its largest value, or start again from 0.
    overflowed = present > claimed == SHORT or present > claimed + SHORT
    if overflowed and not number("ROTATION:USED", 0):
        with path.open("rb") as file:
            file.seek(size - _BLOCK)
            unpadded = size - _BLOCK + len(file.read().rstrip(b"\0"))
        claimed = max(claimed, math.ceil((unpadded - data_start) / frame_bytes))
    check_counts(claimed, 3 * n_points)
    check_counts(claimed * max(samples, 1), n_analog)
    check_bytes(claimed * frame_bytes)
    # Optotrak's files, whose parameters lack the usual key, may count frames that they do not hold.
    if present < claimed and (rest or not present or data[start + 1] == _KEY or size % _BLOCK == 0):
        raise ValueError(
            f"its header says {claimed} frames and it has {present}, so it is truncated"
        )
    if not claimed:
        raise ValueError("it has no frames")
    if any(name.startswith("ROTATION:") for name in parameters):
        _check_rotations(parameters, rate, claimed, size)
    return Header(
        parameters,
        n_points,
        n_analog,
        min(present, claimed),
        claimed,
        first,
        rate,
        head,
        frame_bytes,
    )


def _sections(data: bytes, size: int) -> tuple[int, int, int]:
    """Where the parameters start, the processor that they name, and where the frames start."""
    if len(data) < 2 or data[1] != _KEY or data[0] < 2:
        raise ValueError("it does not start as a C3D file does")
    start = (data[0] - 1) * _BLOCK
    if len(data) < start + 4:
        raise ValueError("it ends before its parameters, so it is truncated or not a C3D file")
    processor = data[start + 3]
    if processor not in (INTEL, DEC):
        raise ValueError(
            "it has the big-endian numbers of an SGI computer; convert it to Intel's form"
            if processor == MIPS
            else "its parameters name no known processor, so it is damaged or not a C3D file"
        )
    data_start = (struct.unpack_from("<H", data, 16)[0] - 1) * _BLOCK
    if data_start <= start:
        raise ValueError("its header puts the frames before the parameters, so it is damaged")
    if size < data_start:
        raise ValueError("it ends before its first frame, so it is truncated")
    return start, processor, data_start


def _check_scales(parameters: Parameters, n_points: int, n_analog: int) -> None:
    for name in ("ANALOG:SCALE", "ANALOG:OFFSET"):
        if (
            sum(len(p) for p in parameter_parts(parameters, name) if isinstance(p, np.ndarray))
            < n_analog
        ):
            raise ValueError(
                f"its parameter {name} is missing or too short for {n_analog} channels"
            )
    parameter_number(parameters, "ANALOG:GEN_SCALE", 1)
    if 1 < sum(map(len, parameter_parts(parameters, "POINT:SCALE"))) < n_points:
        raise ValueError(f"its parameter POINT:SCALE is too short for {n_points} points")


def _check_rotations(parameters: Parameters, rate: float, n_frames: int, size: int) -> None:
    number = partial(parameter_number, parameters)
    ratio = number("ROTATION:RATIO", number("ROTATION:RATE", rate) / rate)
    each = number("ROTATION:USED") * 17 * 4  # a 4 x 4 matrix and its reliability
    offset = (int(number("ROTATION:DATA_START")) % (SHORT + 1) - 1) * _BLOCK
    if min(ratio, each) < 0 or ratio > 1000 or (each and offset + n_frames * ratio * each > size):
        raise ValueError("its rotations end early, so it is truncated or damaged")


def _frames(parameters: Parameters, first: int, last: int, stated: float) -> tuple[int, int]:
    """The first frame's number and the count, which long recordings keep in wider fields."""
    count = int(stated + (SHORT + 1) * (stated < 0)) or last - first + 1
    start, end = (parameters.get(f"TRIAL:ACTUAL_{name}_FIELD") for name in ("START", "END"))
    if (
        isinstance(start, np.ndarray)
        and isinstance(end, np.ndarray)
        and start.size == end.size == 2
    ):
        wide = [
            int(f[0]) % 65536 + 65536 * int(f[1])
            for f in np.nan_to_num([start, end], posinf=0, neginf=0)
        ]
        if wide[1] > SHORT:
            return wide[0], max(wide[1] - wide[0] + 1, 0)
    long = parameters.get("POINT:LONG_FRAMES")
    if isinstance(long, np.ndarray) and long.size and SHORT < long[0] < np.inf:
        count = int(long[0])
    return max(first, 1), max(count, 0)
