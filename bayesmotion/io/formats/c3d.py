"""C3D: markers, a model's outputs stored as points, analog channels, segments and events."""

import re
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.io.formats.c3d_parser import C3DFile, Parameters
from bayesmotion.io.formats.common import (
    QUATERNION,
    ReadOptions,
    choose_block,
    distinct,
    event_label,
    other_blocks,
    point_kind,
    point_recording,
    without_zeros,
)
from bayesmotion.io.text.cells import padded
from bayesmotion.trials.events import Event
from bayesmotion.trials.names import standard_unit
from bayesmotion.trials.recording import Recording
from bayesmotion.trials.skeleton import AXES

# The lists of points that are not positions, and each kind's unit where the file states none.
_OUTPUTS = {
    "angles": "deg",
    "forces": "",
    "moments": "",
    "powers": "",
    "scalars": "",
    "reactions": "",
}
_MOTION = ("markers", "angles")


def read_c3d(path: Path, options: ReadOptions) -> list[Recording]:
    """The one recording in a block of a C3D file."""
    file = C3DFile(path)
    parameters = file.parameters
    labels = padded(parameters.texts("POINT:LABELS"), file.n_points)
    labels = [label or f"*{i}" for i, label in enumerate(labels)]
    kinds = _kinds(parameters, labels)
    blocks = ["motion"] * any(kind in _MOTION for kind in kinds) + list(dict.fromkeys(kinds))
    blocks += ["segments"] * bool(file.n_rotations) + ["analog"] * bool(file.n_analog)
    block = choose_block(blocks + ["points"] * bool(labels), options.block)

    if block == "analog":
        recording = _analog(file)
    elif block == "segments":
        recording = _segments(file)
    else:
        wanted = {"motion": _MOTION, "points": kinds}.get(block, (block,))
        kept = [i for i, kind in enumerate(kinds) if kind in wanted]
        units = _units(parameters, kinds)
        recording = point_recording(
            file.points(kept), [labels[i] for i in kept], [units[i] for i in kept], file.rate
        )
        recording = without_zeros(recording, [kinds[i] == "markers" for i in kept])
    unread = [name for name in blocks if name not in _MOTION]
    notes = recording.notes + other_blocks(unread, block, options.block)
    if file.n_frames < file.claimed_frames:
        mismatch = f"its header says {file.claimed_frames} frames and it has {file.n_frames}"
        warnings.warn(f"{path}: {mismatch}; all {file.n_frames} were read", stacklevel=2)
        notes += (f"Read as it is, although {mismatch}.",)
    start = (file.first_frame - 1) / file.rate
    stated = _events(parameters) or file.header_events()
    events = tuple((label, round(time - start, 6)) for label, time in stated if np.isfinite(time))
    up = re.fullmatch(r"\+?([xyz])", "".join(parameters.texts("POINT:Y_SCREEN")).lower())
    return [replace(recording, notes=notes, events=events, attrs={"up": up[1]} if up else {})]


def _kinds(parameters: Parameters, labels: list[str]) -> list[str]:
    """What each point is, by the file's lists, or by Plug-in Gait's names where they were lost."""
    stated = {
        label: kind for kind in _OUTPUTS for label in parameters.texts(f"POINT:{kind.upper()}")
    }
    return [stated.get(label) or point_kind(label) for label in labels]


def _units(parameters: Parameters, kinds: list[str]) -> list[str]:
    lengths = parameters.texts("POINT:UNITS")
    lengths = lengths if len(lengths) >= len(kinds) else (lengths[:1] or [""]) * len(kinds)
    own = {
        kind: "".join(parameters.texts(f"POINT:{kind[:-1].upper()}_UNITS")[:1]) or unit
        for kind, unit in _OUTPUTS.items()
    }
    return [own.get(kind, length) for kind, length in zip(kinds, lengths, strict=False)]


def _analog(file: C3DFile) -> Recording:
    labels, units = (
        padded(file.parameters.texts(f"ANALOG:{name}"), file.n_analog)
        for name in ("LABELS", "UNITS")
    )
    channels, notes = distinct(label or f"analog_{i}" for i, label in enumerate(labels))
    rate = file.rate * file.analog_samples
    return Recording(
        file.analog(), channels, rate, units=list(map(standard_unit, units)), notes=notes
    )


def _segments(file: C3DFile) -> Recording:
    """Each segment's position, and its orientation as a quaternion."""
    poses = file.rotations()
    labels = padded(file.parameters.texts("ROTATION:LABELS"), file.n_rotations)
    names, notes = distinct(
        re.sub(r"(?i)_4x4$", "", label) or f"segment_{i}" for i, label in enumerate(labels)
    )
    values = np.full((*poses.shape[:2], 7), np.nan)
    for own, pose in zip(values.swapaxes(0, 1), poses.swapaxes(0, 1), strict=True):
        seen = np.flatnonzero(np.isfinite(pose).all(axis=(1, 2)))
        seen = seen[np.linalg.det(pose[seen, :3, :3]) > 0]
        own[seen] = np.hstack([pose[seen, :3, 3], _quaternions(pose[seen, :3, :3])])
    length = standard_unit("".join(file.parameters.texts("POINT:UNITS")[:1]))
    return Recording(
        values.reshape(len(values), -1),
        [f"{name}_{part}" for name in names for part in (*AXES, *QUATERNION)],
        file.rate * (len(poses) // file.n_frames),
        units=([length] * 3 + [""] * 4) * len(names),
        joints=[name for name in names for _ in range(7)],
        notes=notes,
    )


def _quaternions(matrices: Floats) -> Floats:
    """Successive rotations as quaternions, scalar first, signed so that they are continuous."""
    from scipy.spatial.transform import Rotation

    if not len(matrices):
        return np.empty((0, 4))
    quaternions = Rotation.from_matrix(matrices).as_quat(canonical=True, scalar_first=True)
    flips = np.vecdot(quaternions[1:], quaternions[:-1]) < 0
    quaternions[1:] *= np.cumprod(np.where(flips, -1, 1))[:, None]
    return quaternions


def _events(parameters: Parameters) -> list[Event]:
    """The events among the parameters, in seconds from frame 1."""
    times = parameters.numbers("EVENT:TIMES").tolist()  # minutes and seconds
    count = min(parameters.count("EVENT:USED", len(times)), len(times) // 2)
    labels, contexts = (
        padded(parameters.texts(f"EVENT:{n}"), count) for n in ("LABELS", "CONTEXTS")
    )
    return [
        (event_label(context, label), 60 * times[2 * i] + times[2 * i + 1])
        for i, (label, context) in enumerate(zip(labels, contexts, strict=True))
    ]
