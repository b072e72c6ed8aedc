"""Find the strategies in simulated lifts, and compare them with the truth."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import bayesmotion as bm
from bayesmotion.cli.analysis import Outputs
from bayesmotion.cli.arguments import add_run_arguments
from bayesmotion.cli.strategies import draw

if TYPE_CHECKING:
    import xarray as xr


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("demo-output"),
        metavar="FOLDER",
        help="where to write lifts.nc and lifts.png (default: demo-output)",
    )
    add_run_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    """Simulate, analyse, save, summarise and draw."""
    result, figure = arguments.output / "lifts.nc", arguments.output / "lifts.png"
    arguments.output.expanduser().mkdir(parents=True, exist_ok=True)
    outputs = Outputs(result=result, figure=figure, overwrite=arguments.overwrite)
    outputs.check()

    trials = bm.simulate.lifts(random_seed=arguments.seed)
    truth = zip(trials["strategy"].values, trials["stance"].values, strict=True)
    techniques = [name if name == "stoop" else f"{stance} {name}" for name, stance in truth]
    trials = bm.as_trials(trials.drop_vars(["strategy", "stance"]), technique=techniques)
    if not arguments.quiet:
        print(f"Simulated {len(trials)} lifts: stoops, narrow and wide squats.\n", flush=True)

    found = bm.find_strategies(trials, random_seed=arguments.seed, progressbar=not arguments.quiet)
    outputs.write(found, partial(draw, by="technique"))
    if arguments.quiet:
        return
    print(bm.summary(found))
    print("\nWhat the simulator put in each node, which the analysis did not use:")
    print(*_truth_below(found, 0, indent="  "), sep="\n")
    print(f"\nSaved {result} and {figure}")


def _truth_below(found: "xr.DataTree", node: int, indent: str) -> Iterator[str]:
    tree = found["tree"].to_dataset()
    techniques = found["strategies"]["technique"].to_series()
    counts = techniques[tree["member"].values[node]].value_counts()
    yield f"{indent}node {node}: " + ", ".join(f"{n} {name}" for name, n in counts.items())
    children = (tree["parent_node"].values == node) & tree["supported"].values
    for child in children.nonzero()[0]:
        yield from _truth_below(found, child, indent + "  ")
