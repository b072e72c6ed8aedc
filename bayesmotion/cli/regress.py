"""Estimate how factors and covariates change a movement."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

import bayesmotion as bm
from bayesmotion.cli.analysis import analyse_files
from bayesmotion.cli.arguments import (
    READ_OPTIONS,
    add_file_arguments,
    add_run_arguments,
    add_subject_argument,
    at_least,
    given,
    read_trials,
)
from bayesmotion.io.replacing import earlier_output

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

_OPTIONS = (
    "formula",
    "align",
    "cyclic",
    "n_phases",
    "bands",
    "smallest_effect",
    "ci_prob",
    "subject",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_file_arguments(parser, needs_output=False)
    add = parser.add_argument
    add(
        "--formula",
        required=True,
        metavar="TEXT",
        help="of the trials' labels, such as 'group * load + (1 | subject)'. If the file is a "
        "result of the strategies command, 'strategy' is what that found",
    )
    add("--align", action="store_true", help="register the trials, and report effects on timing")
    add("--cyclic", action="store_true", help="the movement ends where it began")
    add("--n-phases", type=at_least(2), metavar="N", help="to resample the trials to")
    add("--bands", choices=("all", "channel"), help="what a band holds (default: all channels)")
    add("--smallest-effect", type=float, metavar="SIZE", help="of interest, in the data's units")
    add("--ci-prob", type=float, metavar="P", help="the probability of intervals and bands")
    add_subject_argument(parser)
    add_run_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    """Read, fit, save and summarise."""
    analyse_files(arguments, bm.regress, given(arguments, _OPTIONS), draw, read=_read)


def _read(files: list[str], arguments: argparse.Namespace) -> "xr.DataArray | xr.DataTree":
    """The trials, or a saved result of `find_strategies` if the formula asks for its strategies."""
    path = Path(files[0]).expanduser()
    wanted = re.search(r"\bstrategy\b", arguments.formula) and not files[1:]
    earlier = earlier_output(path) if wanted and path.is_file() else None
    if earlier and earlier.kind == "result":
        saved = bm.load(path)
        if saved.attrs["kind"] == "strategies":
            if options := given(arguments, READ_OPTIONS):
                flag = f"--{next(iter(options))}"
                raise ValueError(f"{files[0]}: {flag} is for recordings, not for found strategies")
            return saved
    return read_trials(files, arguments)


def draw(fit: "xr.DataTree") -> "Figure":
    """The first term's effect."""
    return bm.plot_effect_curves(fit)[0].get_figure(root=True)
