"""A result's segments as trials, as a table, and as a CSV file."""

import os
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.io.results import group, kind_of
from bayesmotion.io.spreadsheet import write_csv
from bayesmotion.trials.container import TrialsLike, as_trials, trial_coords
from bayesmotion.trials.events import encode_events, events_of
from bayesmotion.trials.prepare.series import rebuilt


def recordings_of(result: xr.DataTree) -> xr.DataArray:
    """The recordings that a result of `segment` or `BayesianBinning` keeps."""
    kind_of(result, "segments", "binning")
    return group(result, "observed_data")["y"]


def each_segment(segments: xr.Dataset) -> Iterator[tuple[int, int, int]]:
    """The recording, start and stop of each row of a table."""
    return zip(
        *(segments[name].values.tolist() for name in ("recording", "start", "stop")), strict=True
    )


def cut(recording: TrialsLike, result: xr.DataTree) -> xr.DataArray:
    """The segments as trials, for `find_strategies`, `select_model` or any model.

    Parameters
    ----------
    recording
        What was segmented, or other channels of the same frames.
    result
        Of `segment` or `BayesianBinning`.

    Returns
    -------
    xarray.DataArray
        A trial for each segment, labelled by its row of `segments`, with its recording's metadata
        and `recording`, `start_frame` and `start_time`. A wholly missing segment is left out.
    """
    expected, trials = recordings_of(result)["n_frames"].values, as_trials(recording)
    if len(trials) != len(expected):
        raise ValueError(f"the result has {len(expected)} recordings, and {len(trials)} were given")
    for i, (n_frames, wanted) in enumerate(zip(trials["n_frames"].values, expected, strict=True)):
        if n_frames != wanted:
            raise ValueError(f"recording {i} has {n_frames} frames, but {wanted} were segmented")
    values = trials.values
    spans = {
        row: (i, start, stop)
        for row, (i, start, stop) in enumerate(each_segment(group(result, "segments")))
        if not np.isnan(values[i, start:stop]).all()
    }
    note = f"Cut into {len(spans)} segments."
    if n_empty := result["segments"].sizes["segment"] - len(spans):
        note += f" Left out, with no observed value: {n_empty}."
    source, start, stop = np.transpose(list(spans.values()))
    rate = trials["rate"].values[source]
    labels = {
        "trial": list(spans),
        "recording": trials["trial"].values[source],
        "start_frame": start,
        "start_time": start / rate,
    }
    if "events" in trials.coords:
        events = events_of(trials)
        labels["events"] = [
            encode_events((label, t - first) for label, t in events[i] if first <= t < last)
            for i, first, last in zip(source, start / rate, stop / rate, strict=True)
        ]
    pieces = [values[i, first:last] for i, first, last in spans.values()]
    cuts = rebuilt(trials.isel(trial=source, time=[0]), pieces, note, **labels)
    cuts.attrs.pop("boundaries", None)  # a simulated stream's truth
    return cuts


def segment_table(result: xr.DataTree) -> pd.DataFrame:
    """A row for each segment, in frames and, where the rate is known, in seconds.

    The recording's metadata, such as its file, come last.
    """
    trials = recordings_of(result)
    table = group(result, "segments").to_dataframe().reset_index()
    rate = trials["rate"].values[table["recording"]]
    if not np.isnan(rate).all():
        for name in ("start", "stop", "start_lower", "start_upper"):
            table[f"{name}_seconds"] = table[name] / rate
    for name, coord in trial_coords(trials).items():
        if name not in ("trial", "n_frames", "rate", "events"):
            table[f"given_{name}" if name in table else name] = coord.values[table["recording"]]
    return table


def export_segments(result: xr.DataTree, path: str | os.PathLike[str]) -> None:
    """Write `segment_table` as a CSV file that a spreadsheet can open safely."""
    write_csv(segment_table(result), path)
