"""Any DataArray as trials: slicing and striding may have changed its lengths and rates."""

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.trials.clock import frame_positions, rate_from_times
from bayesmotion.trials.events import with_events_moved
from bayesmotion.trials.names import unit_factor
from bayesmotion.trials.padding import DIMS, check_size, observed_lengths, with_defaults

_OF_A_CHANNEL = ("channel", "joint", "unit")


def from_labelled(array: xr.DataArray) -> xr.DataArray:
    """The array as trials, whose lengths and rates are derived again from `time`."""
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
    try:
        positions = frame_positions(times, "time")
    except ValueError as error:
        raise ValueError(
            f"{str(error).partition(';')[0]}; interpolate onto even steps, or drop that coordinate "
            "to take each row as one frame"
        ) from None
    rate = rate_from_times(times * (seconds or 1.0), positions)
    # Steps of 1 or more with no unit are hardly seconds: they are frames, as `coarsen` leaves them.
    rates = np.full(len(array), rate) if seconds or rate > 1 else rates * rate
    array = _with_gaps(array, positions)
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
