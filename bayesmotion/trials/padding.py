"""Recordings of unequal length as one labelled array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.trials.names import joint_of, numbered_channels
from bayesmotion.trials.recording import Recording

DIMS = ("trial", "time", "channel")
MAX_VALUES = 500_000_000  # padding included: 4 GB, about 10 hours of 117 channels at 120 Hz
# Results are padded like their trials, so padding that passes both of these would take gigabytes.
MAX_PADDED_FRAMES, MAX_PADDING_RATIO = 5_000_000, 20


def assemble(recordings: Sequence[Recording]) -> xr.DataArray:
    """Pad recordings to one length, matching their channels by name where they have names."""
    if not recordings:
        raise ValueError("there are no trials")
    first = recordings[0]
    names = first.names
    sequences = []
    for i, recording in enumerate(recordings):
        values = recording.values
        if recording.channels and first.channels and recording.channels != names:
            values = values[:, channel_positions(names, recording.channels, i)]
        if values.shape[1] != len(names):
            raise ValueError(
                f"trial {i} has {values.shape[1]} channels and trial 0 has {len(names)}; "
                "each trial must be a (time, channel) array"
            )
        sequences.append(values)
    metadata = pd.DataFrame([recording.metadata for recording in recordings])
    coords = {name: ("trial", plain_array(metadata[name])) for name in metadata}
    return with_defaults(
        xr.DataArray(pad(sequences), dims=DIMS, coords=coords).assign_coords(
            channel=names,
            n_frames=("trial", [len(values) for values in sequences]),
            rate=("trial", [float(recording.rate) for recording in recordings]),
        )
    )


def pad(sequences: Sequence[Floats]) -> Floats:
    """`(time, channel)` arrays as one `(trial, time, channel)` array, with NaN after each."""
    shape = (len(sequences), max(map(len, sequences)), sequences[0].shape[1])
    check_size(shape)
    check_padding([len(values) for values in sequences])
    padded = np.full(shape, np.nan)
    for row, values in zip(padded, sequences, strict=True):
        row[: len(values)] = values
    return padded


def check_size(shape: tuple[int, int, int]) -> None:
    """Refuse trials of this shape if they pass the limit, before any memory is taken."""
    if shape[0] * shape[1] * shape[2] > MAX_VALUES:
        raise ValueError(
            "{:,} trials of up to {:,} frames and {:,} channels".format(*shape)
            + f" exceed the limit of {MAX_VALUES:,} values"
        )


def check_padding(lengths: Sequence[int]) -> None:
    """Refuse a recording among far shorter trials, which would each be padded to its length."""
    n_recorded, longest = sum(lengths), max(lengths)
    n_padded = len(lengths) * longest - n_recorded
    if n_padded > max(MAX_PADDED_FRAMES, MAX_PADDING_RATIO * n_recorded):
        raise ValueError(
            f"trial {lengths.index(longest)} has {longest:,} frames and the typical one "
            f"{np.median(lengths):,.0f}, so {n_padded:,} frames would be padding. That exceeds the "
            f"limit of {MAX_PADDED_FRAMES:,}, and {MAX_PADDING_RATIO} times the recorded ones: "
            "analyse the long recording by itself, or cut it into trials with bayesmotion.cut"
        )


def with_defaults(array: xr.DataArray) -> xr.DataArray:
    """The array with `time` counted from 0, and with the labels that it lacks."""
    n_trials, n_frames, n_channels = array.shape
    unnamed = numbered_channels(n_channels)
    names = [str(n) for n in array["channel"].values] if "channel" in array.coords else unnamed
    coords: dict[str, Any] = {"time": np.arange(n_frames), "channel": names}
    if "trial" not in array.coords:
        coords["trial"] = np.arange(n_trials)
    if "joint" not in array.coords:
        coords["joint"] = ("channel", [joint_of(name) for name in names])
    if "unit" not in array.coords:
        coords["unit"] = ("channel", [""] * n_channels)
    return array.assign_coords(coords)


def observed_lengths(padded: Floats) -> np.ndarray:
    """Frames up to each trial's last observed one."""
    observed = ~np.isnan(padded).all(axis=2)
    return np.array([np.flatnonzero(frames).max(initial=-1) + 1 for frames in observed], dtype=int)


def plain_array(values: Any) -> np.ndarray:
    """An array of numbers or of text, rather than of Python objects."""
    array = np.asarray(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple) and pd.isna(list(values)).any():
        array = np.array(values, dtype=object)  # NumPy would have spelt a missing value "nan"
    is_text = array.dtype == object and all(isinstance(item, str) for item in array.flat)
    return array.astype(str) if is_text else array


def channel_positions(wanted: list[str], present: list[str], trial: int) -> list[int]:
    """Where a later trial has the channels of the first. It must have the same ones."""
    if differing := sorted(map(str, set(wanted) ^ set(present))):
        raise ValueError(f"trials 0 and {trial} differ in their channels: {', '.join(differing)}")
    position = {name: i for i, name in enumerate(present)}
    return [position[name] for name in wanted]
