"""One module for each file format, and the table that chooses among them.

A reader takes a path, or a text file's lines, and the `ReadOptions`, and returns that file's
recordings. It raises `ValueError` with the cause alone: `read` adds the file's name.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from bayesmotion.io.fixed_table import HEAD
from bayesmotion.io.formats import nexus, opensim, qualisys, trc, visual3d
from bayesmotion.io.formats.acclaim import read_amc
from bayesmotion.io.formats.bvh import read_bvh
from bayesmotion.io.formats.c3d import read_c3d
from bayesmotion.io.formats.delimited import read_delimited
from bayesmotion.io.formats.excel import sheet_lines
from bayesmotion.io.formats.matlab import read_matlab
from bayesmotion.io.formats.netcdf import read_netcdf
from bayesmotion.io.formats.npy import read_numpy
from bayesmotion.io.options import ReadOptions
from bayesmotion.io.text import read_lines
from bayesmotion.trials.names import listed
from bayesmotion.trials.recording import Recording

type Reader[Source] = Callable[[Source, ReadOptions], list[Recording]]

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".tab")
_NUMERIC_CELL = re.compile(r"(^|\t)-?\d[\d.,]*(e[-+]?\d+)?(\t|$)")


@dataclass(frozen=True)
class Format:
    """A reader, the suffixes of the files that it is for, and whether they may be gzipped."""

    read: Reader[Path]
    suffixes: tuple[str, ...]
    is_text: bool = True
    has_blocks: bool = False


def _of_lines(reader: Reader[list[str]]) -> Reader[Path]:
    return lambda path, options: reader(read_lines(path, options.encoding), options)


def _read_table(lines: list[str], options: ReadOptions) -> list[Recording]:
    """A table, or one of the exports that share its suffixes and are known by their first lines."""
    head = [line[:200] for line in lines[:HEAD]]
    if nexus.is_nexus(head):
        return nexus.read_nexus(lines, options)
    if visual3d.is_visual3d(head):
        return visual3d.read_visual3d(lines, options)
    if options.block is not None:
        raise ValueError("it is a single table, so block= does not apply")
    if any(map(qualisys.SIGNATURE.match, head)):
        return qualisys.read_qualisys(lines, options)
    if any(map(trc.SIGNATURE.match, head)):
        return trc.read_trc(lines, options)
    return read_delimited(lines, options)


def _read_workbook(path: Path, options: ReadOptions) -> list[Recording]:
    """The trials of every sheet that has rows of numbers."""
    sheets = sheet_lines(path, options.block)
    tables = [
        n for n, rows in sheets.items() if sum(map(bool, map(_NUMERIC_CELL.search, rows))) > 1
    ]
    tables = tables or list(sheets)[:1]
    others = [name for name in sheets if name not in tables]
    notes = (f"Sheets without rows of numbers were passed over: {listed(others)}.",) * bool(others)
    recordings: list[Recording] = []
    for name in tables:
        try:
            found = _read_table(sheets[name], replace(options, block=None))
            if recordings and _channel_set(found[0]) != _channel_set(recordings[0]):
                raise ValueError(f"its channels differ from those of {tables[0]!r}")
        except ValueError as error:
            advice = f" (to read one of {listed(tables)}, use block=)" * (len(tables) > 1)
            raise ValueError(f"sheet {name!r}: {error}{advice}") from None
        label = {"sheet": name} if len(tables) > 1 else {}
        recordings += [
            replace(r, metadata=label | r.metadata, notes=r.notes + notes) for r in found
        ]
    return recordings


def _channel_set(recording: Recording) -> set[str]:
    return {name.casefold() for name in recording.names}


FORMATS = {
    "table": Format(_of_lines(_read_table), TABLE_SUFFIXES, has_blocks=True),
    "delimited": Format(_of_lines(read_delimited), TABLE_SUFFIXES),
    "nexus": Format(_of_lines(nexus.read_nexus), TABLE_SUFFIXES, has_blocks=True),
    "qualisys": Format(_of_lines(qualisys.read_qualisys), TABLE_SUFFIXES),
    "visual3d": Format(_of_lines(visual3d.read_visual3d), TABLE_SUFFIXES, has_blocks=True),
    "opensim": Format(opensim.read_opensim, (".mot", ".sto")),
    "trc": Format(_of_lines(trc.read_trc), (".trc",)),
    "bvh": Format(_of_lines(read_bvh), (".bvh",)),
    "amc": Format(read_amc, (".amc",)),
    "c3d": Format(read_c3d, (".c3d",), is_text=False, has_blocks=True),
    "excel": Format(_read_workbook, (".xlsx", ".xlsm", ".xls"), is_text=False, has_blocks=True),
    "numpy": Format(read_numpy, (".npy", ".npz"), is_text=False, has_blocks=True),
    "matlab": Format(read_matlab, (".mat",), is_text=False, has_blocks=True),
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
