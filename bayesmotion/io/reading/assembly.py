"""From the recordings of any readers to one set of trials."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.io.errors import errors_in
from bayesmotion.io.reading.selection import channel_finder
from bayesmotion.io.reading.sources import short_names
from bayesmotion.trials.events import encode_events
from bayesmotion.trials.names import joint_of, listed, tidy, unit_factor
from bayesmotion.trials.padding import assemble
from bayesmotion.trials.recording import Recording
from bayesmotion.trials.skeleton import Skeleton

type Files = dict[Path, list[Recording]]


def assemble_files(files: Files, notes: Sequence[str] = ()) -> xr.DataArray:
    """Join recordings on their shared channels, in the first one's order, spelling and units."""
    reference = next(iter(files))
    first, left_out = _shared_channels(files)
    notes = [*notes, *left_out]
    skeletons = _skeleton_labels(files)
    names = first.names
    units = [""] * len(names)
    recordings = []
    has_events = any(recording.events for found in files.values() for recording in found)
    noted: dict[str, list[str]] = defaultdict(list)
    for (path, found), label in zip(files.items(), short_names(list(files)), strict=True):
        for recording in found:
            with errors_in(path):
                recording = _matched(recording, names)
                units = [u or own for u, own in zip(units, recording.units or units, strict=True)]
                recording = _comparable(_converted(recording, units), first, reference)
            metadata = {"file": label} | recording.metadata
            if skeletons:
                metadata.setdefault("skeleton", skeletons.get(recording.attrs.get("skeleton"), ""))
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
        # Without all its channels the skeleton cannot be drawn, but `remove_place` uses its root.
        trials.attrs["source_skeleton"] = trials.attrs.pop("skeleton")
        notes = [*notes, "The skeleton was left out with some of the channels that drive it."]
    lines = [*notes, *(f"{listed(where, 3)}: {note}" for note, where in noted.items())]
    return trials.assign_attrs(notes="\n".join(lines)) if lines else trials


def _shared_channels(files: Files) -> tuple[Recording, list[str]]:
    """The first recording with only the channels that all have, and notes on the others."""
    reference, first = next((path, found[0]) for path, found in files.items())
    shared = first.names
    lacked_by: dict[str, str] = {}  # a file that lacks each of the other channels
    others = []
    for (path, found), label in zip(files.items(), short_names(list(files)), strict=True):
        for recording in found:
            if (own := recording.names) == first.names:
                continue
            with errors_in(path):
                _check_named_alike(recording, first, reference)
                positions = _positions(own, shared)
                lacked_by |= {name: label for name in shared if name not in positions}
                if not (shared := list(positions)):
                    raise ValueError(
                        f"it shares no channel with all the files before it: it has {listed(own)}, "
                        f"and {reference} has {listed(first.names)}"
                    )
            others.append(own)
    for own in others:
        known = set(_positions(own, first.names).values())
        lacked_by |= {n: reference.name for i, n in enumerate(own) if i not in known}
    if not lacked_by:
        return first, []
    by_file = defaultdict(list)
    for name, label in lacked_by.items():
        by_file[label].append(name)
    kept = f"Only the {len(shared)} channels that all files have were read."
    notes = [kept, *(f"{label}: It lacks {listed(names)}." for label, names in by_file.items())]
    return _matched(first, shared), notes


def _check_named_alike(recording: Recording, first: Recording, reference: Path) -> None:
    """Refuse differing channels that have no names to be matched by."""
    if (recording.channels is None) != (first.channels is None):
        raise ValueError(
            f"only one of it and {reference} names its columns, so their channels cannot be "
            "matched; add the header, or give the unnamed columns names with names="
        )
    if recording.channels is None:
        raise ValueError(
            f"it has {len(recording.names)} channels and {reference} has {len(first.names)}"
        )


def _positions(own: list[str], wanted: list[str]) -> dict[str, int]:
    """Where each wanted name is among a recording's own. Two names cannot share one channel."""
    positions = list(map(channel_finder(own), wanted))
    uses = Counter(positions)
    pairs = zip(wanted, positions, strict=True)
    return {name: i for name, i in pairs if i is not None and (uses[i] == 1 or own[i] == name)}


def _matched(recording: Recording, names: list[str]) -> Recording:
    if recording.names == names:
        return recording
    return recording.take(list(_positions(recording.names, names).values()))


def _skeleton_labels(files: Files) -> dict[str | None, str]:
    """If the skeletons differ, the name of the first file that has each."""
    labels: dict[str | None, str] = {}
    for found, label in zip(files.values(), short_names(list(files)), strict=True):
        for recording in found:
            if "skeleton" in recording.attrs:
                labels.setdefault(recording.attrs["skeleton"], label)
    return labels if len(labels) > 1 else {}


def _comparable(recording: Recording, first: Recording, reference: Path) -> Recording:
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
    note = (
        f"Its bones differ from those of {reference.name}, whose skeleton the trials carry. "
        "The coordinate 'skeleton' says which each trial had."
    )
    return recording.noted(note)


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
    return replace(recording, values=recording.values * factors).noted(*changes)


def _without_index(metadata: dict[str, Any]) -> dict[str, Any]:
    """Trial labels that repeat between files cannot be the index, and are kept beside it."""
    return {"trial_label" if name == "trial" else name: value for name, value in metadata.items()}
