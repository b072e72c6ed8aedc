"""NumPy's files of one array (NPY) or several (NPZ). Nothing is unpickled."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from bayesmotion.io.formats.arrays import array_recordings
from bayesmotion.io.formats.binary import check_archive, library_errors
from bayesmotion.io.formats.options import ReadOptions
from bayesmotion.io.limits import check_bytes
from bayesmotion.trials.recording import Recording

_KIND = "a NumPy file"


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
