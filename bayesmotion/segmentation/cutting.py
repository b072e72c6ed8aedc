"""Cutting recordings into trials, at inferred segments, at cycles or at events."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.io.results import group
from bayesmotion.segmentation.tables import each_segment, recordings_of
from bayesmotion.trials.container import TrialsLike, as_trials
from bayesmotion.trials.events import Event, encode_events, events_of
from bayesmotion.trials.prepare.series import rates_of, rebuilt

type Times = str | Sequence[float] | Sequence[Sequence[float]]


class _Span(NamedTuple):
    recording: int
    start: int
    stop: int  # exclusive


def cut(recording: TrialsLike, at: xr.DataTree | Times, stop: Times | None = None) -> xr.DataArray:
    """Cut recordings into trials, for `find_strategies`, `select_model` or any model.

    Parameters
    ----------
    recording
        One or several. With segments: what was segmented, or other channels of the same frames.
    at
        Where trials start. A result of `segment` or `BayesianBinning`; the label of events that the
        files hold, such as `"Left Foot Strike"`; or times in seconds from the first frame, as one
        list for all recordings or a list for each.
    stop
        The events or times at which trials end. By default the next start, which gives cycles. A
        start that another follows before any stop, or that no stop follows, gives no trial.

    Returns
    -------
    xarray.DataArray
        Trials with their recording's metadata and events, its label as `recording` unless it has
        one already, and their `start_frame` and `start_time` within it. A segment's trial is
        labelled by its row of `segments`. What lies between cycles is left out, as is a wholly
        missing piece.
    """
    trials = as_trials(recording)
    if not isinstance(at, xr.DataTree):
        spans = dict(enumerate(_between_events(trials, at, stop)))
    elif stop is None:
        spans = _segments(trials, at)
    else:
        raise ValueError("segments have their own ends, so stop= does not apply")

    values = trials.values
    pieces = {row: values[i, first:last] for row, (i, first, last) in spans.items()}
    pieces = {row: piece for row, piece in pieces.items() if not np.isnan(piece).all()}
    if not pieces:
        raise ValueError(
            "no start is followed by a stop within its recording; times are in seconds"
        )
    note = f"Cut into {len(pieces)} trials."
    if len(pieces) < len(spans):
        note += f" Left out, with no observed value: {len(spans) - len(pieces)}."

    kept = [spans[row] for row in pieces]
    sources = trials.isel(trial=[span.recording for span in kept], time=[0])
    cuts = rebuilt(
        sources, list(pieces.values()), note, trial=list(pieces), **_labels(sources, kept)
    )
    cuts.attrs.pop("boundaries", None)  # a simulated stream's truth
    return cuts


def _segments(trials: xr.DataArray, result: xr.DataTree) -> dict[int, _Span]:
    """The segments by their rows, without those that lie between cycles."""
    expected = recordings_of(result)["n_frames"].values
    if len(trials) != len(expected):
        raise ValueError(f"the result has {len(expected)} recordings, and {len(trials)} were given")
    for i, (n_frames, wanted) in enumerate(zip(trials["n_frames"].values, expected, strict=True)):
        if n_frames != wanted:
            raise ValueError(f"recording {i} has {n_frames} frames, but {wanted} were segmented")
    segments = group(result, "segments")
    if "label" in segments:
        segments = segments.isel(segment=segments["label"].values >= 0)
    if not segments.sizes["segment"]:
        raise ValueError("no cycles were found, so there are no trials to cut; see summary(result)")
    spans = (_Span(*row) for row in each_segment(segments))
    return dict(zip(segments["segment"].values.tolist(), spans, strict=True))


def _between_events(trials: xr.DataArray, start: Times, stop: Times | None) -> list[_Span]:
    rates, events = rates_of(trials, "cutting at events"), events_of(trials)
    starts = _seconds(start, events)
    stops = starts if stop is None else _seconds(stop, events)
    spans = []
    for i, n_frames in enumerate(trials["n_frames"].values):
        begins, ends = (np.unique(np.round(t[i] * rates[i]).astype(int)) for t in (starts, stops))
        for begin, following in zip(begins, [*begins[1:], n_frames], strict=False):
            later = ends[ends > begin]
            if begin >= 0 and len(later) and later[0] <= min(following, n_frames):
                spans.append(_Span(i, begin, later[0]))
    return spans


def _seconds(wanted: Times, events: list[list[Event]]) -> list[Floats]:
    """The times that are meant, for each recording."""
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
    given: list[Any] = [wanted] if np.isscalar(wanted) else list(wanted)
    lists = [given] * len(events) if all(np.ndim(item) == 0 for item in given) else given
    if len(lists) != len(events):
        raise ValueError(f"there are {len(lists)} lists of times for {len(events)} recordings")
    times = [np.asarray(own, dtype=float) for own in lists]
    if not all(np.isfinite(own).all() for own in times):
        raise ValueError("the times of events must be finite")
    return times


def _labels(sources: xr.DataArray, spans: list[_Span]) -> dict[str, object]:
    """Where each piece comes from. `sources` has the labels of each piece's recording."""
    rates, starts = sources["rate"].values, np.array([span.start for span in spans])
    place = {"start_frame": starts, "start_time": starts / rates}
    for name in place.keys() & sources.coords.keys():  # the recording was itself cut from one
        if sources[name].dtype.kind in "if":
            place[name] = place[name] + sources[name].values
    labels = {"recording": sources.coords.get("recording", sources["trial"]).values, **place}
    if "events" not in sources.coords:
        return labels
    events = [
        encode_events(
            (label, t - span.start / rate)
            for label, t in own
            if span.start <= np.round(t * rate) < span.stop
        )
        for own, span, rate in zip(events_of(sources), spans, rates, strict=True)
    ]
    return labels | {"events": events}
