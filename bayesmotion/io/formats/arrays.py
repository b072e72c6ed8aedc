"""NumPy's files, and the arrays in a NumPy or MATLAB file as trials. Nothing is unpickled."""

import math
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
from numpy.lib import format as npy

from bayesmotion.io.formats.common import (
    ReadOptions,
    check_archive,
    choose_block,
    distinct,
    library_errors,
)
from bayesmotion.io.limits import check_bytes, check_counts
from bayesmotion.trials.container import DIMS
from bayesmotion.trials.names import listed, numbered_channels, role_of
from bayesmotion.trials.recording import Recording
from bayesmotion.trials.tables import split_table

_KIND = "a NumPy file"
type Variables = dict[str, list[np.ndarray]]  # an array for each element of a cell or struct array

_RATE = re.compile(r"((sampl(e|ing)|frame)_?)?(rate|freq(uency)?)|fs|fps")
_NAMES = re.compile(r"(channel|column|col)_?(s|names|labels)|names|labels")


def read_numpy(path: Path, options: ReadOptions) -> list[Recording]:
    """The trials in a file's arrays."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            variables = {"array": [_array(file, path.stat().st_size)]}
            return array_recordings(variables, options)
    check_archive(path, _KIND)
    variables = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            with library_errors(_KIND):
                stream = archive.open(member)
            variables[member.filename.removesuffix(".npy")] = [_array(stream, member.file_size)]
    return array_recordings(variables, options)


def _array(file: IO[bytes], size: int) -> np.ndarray:
    with library_errors(_KIND):
        file.seek(0)
        first = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise ValueError(
            "it holds pickled Python objects, which are never loaded; save plain arrays, as with "
            "numpy.savez(path, *trials)"
        )
    claimed = math.prod(shape) * max(dtype.itemsize, 1)
    check_bytes(claimed)
    if claimed > size - file.tell():
        raise ValueError(f"its header claims an array of {shape}, so the file is truncated")
    with library_errors(_KIND):
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def array_recordings(variables: Variables, options: ReadOptions) -> list[Recording]:
    """The trials among a file's variables, with the names, times and rate that lie beside them."""
    numeric = {
        name: arrays
        for name, arrays in variables.items()
        if all(a.dtype.kind in "iuf" or a.dtype.names for a in arrays) and arrays[0].size > 1
    }
    clocks = {n: a for n, a in numeric.items() if role_of(_leaf(n)) in ("time", "frame")}
    measured = {name: arrays for name, arrays in numeric.items() if name not in clocks}
    if not measured:
        raise ValueError(
            f"it holds no array of real numbers, only {listed(variables) or 'nothing'}"
        )
    matrices = [name for name, a in measured.items() if a[0].ndim > 1 or a[0].dtype.names]
    if options.block is not None or len(measured) == 1:
        chosen = [choose_block(measured, options.block)]
        arrays = measured[chosen[0]]
    elif not matrices and len({tuple(a.size for a in v) for v in measured.values()}) == 1:
        chosen = list(measured)  # a vector for each channel
        columns = zip(*measured.values(), strict=True)
        arrays = [np.rec.fromarrays(c, names=distinct(map(_leaf, chosen))[0]) for c in columns]
    elif len({re.sub(r"\d+", "", name) for name in matrices}) == 1:  # one, or trial1, trial2, ...
        chosen = sorted(matrices, key=lambda name: [int(n) for n in re.findall(r"\d+", name)])
        arrays = [array for name in chosen for array in measured[name]]
    else:
        shapes = [f"{name} {found[0].shape}" for name, found in measured.items()]
        raise ValueError(f"it holds several arrays: {listed(shapes)}; choose one with block=")

    names = [str(n).strip() for a in _companion(variables, _NAMES, "U") for n in a.flat]
    rates = _companion(variables, _RATE, "iuf")
    recordings = []
    for i, array in enumerate(arrays):
        times = {_leaf(name): found[i % len(found)] for name, found in clocks.items()}
        rate = rates[i % len(rates)] if len(rates) in (1, len(arrays)) else np.array([])
        for recording in _recordings(array, names, times, options):
            if rate.size == 1 and np.isnan(recording.rate) and 0 < rate.item() < np.inf:
                recording = replace(recording, rate=float(rate.item()))
            if len(arrays) == len(chosen) > 1:
                recording = replace(recording, metadata={"variable": chosen[i]})
            recordings.append(recording)
    if options.block is None and (others := [name for name in measured if name not in chosen]):
        note = f"Read {listed(chosen)}, and left out {listed(others)}."
        return [r.noted(note) for r in recordings]
    return recordings


def _leaf(name: str) -> str:
    return name.rpartition(".")[2]


def _companion(variables: Variables, pattern: re.Pattern[str], kinds: str) -> list[np.ndarray]:
    for name, arrays in variables.items():
        if pattern.fullmatch(_leaf(name).lower()) and all(a.dtype.kind in kinds for a in arrays):
            return arrays
    return []


def _recordings(
    array: np.ndarray, names: list[str], times: dict[str, np.ndarray], options: ReadOptions
) -> list[Recording]:
    def from_table(table: pd.DataFrame, **keys: Any) -> list[Recording]:
        stamps = {n: t for n, t in times.items() if t.shape == (len(table),) and n not in table}
        return split_table(table.assign(**stamps), time=options.time, **keys)

    if array.dtype.names:
        check_counts(array.size, len(array.dtype.names))
        table = pd.DataFrame(array.ravel())
        return from_table(table, trial=options.trial, channels=options.channels)
    stacked = _as_trial_time_channel(array, options.dims, len(names))
    n_channels = stacked.shape[2]
    named = len(names) == n_channels
    headings, notes = distinct(names if named else numbered_channels(n_channels))
    if array.ndim == 3 and not options.dims:
        taken = f"The shape {array.shape} was taken as (trial, time, channel)"
        notes += (f"{taken}; dims= says otherwise.",)
    is_padded = array.ndim == 3 or "trial" in options.dims
    recordings = []
    for values in np.array(stacked, dtype=float):
        recording = Recording(values)
        if named or times:
            (recording,) = from_table(
                pd.DataFrame(values, columns=headings), trial=(), channels=headings
            )
        recording = replace(recording, channels=recording.channels if named else None, notes=notes)
        recordings.append(recording.unpadded() if is_padded else recording)
    return recordings


def _as_trial_time_channel(array: np.ndarray, given: tuple[str, ...], n_names: int) -> np.ndarray:
    dims = given or {1: DIMS[1:2], 2: DIMS[1:]}.get(array.ndim, DIMS)
    if len(dims) != array.ndim:
        raise ValueError(
            f"its array has the shape {array.shape}, which is not ({', '.join(dims)}); "
            "reshape it, or name its axes with dims="
        )
    absent = [dim for dim in DIMS if dim not in dims]
    order = [[*dims, *absent].index(dim) for dim in DIMS]
    stacked = array.reshape(array.shape + (1,) * len(absent)).transpose(order)
    n_trials, n_frames, n_channels = np.shape(stacked)
    if not given and array.ndim == 2 and n_channels > n_frames and n_names != n_channels:
        raise ValueError(
            f"its array has the shape {array.shape}, with more channels than frames; say which it "
            "is with dims='channel,time' or dims='time,channel'"
        )
    check_counts(n_trials * n_frames, n_channels)
    return stacked
