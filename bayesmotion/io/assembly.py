"""From the recordings of any readers to one set of trials."""

import difflib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.io.sources import short_names
from bayesmotion.trials.container import assemble
from bayesmotion.trials.names import joint_of, split_unit, tidy, unit_factor
from bayesmotion.trials.tables import Recording

type Selection = Sequence[str | int]


def select_channels(recording: Recording, wanted: Selection) -> Recording:
    """The recording with only these channels, given by name or by position from 0."""
    names = _names(recording)
    positions = []
    for item in wanted:
        if isinstance(item, str):
            position = _position(names, item)
            if position is None:
                raise ValueError(f"it has no channel {item!r}; {_advice(recording, item)}")
        elif -len(names) <= item < len(names):
            position = item % len(names)
        else:
            raise ValueError(f"it has {len(names)} channels, so none at position {item} (from 0)")
        if position in positions:
            raise ValueError(f"channel {names[position]} is selected twice")
        positions.append(position)
    return _take(recording, positions)


def check_values(recording: Recording) -> None:
    """Refuse a recording that no model could use."""
    values = recording.values
    if values.size and np.isfinite(values).all():
        return
    where = f" of trial {recording.metadata['trial']}" if "trial" in recording.metadata else ""
    if np.isnan(values).all():
        raise ValueError(f"every value{where} is missing")
    for frame, column in np.argwhere(np.isinf(values))[:1]:
        raise ValueError(
            f"{_names(recording)[column]} is infinite in frame {frame}{where} (from 0)"
        )


def assemble_files(files: dict[Path, list[Recording]], notes: Sequence[str] = ()) -> xr.DataArray:
    """Join recordings, in the channel order, spelling and units of the first file that has them."""
    reference = next(iter(files))
    first = files[reference][0]
    names = _names(first)
    units = [""] * len(names)
    recordings = []
    noted: dict[str, list[str]] = defaultdict(list)
    for (path, found), label in zip(files.items(), short_names(list(files)), strict=True):
        for recording in found:
            try:
                recording = _matched(recording, first, reference)
                units = [u or own for u, own in zip(units, recording.units or units, strict=True)]
                recording = _converted(recording, units)
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from None
            metadata = {"file": label} | recording.metadata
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
    if first.skeleton:
        trials.attrs["skeleton"] = first.skeleton.to_json()
    lines = [*notes, *(f"{_listed(where, 3)}: {note}" for note, where in noted.items())]
    return trials.assign_attrs(notes="\n".join(lines)) if lines else trials


def _names(recording: Recording) -> list[str]:
    return recording.channels or [f"channel_{i}" for i in range(recording.values.shape[1])]


def _position(names: list[str], wanted: str) -> int | None:
    """Where a name is, overlooking case, spaces and a unit unless that leaves a choice."""
    if wanted in names:
        return names.index(wanted)
    loose = _loose(split_unit(tidy(wanted))[0])
    matches = [i for i, name in enumerate(names) if _loose(name) == loose]
    return matches[0] if len(matches) == 1 else None


def _loose(name: str) -> str:
    return name.casefold().replace(" ", "_")


def _advice(recording: Recording, wanted: str) -> str:
    if recording.channels is None:
        return "its columns have no names, so select by position, or name them with names="
    close = difflib.get_close_matches(wanted, recording.channels)
    return (
        f"did you mean {' or '.join(close)}?" if close else f"it has {_listed(recording.channels)}"
    )


def _take(recording: Recording, positions: list[int]) -> Recording:
    def taken(labels: list[str] | None) -> list[str] | None:
        return labels and [labels[i] for i in positions]

    return replace(
        recording,
        values=recording.values[:, positions],
        channels=taken(_names(recording)),
        units=taken(recording.units),
        joints=taken(recording.joints),
    )


def _matched(recording: Recording, first: Recording, reference: Path) -> Recording:
    names, own = _names(first), _names(recording)
    if own == names:
        return recording
    if (recording.channels is None) != (first.channels is None):
        raise ValueError(
            f"only one of it and {reference} names its columns, so their channels cannot be "
            "matched; add the header, or give the unnamed columns names with names="
        )
    if recording.channels is None:
        raise ValueError(f"it has {len(own)} channels and {reference} has {len(names)}")
    positions = [_position(own, name) for name in names]
    lacking = [n for i, n in enumerate(names) if positions[i] in (None, *positions[:i])]
    extra = [name for i, name in enumerate(own) if i not in positions]
    if lacking or extra:
        parts = [f"{verb} {_listed(n)}" for verb, n in (("lacks", lacking), ("adds", extra)) if n]
        raise ValueError(
            f"its channels differ from those of {reference}: it {' and '.join(parts)}; "
            "choose the ones to use with channels="
        )
    return _take(recording, [position for position in positions if position is not None])


def _converted(recording: Recording, units: list[str]) -> Recording:
    factors = np.ones(len(units))
    changes: dict[str, None] = {}
    for i, (own, unit) in enumerate(zip(recording.units or units, units, strict=True)):
        if own and own != unit:
            (numerator, _, per), (target, _, target_per) = own.partition("/"), unit.partition("/")
            factor = unit_factor(numerator, target) if per == target_per else None
            if factor is None:
                raise ValueError(
                    f"{_names(recording)[i]} is in {own}, but in {unit} in earlier files"
                )
            factors[i], changes[f"Converted from {own} to {unit}."] = factor, None
    if not changes:
        return recording
    return replace(recording, values=recording.values * factors, notes=(*recording.notes, *changes))


def _without_index(metadata: dict[str, Any]) -> dict[str, Any]:
    """Trial labels that repeat between files cannot be the index, and are kept beside it."""
    return {"trial_label" if name == "trial" else name: value for name, value in metadata.items()}


def _listed(names: Sequence[str], most: int = 6) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
