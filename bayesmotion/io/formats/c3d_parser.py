"""The binary layout of a C3D file: a header, a chain of parameters, then the frames.

No count or offset in a file is used before it has been checked against the file's size.
"""

import math
import struct
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.io.limits import check_bytes, check_counts
from bayesmotion.io.text.lines import encoding_of
from bayesmotion.trials.events import Event

_INTEL, _DEC, _MIPS = 84, 85, 86  # the processors, which store numbers differently
_BLOCK = 512
_KEY = 0x50
_SHORT = 0xFFFF  # the largest count in two bytes
_MOST_PARAMETER_BYTES = 1 << 22  # the format allows 255 blocks, which some writers overrun
_MOST_DIMENSIONS = 7
_MOST_HEADER_EVENTS = 18
_ROTATION_WORDS = 17  # a 4 x 4 matrix, by columns, and its reliability
_MID_RANGE = 1 << 15  # the offset of an unsigned 16-bit converter


@dataclass
class Parameters:
    """A file's parameters, by `GROUP:NAME`."""

    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    strings: dict[str, list[str]] = field(default_factory=dict)

    def texts(self, name: str) -> list[str]:
        """A list of text, with its continuations: `LABELS2` follows the 255 of `LABELS`."""
        return [text for part in _continued(self.strings, name) for text in part]

    def numbers(self, name: str) -> Floats:
        """A list of numbers, with its continuations."""
        return np.concatenate([[], *_continued(self.arrays, name)])

    def number(self, name: str, default: float) -> float:
        """A parameter's first number."""
        values = self.arrays.get(name, np.empty(0))
        if len(values) and not np.isfinite(values[0]):
            raise ValueError(f"its parameter {name} is damaged")
        return float(values[0]) if len(values) else default

    def count(self, name: str, default: int) -> int:
        """A count, which is unsigned although the format's integers are signed."""
        value = int(self.number(name, default))
        return value % (_SHORT + 1) if value < 0 else value


class C3DFile:
    """A C3D file whose header and parameters have been read and found to fit its size."""

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, path.stat().st_size
        with path.open("rb") as file:
            data = file.read(_MOST_PARAMETER_BYTES)
        start, self._processor = _parameter_section(data)
        self._order = ">" if self._processor == _MIPS else "<"
        self._header = data[:_BLOCK]
        n_points, per_frame, first, last, _, block, samples = struct.unpack_from(
            self._order + "5H4x2H", data, 2
        )
        self._start = (block - 1) * _BLOCK
        if self._start <= start:
            raise ValueError("its header puts the frames before the parameters, so it is damaged")
        if self._size < self._start:
            raise ValueError("it ends before its first frame, so it is truncated")
        self.parameters = self._read_parameters(data[: self._start], start + 4, n_points)
        self.n_points = self.parameters.count("POINT:USED", n_points)
        if self.n_points != n_points:
            raise ValueError(
                "its header and its parameters differ in their points, so it is damaged"
            )
        rate = self.parameters.number("POINT:RATE", 0) or self._floats(data[20:24])[0]
        if not 0 < rate < 1e6:
            raise ValueError(f"its rate ({rate:g} Hz) cannot be right")
        self.rate = float(str(np.float32(rate)))  # 59.94, not the 59.939999 that four bytes hold
        self.n_analog, self.analog_samples = self._analog_counts(per_frame, samples)
        self._scale = self.parameters.number("POINT:SCALE", 0) or self._floats(data[12:16])[0]
        if not np.isfinite(self._scale):
            raise ValueError("its scale is not a number, so it is damaged")
        self._word_bytes = 4 if self._scale < 0 else 2
        self._frame_words = 4 * self.n_points + self.n_analog * self.analog_samples
        self.n_rotations = self.parameters.count("ROTATION:USED", 0)
        if not self._frame_words and not self.n_rotations:
            raise ValueError("it holds no points, analog channels or rotations")
        self.first_frame, self.claimed_frames = self._claimed_frames(first, last)
        self.n_frames = self._present_frames(last - first + 1, is_optotrak=data[start + 1] != _KEY)

    def points(self, chosen: list[int]) -> Floats:
        """These points as `(time, point, 3)`, with NaN where the file marks one as invalid."""
        stored = self._frames()[:, : 4 * self.n_points].reshape(self.n_frames, -1, 4)[:, chosen]
        with np.errstate(invalid="ignore"):
            points = stored[..., :3].astype(float)
        if self._scale > 0:
            scales = self.parameters.numbers("POINT:SCALE")
            points *= scales[chosen, None] if len(scales) >= self.n_points else self._scale
        points[stored[..., 3] < 0] = np.nan  # a negative residual
        return points

    def analog(self) -> Floats:
        """The analog channels as `(time, channel)`: (stored - offset) x scale x general scale."""
        stored = self._frames()[:, 4 * self.n_points :].reshape(-1, self.n_analog)
        offsets, scales = (
            self._per_channel("ANALOG:OFFSET", 0),
            self._per_channel("ANALOG:SCALE", 1),
        )
        stated = "".join(self.parameters.texts("ANALOG:FORMAT")).upper()
        # Files from before that parameter show unsigned values by an offset in mid-range.
        in_mid_range = np.abs(np.abs(offsets) - _MID_RANGE) < _MID_RANGE / 32
        if stated.startswith("UNSIGNED") or (not stated and in_mid_range.any()):
            offsets = np.where(offsets < 0, offsets + _SHORT + 1, offsets)
            stored = stored.astype(np.uint16) if self._word_bytes == 2 else stored
        with np.errstate(invalid="ignore"):
            values = stored - offsets
            values *= scales * self.parameters.number("ANALOG:GEN_SCALE", 1)
        return values

    def rotations(self) -> Floats:
        """Each segment's pose as `(time, segment, 4, 4)`, with NaN where it is unreliable."""
        stated = self.parameters.number("ROTATION:RATE", self.rate) / self.rate
        n_samples = self.n_frames * (self.parameters.count("ROTATION:RATIO", 0) or round(stated))
        check_counts(n_samples, self.n_rotations * _ROTATION_WORDS)
        n_bytes = 4 * _ROTATION_WORDS * self.n_rotations * n_samples
        start = (self.parameters.count("ROTATION:DATA_START", 0) - 1) * _BLOCK
        if n_samples < 1 or start < self._start or start + n_bytes > self._size:
            raise ValueError("its rotations end early, so it is truncated or damaged")
        stored = self._floats(self._bytes(start, n_bytes)).reshape(n_samples, -1, _ROTATION_WORDS)
        with np.errstate(invalid="ignore"):
            poses = stored[..., :16].reshape(n_samples, -1, 4, 4).swapaxes(2, 3).astype(float)
        poses[stored[..., 16] < 0] = np.nan
        return poses

    def header_events(self) -> list[Event]:
        """The events that older files keep in the header, in seconds from frame 1."""
        count = min(
            struct.unpack_from(self._order + "H", self._header, 300)[0], _MOST_HEADER_EVENTS
        )
        times = self._floats(self._header[304 : 304 + 4 * count]).tolist()
        labels = [
            self._header[396 + 4 * i : 400 + 4 * i].decode("latin-1").strip(" \0")
            for i in range(count)
        ]
        return [(n, time) for n, time in zip(labels, times, strict=True) if n and n.isprintable()]

    def _read_parameters(self, data: bytes, at: int, n_points: int) -> Parameters:
        """Follow the chain of groups and parameters, each of which says where the next begins."""
        groups: dict[int, str] = {}
        records: list[tuple[int, str, int, list[int], bytes]] = []
        while at + 1 < len(data) and data[at]:
            length, group = struct.unpack_from("bb", data, at)
            link = at + 2 + abs(length)
            name = data[at + 2 : link].partition(b"\0")[0].decode("latin-1").upper()
            step = int.from_bytes(data[link : link + 2], "big" if self._order == ">" else "little")
            body = data[link + 2 : link + step if step else len(data)]
            if not group or not name.isprintable() or link + max(step, 2) > len(data):
                raise ValueError(f"its parameters are damaged at byte {at}")
            if group < 0:
                groups[-group] = name
            else:
                records.append((group, name, *_parameter_value(name, body)))
            if not step:
                break
            at = link + step
        if not records:
            raise ValueError("it has no parameters, so nothing says what its numbers are")

        named = [(f"{groups.get(g, '')}:{n}", kind, dims, raw) for g, n, kind, dims, raw in records]
        encoding = encoding_of(b" ".join(raw for _, kind, _, raw in named if kind < 0) + b" ")
        # Some big-endian files hold little-endian integers here, which the count of points shows.
        used = next((raw for name, _, _, raw in named if name == "POINT:USED"), b"")
        order = (
            "<" if n_points and used == struct.pack("<H", n_points) != used[::-1] else self._order
        )
        parameters = Parameters()
        for name, kind, dims, raw in named:
            if kind < 0:
                width = dims[0] if dims else 1
                cells = (raw[i : i + width] for i in range(0, len(raw), width or 1))
                texts = [cell.decode(encoding, "replace").strip(" \0") for cell in cells]
                parameters.strings.setdefault(name, texts)
            else:
                values = self._floats(raw) if kind == 4 else np.frombuffer(raw, f"{order}i{kind}")
                with np.errstate(invalid="ignore"):
                    parameters.arrays.setdefault(name, values.astype(float))
        return parameters

    def _analog_counts(self, per_frame: int, samples: int) -> tuple[int, int]:
        """The analog channels, and each one's samples in a frame, given the header's two counts."""
        n_analog = self.parameters.count("ANALOG:USED", per_frame // max(samples, 1))
        by_rate = round(self.parameters.number("ANALOG:RATE", 0) / self.rate)
        if not n_analog and not per_frame:
            return 0, 0
        # The header should count all of a frame's samples. Some writers put the channels there.
        if (
            0 < by_rate <= _SHORT
            and n_analog
            and (
                (n_analog * by_rate) % (_SHORT + 1) == per_frame
                or (per_frame, samples) == (n_analog, by_rate)
            )
        ):
            return n_analog, by_rate
        if (
            n_analog
            and per_frame % n_analog == 0
            and (not by_rate or per_frame == n_analog * samples)
        ):
            return (n_analog, per_frame // n_analog) if per_frame else (0, 0)
        raise ValueError(
            "its header and its parameters differ in their analog samples, so it is damaged"
        )

    def _claimed_frames(self, first: int, last: int) -> tuple[int, int]:
        """The first frame's number and the count, which long recordings keep in wider fields."""
        fields = [self.parameters.numbers(f"TRIAL:ACTUAL_{n}_FIELD") for n in ("START", "END")]
        if all(len(words) == 2 and np.isfinite(words).all() for words in fields):
            start, end = (
                int(low) % (_SHORT + 1) + (_SHORT + 1) * int(high) for low, high in fields
            )
            if end > _SHORT:
                return start, end - start + 1
        count = self.parameters.count("POINT:FRAMES", 0) or last - first + 1
        long = self.parameters.number("POINT:LONG_FRAMES", 0)
        return max(first, 1), int(long) if long > _SHORT else count

    def _present_frames(self, in_header: int, *, is_optotrak: bool) -> int:
        """How many frames there are. A file that stops short of its count is refused."""
        claimed, frame_bytes = self.claimed_frames, self._frame_words * self._word_bytes
        if frame_bytes:
            present, rest = divmod(self._size - self._start, frame_bytes)
            padding = _BLOCK - len(self._bytes(self._size - _BLOCK, _BLOCK).rstrip(b"\0"))
            written = math.ceil((self._size - self._start - padding) / frame_bytes)
            # Some writers let the count stop at its largest value, or start again from 0.
            overflowed = present > claimed == _SHORT or present > claimed + _SHORT
            if overflowed and not self.n_rotations:
                claimed = self.claimed_frames = max(claimed, written)
            elif written <= in_header <= present and in_header < claimed < _SHORT:
                claimed = in_header  # the header agrees with the file, and the parameter does not
            elif present < claimed and is_optotrak and not rest and self._size % _BLOCK:
                claimed = present  # its exports count frames that they do not hold
            if present < claimed:
                raise ValueError(
                    f"it says it has {claimed} frames and has {present}, so it is truncated"
                )
        if claimed < 1:
            raise ValueError("it has no frames")
        check_counts(claimed, 3 * self.n_points)
        check_counts(claimed * self.analog_samples, self.n_analog)
        check_bytes(claimed * frame_bytes)
        return claimed

    def _per_channel(self, name: str, default: float) -> Floats:
        values = self.parameters.numbers(name)
        if not len(values) and self._word_bytes == 4:  # floating-point values need no scaling
            return np.full(self.n_analog, float(default))
        if len(values) < self.n_analog or not np.isfinite(values[: self.n_analog]).all():
            raise ValueError(
                f"its parameter {name} is missing or damaged for its {self.n_analog} channels"
            )
        return values[: self.n_analog]

    def _frames(self) -> np.ndarray:
        """The stored numbers, with a row for each frame."""
        data = self._bytes(self._start, self.n_frames * self._frame_words * self._word_bytes)
        words = (
            self._floats(data) if self._word_bytes == 4 else np.frombuffer(data, self._order + "i2")
        )
        return words.reshape(self.n_frames, -1)

    def _bytes(self, start: int, count: int) -> bytes:
        with self._path.open("rb") as file:
            file.seek(start)
            return file.read(count)

    def _floats(self, data: bytes) -> np.ndarray:
        if self._processor != _DEC:
            return np.frombuffer(data, self._order + "f4")
        with np.errstate(invalid="ignore"):  # DEC swaps the two words, and has an exponent 2 higher
            return np.frombuffer(data, "<u2").reshape(-1, 2)[:, ::-1].ravel().view("<f4") / 4


def _parameter_section(data: bytes) -> tuple[int, int]:
    """Where the parameters start, and the processor that they name."""
    if len(data) < 2 or data[1] != _KEY or data[0] < 2:
        raise ValueError("it does not start as a C3D file does")
    start = (data[0] - 1) * _BLOCK
    if len(data) < start + 4:
        raise ValueError("it ends before its parameters, so it is truncated or not a C3D file")
    if data[start + 3] not in (_INTEL, _DEC, _MIPS):
        raise ValueError(
            "its parameters name no known processor, so it is damaged or not a C3D file"
        )
    return start, data[start + 3]


def _parameter_value(name: str, body: bytes) -> tuple[int, list[int], bytes]:
    """A parameter's bytes for each element (-1 for text), its dimensions and its contents."""
    if len(body) >= 2:
        kind, n_dims = struct.unpack_from("bB", body)
        dims = list(body[2 : 2 + n_dims])
        end = 2 + n_dims + abs(kind) * math.prod(dims)
        if kind in (-1, 1, 2, 4) and n_dims <= _MOST_DIMENSIONS and end <= len(body):
            return kind, dims, body[2 + n_dims : end]
    raise ValueError(f"its parameter {name[:30]!r} is damaged")


def _continued[Value](values: dict[str, Value], name: str) -> list[Value]:
    parts: list[Value] = []
    while (key := f"{name}{len(parts) + 1}" if parts else name) in values:
        parts.append(values[key])
    return parts
