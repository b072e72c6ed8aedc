"""A result's segments as a table, and as a CSV file."""

import os
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.inference.intervals import check_probability
from bayesmotion.io.results import group, kind_of, settings_of
from bayesmotion.io.spreadsheet import write_csv
from bayesmotion.segmentation.results import start_intervals
from bayesmotion.trials.container import trial_coords


def recordings_of(result: xr.DataTree) -> xr.DataArray:
    """The recordings that a result of `segment` or `BayesianBinning` keeps."""
    kind_of(result, "segments", "binning")
    return group(result, "observed_data")["y"]


def each_segment(segments: xr.Dataset) -> Iterator[tuple[int, int, int]]:
    """The recording, start and stop of each row of a table."""
    return zip(
        *(segments[name].values.tolist() for name in ("recording", "start", "stop")), strict=True
    )


def segment_table(result: xr.DataTree, *, ci_prob: float | None = None) -> pd.DataFrame:
    """A row for each segment, in frames and, where the rate is known, in seconds.

    The recording's metadata, such as its file, come last. For moves and activities, `ci_prob`
    gives the starts' intervals another probability than the result's.
    """
    trials = recordings_of(result)
    table = group(result, "segments").to_dataframe().reset_index()
    if ci_prob is not None:
        check_probability(ci_prob)
        if settings_of(result).get("scale") == "cycle":
            raise ValueError("ci_prob is for moves and activities")
        for i, probability in enumerate(group(result, "boundaries")["probability"].values):
            own = table["recording"] == i
            limits = start_intervals(probability, np.append(0, table["stop"][own]), ci_prob)
            table.loc[own, ["start_lower", "start_upper"]] = limits.T
    rate = trials["rate"].values[table["recording"]]
    if not np.isnan(rate).all():
        for name in table.filter(regex="^(start|stop)").columns:
            table[f"{name}_seconds"] = table[name] / rate
    for name, coord in trial_coords(trials).items():
        if name not in ("trial", "n_frames", "rate", "events"):
            table[f"given_{name}" if name in table else name] = coord.values[table["recording"]]
    return table


def export_segments(
    result: xr.DataTree, path: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Write `segment_table` as a CSV file that a spreadsheet can open safely.

    Without `overwrite`, it replaces only a table of segments that no other program has changed.
    """
    write_csv(segment_table(result), path, "segments", overwrite=overwrite)
