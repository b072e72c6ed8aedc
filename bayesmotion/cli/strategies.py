"""Find the movement strategies in recorded trials."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

import bayesmotion as bm
from bayesmotion.cli.arguments import (
    add_file_arguments,
    add_run_arguments,
    at_least,
    describe_files,
    given,
    read_trials,
)
from bayesmotion.cli.output import check_outputs
from bayesmotion.io.atomic import atomic_write

if TYPE_CHECKING:
    import xarray as xr

MODEL_OPTIONS = {
    "n_strategies": "strategies at the top level (default: the evidence decides)",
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
        choices=("bayesian", "published"),
        default="bayesian",
        help="published runs the thesis' algorithm, which gives no probabilities",
    )
    parser.add_argument(
        "--keep-place",
        action="store_true",
        help="let where in the room a trial starts, and its heading, count as strategy",
    )
    add_run_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    """Read, analyse, save and summarise."""
    check_outputs(arguments.output, arguments.figure, arguments.files)
    trials = read_trials(arguments)
    options = given(arguments, MODEL_OPTIONS)
    options |= {"method": arguments.method, "remove_place": not arguments.keep_place}
    try:
        found = bm.find_strategies(
            trials, **options, random_seed=arguments.seed, progressbar=not arguments.quiet
        )
    except ValueError as error:
        raise ValueError(f"{describe_files(arguments)}: {error}") from error
    bm.save(found, arguments.output)
    if arguments.figure:
        save_figure(found, arguments.figure)
    print(bm.summary(found))
    print("\nSaved", " and ".join(str(p) for p in (arguments.output, arguments.figure) if p))


def save_figure(found: "xr.DataTree", path: Path, by: str | None = None) -> None:
    """Draw the motion tree beside the latent space of all trials."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(14.5, 5.5), layout="constrained")
    tree, latent = figure.subplots(1, 2, width_ratios=(4, 3), gridspec_kw={"left": 0, "right": 1})
    bm.plot_tree(found, by=by, ax=tree)
    bm.plot_latent(found, ax=latent)
    with atomic_write(path) as draft:
        figure.savefig(draft, dpi=150)
