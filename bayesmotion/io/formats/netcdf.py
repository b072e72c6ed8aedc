"""Labelled arrays in netCDF: trials that xarray saved, or any variable along `time`."""

from dataclasses import replace
from pathlib import Path

import xarray as xr

from bayesmotion.io.formats.common import ReadOptions, choose_block, library_errors, other_blocks
from bayesmotion.io.limits import check_bytes, check_counts
from bayesmotion.io.storage import load
from bayesmotion.trials.container import as_recordings, as_trials
from bayesmotion.trials.labelled import with_channels
from bayesmotion.trials.names import listed, role_of, standard_unit
from bayesmotion.trials.recording import Recording

_KIND = "a netCDF file"


def read_netcdf(path: Path, options: ReadOptions) -> list[Recording]:
    """The trials in a file's main variable, or those that a saved result was fitted to."""
    with _opened(path) as stored:
        if "bayesmotion_format" in stored.attrs:
            stored = _saved_trials(load(path))
        array, notes = _chosen(_with_time(stored, options), options.block)
        check_counts(array.size, 1)
        check_bytes(sum(8 * part.size for part in (array, *array.coords.values())))
        with library_errors(_KIND):
            array = array.load()
    if options.time is False:
        array = array.drop_vars("time", errors="ignore")
    indexed = {d: (d, array[d].values, array[d].attrs) for d in array.dims if d in array.coords}
    trials = as_trials(with_channels(array.assign_coords(indexed)))
    check_counts(0, trials.sizes["channel"])
    attrs = {str(key): value for key, value in trials.attrs.items() if isinstance(value, str)}
    notes += tuple(attrs.pop("notes", "").splitlines())
    return [replace(r, notes=notes, attrs=attrs) for r in as_recordings(trials)]


def _saved_trials(saved: xr.DataTree | xr.Dataset | xr.DataArray) -> xr.Dataset:
    if isinstance(saved, xr.DataArray):
        return saved.to_dataset(name="trials")
    if isinstance(saved, xr.DataTree) and "observed_data" in saved.children:
        return saved.children["observed_data"].to_dataset()
    raise ValueError("it is a result that holds no trials; open it with bayesmotion.load")


def _opened(path: Path) -> xr.Dataset:
    with path.open("rb") as file:
        signature = file.read(4)
    # In the classic formats, the C library reads zeros past the end of a truncated file.
    if signature == b"CDF\x05":
        raise ValueError("it is in the CDF-5 format, whose length cannot be checked; use netCDF-4")
    with library_errors(_KIND):
        if signature.startswith(b"CDF"):
            check_bytes(path.stat().st_size)
            return xr.open_dataset(path.read_bytes(), engine="scipy", create_default_indexes=False)
        return xr.open_dataset(path.resolve(), engine="netcdf4", create_default_indexes=False)


def _with_time(stored: xr.Dataset, options: ReadOptions) -> xr.Dataset:
    dims = [str(dim) for dim in stored.dims]
    clocks = [d for d in dims if d == options.time or role_of(d) in ("time", "frame")]
    if not clocks:
        raise ValueError(
            f"none of its dimensions ({listed(dims)}) is time or frame; name that one with time="
        )
    clock = next((name for name in (options.time, "time") if name in clocks), clocks[0])
    if clock == "time":
        return stored
    if "time" in stored.variables and stored["time"].dims == (clock,):
        return stored.swap_dims({clock: "time"})
    return stored.rename({clock: "time"})


def _chosen(stored: xr.Dataset, wanted: str | None) -> tuple[xr.DataArray, tuple[str, ...]]:
    """The variable with the most dimensions, or all of them if each is one channel."""
    timed = {
        str(name): variable
        for name, variable in stored.data_vars.items()
        if "time" in variable.dims and variable.dtype.kind in "iuf"
    }
    names = sorted(timed, key=lambda name: (-timed[name].ndim, name not in ("trials", "position")))
    name = choose_block(names, wanted)
    if set(timed[name].dims) <= {"trial", "time"}:
        names = [name] if wanted else [n for n in timed if set(timed[n].dims) <= {"trial", "time"}]
        check_counts(timed[name].size, len(names))
        units = [standard_unit(str(timed[name].attrs.get("units", ""))) for name in names]
        with library_errors(_KIND):
            array = stored[names].to_dataarray("channel")
        return array.assign_coords(unit=("channel", units)), ()
    return timed[name], other_blocks(names, name, wanted)
