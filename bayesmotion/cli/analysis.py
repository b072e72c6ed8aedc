"""What each command that analyses files does: check, read, analyse, write and summarise."""

import argparse
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bayesmotion as bm
from bayesmotion.cli.arguments import describe_files, read_trials
from bayesmotion.cli.output import check_outputs, save_figure

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


def analyse_files(
    arguments: argparse.Namespace,
    workflow: Callable[..., "xr.DataTree"],
    options: Mapping[str, Any],
    draw: Callable[["xr.DataTree"], "Figure"],
    table: Path | None = None,
) -> None:
    """Run `workflow` on the command's files. `table` is where a table of segments goes."""
    outputs = [p for p in (arguments.output, table, arguments.figure, arguments.report) if p]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise ValueError(f"the outputs need different names: {', '.join(map(str, outputs))}")
    check_outputs(arguments.output, arguments.figure, arguments.files)
    if arguments.report:
        from bayesmotion.reporting.page import check_report_path

        check_report_path(arguments.report)
    trials = read_trials(arguments)
    try:
        result = workflow(
            trials, **options, random_seed=arguments.seed, progressbar=not arguments.quiet
        )
    except ValueError as error:
        raise ValueError(f"{describe_files(arguments)}: {error}") from error
    if arguments.output:
        bm.save(result, arguments.output)
    if table:
        bm.export_segments(result, table)
    if arguments.figure:
        save_figure(draw(result), arguments.figure)
    if arguments.report:
        bm.report(result, arguments.report)
    print(bm.summary(result))
    if outputs:
        print("\nSaved", " and ".join(map(str, outputs)))
