"""One module for each file format, and the table that chooses among them.

A reader takes a path and the `ReadOptions`, and returns that file's recordings. It raises
`ValueError` with the cause alone: `read` adds the file's name.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bayesmotion.io.formats.acclaim import read_amc
from bayesmotion.io.formats.delimited import read_delimited
from bayesmotion.io.formats.opensim import read_opensim
from bayesmotion.io.options import ReadOptions
from bayesmotion.trials.tables import Recording


@dataclass(frozen=True)
class Format:
    """A reader, and the suffixes of the files that it is for."""

    read: Callable[[Path, ReadOptions], list[Recording]]
    suffixes: tuple[str, ...]


FORMATS = {
    "delimited": Format(read_delimited, (".csv", ".tsv", ".txt", ".dat", ".tab")),
    "opensim": Format(read_opensim, (".mot", ".sto")),
    "amc": Format(read_amc, (".amc",)),
}


def format_of(path: Path) -> Format | None:
    """The format that a file's suffix stands for, in any letter case and beneath any `.gz`."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return next((entry for entry in FORMATS.values() if suffix in entry.suffixes), None)


def known_suffixes() -> str:
    """All suffixes, for a message."""
    return ", ".join(suffix for entry in FORMATS.values() for suffix in entry.suffixes)
