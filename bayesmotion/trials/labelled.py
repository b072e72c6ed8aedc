"""xarray objects as trials: sliced or strided trials, and the arrays of movement and pyomeca."""

from itertools import product

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.trials.clock import on_stamps
from bayesmotion.trials.events import with_events_moved
from bayesmotion.trials.names import listed, standard_unit, unit_factor
from bayesmotion.trials.padding import DIMS, check_size, observed_lengths, with_defaults

_OF_A_CHANNEL = ("channel", "joint", "unit")
_INDIVIDUALS = ("individual", "individuals")
_POINTS = ("keypoint", "keypoints", "channel", "marker", "point")
_AXES = ("axis", "space", "component")


def from_labelled(array: xr.DataArray | xr.Dataset) -> xr.DataArray:
    """The array as trials, whose lengths and rates are derived again from `time`."""
    if isinstance(array, xr.Dataset):
        array = _positions(array)
    further = set(array.dims) - set(DIMS)
    if "time" in array.dims and further and further <= {*_INDIVIDUALS, *_POINTS, *_AXES}:
        array = with_channels(array)
    stated = array.attrs.get("rate", array.attrs.get("fps"))  # by pyomeca and by movement
    if isinstance(stated, float | int) and "rate" not in array.coords:
        array = _with_rate(array, stated)
    array = _with_every_dim(array).astype(float, copy=False)
    if 0 in array.shape:
        raise ValueError(f"the trials are empty: their sizes are {dict(array.sizes)}")
    times = array["time"].values
    if times.dtype.kind not in "iufmM":
        raise ValueError("the time coordinate must hold frame numbers, seconds or dates")
    if not (times[1:] > times[:-1]).all():
        raise ValueError("the time coordinate must increase")
    rates = np.broadcast_to(array.coords.get("rate", np.nan), len(array)).astype(float)
    on_frames = _from_frame_numbers if times.dtype.kind in "iu" else _from_stamps
    array, rates, lengths = on_frames(array, rates)
    array = array.isel(time=slice(int(lengths.max())))
    return with_defaults(array.assign_coords(n_frames=("trial", lengths), rate=("trial", rates)))


def with_channels(array: xr.DataArray) -> xr.DataArray:
    """Further dimensions joined into `channel`, with names such as `ann_nose_x`."""
    unit = standard_unit(str(array.attrs.get("units", "")))
    if "axis" in array.coords and "axis" in array.dims:  # pyomeca's homogeneous coordinates
        array = array.isel(axis=array["axis"].values != "ones")
    if others := [dim for dim in array.dims if dim not in DIMS]:
        others += ["channel"] * ("channel" in array.dims)
        others.sort(key=lambda dim: (dim in _AXES) - (dim in _INDIVIDUALS))
        named = [dim for dim in others if array.sizes[dim] > 1 or dim in _POINTS] or others[:1]
        names = ["_".join(map(str, key)) for key in product(*(array[d].values for d in named))]
        array = array.transpose(..., "time", *others)
        outer = array.dims[: -len(others)]
        array = xr.DataArray(
            np.reshape(array.values, (*array.shape[: len(outer)], -1)),
            {n: c.variable for n, c in array.coords.items() if set(c.dims) <= set(outer)},
            (*outer, "channel"),
            attrs=array.attrs,
        ).assign_coords(channel=names)
    if unit and "unit" not in array.coords:
        array = array.assign_coords(unit=("channel", [unit] * array.sizes["channel"]))
    return array


def _positions(dataset: xr.Dataset) -> xr.DataArray:
    """The positions in a data set of the movement package."""
    if "position" not in dataset:
        raise ValueError(
            "a Dataset must have the variable 'position'; select one of its own: "
            f"{listed([str(name) for name in dataset.data_vars])}"
        )
    rate = dataset.attrs.get("fps")
    return dataset["position"].assign_attrs({"fps": rate} if rate else {})


def _with_rate(array: xr.DataArray, rate: float) -> xr.DataArray:
    """An array whose attributes state a rate. Its `time`, if it has fractions, is in seconds."""
    array = array.copy(deep=False)
    array.attrs = {key: value for key, value in array.attrs.items() if key not in ("rate", "fps")}
    if "time" in array.coords and array["time"].dtype.kind == "f":
        return array.assign_coords(
            time=array["time"].assign_attrs({"units": "s"} | array["time"].attrs)
        )
    return array.assign_coords(rate=float(rate))


def _with_every_dim(array: xr.DataArray) -> xr.DataArray:
    """Selecting one trial or channel leaves its labels as scalars, which get their dim back."""
    if "time" not in array.dims or set(array.dims) - set(DIMS):
        raise ValueError(f"trials have the dims {DIMS}, and this array has {array.dims}")
    for dim in ("trial", "channel"):
        if dim not in array.dims:
            scalars = [name for name, coord in array.coords.items() if not coord.dims]
            owned = [name for name in scalars if (name in _OF_A_CHANNEL) == (dim == "channel")]
            values = {name: (dim, array[name].values[None]) for name in owned}
            array = array.drop_vars(owned).expand_dims(dim).assign_coords(values)
    return array.transpose(*DIMS)


def _from_frame_numbers(
    array: xr.DataArray, rates: Floats
) -> tuple[xr.DataArray, Floats, Integers]:
    times = array["time"].values
    stride = max(int(np.gcd.reduce(np.diff(times))), 1)
    array = _with_gaps(array, (times - times[0]) // stride)
    if times[0]:
        array = with_events_moved(array, start=times[0] / rates)
    if "n_frames" not in array.coords:
        return array, rates / stride, observed_lengths(array.values)
    frames = np.arange(times[0], times[-1] + 1, stride)
    lengths = np.searchsorted(frames, np.broadcast_to(array["n_frames"], len(array)))
    return array, rates / stride, _extended(lengths, array.values)


def _from_stamps(array: xr.DataArray, rates: Floats) -> tuple[xr.DataArray, Floats, Integers]:
    times = array["time"].values
    seconds = unit_factor(str(array["time"].attrs.get("units", "")), "s")
    if times.dtype.kind in "mM":
        times, seconds = (times - times[0]) / np.timedelta64(1, "s"), 1.0
    rows = array.values.transpose(1, 0, 2).reshape(len(times), -1)
    values, rate, notes = on_stamps(rows, times.astype(float), "time", seconds=seconds or 1.0)
    # Steps of 1 or more with no unit are taken as frames, which is what `coarsen` leaves.
    rates = np.full(len(array), rate) if seconds or rate > 1 else rates * rate
    if values is not rows:
        array = xr.DataArray(
            values.reshape(len(values), len(array), -1).transpose(1, 0, 2),
            {
                name: coord.variable
                for name, coord in array.coords.items()
                if "time" not in coord.dims
            },
            DIMS,
            array.name,
            array.attrs,
        )
    if notes:
        array = array.assign_attrs(
            notes="\n".join([*array.attrs.get("notes", "").splitlines(), *notes])
        )
    return array, rates, observed_lengths(array.values)


def _with_gaps(array: xr.DataArray, positions: Integers) -> xr.DataArray:
    """The array with its rows at these frames, and gaps where frames were dropped."""
    n_frames = int(positions[-1]) + 1
    if n_frames == len(positions):
        return array
    check_size((len(array), n_frames, array.shape[2]))
    return array.assign_coords(time=positions).reindex(time=np.arange(n_frames))


def _extended(lengths: Integers, padded: Floats) -> Integers:
    """Lengths that hide no data, as a stale `n_frames` would after joining along time."""
    tails = (trial[n:] for trial, n in zip(padded, lengths, strict=True))
    if all(np.isnan(tail).all() for tail in tails):
        return lengths
    return np.maximum(lengths, observed_lengths(padded))
