"""Arguments that commands share."""

import argparse
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bayesmotion as bm

if TYPE_CHECKING:
    import xarray as xr

READ_OPTIONS = (
    *("channels", "block", "pattern", "metadata", "names", "rate", "units", "time", "trial"),
    *("dims", "skeleton", "format", "decimal", "encoding"),
)
_KEYWORD = re.compile(rf"(?<= )({'|'.join(READ_OPTIONS)})=(?:('[^']*')|(?=[\s,;.)]|$))")


def at_least(lowest: int) -> Callable[[str], int]:
    """An argument type for whole numbers from `lowest` up."""

    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < lowest:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {lowest}")
        return int(text)

    return parse


def comma_list(text: str) -> list[str]:
    """An argument type for items with commas between them."""
    return [item.strip() for item in text.split(",")]


def names_and_ranges(text: str) -> list[str | int]:
    """An argument type for a list in which `7` and `21-23` stand for whole numbers."""
    items: list[str | int] = []
    for item in comma_list(text):
        if not (span := re.fullmatch(r"(\d{1,6})(?:-(\d{1,6}))?", item)):
            items.append(item)
        elif numbers := range(int(span[1]), int(span[2] or span[1]) + 1):
            items.extend(numbers)
        else:
            raise argparse.ArgumentTypeError(f"the range {item} runs backwards")
    return items


def add_file_arguments(parser: argparse.ArgumentParser, needs_output: bool = True) -> None:
    """What to read and where to write."""
    add = parser.add_argument
    add("files", nargs="+", metavar="FILES", help="recordings: files, folders or quoted globs")
    add(
        "-o",
        "--output",
        type=Path,
        required=needs_output,
        metavar="RESULT.nc",
        help="result to write",
    )
    add("--figure", type=Path, metavar="FIGURE.png", help="also draw the result (PNG, PDF or SVG)")
    add("--report", type=Path, metavar="PAGE.html", help="also write a self-contained report")
    add = parser.add_argument_group("reading").add_argument
    add(
        "--channels",
        type=names_and_ranges,
        metavar="LIST",
        help="channels to keep, by name, joint or position from 0, such as knee,hip or 21-23,45",
    )
    add("--block", metavar="NAME", help="markers, angles, analog, or a sheet or variable to read")
    add("--pattern", metavar="TEXT", help="labels in file names, such as '{subject}_lift{take}'")
    add("--metadata", type=Path, metavar="TABLE", help="CSV or Excel file of labels for each file")
    add("--names", type=comma_list, metavar="LIST", help="names of channels, for files without any")
    add("--units", type=_units, metavar="LIST", help="the unit of all channels, or of each")
    add("--rate", type=float, metavar="HZ", help="frames per second, in place of the files' own")
    add("--time", metavar="COLUMN", help="the column of time stamps, if its name does not say so")
    add("--no-time", dest="time", action="store_const", const=False, help="each row is one frame")
    add(
        "--trial",
        action="append",
        metavar="COLUMN",
        help="a column that tells a long table's trials apart (may be repeated)",
    )
    add("--dims", metavar="LIST", help="the axes of an array, such as time,channel,trial")
    add("--skeleton", type=Path, metavar="FILE.asf", help="the skeleton of AMC files")
    add("--format", metavar="NAME", help="the files' format, if their suffix does not say so")
    add("--decimal", choices=(".", ","), metavar="MARK", help="decimal mark, if it is ambiguous")
    add("--encoding", metavar="NAME", help="if text is not UTF-8, UTF-16 or Windows-1252")


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """The seed, and what may be printed and replaced."""
    add = parser.add_argument
    add("--seed", type=at_least(0), default=0, metavar="N", help="random seed (default: 0)")
    add("-q", "--quiet", action="store_true", help="print only warnings and errors")
    add("--overwrite", action="store_true", help="replace output files whatever they hold")


def add_subject_argument(parser: argparse.ArgumentParser) -> None:
    """Which label names the people, for commands whose workflow takes `subject=`."""
    parser.add_argument(
        "--subject", metavar="LABEL", help="the label that names the people (default: subject)"
    )


def read_trials(files: list[str], arguments: argparse.Namespace) -> "xr.DataArray":
    """The trials that `add_file_arguments` names. Errors and notes speak of flags."""
    try:
        trials = bm.read(files, **given(arguments, READ_OPTIONS))
    except ValueError as error:
        raise ValueError(in_flags(str(error))) from error
    if "notes" in trials.attrs:
        trials.attrs["notes"] = in_flags(trials.attrs["notes"])
    return trials


def in_flags(message: str) -> str:
    """A message with `read`'s keywords, such as `decimal=','`, as the command line spells them."""
    message = message.replace(" time=False", " --no-time").replace(
        " overwrite=True", " --overwrite"
    )
    return _KEYWORD.sub(lambda match: f"--{match[1]} {match[2] or ''}".rstrip(), message)


def given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """The options among `names` that the user set. The others keep the library's defaults."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _units(text: str) -> str | list[str]:
    return comma_list(text) if "," in text else text
