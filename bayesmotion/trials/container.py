"""Trials: one `(trial, time, channel)` array, padded with NaN."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesmotion.numerics.compiled import Floats, Integers
from bayesmotion.trials.events import encode_events, events_of
from bayesmotion.trials.names import joint_of
from bayesmotion.trials.tables import Recording, rate_from_times, split_table

type TrialsLike = xr.DataArray | pd.DataFrame | ArrayLike | Sequence[Any]

DIMS = ("trial", "time", "channel")
MAX_VALUES = 500_000_000  # padding included: 4 GB, about 10 hours of 117 channels at 120 Hz
_PERSON = re.compile(r"(subj(ect)?|participant|patient|person)[ _-]?(id|no|number|code)?", re.I)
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
        were sliced or strided. NaN marks a missing value.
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
    if isinstance(data, xr.DataArray):
        trials = _from_labelled(data)
    elif isinstance(data, list | tuple) and data and all(isinstance(d, xr.DataArray) for d in data):
        trials = _joined([_from_labelled(item) for item in data])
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


def trial_name(trials: xr.DataArray, position: int) -> str:
    """How an error message names a trial: by its file, if it has one."""
    name = f"trial {trials['trial'].values[position]}"
    return f"{name} ({trials['file'].values[position]})" if "file" in trials.coords else name


def trial_coords(trials: xr.DataArray) -> dict[str, xr.DataArray]:
    """The coordinates along `trial`, to label a result with."""
    return {str(name): coord for name, coord in trials["trial"].coords.items()}


def subjects_of(trials: xr.DataArray | xr.Dataset) -> Integers | None:
    """Each trial's person, numbered from 0, if a coordinate such as `subject` names them."""
    names = [name for name in trials["trial"].coords if _PERSON.fullmatch(str(name))]
    if not names:
        return None
    labels = trials["subject" if "subject" in names else names[0]].values
    return pd.factorize(
        np.broadcast_to(labels, trials["trial"].shape), sort=True, use_na_sentinel=False
    )[0]


def with_trial_coords(
    group: xr.Dataset, trials: xr.DataArray, taken: Collection[str] = ()
) -> xr.Dataset:
    """Label a result's group. Metadata whose name is in use there gets the prefix `given_`."""
    used = {*group.variables, *group.dims, *taken} - {"trial"}
    return group.assign_coords(
        {
            f"given_{name}" if name in used else name: (coord.dims, coord.values)
            for name, coord in trial_coords(trials).items()
        }
    )


def assemble(recordings: Sequence[Recording]) -> xr.DataArray:
    """Pad recordings to one length, matching their channels by name where they have names."""
    if not recordings:
        raise ValueError("there are no trials")
    first = recordings[0]
    names = first.channels or [f"channel_{i}" for i in range(first.values.shape[1])]
    lengths = np.array([len(recording.values) for recording in recordings])
    shape = (len(recordings), int(lengths.max()), len(names))
    check_size(shape)
    padded = np.full(shape, np.nan)
    for i, recording in enumerate(recordings):
        values = recording.values
        if recording.channels and first.channels and recording.channels != names:
            values = values[:, _positions(names, recording.channels, i)]
        if values.shape[1] != len(names):
            raise ValueError(
                f"trial {i} has {values.shape[1]} channels and trial 0 has {len(names)}; "
                "each trial must be a (time, channel) array"
            )
        padded[i, : len(values)] = values
    metadata = pd.DataFrame([recording.metadata for recording in recordings])
    coords = {name: ("trial", _plain(metadata[name])) for name in metadata}
    return _with_defaults(
        xr.DataArray(padded, dims=DIMS, coords=coords).assign_coords(
            channel=names,
            n_frames=("trial", lengths),
            rate=("trial", [float(recording.rate) for recording in recordings]),
        )
    )


def _recordings(data: Any) -> list[Recording]:
    if isinstance(data, str | bytes) or hasattr(data, "__fspath__"):
        raise ValueError(f"{data!s} is a path, not trials: open it with bayesmotion.read")
    if isinstance(data, pd.DataFrame):
        return split_table(data)
    if isinstance(data, list | tuple) and not (data and np.isscalar(data[0])):
        return [recording for item in data for recording in _recordings(item)]
    try:
        values = np.ma.filled(np.ma.asarray(data).astype(float, casting="same_kind"), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"trials must hold real numbers, not {type(data).__name__}: {error}"
        ) from None
    if values.ndim == 3:
        return [Recording(trial[:n]) for trial, n in zip(values, _lengths(values), strict=True)]
    if values.ndim not in (1, 2):
        raise ValueError(f"expected (trial, time, channel) or (time, channel), not {values.shape}")
    return [Recording(values if values.ndim == 2 else values[:, None])]


def _from_labelled(array: xr.DataArray) -> xr.DataArray:
    """Derive lengths and rates again from `time`, which slicing and striding may have changed."""
    if "time" not in array.dims or set(array.dims) - set(DIMS):
        raise ValueError(f"trials have the dims {DIMS}, and this array has {array.dims}")
    for dim in ("trial", "channel"):
        if dim not in array.dims:
            scalars = [name for name, coord in array.coords.items() if not coord.dims]
            owned = [name for name in scalars if (name in _RESERVED[1:4]) == (dim == "channel")]
            values = {name: (dim, array[name].values[None]) for name in owned}
            array = array.drop_vars(owned).expand_dims(dim).assign_coords(values)
    array = array.transpose(*DIMS).astype(float, copy=False)
    if 0 in array.shape:
        raise ValueError(f"the trials are empty: their sizes are {dict(array.sizes)}")
    times = array["time"].values
    if times.dtype.kind in "mM":
        times = (times - times[0]) / np.timedelta64(1, "s")
    if np.any(np.diff(times) <= 0):
        raise ValueError("the time coordinate must increase")
    rates = np.broadcast_to(array.coords.get("rate", np.nan), len(array)).astype(float)
    if times.dtype.kind == "f":  # seconds
        rates, lengths = np.full(len(array), rate_from_times(times)), _lengths(array.values)
    else:
        stride = max(int(np.gcd.reduce(np.diff(times))), 1)
        if times[-1] - times[0] != stride * (len(times) - 1):  # frames were dropped: they are gaps
            check_size((len(array), int(times[-1] - times[0]) // stride, array.shape[2]))
            times = np.arange(times[0], times[-1] + 1, stride)
            array = array.reindex(time=times)
        if times[0] and "events" in array.coords:  # their times count from the first frame
            moved = zip(events_of(array), times[0] / rates, strict=True)
            events = [
                encode_events([(label, t - shift) for label, t in own]) for own, shift in moved
            ]
            array = array.assign_coords(events=("trial", events))
        rates = rates / stride
        if "n_frames" in array.coords:
            lengths = np.searchsorted(times, np.broadcast_to(array["n_frames"], len(array)))
            lengths = _extended(lengths, array.values)
        else:
            lengths = _lengths(array.values)
    array = array.isel(time=slice(int(lengths.max())))
    return _with_defaults(array.assign_coords(n_frames=("trial", lengths), rate=("trial", rates)))


def _joined(parts: list[xr.DataArray]) -> xr.DataArray:
    names = list(parts[0]["channel"].values)
    parts = [
        part.isel(channel=_positions(names, list(part["channel"].values), i))
        for i, part in enumerate(parts)
    ]
    for part in parts[1:]:
        units = zip(names, parts[0]["unit"].values, part["unit"].values, strict=True)
        for name, expected, unit in units:
            if expected and unit and unit != expected:
                raise ValueError(
                    f"channel {name} is in {expected} in some trials and {unit} in others"
                )
    recordings = [
        Recording(values, names, part["rate"].values[i], _metadata(part, i))
        for part in parts
        for i, values in enumerate(unpad(part))
    ]
    joined = assemble(recordings).assign_coords(parts[0]["channel"].coords)
    return joined.assign_attrs(parts[0].attrs)


def _metadata(trials: xr.DataArray, position: int) -> dict[str, Any]:
    coords = trial_coords(trials).items()
    return {name: c.values[position] for name, c in coords if name not in ("n_frames", "rate")}


def _with_defaults(array: xr.DataArray) -> xr.DataArray:
    n_trials, n_frames, n_channels = array.shape
    unnamed = [f"channel_{i}" for i in range(n_channels)]
    names = [str(n) for n in array["channel"].values] if "channel" in array.coords else unnamed
    coords: dict[str, Any] = {"time": np.arange(n_frames), "channel": names}
    if "trial" not in array.coords:
        coords["trial"] = np.arange(n_trials)
    if "joint" not in array.coords:
        coords["joint"] = ("channel", [joint_of(name) for name in names])
    if "unit" not in array.coords:
        coords["unit"] = ("channel", [""] * n_channels)
    return array.assign_coords(coords)


def _lengths(padded: Floats) -> np.ndarray:
    """Frames up to each trial's last observed one."""
    observed = ~np.isnan(padded).all(axis=2)
    return (observed * np.arange(1, padded.shape[1] + 1)).max(axis=1, initial=0)


def _extended(lengths: np.ndarray, padded: Floats) -> np.ndarray:
    """Lengths that hide no data, as a stale `n_frames` would after joining along time."""
    tails = (trial[n:] for trial, n in zip(padded, lengths, strict=True))
    if all(np.isnan(tail).all() for tail in tails):
        return lengths
    return np.maximum(lengths, _lengths(padded))


def _positions(wanted: list[str], present: list[str], trial: int) -> list[int]:
    if differing := sorted(map(str, set(wanted) ^ set(present))):
        raise ValueError(f"trials 0 and {trial} differ in their channels: {', '.join(differing)}")
    return [present.index(name) for name in wanted]


def _plain(values: Any) -> np.ndarray:
    """An array of numbers or of text, rather than of Python objects."""
    array = np.asarray(values)
    is_text = array.dtype == object and all(isinstance(item, str) for item in array.flat)
    return array.astype(str) if is_text else array


def _one_each(value: Any, trials: xr.DataArray, dim: str, name: str) -> np.ndarray:
    array, size = _plain(value), trials.sizes[dim]
    if array.shape not in ((), (size,)):
        raise ValueError(f"{name} has {array.size} values for {size} {dim}s")
    return np.broadcast_to(array, size).copy()


def check_size(shape: tuple[int, int, int]) -> None:
    """Refuse trials of this shape if they pass the limit, before any memory is taken."""
    if shape[0] * shape[1] * shape[2] > MAX_VALUES:
        raise ValueError(
            "{:,} trials of up to {:,} frames and {:,} channels".format(*shape)
            + f" exceed the limit of {MAX_VALUES:,} values"
        )


def _validate(trials: xr.DataArray) -> None:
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
