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
            with errors_in(path):
                recording = _matched(recording, first, reference)
                units = [u or own for u, own in zip(units, recording.units or units, strict=True)]
                recording = _comparable(_converted(recording, units), first, reference)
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
    positions = list(map(channel_finder(own), names))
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
    note = f"Its bones differ from those of {reference.name}, whose skeleton the trials carry."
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
