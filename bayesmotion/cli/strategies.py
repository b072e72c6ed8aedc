"""Find the movement strategies in recorded trials."""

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

MODEL_OPTIONS = {
    "n_strategies": "the number of strategies (default: inferred)",
    "max_depth": "levels of the motion tree (default: the evidence decides)",
    "n_latent": "dimensions of each latent space (default: 3)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_file_arguments(parser)
    for name, meaning in MODEL_OPTIONS.items():
        flag = "--" + name.replace("_", "-")
        parser.add_argument(flag, type=at_least(1), metavar="N", help=meaning)
    parser.add_argument(
        "--method",
        choices=("bayesian", "nuts", "published"),
        default="bayesian",
        help="published runs the thesis' algorithm, which gives no probabilities",
    )
    parser.add_argument(
        "--keep-place",
        action="store_true",
        help="let where in the room a trial starts, and its heading, count as strategy",
    )
    parser.add_argument(
        "--keep-glitches", action="store_true", help="use spikes and dropouts as recorded"
    )
    parser.add_argument(
        "--order", metavar="LABEL", help="the label that orders repetitions (default: repetition)"
    )
    add_subject_argument(parser)
    add_run_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    """Read, analyse, save and summarise."""
    options = given(arguments, [*MODEL_OPTIONS, "subject", "order"])
    options["clean"] = not arguments.keep_glitches
    options |= {"method": arguments.method, "remove_place": not arguments.keep_place}
    analyse_files(arguments, bm.find_strategies, options, draw)


def draw(found: "xr.DataTree", by: str | None = None) -> "Figure":
    """Draw the motion tree beside the latent space of all trials."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(14.5, 5.5), layout="constrained")
    tree, latent = figure.subplots(1, 2, width_ratios=(4, 3), gridspec_kw={"left": 0, "right": 1})
    bm.plot_tree(found, by=by, ax=tree)
    bm.plot_latent(found, ax=latent)
    return figure
