"""What the formats' readers share: options, blocks, names of channels, and libraries' errors."""

import re
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.io.errors import cause_of
from bayesmotion.io.limits import check_bytes
from bayesmotion.io.spreadsheet import from_text
from bayesmotion.trials.names import listed, standard_unit, tidy
from bayesmotion.trials.recording import Recording
from bayesmotion.trials.skeleton import AXES

QUATERNION = ("qw", "qx", "qy", "qz")  # how the channels of an orientation end


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read` that bear on a single file. A reader uses those it needs."""

    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    time: str | Literal[False] | None = None
    trial: tuple[str, ...] | None = None
    channels: tuple[str, ...] = ()  # those that were asked for by name
    block: str | None = None
    dims: tuple[str, ...] = ()
    skeleton: Path | None = None


def choose_block(blocks: Collection[str], wanted: str | None) -> str:
    """The block that the caller named, in any letter case, or else the first."""
    for name in sorted(blocks, key=lambda name: name != wanted):
        if wanted is None or _folded(name) == _folded(wanted):
            return name
    if not blocks:
        raise ValueError("it holds no recorded values")
    raise ValueError(f"it has no block {wanted!r}; it has {listed(blocks, 12)}")


def other_blocks(blocks: Iterable[str], chosen: str, wanted: str | None) -> tuple[str, ...]:
    """A note on the blocks that the default left out."""
    others = [name for name in blocks if name != chosen]
    if wanted is not None or not others:
        return ()
    return (f"Read the block {chosen}; block= chooses {listed(others)} instead.",)


def distinct(labels: Iterable[str]) -> tuple[list[str], tuple[str, ...]]:
    """The labels with a number after each repeat, and a note that lists the repeats."""
    labels = [from_text(tidy(label)) for label in labels]
    taken, copies, names, renamed = set(labels), dict.fromkeys(labels, 0), [], []
    for label in labels:
        copies[label] += 1
        name = label
        while copies[label] > 1 and (name := f"{label}_{copies[label]}") in taken:
            copies[label] += 1
        taken.add(name)
        names.append(name)
        renamed += [name] * (name != label)
    return names, (f"Repeated names were numbered: {listed(renamed)}.",) if renamed else ()


def without_subjects(labels: Sequence[str]) -> list[str]:
    """`Anna:LKNE` as `LKNE`, so that people's files match, unless the prefix tells two apart."""
    bare = [label.rpartition(":")[2] for label in labels]
    return bare if all(bare) and len(set(bare)) == len(set(labels)) else list(labels)


def point_kind(label: str) -> str:
    """What a point is by Plug-in Gait's names: markers, angles, forces, moments or powers."""
    named = re.search(r"(Angle|Force|Moment|Power)s?$", label)
    return f"{named[1].lower()}s" if named else "markers"


def point_recording(
    points: Floats, labels: Sequence[str], units: str | Sequence[str], rate: float
) -> Recording:
    """`(time, point, 3)` values as the channels `<point>_x`, `<point>_y` and `<point>_z`."""
    names, notes = distinct(without_subjects(labels))
    units = [units] * len(names) if isinstance(units, str) else units
    return Recording(
        points.reshape(len(points), -1),
        channels=[f"{name}_{axis}" for name in names for axis in AXES],
        rate=rate,
        units=[standard_unit(unit) for unit in units for _ in AXES],
        joints=[name for name in names for _ in AXES],
        notes=notes,
    )


def without_zeros(recording: Recording, is_marker: Sequence[bool] | bool = True) -> Recording:
    """The recording with NaN for markers at exactly (0, 0, 0), as many systems write a gap.

    A negative zero is a measurement that was rounded, and stays.
    """
    points = recording.values.reshape(len(recording.values), -1, 3)
    hidden = ((points == 0) & ~np.signbit(points)).all(axis=2) & is_marker
    if not hidden.any():
        return recording
    values = np.where(hidden[..., None], np.nan, points).reshape(len(points), -1)
    note = "Markers at exactly (0, 0, 0) were taken as missing."
    return replace(recording, values=values).noted(note)


def event_label(context: str, label: str) -> str:
    """Vicon's context and label of an event as one name, such as `Left Foot Strike`."""
    return label if context.lower() in ("", "general") else f"{context} {label}"


def _folded(name: str) -> str:
    return name.casefold().replace("_", " ")


@contextmanager
def library_errors(kind: str) -> Iterator[None]:
    """Turn whatever a library raises on a bad file into one `ValueError`."""
    try:
        yield
    except PermissionError:
        raise
    except Exception as error:  # their parsers fail with any type of error that the damage leads to
        cause = cause_of(error)[:100] or type(error).__name__
        raise ValueError(f"it is truncated, damaged or not {kind} ({cause})") from None


def check_archive(path: Path, kind: str, limit: int | None = None) -> None:
    """Refuse a zip archive that is not whole, or whose members would exceed the limit."""
    with library_errors(kind), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())  # zipfile reads no further
    check_bytes(size, limit)
