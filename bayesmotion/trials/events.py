"""Labelled moments of a trial, such as foot strikes.

They travel as the coordinate `events` along `trial`: for each trial a JSON list of
``[label, seconds]``, counted from its first frame. Text survives selecting, joining and saving, and
seconds survive resampling.
"""

import json
from collections.abc import Iterable

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

type Event = tuple[str, float]


def encode_events(events: Iterable[Event]) -> str:
    """One trial's value of the `events` coordinate, in order of time."""
    ordered = sorted(events, key=lambda event: event[1])
    return json.dumps([[label, float(time)] for label, time in ordered], ensure_ascii=False)


def events_of(trials: xr.DataArray) -> list[list[Event]]:
    """Each trial's events as ``(label, seconds from its first frame)``, in order of time."""
    if "events" not in trials.coords:
        return [[] for _ in range(trials.sizes.get("trial", 1))]
    try:
        lists = [
            json.loads(t if isinstance(t, str) else "[]") for t in trials["events"].values.flat
        ]
        return [[(str(label), float(time)) for label, time in events] for events in lists]
    except (ValueError, TypeError):
        raise ValueError(
            "the coordinate 'events' must hold a JSON list of [label, seconds] for each trial"
        ) from None


def with_events_moved(
    trials: xr.DataArray, *, start: ArrayLike = 0.0, factor: ArrayLike = 1.0
) -> xr.DataArray:
    """Trials whose events count from `start` seconds and are stretched by `factor`, one each."""
    if "events" not in trials.coords:
        return trials
    starts, factors = (np.broadcast_to(value, len(trials)) for value in (start, factor))
    events = [
        encode_events((label, (time - starts[i]) * factors[i]) for label, time in own)
        for i, own in enumerate(events_of(trials))
    ]
    return trials.assign_coords(events=("trial", events))
