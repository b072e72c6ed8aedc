"""MATLAB's MAT files of versions 6, 7 and 7.3, with their cells and structs."""

import math
import struct
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bayesmotion.io.formats.arrays import Variables, array_recordings
from bayesmotion.io.formats.common import ReadOptions, library_errors
from bayesmotion.io.limits import check_bytes
from bayesmotion.trials.recording import Recording

_KIND = "a MAT file"
_HEADER = 128
_MATRIX, _COMPRESSED = 14, 15
_PLAIN = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}  # the types of numbers and of text
_CELL, _STRUCT, _OBJECT, _TEXT, _SPARSE, _FUNCTION, _OPAQUE = 1, 2, 3, 4, 5, 16, 17
_COMPLEX = 0x800
_MAX_DEPTH = 50
_OBJECT_ADVICE = "(a table or object; save it with writetable or table2array)"


def read_matlab(path: Path, options: ReadOptions) -> list[Recording]:
    """The trials in a file's variables."""
    return array_recordings(matlab_variables(path), options)


def matlab_variables(path: Path) -> Variables:
    """A file's arrays by name, such as `trials.angles` for that field of each of `trials`."""
    from scipy.io import loadmat

    check_bytes(path.stat().st_size)
    with path.open("rb") as file:
        is_hdf5 = file.read(_HEADER)[-4:] in (b"\0\2IM", b"\2\0MI")
    if is_hdf5:
        contents = _read_version_73(path)
    else:
        _check_structure(path.read_bytes())
        with library_errors(_KIND):
            contents = loadmat(path, appendmat=False, simplify_cells=True)
    variables = defaultdict(list)
    for name, value in contents.items():
        for key, array in () if name.startswith("__") else _flattened(name, value):
            variables[key].append(array)
    return dict(variables)


def _read_version_73(path: Path) -> dict[str, Any]:
    import h5py
    from pymatreader import read_mat

    items: list[Any] = []
    with library_errors(_KIND), h5py.File(path, "r") as file:
        file.visititems(lambda _, item: items.append(item))
        size = sum(item.nbytes for item in items if isinstance(item, h5py.Dataset))
        objects = [name for name in file if "MATLAB_object_decode" in file[name].attrs]
        names = [name for name in file if name not in objects and not name.startswith("#")]
        within = {
            item.name.rpartition("/")[2] for item in items if "MATLAB_object_decode" in item.attrs
        }
    check_bytes(size)
    with library_errors(_KIND), warnings.catch_warnings(action="ignore"):
        contents = read_mat(path, names, ignore_fields=list(within)) if names else {}
    return _by_name(contents) | {f"{name} {_OBJECT_ADVICE}": "" for name in objects}


def _by_name(value: Any) -> Any:
    """Structs with their fields in alphabetical order, since the library's order varies by run."""
    if isinstance(value, dict):
        return {name: _by_name(value[name]) for name in sorted(value)}
    return [_by_name(item) for item in value] if isinstance(value, list) else value


def _flattened(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    kind = type(value).__name__
    if kind == "MatlabOpaque":
        yield f"{name} {_OBJECT_ADVICE}", np.array("")
    elif isinstance(value, dict) or kind == "mat_struct":
        for field, item in (value if isinstance(value, dict) else vars(value)).items():
            yield from () if field.startswith("_") else _flattened(f"{name}.{field}", item)
    elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        for item in value if isinstance(value, list) else value.flat:
            yield from _flattened(name, item)
    else:
        yield name, np.asarray(value)


def _check_structure(data: bytes) -> None:
    """Walk the file's elements, since SciPy's compiled reader trusts their types and sizes."""
    order = {b"IM": "<", b"MI": ">"}.get(data[_HEADER - 2 : _HEADER])
    if order is None or 0 in data[:4]:
        raise ValueError("it is truncated, or not a MAT file of version 6 or later")
    total = 0
    for kind, body in _elements(memoryview(data)[_HEADER:], order):
        inner = [(kind, body)]
        if kind == _COMPRESSED:
            with library_errors(_KIND):
                size = struct.unpack(order + "II", zlib.decompressobj().decompress(body, 8))[1]
            check_bytes(total := total + size)
            with library_errors(_KIND):
                inflated = zlib.decompressobj().decompress(body, size + 16)
            inner = list(_elements(memoryview(inflated), order))
        for element in inner:
            _check_matrix(*element, order, 0)


def _elements(data: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    at = 0
    while at < len(data):
        kind, size = struct.unpack(order + "II", bytes(data[at : at + 8]).ljust(8, b"\xff"))
        small = kind >> 16  # up to four bytes share the eight of their tag
        start, size, kind = (at + 4, small, kind & 0xFFFF) if small else (at + 8, size, kind)
        if start + size > len(data) or small > 4:
            raise ValueError("a variable ends early, so the file is truncated or damaged")
        yield kind, data[start : start + size]
        at = start + size + (0 if kind == _COMPRESSED else -(start + size - at) % 8)


def _check_matrix(kind: int, body: memoryview, order: str, depth: int) -> None:
    if kind == _MATRIX and not body:
        return
    parts = list(_elements(body, order)) if kind == _MATRIX and depth < _MAX_DEPTH else []
    sound = len(parts) >= 3 and len(parts[0][1]) == 8
    sound = sound and all(part in _PLAIN or part == _MATRIX for part, _ in parts)
    if sound:
        flags = struct.unpack_from(order + "I", parts[0][1])[0]
        form, kinds = flags & 0xFF, [part for part, _ in parts]
        nested, dims = kinds.count(_MATRIX), parts[1][1]
        count = math.prod(np.frombuffer(dims, order + "u4", min(len(dims) // 4, 32)).tolist())
        if form != _OPAQUE and (len(dims) < 8 or len(dims) % 4):
            sound = False
        elif form in (_CELL, _STRUCT, _OBJECT):
            sound = count <= max(nested, 1)
        elif form not in (_FUNCTION, _OPAQUE):
            expected = 4 + 2 * (form == _SPARSE) + bool(flags & _COMPLEX)
            sound = _TEXT <= form < _FUNCTION and not nested and len(parts) == expected
            sound = sound and (form == _SPARSE or count <= max(len(parts[3][1]), 1000))
    if not sound:
        raise ValueError("a variable's description does not fit its contents, so it is damaged")
    for part, content in parts:
        if part == _MATRIX:
            _check_matrix(part, content, order, depth + 1)
