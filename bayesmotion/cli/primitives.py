"""Find which kind of movement primitives fits recorded trials, and how many there are."""

import argparse
from typing import TYPE_CHECKING

import bayesmotion as bm
from bayesmotion.cli.analysis import analyse_files
from bayesmotion.cli.arguments import (
    add_file_arguments,
    add_run_arguments,
    add_subject_argument,
    at_least,
    comma_list,
    given,
    names_and_ranges,
)

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

MODEL_OPTIONS = ("families", "orders", "smoothness", "noise", "folds", "subject")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_file_arguments(parser)
    add = parser.add_argument
    add(
        "--families",
        type=comma_list,
        metavar="LIST",
        help="families to compare (default: ppca,ica,sim,amm); for EMG also nmf, temporal_nmf, "
        "time_varying and space_by_time",
    )
    add("--orders", type=_orders, metavar="LIST", help="such as 2-6 or 3,5 (default: 1-8)")
    add(
        "--smoothness",
        type=_numbers,
        metavar="LIST",
        help="cutoffs to compare, in cycles a trial (default: inferred)",
    )
    add("--noise", choices=("signal_dependent", "constant"), help="(default: signal_dependent)")
    add("--folds", type=at_least(2), metavar="N", help="also cross-validate, with N folds")
    add_subject_argument(parser)
    add_run_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    """Read, compare, save and summarise."""
    analyse_files(arguments, bm.select_model, given(arguments, MODEL_OPTIONS), draw)


def draw(selection: "xr.DataTree") -> "Figure":
    """Draw the evidence beside the best model's sources."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 6), layout="constrained")
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(2, 3))[0]
    bm.plot_criteria(selection, ax=left.subplots())
    bm.plot_sources(selection, axes=right)
    return figure


def _orders(text: str) -> list[str | int]:
    orders = names_and_ranges(text)
    if not all(isinstance(order, int) and 0 <= order < 1000 for order in orders):
        raise argparse.ArgumentTypeError(f"{text!r} is not an order or a range such as 2-6")
    return orders


def _numbers(text: str) -> list[float]:
    try:
        return [float(item) for item in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers such as 3,6") from None
