"""One module for each file format, and the table that chooses among them.

A reader takes a path, or a text file's lines, and the `ReadOptions`, and returns that file's
recordings. It raises `ValueError` with the cause alone: `read` adds the file's name.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bayesmotion.io.formats import (
    delsys,
    motive,
    nexus,
    opensim,
    pose_trackers,
    qualisys,
    trc,
    visual3d,
    xsens,
)
from bayesmotion.io.formats.acclaim import read_amc
from bayesmotion.io.formats.arrays import read_numpy
from bayesmotion.io.formats.bvh import read_bvh
from bayesmotion.io.formats.c3d import read_c3d
from bayesmotion.io.formats.common import ReadOptions
from bayesmotion.io.formats.delimited import read_delimited
from bayesmotion.io.formats.excel import read_workbook
from bayesmotion.io.formats.matlab import read_matlab
from bayesmotion.io.formats.netcdf import read_netcdf
from bayesmotion.io.formats.parquet import read_parquet
from bayesmotion.io.formats.table import read_table
from bayesmotion.io.text.lines import Lines, read_lines
from bayesmotion.trials.recording import Recording

type Reader[Source] = Callable[[Source, ReadOptions], list[Recording]]

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".tab")


@dataclass(frozen=True)
class Format:
    """A reader, the suffixes of the files that it is for, and whether they may be gzipped."""

    read: Reader[Path]
    suffixes: tuple[str, ...]
    is_text: bool = True
    has_blocks: bool = False


def _of_lines(reader: Reader[Lines]) -> Reader[Path]:
    return lambda path, options: reader(read_lines(path, options.encoding), options)


FORMATS = {
    "table": Format(_of_lines(read_table), _TABLE_SUFFIXES, has_blocks=True),
    "delimited": Format(_of_lines(read_delimited), _TABLE_SUFFIXES),
    "nexus": Format(_of_lines(nexus.read_nexus), _TABLE_SUFFIXES, has_blocks=True),
    "qualisys": Format(_of_lines(qualisys.read_qualisys), _TABLE_SUFFIXES),
    "visual3d": Format(_of_lines(visual3d.read_visual3d), _TABLE_SUFFIXES, has_blocks=True),
    "motive": Format(_of_lines(motive.read_motive), _TABLE_SUFFIXES, has_blocks=True),
    "deeplabcut": Format(_of_lines(pose_trackers.read_deeplabcut), _TABLE_SUFFIXES),
    "delsys": Format(_of_lines(delsys.read_delsys), _TABLE_SUFFIXES, has_blocks=True),
    "xsens": Format(_of_lines(xsens.read_xsens), _TABLE_SUFFIXES),
    "opensim": Format(opensim.read_opensim, (".mot", ".sto")),
    "trc": Format(_of_lines(trc.read_trc), (".trc",)),
    "bvh": Format(_of_lines(read_bvh), (".bvh",)),
    "amc": Format(read_amc, (".amc",)),
    "c3d": Format(read_c3d, (".c3d",), is_text=False, has_blocks=True),
    "excel": Format(read_workbook, (".xlsx", ".xlsm", ".xls"), is_text=False, has_blocks=True),
    "numpy": Format(read_numpy, (".npy", ".npz"), is_text=False, has_blocks=True),
    "matlab": Format(read_matlab, (".mat",), is_text=False, has_blocks=True),
    "hdf5": Format(pose_trackers.read_hdf5, (".h5", ".hdf5"), is_text=False),
    "parquet": Format(read_parquet, (".parquet", ".pq"), is_text=False),
    "netcdf": Format(read_netcdf, (".nc", ".nc4"), is_text=False, has_blocks=True),
}


def suffix_of(path: Path) -> str:
    """A file's suffix in lower case, beneath any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def format_of(path: Path) -> Format | None:
    """The format that a file's suffix stands for."""
    suffix = suffix_of(path)
    return next((entry for entry in FORMATS.values() if suffix in entry.suffixes), None)


def read_file(path: Path, format: str | None, options: ReadOptions) -> list[Recording]:
    """A file's recordings, in the format that is named or else that of its suffix."""
    chosen = FORMATS[format] if format else format_of(path)
    if chosen is None and suffix_of(path) == ".asf":
        raise ValueError(
            "it is a skeleton with no motion; read its AMC files, which bring it along"
        )
    if chosen is None:
        raise ValueError(
            "its suffix is not that of a known format; if it is one of "
            f"{', '.join(FORMATS)}, say which with format="
        )
    if options.block is not None and not chosen.has_blocks:
        raise ValueError("its format has a single block, so block= does not apply")
    if not chosen.is_text and path.suffix.lower() == ".gz":
        raise ValueError("only text files are read gzipped; unpack it first")
    if not chosen.is_text and not path.stat().st_size:
        raise ValueError("the file is empty")
    return chosen.read(path, options)
