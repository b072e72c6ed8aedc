"""C3D: markers, a model's outputs stored as points, analog channels and events."""

import re
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from bayesmotion.io.formats.binary import library_errors
from bayesmotion.io.formats.c3d_header import Header, read_header
from bayesmotion.io.formats.channels import (
    choose_block,
    distinct,
    event_label,
    other_blocks,
    point_recording,
    without_zeros,
)
from bayesmotion.io.formats.options import ReadOptions
from bayesmotion.io.text.cells import padded
from bayesmotion.trials.events import Event
from bayesmotion.trials.names import standard_unit
from bayesmotion.trials.recording import Recording

# The lists of points that are not positions, and each kind's unit where the file states none.
_OUTPUTS = {
    "angles": "deg",
    "forces": "",
    "moments": "",
    "powers": "",
    "scalars": "",
    "reactions": "",
}
_FEWEST_IN_PART = 100  # frames; with fewer, reading a long file in parts would take too long
_MOTION = ("markers", "angles")


def read_c3d(path: Path, options: ReadOptions) -> list[Recording]:
    """The one recording in a block of a C3D file."""
    header = read_header(path)
    labels = padded(header.texts("POINT:LABELS"), header.n_points)
    labels = [label or f"*{i}" for i, label in enumerate(labels)]
    kinds = _kinds(header, labels)
    blocks = ["motion"] * any(kind in _MOTION for kind in kinds) + list(dict.fromkeys(kinds))
    blocks += ["analog"] * bool(header.n_analog) + ["points"] * bool(labels)
    block = choose_block(blocks, options.block)
    stored, old_events = _contents(path, header, "analogs" if block == "analog" else "points")

    rate = float(str(np.float32(header.rate)))  # 59.94, not the 59.939999 that four bytes hold
    if block == "analog":
        recording = _analog(header, stored[..., 0].reshape(-1, header.n_analog), rate)
    else:
        wanted = {"motion": _MOTION, "points": kinds}.get(block, (block,))
        kept = [i for i, kind in enumerate(kinds) if kind in wanted]
        points, units = stored[:, kept, :3], _units(header, kinds)
        recording = point_recording(
            points, [labels[i] for i in kept], [units[i] for i in kept], rate
        )
        recording = without_zeros(recording, [kinds[i] == "markers" for i in kept])
    unread = [name for name in blocks if name not in (*_MOTION, "points")]
    notes = recording.notes + other_blocks(unread, block, options.block)
    if header.n_frames < header.claimed_frames:
        mismatch = f"its header says {header.claimed_frames} frames and it has {header.n_frames}"
        warnings.warn(f"{path}: {mismatch}; all {header.n_frames} were read", stacklevel=2)
        notes += (f"Read as it is, although {mismatch}.",)
    start = (header.first_frame - 1) / rate
    events = tuple((label, round(time - start, 6)) for label, time in _events(header) or old_events)
    up = re.fullmatch(r"\+?([xyz])", "".join(header.texts("POINT:Y_SCREEN")).lower())
    return [replace(recording, notes=notes, events=events, attrs={"up": up[1]} if up else {})]


def _contents(path: Path, header: Header, kind: str) -> tuple[np.ndarray, list[Event]]:
    """The points or analog samples with a row for each frame, and the header's older events."""
    import ezc3d

    def part(start: int, count: int | None = None) -> tuple[np.ndarray, list[Event]]:
        with path.open("rb") as file, tempfile.TemporaryDirectory() as folder:
            source = path
            if start or file.read(len(header.head)) != header.head:
                file.seek(len(header.head) + start * header.frame_bytes)
                source = Path(folder, "part.c3d")
                source.write_bytes(header.head + file.read(count and count * header.frame_bytes))
            with library_errors("a C3D file"):
                stored = ezc3d.c3d(str(source))
        with library_errors("a C3D file"):
            values, old = stored["data"][kind].T, stored["header"]["events"]
            if kind == "analogs":
                values = values.reshape(stored["data"]["points"].shape[2], -1, header.n_analog, 1)
        pairs = zip(old["events_label"], old["events_time"], strict=False)
        return values, [
            (n.strip(), t)
            for n, t in pairs
            if n.strip().isprintable() and n.strip() and np.isfinite(t)
        ]

    values, events = part(0)
    parts, step = [values], len(values)
    if step < min(header.n_frames, _FEWEST_IN_PART):
        raise ValueError(
            f"only {step} of its {header.n_frames} frames can be read, so it is damaged"
        )
    # The library stops where two bytes stop counting, so it gets the rest under the same header.
    for done in range(step, header.n_frames, step):
        start = min(done, header.n_frames - step)
        parts.append(part(start, step)[0][done - start : step])
    values = np.concatenate(parts)[: header.n_frames]
    if len(values) < header.n_frames:
        raise ValueError(f"only {len(values)} of its {header.n_frames} frames can be read")
    return values, events


def _kinds(header: Header, labels: list[str]) -> list[str]:
    """What each point is, by the file's lists, or by Plug-in Gait's names where they were lost."""
    stated = {label: kind for kind in _OUTPUTS for label in header.texts(f"POINT:{kind.upper()}")}
    kinds = []
    for label in labels:
        named = re.search(r"(Angle|Force|Moment|Power)s?$", label)
        kinds.append(stated.get(label, f"{named[1].lower()}s" if named else "markers"))
    return kinds


def _units(header: Header, kinds: list[str]) -> list[str]:
    lengths = header.texts("POINT:UNITS")
    lengths = lengths if len(lengths) >= len(kinds) else (lengths[:1] or [""]) * len(kinds)
    own = {
        kind: "".join(header.texts(f"POINT:{kind[:-1].upper()}_UNITS")[:1]) or unit
        for kind, unit in _OUTPUTS.items()
    }
    return [own.get(kind, length) for kind, length in zip(kinds, lengths, strict=False)]


def _analog(header: Header, values: np.ndarray, point_rate: float) -> Recording:
    if not values.size:
        raise ValueError("its analog channels have no samples")
    labels = padded(header.texts("ANALOG:LABELS"), header.n_analog)
    channels, notes = distinct(label or f"analog_{i}" for i, label in enumerate(labels))
    units = [standard_unit(u) for u in padded(header.texts("ANALOG:UNITS"), header.n_analog)]
    rate = point_rate * (len(values) // header.n_frames)
    return Recording(np.ascontiguousarray(values), channels, rate, units=units, notes=notes)


def _events(header: Header) -> list[Event]:
    """The events among the parameters, in seconds from frame 1."""
    times, used = (header.parameters.get(f"EVENT:{name}", []) for name in ("TIMES", "USED"))
    count = len(times) // 2 if isinstance(times, np.ndarray) else 0  # minutes and seconds
    if isinstance(used, np.ndarray) and used.size and 0 <= used[0] < count:
        count = int(used[0])
    labels, contexts = (padded(header.texts(f"EVENT:{n}"), count) for n in ("LABELS", "CONTEXTS"))
    events = [
        (event_label(context, label), 60 * float(times[2 * i]) + float(times[2 * i + 1]))
        for i, (label, context) in enumerate(zip(labels, contexts, strict=True))
    ]
    return [(label, time) for label, time in events if np.isfinite(time)]
