"""Choosing and naming the channels of one recording."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesmotion.trials.names import joint_of, listed, split_unit, tidy
from bayesmotion.trials.recording import Recording

type Selection = Sequence[str | int]

_UNLABELLED = re.compile(r"\*\d+_[xyz]")


def as_selection(channels: str | int | Iterable[str | int] | None) -> Selection | None:
    """What the caller gave as `channels`, as a list of names and positions."""
    if channels is None:
        return None
    items: list[Any] = (
        [channels] if isinstance(channels, str | int | np.integer) else list(channels)
    )
    items = [
        item.item() if isinstance(item, np.generic) else item for item in np.array(items, object)
    ]
    if not items or any(type(item) not in (str, int) for item in items):
        raise ValueError("channels= must list at least one name or whole-number position")
    return items


def chosen_channels(
    recording: Recording, wanted: Selection | None, names: Sequence[str] | None
) -> Recording:
    """The recording with the caller's names and selection, checked."""
    unnamed, n_channels = recording.channels is None, recording.values.shape[1]
    if names is not None and unnamed and len(names) == n_channels:
        recording, unnamed = replace(recording, channels=[str(name) for name in names]), False
    if wanted is not None:
        recording = _selected(recording, wanted)
    if names is not None and unnamed:
        if len(names) != recording.values.shape[1]:
            raise ValueError(f"it has {recording.values.shape[1]} channels for {len(names)} names")
        recording = replace(recording, channels=[str(name) for name in names])
    _check_values(recording)
    # A view of some columns would keep the file's whole table in memory.
    return replace(recording, values=np.ascontiguousarray(recording.values))


def without_unlabelled(recording: Recording) -> Recording:
    """The recording without points such as `*12`, which are other markers in each file."""
    kept = [i for i, name in enumerate(recording.channels or ()) if not _UNLABELLED.match(name)]
    if len(kept) in (0, recording.values.shape[1]):
        return recording
    note = "Unlabelled points were left out, since they cannot be matched between files."
    return recording.take(kept).noted(note)


def channel_finder(names: list[str]) -> Callable[[str], int | None]:
    """Finds where a name is, overlooking case, spaces and a unit unless that leaves a choice."""
    exact = {name: i for i, name in enumerate(names)}
    loose: dict[str, int | None] = {}
    for i, name in enumerate(map(_loose, names)):
        loose[name] = None if name in loose else i
    return lambda name: exact.get(name, loose.get(_loose(split_unit(tidy(name))[0])))


def _selected(recording: Recording, wanted: Selection) -> Recording:
    """The recording with only these channels: by name, by joint or by position from 0."""
    names = recording.names
    positions: list[int] = []
    find = channel_finder(names)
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


def _check_values(recording: Recording) -> None:
    """Refuse a recording that no model could use."""
    values = recording.values
    if values.size and np.isfinite(values).all():
        return
    where = f" of trial {recording.metadata['trial']}" if "trial" in recording.metadata else ""
    if np.isnan(values).all():
        raise ValueError(f"every value{where} is missing")
    for frame, column in np.argwhere(np.isinf(values))[:1]:
        raise ValueError(f"{recording.names[column]} is infinite in frame {frame}{where} (from 0)")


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
