"""Checking a C3D file before ezc3d sees it.

The library trusts the counts and offsets in a file: a wrong one can crash it or keep it reading
for hours, and it takes a truncated file for a shorter recording.
"""

import math
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bayesmotion.io.limits import check_bytes, check_counts

type Parameters = dict[str, np.ndarray | list[str]]

_BLOCK = 512
_KEY = 0x50
_INTEL, _DEC, _MIPS = 84, 85, 86
_MOST_PARAMETER_BYTES = 1 << 22  # the format allows 255 blocks, which some writers overrun
_MOST_DIMENSIONS = 7
_LONGEST_DESCRIPTION = 127  # the library reads a greater length as four thousand million
_SHORT = 0xFFFF  # the most frames that the header's own fields can count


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
        """A list of text, with its continuations: `LABELS2` follows the 255 of `LABELS`."""
        return [
            text
            for part in _parts(self.parameters, name)
            if isinstance(part, list)
            for text in part
        ]


def read_header(path: Path) -> Header:
    """The header and parameters of a file that is safe to read, or a `ValueError`."""
    size = path.stat().st_size
    with path.open("rb") as file:
        data = file.read(_MOST_PARAMETER_BYTES)
    if len(data) < 2 or data[1] != _KEY or data[0] < 2:
        raise ValueError("it does not start as a C3D file does")
    start = (data[0] - 1) * _BLOCK
    if len(data) < start + 4:
        raise ValueError("it ends before its parameters, so it is truncated or not a C3D file")
    processor = data[start + 3]
    if processor not in (_INTEL, _DEC):
        raise ValueError(
            "it has the big-endian numbers of an SGI computer; convert it to Intel's form"
            if processor == _MIPS
            else "its parameters name no known processor, so it is damaged or not a C3D file"
        )
    n_points, _, first, last = struct.unpack_from("<4H", data, 2)
    data_start = (struct.unpack_from("<H", data, 16)[0] - 1) * _BLOCK
    if data_start <= start:
        raise ValueError("its header puts the frames before the parameters, so it is damaged")
    if size < data_start:
        raise ValueError("it ends before its first frame, so it is truncated")
    parameters, head = _parameters(data[:data_start], start + 4, processor)

    def number(name: str, default: float | None = None) -> float:
        value = parameters.get(name)
        if value is None and default is not None:
            return default
        if not isinstance(value, np.ndarray) or not value.size or not np.isfinite(value[0]):
            raise ValueError(f"its parameter {name} is missing or damaged")
        return float(value[0])

    rate = number("POINT:RATE", 0) or float(_floats(data[20:24], processor)[0])
    n_analog, analog_rate = int(number("ANALOG:USED", 0)), number("ANALOG:RATE", 0)
    if number("POINT:USED", 0) != n_points:
        raise ValueError("its header and its parameters differ in their points, so it is damaged")
    if not 1 <= rate < 1e6 or not 0 <= analog_rate < 1e5 * rate or n_analog < 0:
        raise ValueError(f"its rates ({rate:g} and {analog_rate:g} Hz) cannot be right")
    samples = round(analog_rate / rate)
    if n_analog * samples != struct.unpack_from("<H", data, 4)[0] and n_analog * samples <= _SHORT:
        raise ValueError("its header and its parameters differ in their analog samples")
    for name in ("ANALOG:SCALE", "ANALOG:OFFSET"):
        if sum(len(p) for p in _parts(parameters, name) if isinstance(p, np.ndarray)) < n_analog:
            raise ValueError(
                f"its parameter {name} is missing or too short for {n_analog} channels"
            )
    number("ANALOG:GEN_SCALE", 1)
    if 1 < sum(map(len, _parts(parameters, "POINT:SCALE"))) < n_points:
        raise ValueError(f"its parameter POINT:SCALE is too short for {n_points} points")
    stored_as_floats = number("POINT:SCALE", float(_floats(data[12:16], processor)[0])) < 0
    frame_bytes = (4 * n_points + n_analog * samples) * (4 if stored_as_floats else 2)
    if not frame_bytes:
        raise ValueError("it holds neither points nor analog channels")

    first, claimed = _frames(parameters, first, last, number("POINT:FRAMES", 0))
    present, rest = divmod(size - data_start, frame_bytes)
    # Some writers let the count stop at its largest value, or start again from 0.
    overflowed = present > claimed == _SHORT or present > claimed + _SHORT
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
        ratio = number("ROTATION:RATIO", number("ROTATION:RATE", rate) / rate)
        each = number("ROTATION:USED") * 17 * 4  # a 4 x 4 matrix and its reliability
        offset = (int(number("ROTATION:DATA_START")) % (_SHORT + 1) - 1) * _BLOCK
        if (
            min(ratio, each) < 0
            or ratio > 1000
            or (each and offset + claimed * ratio * each > size)
        ):
            raise ValueError("its rotations end early, so it is truncated or damaged")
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


def _frames(parameters: Parameters, first: int, last: int, stated: float) -> tuple[int, int]:
    """The first frame's number and the count, which long recordings keep in wider fields."""
    count = int(stated + (_SHORT + 1) * (stated < 0)) or last - first + 1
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
        if wide[1] > _SHORT:
            return wide[0], max(wide[1] - wide[0] + 1, 0)
    long = parameters.get("POINT:LONG_FRAMES")
    if isinstance(long, np.ndarray) and long.size and _SHORT < long[0] < np.inf:
        count = int(long[0])
    return max(first, 1), max(count, 0)


def _parts(parameters: Parameters, name: str) -> list[np.ndarray | list[str]]:
    parts: list[np.ndarray | list[str]] = []
    while (key := f"{name}{len(parts) + 1}" if parts else name) in parameters:
        parts.append(parameters[key])
    return parts


def _floats(data: bytes, processor: int) -> np.ndarray:
    if processor == _INTEL:
        return np.frombuffer(data, "<f4")
    with np.errstate(invalid="ignore"):  # DEC swaps the two words, and has an exponent 2 higher
        return np.frombuffer(data, "<u2").reshape(-1, 2)[:, ::-1].ravel().view("<f4") / 4


def _parameters(data: bytes, at: int, processor: int) -> tuple[Parameters, bytes]:
    """Follow the chain of groups and parameters, each of which must end where the next begins.

    Also gives `data` without two things that the format allows and the library fails on: a
    description of over 127 characters, and a single character that has no dimensions.
    """

    def take(count: int) -> bytes:
        nonlocal at
        if (at := at + count) > len(data):
            raise ValueError("its parameters run into its frames, so it is damaged")
        return data[at - count : at]

    n_cells, head, unsafe = 0, bytearray(data[:at]), False
    groups: dict[int, str] = {}
    values: dict[tuple[int, str], np.ndarray | list[str]] = {}
    while at < len(data) and data[at]:
        begin, kept = at, True
        length, group = struct.unpack("bb", take(2))
        name = take(abs(length)).partition(b"\0")[0].decode("latin-1")
        step = struct.unpack("<H", take(2))[0]
        following, body = at - 2 + step, at
        if group < 0:
            groups[-group] = name
        else:
            kind, n_dims = struct.unpack("bB", take(2))
            dims = list(take(n_dims))
            if not group or kind not in (-1, 1, 2, 4) or n_dims > _MOST_DIMENSIONS:
                raise ValueError(f"its parameter {name[:30]!r} is damaged")
            kept = kind != -1 or bool(dims)
            n_cells += math.prod(size or 1 for size in dims)  # empty ones also take it time
            if n_cells > _MOST_PARAMETER_BYTES:
                raise ValueError(f"its parameter {name[:30]!r} is damaged")
            raw = take(abs(kind) * math.prod(dims))
            if kind == -1:
                width = dims[0] if dims else 1
                cells = (raw[i * width : (i + 1) * width] for i in range(math.prod(dims[1:])))
                values[group, name] = [c.decode(errors="replace").strip(" \0") for c in cells]
            else:
                values[group, name] = (
                    _floats(raw, processor) if kind == 4 else np.frombuffer(raw, f"<i{kind}")
                )
        if kept:
            step_over = struct.pack("<H", min(at - body + 3, _SHORT))
            head += data[begin : body - 2] + step_over + data[body:at] + b"\0"
        unsafe |= len(take(take(1)[0])) > _LONGEST_DESCRIPTION or not kept
        if not step:
            break
        if following != at:
            raise ValueError(f"its parameters are damaged after {name[:30]!r}")
    if len(set(groups.values())) < len(groups):
        raise ValueError("a group of its parameters is repeated, so it is damaged")
    named = {f"{groups.get(group, '')}:{name}": value for (group, name), value in values.items()}
    return named, bytes(head).ljust(len(data), b"\0") if unsafe else data
