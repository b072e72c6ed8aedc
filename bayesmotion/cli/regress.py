"""Estimate how factors and covariates change a movement."""

import argparse
from typing import TYPE_CHECKING

import bayesmotion as bm
from bayesmotion.cli.analysis import analyse_files
from bayesmotion.cli.arguments import (
    add_file_arguments,
    add_run_arguments,
    add_subject_argument,
    at_least,
    given,
)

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
        help="of the trials' labels, such as 'group * load + (1 | subject)'",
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
    analyse_files(arguments, bm.regress, given(arguments, _OPTIONS), draw)


def draw(fit: "xr.DataTree") -> "Figure":
    """The first term's effect."""
    return bm.plot_effect_curves(fit)[0].get_figure(root=True)
