"""What each command that analyses files does: check, read, analyse, write and summarise."""

import argparse
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bayesmotion as bm
from bayesmotion.cli.arguments import read_trials
from bayesmotion.cli.output import Draw, Outputs

if TYPE_CHECKING:
    import xarray as xr


def analyse_files(
    arguments: argparse.Namespace,
    workflow: Callable[..., "xr.DataTree"],
    options: Mapping[str, Any],
    draw: Draw,
    table: Path | None = None,
) -> None:
    """Run `workflow` on the command's files. `table` is where a table of segments goes."""
    outputs = Outputs(arguments.output, table, arguments.figure, arguments.report)
    outputs.check(arguments.files)
    trials = read_trials(arguments)
    try:
        result = workflow(
            trials, **options, random_seed=arguments.seed, progressbar=not arguments.quiet
        )
    except ValueError as error:
        first, *others = arguments.files
        files = f"{first} and {len(others)} more" if others else first
        raise ValueError(f"{files}: {error}") from error
    try:
        outputs.write(result, draw)  # first, since printing can fail too
    finally:
        print(bm.summary(result))
    if outputs.paths:
        print("\nSaved", " and ".join(map(str, outputs.paths)))
