"""Cutting recordings into trials at events."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayesmotion.trials.container import TrialsLike, as_trials, unpad
from bayesmotion.trials.events import Event, encode_events, events_of
from bayesmotion.trials.prepare.series import rates_of, rebuilt

type Times = str | Sequence[float] | Sequence[Sequence[float]]


def cut_at_events(trials: TrialsLike, start: Times, stop: Times | None = None) -> xr.DataArray:
    """A trial from each `start` event up to the next `stop` event.

    Parameters
    ----------
    start
        The label of events that the files hold, such as `"Left Foot Strike"`, or times in seconds
        from the first frame: one list for all recordings, or a list for each.
    stop
        Likewise. By default the next `start`, which gives cycles. A start that another follows
        before any stop, or that no stop follows, gives no trial.

    Returns
    -------
    xarray.DataArray
        Trials with their recording's metadata, its label as `recording` unless it has one already,
        and `start_time` within it.
    """
    trials = as_trials(trials)
    rates, events = rates_of(trials, "cutting at events"), events_of(trials)
    starts = _times(start, events)
    stops = starts if stop is None else _times(stop, events)
    pieces, sources, first_times, inner = [], [], [], []
    for i, (values, rate) in enumerate(zip(unpad(trials), rates, strict=True)):
        begins, ends = (
            np.unique(np.round(times[i] * rate).astype(int)) for times in (starts, stops)
        )
        for begin, following in zip(begins, [*begins[1:], len(values)], strict=False):
            end = next(iter(ends[ends > begin]), np.inf)
            if (
                begin >= 0
                and end <= min(following, len(values))
                and not np.isnan(values[begin:end]).all()
            ):
                pieces.append(values[begin:end])
                sources.append(i)
                first_times.append(begin / rate)
                inside = [
                    (label, t - begin / rate)
                    for label, t in events[i]
                    if begin <= round(t * rate) < end
                ]
                inner.append(encode_events(inside))
    if not pieces:
        raise ValueError(
            "no start is followed by a stop within its recording; times are in seconds"
        )
    labels = {
        "trial": np.arange(len(pieces)),
        "recording": trials.coords.get("recording", trials["trial"]).values[sources],
        "start_time": first_times,
    }
    if "start_time" in trials.coords and trials["start_time"].dtype.kind == "f":  # cut before
        labels["start_time"] = trials["start_time"].values[sources] + first_times
    if "events" in trials.coords:
        labels["events"] = inner
    note = f"Cut into {len(pieces)} trials at {sum(map(len, starts))} starts."
    return rebuilt(trials.isel(trial=sources, time=[0]), pieces, note, **labels)


def _times(wanted: Times, events: list[list[Event]]) -> list[np.ndarray]:
    """Seconds, for each recording."""
    if isinstance(wanted, str):
        labels = sorted({label for own in events for label, _ in own})
        if wanted.casefold() not in map(str.casefold, labels):
            raise ValueError(
                f"no event is labelled {wanted!r}; the labels are: {', '.join(labels) or 'none'}"
            )
        return [
            np.array([t for label, t in own if label.casefold() == wanted.casefold()])
            for own in events
        ]
    lists = [wanted] * len(events) if all(np.ndim(item) == 0 for item in wanted) else list(wanted)
    if len(lists) != len(events):
        raise ValueError(f"there are {len(lists)} lists of times for {len(events)} recordings")
    times = [np.asarray(own, dtype=float) for own in lists]
    if not all(np.isfinite(own).all() for own in times):
        raise ValueError("the times of events must be finite")
    return times
