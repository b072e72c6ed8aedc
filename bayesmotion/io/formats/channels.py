"""What the readers of motion capture share: naming channels and events, and choosing a block."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.io.spreadsheet import from_text
from bayesmotion.trials.names import listed, standard_unit, tidy
from bayesmotion.trials.recording import Recording
from bayesmotion.trials.skeleton import AXES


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
    """Labels with a number after each repeat, and a note on those."""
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
    """Points with the markers that lie at exactly (0, 0, 0) as missing, which is what that means.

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
