"""Trials: one `(trial, time, channel)` array, padded with NaN."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesmotion.arrays import Floats
from bayesmotion.trials.events import with_events_moved
from bayesmotion.trials.labelled import from_labelled
from bayesmotion.trials.names import joint_of
from bayesmotion.trials.padding import DIMS as DIMS
from bayesmotion.trials.padding import (
    assemble,
    channel_positions,
    check_padding,
    observed_lengths,
    plain_array,
)
from bayesmotion.trials.recording import Recording
from bayesmotion.trials.tables import split_table

type TrialsLike = xr.DataArray | xr.Dataset | pd.DataFrame | ArrayLike | Sequence[Any]

_RESULT_NAMES = ("y", "chain", "draw")  # that a fit's observed and predicted data use themselves
_RESERVED = ("time", "channel", "joint", "unit", "n_frames")


def as_trials(
    data: TrialsLike,
    *,
    rate: ArrayLike | None = None,
    channels: Sequence[str] | None = None,
    joints: Sequence[str] | None = None,
    units: str | Sequence[str] | None = None,
    **metadata: Any,
) -> xr.DataArray:
    """Put recordings in the form that every function of the package takes.

    Parameters
    ----------
    data
        A list of `(time, channel)` arrays or tables, a `(trial, time, channel)` array padded with
        NaN, one `(time, channel)` recording, a long DataFrame, or a DataArray such as trials that
        were sliced or strided. The poses of the movement package and the arrays of pyomeca are
        taken too, alone or in a list. NaN marks a missing value.
    rate
        Frames per second, for all trials or for each.
    channels, joints, units
        Each channel's name, joint and unit. Joints default to the names without their axis.
    **metadata
        One value for all trials or one for each, such as `subject=ids`.

    Returns
    -------
    xarray.DataArray
        Dims `(trial, time, channel)`, with `n_frames`, `rate` and the metadata along `trial`, and
        `joint` and `unit` along `channel`. `time` counts frames from 0.
    """
    if isinstance(data, xr.DataArray | xr.Dataset):
        trials = from_labelled(data)
    elif (
        isinstance(data, list | tuple)
        and data
        and all(isinstance(d, xr.DataArray | xr.Dataset) for d in data)
    ):
        trials = _joined([from_labelled(item) for item in data])
    else:
        recordings = _recordings(data)
        trials = assemble(recordings)
        if notes := dict.fromkeys(note for recording in recordings for note in recording.notes):
            trials.attrs["notes"] = "\n".join(notes)

    if reserved := [name for name in metadata if name in _RESERVED]:
        raise ValueError(
            f"{reserved[0]!r} is a coordinate of trials: give the metadata another name"
        )
    if channels is not None and joints is None:
        joints = [joint_of(str(name)) for name in channels]
    labels = {"channel": channels, "joint": joints, "unit": units}
    coords = {
        name: ("channel", _one_each(value, trials, "channel", name).astype(str))
        for name, value in labels.items()
        if value is not None
    }
    if rate is not None:
        metadata["rate"] = np.asarray(rate, dtype=float)
    for name, value in metadata.items():
        # A DataTree reads a slash as a path, so no result could hold such a name.
        coords[name.replace("/", "_")] = ("trial", _one_each(value, trials, "trial", name))
    if rate is not None:  # events stay on their frames
        old, new = trials["rate"].values, coords["rate"][1]
        known = (old > 0) & (new > 0)
        if (old != new)[known].any():
            trials = with_events_moved(
                trials, factor=np.divide(old, new, np.ones(len(old)), where=known)
            )
    trials = trials.assign_coords(coords)
    trials = trials.rename(
        {name: f"given_{name}" for name in _RESULT_NAMES if name in trials.coords}
    )
    if not trials.indexes["trial"].is_unique:  # sets that were joined each count from 0
        trials = trials.assign_coords(trial=np.arange(trials.sizes["trial"]))
    _validate(trials)
    return trials


def unpad(trials: xr.DataArray) -> list[Floats]:
    """Each trial as a `(time, channel)` view, without its padding."""
    lengths = trials["n_frames"].values
    return [values[:length] for values, length in zip(trials.values, lengths, strict=True)]


def as_recordings(trials: xr.DataArray) -> list[Recording]:
    """Each trial by itself, with its labels."""
    channels, units, joints = (trials[n].values.tolist() for n in ("channel", "unit", "joint"))
    labels = {name: coord.values for name, coord in trial_coords(trials).items()}
    rates, _ = labels.pop("rate"), labels.pop("n_frames")
    return [
        Recording(
            values, channels, float(rates[i]), {n: v[i] for n, v in labels.items()}, units, joints
        )
        for i, values in enumerate(unpad(trials))
    ]


def trial_name(trials: xr.DataArray, position: int) -> str:
    """How an error message names a trial: by its file, if it has one."""
    name = f"trial {trials['trial'].values[position]}"
    return f"{name} ({trials['file'].values[position]})" if "file" in trials.coords else name


def added_notes(given: xr.DataArray, prepared: xr.DataArray) -> list[str]:
    """The sentences on what was done to the `given` trials to make the `prepared` ones."""
    n_earlier = len(given.attrs.get("notes", "").splitlines())
    return prepared.attrs.get("notes", "").splitlines()[n_earlier:]


def trial_coords(trials: xr.DataArray) -> dict[str, xr.DataArray]:
    """The coordinates along `trial`, to label a result with."""
    return {str(name): coord for name, coord in trials["trial"].coords.items()}


def with_trial_coords(
    group: xr.Dataset, trials: xr.DataArray, taken: Collection[str] = ()
) -> xr.Dataset:
    """Label a result's group. Metadata whose name is in use there gets the prefix `given_`."""
    used = {*group.variables, *group.dims, *taken} - {"trial"}
    return group.assign_coords(
        {
            f"given_{name}" if name in used else name: (coord.dims, coord.values, coord.attrs)
            for name, coord in trial_coords(trials).items()
        }
    )


def _recordings(data: Any) -> list[Recording]:
    if isinstance(data, str | bytes) or hasattr(data, "__fspath__"):
        raise ValueError(f"{data!s} is a path, not trials: open it with bayesmotion.read")
    if isinstance(data, pd.DataFrame):
        return split_table(data)
    if isinstance(data, list | tuple) and not (data and np.isscalar(data[0])):
        return [recording for item in data for recording in _recordings(item)]
    try:
        values = np.ma.filled(
            np.ma.asarray(data).astype(float, casting="same_kind", copy=False), np.nan
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"trials must hold real numbers, not {type(data).__name__}: {error}"
        ) from None
    if values.ndim == 3:
        return [
            Recording(trial[:n]) for trial, n in zip(values, observed_lengths(values), strict=True)
        ]
    if values.ndim not in (1, 2):
        raise ValueError(f"expected (trial, time, channel) or (time, channel), not {values.shape}")
    return [Recording(values if values.ndim == 2 else values[:, None])]


def _one_each(value: Any, trials: xr.DataArray, dim: str, name: str) -> np.ndarray:
    array, size = plain_array(value), trials.sizes[dim]
    if array.shape not in ((), (size,)):
        raise ValueError(f"{name} has {array.size} values for {size} {dim}s")
    return np.broadcast_to(array, size).copy()


def _joined(parts: list[xr.DataArray]) -> xr.DataArray:
    names = parts[0]["channel"].values.tolist()
    units = parts[0]["unit"].values
    for i, part in enumerate(parts):
        own = part["unit"].values[channel_positions(names, part["channel"].values.tolist(), i)]
        for name, expected, unit in zip(names, units, own, strict=True):
            if expected and unit and unit != expected:
                raise ValueError(
                    f"channel {name} is in {expected} in some trials and {unit} in others"
                )
        units = np.where(units == "", own, units)
    joined = assemble([recording for part in parts for recording in as_recordings(part)])
    joined = joined.assign_coords(parts[0]["channel"].coords).assign_coords(unit=("channel", units))
    return joined.assign_attrs(parts[0].attrs)


def _validate(trials: xr.DataArray) -> None:
    check_padding(trials["n_frames"].values.tolist())
    problems = []
    if repeated := [n for n, count in Counter(trials["channel"].values).items() if count > 1]:
        problems.append(f"channel names repeat: {', '.join(repeated)}")
    if np.any((trials["rate"].values <= 0) | np.isinf(trials["rate"].values)):
        problems.append("rate must be a positive number of frames per second")
    for i, values in enumerate(unpad(trials)):
        if np.isinf(values).any():
            channel = trials["channel"].values[np.isinf(values).any(axis=0)][0]
            problems.append(f"{trial_name(trials, i)} has an infinite value in {channel}")
        elif np.isnan(values).all():
            problems.append(f"{trial_name(trials, i)} has no observed values")
    if problems:
        more = f"; and {len(problems) - 5} more" if len(problems) > 5 else ""
        raise ValueError("; ".join(problems[:5]) + more)
