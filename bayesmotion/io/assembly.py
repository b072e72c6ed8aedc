"""From the recordings of any readers to one set of trials."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.io.sources import short_names
from bayesmotion.trials.container import assemble
from bayesmotion.trials.events import encode_events
from bayesmotion.trials.names import joint_of, listed, split_unit, tidy, unit_factor
from bayesmotion.trials.recording import Recording
from bayesmotion.trials.skeleton import Skeleton

type Selection = Sequence[str | int]

_UNLABELLED = re.compile(r"\*\d+_[xyz]")


def select_channels(recording: Recording, wanted: Selection) -> Recording:
    """The recording with only these channels: by name, by joint or by position from 0."""
    names = recording.names
    positions: list[int] = []
    find = _finder(names)
    for item in wanted:
        if isinstance(item, str):
            position = find(item)
            found = _of_joint(recording, item) if position is None else [position]
            if not found:
                raise ValueError(f"it has no channel {item!r}; {_advice(recording, item)}")
        elif -len(names) <= item < len(names):
            found = [item % len(names)]
        else:
            raise ValueError(f"it has {len(names)} channels, so none at position {item} (from 0)")
        positions += found
    if twice := [i for i, count in Counter(positions).items() if count > 1]:
        raise ValueError(f"channel {names[twice[0]]} is selected twice")
    return recording.take(positions)


def without_unlabelled(recording: Recording) -> Recording:
    """The recording without points such as `*12`, which are other markers in each file."""
    kept = [i for i, name in enumerate(recording.channels or ()) if not _UNLABELLED.match(name)]
    if len(kept) in (0, recording.values.shape[1]):
        return recording
    note = "Unlabelled points were left out, since they cannot be matched between files."
    return replace(recording.take(kept), notes=(*recording.notes, note))


def check_values(recording: Recording) -> None:
    """Refuse a recording that no model could use."""
    values = recording.values
    if values.size and np.isfinite(values).all():
        return
    where = f" of trial {recording.metadata['trial']}" if "trial" in recording.metadata else ""
    if np.isnan(values).all():
        raise ValueError(f"every value{where} is missing")
    for frame, column in np.argwhere(np.isinf(values))[:1]:
        raise ValueError(f"{recording.names[column]} is infinite in frame {frame}{where} (from 0)")


def assemble_files(files: dict[Path, list[Recording]], notes: Sequence[str] = ()) -> xr.DataArray:
    """Join recordings, in the channel order, spelling and units of the first file that has them."""
    reference = next(iter(files))
    first = files[reference][0]
    names = first.names
    units = [""] * len(names)
    recordings = []
    has_events = any(recording.events for found in files.values() for recording in found)
    noted: dict[str, list[str]] = defaultdict(list)
    for (path, found), label in zip(files.items(), short_names(list(files)), strict=True):
        for recording in found:
            try:
                recording = _matched(recording, first, reference)
                units = [u or own for u, own in zip(units, recording.units or units, strict=True)]
                recording = _compared(_converted(recording, units), first, reference)
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from None
            metadata = {"file": label} | recording.metadata
            if has_events:
                metadata.setdefault(
                    "events", encode_events((tidy(n), t) for n, t in recording.events)
                )
            recordings.append(replace(recording, channels=names, metadata=metadata))
            for note in recording.notes:
                noted[note] += [label] if noted[note][-1:] != [label] else []

    labels = [recording.metadata.get("trial") for recording in recordings]
    if None in labels or len(set(labels)) < len(labels) or len(set(map(type, labels))) > 1:
        recordings = [replace(r, metadata=_without_index(r.metadata)) for r in recordings]
    trials = assemble(recordings).assign_coords(
        joint=("channel", first.joints or [joint_of(name) for name in names]),
        unit=("channel", units),
    )
    trials.attrs |= first.attrs
    if "skeleton" in first.attrs and not set(Skeleton.of(trials).channels) <= set(names):
        # It cannot be posed, but `remove_place` still needs its root.
        trials.attrs["source_skeleton"] = trials.attrs.pop("skeleton")
        notes = [*notes, "The skeleton was left out with some of the channels that drive it."]
    lines = [*notes, *(f"{listed(where, 3)}: {note}" for note, where in noted.items())]
    return trials.assign_attrs(notes="\n".join(lines)) if lines else trials


def _finder(names: list[str]) -> Callable[[str], int | None]:
    """Finds where a name is, overlooking case, spaces and a unit unless that leaves a choice."""
    exact = {name: i for i, name in enumerate(names)}
    loose: dict[str, int | None] = {}
    for i, name in enumerate(map(_loose, names)):
        loose[name] = None if name in loose else i
    return lambda name: exact.get(name, loose.get(_loose(split_unit(tidy(name))[0])))


def _of_joint(recording: Recording, joint: str) -> list[int]:
    joints = recording.joints or map(joint_of, recording.channels or ())
    return [i for i, name in enumerate(joints) if _loose(name) == _loose(joint)]


def _loose(name: str) -> str:
    return name.casefold().replace(" ", "_")


def _advice(recording: Recording, wanted: str) -> str:
    if recording.channels is None:
        return "its columns have no names, so select by position, or name them with names="
    close = difflib.get_close_matches(wanted, recording.channels)
    return (
        f"did you mean {' or '.join(close)}?" if close else f"it has {listed(recording.channels)}"
    )


def _matched(recording: Recording, first: Recording, reference: Path) -> Recording:
    names, own = first.names, recording.names
    if own == names:
        return recording
    if (recording.channels is None) != (first.channels is None):
        raise ValueError(
            f"only one of it and {reference} names its columns, so their channels cannot be "
            "matched; add the header, or give the unnamed columns names with names="
        )
    if recording.channels is None:
        raise ValueError(f"it has {len(own)} channels and {reference} has {len(names)}")
    positions = list(map(_finder(own), names))
    uses = Counter(positions)
    lacking = [n for n, i in zip(names, positions, strict=True) if i is None or uses[i] > 1]
    extra = [name for i, name in enumerate(own) if i not in uses]
    if lacking or extra:
        parts = [f"{verb} {listed(n)}" for verb, n in (("lacks", lacking), ("adds", extra)) if n]
        raise ValueError(
            f"its channels differ from those of {reference}: it {' and '.join(parts)}; "
            "choose the ones to use with channels="
        )
    return recording.take([position for position in positions if position is not None])


def _compared(recording: Recording, first: Recording, reference: Path) -> Recording:
    """The recording, if its angles and axes mean what those of the first do."""
    if recording.attrs == first.attrs:
        return recording
    up, first_up = (r.attrs.get("up") for r in (recording, first))
    if up and first_up and up != first_up:
        raise ValueError(f"its vertical axis is {up}, and that of {reference} is {first_up}")
    own, usual = (r.attrs.get("skeleton") for r in (recording, first))
    if not own or not usual or own == usual:
        return recording
    turns = {joint.name: joint.rotations for joint in Skeleton.from_json(usual).joints}
    names = set(first.names)
    for joint in Skeleton.from_json(own).joints:
        used = any(dof.channel in names for dof in joint.rotations)
        if used and joint.rotations != turns.get(joint.name, joint.rotations):
            raise ValueError(
                f"{joint.name} turns about its axes in another order than in {reference}, so "
                "their angles cannot be compared; export the files with one rotation order"
            )
    note = f"Its bones differ from those of {reference.name}, whose skeleton the trials carry."
    return replace(recording, notes=(*recording.notes, note))


def _converted(recording: Recording, units: list[str]) -> Recording:
    factors = np.ones(len(units))
    changes: dict[str, None] = {}
    for i, (own, unit) in enumerate(zip(recording.units or units, units, strict=True)):
        if own and own != unit:
            (numerator, _, per), (target, _, target_per) = own.partition("/"), unit.partition("/")
            factor = unit_factor(numerator, target) if per == target_per else None
            if factor is None:
                raise ValueError(
                    f"{recording.names[i]} is in {own}, but in {unit} in earlier files"
                )
            factors[i], changes[f"Converted from {own} to {unit}."] = factor, None
    if not changes:
        return recording
    return replace(recording, values=recording.values * factors, notes=(*recording.notes, *changes))


def _without_index(metadata: dict[str, Any]) -> dict[str, Any]:
    """Trial labels that repeat between files cannot be the index, and are kept beside it."""
    return {"trial_label" if name == "trial" else name: value for name, value in metadata.items()}
