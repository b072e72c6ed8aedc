"""Arguments that commands share."""

import argparse
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bayesmotion as bm

if TYPE_CHECKING:
    import xarray as xr

READ_OPTIONS = ("channels", "rate", "time", "trial", "format", "decimal", "encoding")


def at_least(lowest: int) -> Callable[[str], int]:
    """An argument type for whole numbers from `lowest` up."""

    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < lowest:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {lowest}")
        return int(text)

    return parse


def add_file_arguments(parser: argparse.ArgumentParser) -> None:
    """What to read and where to write."""
    add = parser.add_argument
    add("files", nargs="+", metavar="FILES", help="recordings: files, folders or quoted globs")
    add("-o", "--output", type=Path, required=True, metavar="RESULT.nc", help="result to write")
    add("--figure", type=Path, metavar="FIGURE.png", help="also draw the result (PNG, PDF or SVG)")
    add = parser.add_argument_group("reading").add_argument
    add(
        "--channels",
        type=_channels,
        metavar="LIST",
        help="channels to keep, by name or position from 0, such as knee,hip or 21-23,45",
    )
    add("--rate", type=float, metavar="HZ", help="frames per second, in place of the files' own")
    add("--time", metavar="COLUMN", help="the column of time stamps, if its name does not say so")
    add(
        "--trial",
        action="append",
        metavar="COLUMN",
        help="a column that tells a long table's trials apart (may be repeated)",
    )
    add("--format", metavar="NAME", help="the files' format, if their suffix does not say so")
    add("--decimal", choices=(".", ","), metavar="MARK", help="decimal mark, if it is ambiguous")
    add("--encoding", metavar="NAME", help="encoding of text files (default: UTF-8)")


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """The seed and the progress bar."""
    add = parser.add_argument
    add("--seed", type=at_least(0), default=0, metavar="N", help="random seed (default: 0)")
    add("-q", "--quiet", action="store_true", help="show no progress bar")


def read_trials(arguments: argparse.Namespace) -> "xr.DataArray":
    """The trials that `add_file_arguments` names."""
    return bm.read(arguments.files, **given(arguments, READ_OPTIONS))


def given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """The options among `names` that the user set. The others keep the library's defaults."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def describe_files(arguments: argparse.Namespace) -> str:
    """The input, for a message about all of it."""
    first, *others = arguments.files
    return f"{first} and {len(others)} more" if others else first


def _channels(text: str) -> list[str | int]:
    channels: list[str | int] = []
    for item in map(str.strip, text.split(",")):
        if not (span := re.fullmatch(r"(\d{1,6})(?:-(\d{1,6}))?", item)):
            channels.append(item)
        elif positions := range(int(span[1]), int(span[2] or span[1]) + 1):
            channels.extend(positions)
        else:
            raise argparse.ArgumentTypeError(f"the range {item} runs backwards")
    return channels
