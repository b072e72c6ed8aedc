"""The parameters of a C3D file, decoded without trusting their counts and offsets."""

import math
import struct

import numpy as np

type Parameters = dict[str, np.ndarray | list[str]]

INTEL, DEC, MIPS = 84, 85, 86
MOST_PARAMETER_BYTES = 1 << 22  # the format allows 255 blocks, which some writers overrun
_MOST_DIMENSIONS = 7
_LONGEST_DESCRIPTION = 127  # the library reads a greater length as four thousand million
SHORT = 0xFFFF  # the most frames that the header's own fields can count


def read_parameters(data: bytes, at: int, processor: int) -> tuple[Parameters, bytes]:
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
            if n_cells > MOST_PARAMETER_BYTES:
                raise ValueError(f"its parameter {name[:30]!r} is damaged")
            raw = take(abs(kind) * math.prod(dims))
            if kind == -1:
                width = dims[0] if dims else 1
                cells = (raw[i * width : (i + 1) * width] for i in range(math.prod(dims[1:])))
                values[group, name] = [c.decode(errors="replace").strip(" \0") for c in cells]
            else:
                values[group, name] = (
                    as_floats(raw, processor) if kind == 4 else np.frombuffer(raw, f"<i{kind}")
                )
        if kept:
            step_over = struct.pack("<H", min(at - body + 3, SHORT))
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


def parameter_parts(parameters: Parameters, name: str) -> list[np.ndarray | list[str]]:
    """A parameter and its continuations: `LABELS2` follows the 255 of `LABELS`."""
    parts: list[np.ndarray | list[str]] = []
    while (key := f"{name}{len(parts) + 1}" if parts else name) in parameters:
        parts.append(parameters[key])
    return parts


def as_floats(data: bytes, processor: int) -> np.ndarray:
    """Four-byte numbers, in the form of the processor that wrote them."""
    if processor == INTEL:
        return np.frombuffer(data, "<f4")
    with np.errstate(invalid="ignore"):  # DEC swaps the two words, and has an exponent 2 higher
        return np.frombuffer(data, "<u2").reshape(-1, 2)[:, ::-1].ravel().view("<f4") / 4


def parameter_number(parameters: Parameters, name: str, default: float | None = None) -> float:
    """A parameter's first number. One without a default must be there."""
    value = parameters.get(name)
    if value is None and default is not None:
        return default
    if not isinstance(value, np.ndarray) or not value.size or not np.isfinite(value[0]):
        raise ValueError(f"its parameter {name} is missing or damaged")
    return float(value[0])
