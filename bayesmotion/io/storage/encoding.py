"""A translation of a Dataset into what netCDF can hold, and back.

Each variable is written in the nearest plain form, which any netCDF reader can use. Whatever that
form loses (a dtype, a missing text, a name that netCDF forbids) goes into one JSON attribute, from
which `decode_dataset` restores it. Only the types listed here are ever constructed on loading.
Paths, bytes, and pandas' intervals and periods are saved as their text, and stay text.
"""

import datetime
import json
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.io.replacing import storable_name

NOTES = "bayesmotion_encoding"

# netCDF and xarray would act on these attributes instead of storing them.
_RESERVED = frozenset(
    {"add_offset", "bounds", "calendar", "coordinates", "dtype", "missing_value", "scale_factor"}
    | {"CLASS", "DIMENSION_LIST", "NAME", "REFERENCE_LIST", NOTES}
)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")

_REVIVERS: dict[str, Callable[[Any], Any]] = {
    "NA": lambda _: pd.NA,
    "NaT": lambda _: pd.NaT,
    "timestamp": pd.Timestamp,
    "timedelta": pd.Timedelta,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "tuple": lambda items: tuple(map(_from_json, items)),
    "dict": lambda pairs: {_from_json(key): _from_json(value) for key, value in pairs},
    "array": lambda parts: np.array(_from_json(parts[0]), dtype=parts[1]),
    # Only files of format 1 hold these four, which are now saved as text.
    "path": Path,
    "bytes": bytes.fromhex,
    "interval": lambda parts: pd.Interval(*_from_json(parts)),
    "period": lambda parts: pd.Period(*parts),
}


def storable_names(names: Iterable[Hashable]) -> dict[Hashable, str]:
    """Map each name to a distinct one that netCDF accepts; acceptable names stay as they are."""
    stored = {name: storable_name(name) for name in names}
    taken = {name for name, plain in stored.items() if name == plain}
    for name, plain in stored.items():
        if name != plain:
            while plain in taken:
                plain += "_"
            taken.add(plain)
            stored[name] = plain
    return stored


def encode_dataset(
    dataset: xr.Dataset, names: Mapping[Hashable, str], children: Iterable[str]
) -> xr.Dataset:
    """Translate one group, given the stored form of its own names and of its children's."""
    levels: list[Any] = [
        [dim, list(index.names)]
        for dim, index in dataset.indexes.items()
        if isinstance(index, pd.MultiIndex) and dim in dataset.dims
    ]
    flat = dataset.reset_index([dim for dim, _ in levels])
    variables = {}
    for name, variable in flat.variables.items():
        try:
            variables[names[name]] = _encode_variable(variable, names)
        except TypeError as error:
            raise TypeError(f"variable {name!r}: {error}") from None
    used = [*flat.variables, *flat.dims, *children]
    notes = {
        "names": {names[name]: _to_json(name) for name in used if names[name] != name},
        "levels": _to_json(levels),
    }
    coords = {names[name]: variables.pop(names[name]) for name in flat.coords}
    return xr.Dataset(variables, coords, _encode_attrs(dataset.attrs, notes))


def decode_dataset(stored: xr.Dataset) -> tuple[xr.Dataset, dict[Hashable, Any]]:
    """Undo `encode_dataset`. Also returns the original of each name that was changed."""
    attrs, notes = _decode_attrs(stored.attrs)
    names = {plain: _from_json(name) for plain, name in notes.get("names", {}).items()}
    variables = {
        names.get(name, name): _decode_variable(variable, names)
        for name, variable in stored.variables.items()
    }
    coords = {name: variables.pop(name) for name in (names.get(n, n) for n in stored.coords)}
    dataset = xr.Dataset(variables, coords, attrs)
    for dim, levels in _from_json(notes.get("levels", [])):
        index = pd.MultiIndex.from_arrays([coords[name].data for name in levels], names=levels)
        dataset = dataset.drop_vars(levels).assign_coords(
            xr.Coordinates.from_pandas_multiindex(index, dim)
        )
    return dataset, names


def _is_plain_text(value: object) -> bool:
    return isinstance(value, str) and not _UNSTORABLE.search(value)


def _encode_variable(variable: xr.Variable, names: Mapping[Hashable, str]) -> xr.Variable:
    dtype = variable.dtype
    notes: dict[str, Any] = {}
    if isinstance(dtype, np.dtype):
        values = variable.to_numpy()
        if dtype.kind in "OUmM" or dtype == np.float16:
            notes["dtype"] = dtype.str
    else:
        values = np.asarray(variable.data, dtype=object)
        if isinstance(dtype, pd.CategoricalDtype):
            notes["categories"] = [_to_json(list(dtype.categories)), dtype.ordered]
        elif not isinstance(dtype, pd.IntervalDtype | pd.PeriodDtype):
            notes["pandas_dtype"] = str(dtype)

    if values.dtype.kind in "OUST" or (values.dtype.kind in "mM" and np.isnat(values).all()):
        cells = list(values.flat)
        notes["cells"] = {i: _to_json(v) for i, v in enumerate(cells) if not _is_plain_text(v)}
        values = np.array([_as_text(cell) for cell in cells], dtype=str).reshape(values.shape)
    elif values.dtype == np.float16:
        values = values.astype(np.float32)
    elif values.dtype.kind not in "biufmM":
        raise TypeError(f"values of type {dtype} cannot be stored")
    dims = [names[dim] for dim in variable.dims]
    return xr.Variable(dims, values, _encode_attrs(variable.attrs, notes))


def _as_text(cell: object) -> str:
    cell = cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell
    return "" if pd.isna(cell) is True else _UNSTORABLE.sub("\ufffd", str(cell))


def _decode_variable(stored: xr.Variable, names: Mapping[Hashable, Any]) -> xr.Variable:
    attrs, notes = _decode_attrs(stored.attrs)
    values: Any = stored.to_numpy()
    if "cells" in notes:
        values = values.astype(object)
        for position, cell in notes["cells"].items():
            values[np.unravel_index(int(position), values.shape)] = _from_json(cell)
    if "categories" in notes:
        categories, ordered = notes["categories"]
        values = pd.Categorical(values, _from_json(categories), ordered)
    elif "pandas_dtype" in notes:
        values = pd.Index(pd.array(values, dtype=notes["pandas_dtype"]))
    elif "dtype" in notes:
        dtype = np.dtype(notes["dtype"])
        all_missing = "cells" in notes and dtype.kind in "mM"
        values = np.full(values.shape, "NaT", dtype) if all_missing else values.astype(dtype)
    return xr.Variable([names.get(dim, dim) for dim in stored.dims], values, attrs)


def _is_plain_attribute(name: Hashable, value: object) -> bool:
    if name != storable_name(name) or name in _RESERVED or str(name).startswith("_"):
        return False
    if isinstance(value, str):
        return _is_plain_text(value) and not (name == "units" and "since" in value)
    if isinstance(value, int):
        return not isinstance(value, bool) and abs(value) < 2**63
    return isinstance(value, float | np.integer | np.float32)


def _encode_attrs(attrs: Mapping[Any, Any], notes: Mapping[str, Any]) -> dict[Any, Any]:
    plain = {name: value for name, value in attrs.items() if _is_plain_attribute(name, value)}
    rest = {name: value for name, value in attrs.items() if name not in plain}
    needed = {key: note for key, note in notes.items() if note}
    if rest:
        needed["attrs"] = _to_json(rest)
    return plain | ({NOTES: json.dumps(needed)} if needed else {})


def _decode_attrs(stored: Mapping[Any, Any]) -> tuple[dict[Any, Any], dict[str, Any]]:
    attrs = {k: v.item() if isinstance(v, np.generic) else v for k, v in stored.items()}
    notes = json.loads(attrs.pop(NOTES, "{}"))
    return attrs | _from_json(notes.get("attrs", {"dict": []})), notes


def _to_json(value: Any) -> Any:
    """Express a value in JSON, as ``{kind: parts}`` where JSON has no type for it."""
    match value:
        case np.datetime64():
            return _to_json(pd.Timestamp(value))
        case np.timedelta64():
            return _to_json(pd.Timedelta(value))
        case np.generic() if not isinstance(value, np.longdouble):
            return _to_json(value.item())
        case None | bool() | int() | float() | str():
            return value
        case _ if value is pd.NA or value is pd.NaT:
            return {"NA" if value is pd.NA else "NaT": None}
        case list():
            return [_to_json(item) for item in value]
        case tuple():
            return {"tuple": _to_json(list(value))}
        case Mapping():
            return {"dict": [[_to_json(key), _to_json(item)] for key, item in value.items()]}
        case np.ndarray():
            items = value.astype(str) if value.dtype.kind == "M" else value
            return {"array": [_to_json(items.tolist()), value.dtype.str]}
        case datetime.datetime():
            return {"timestamp": value.isoformat()}
        case datetime.date():
            return {"date": value.isoformat()}
        case datetime.time():
            return {"time": value.isoformat()}
        case datetime.timedelta():
            return {"timedelta": str(pd.Timedelta(value))}
        case pd.Interval() | pd.Period() | PurePath() | bytes():
            return _as_text(value)
    raise TypeError(f"a {type(value).__name__} cannot be stored without pickling")


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_from_json(item) for item in value]
    if isinstance(value, dict):
        ((kind, parts),) = value.items()
        return _REVIVERS[kind](parts)
    return value
