"""Cut long recordings into moves or activities."""

import argparse
from pathlib import Path

import bayesmotion as bm
from bayesmotion.cli.arguments import (
    add_file_arguments,
    add_run_arguments,
    describe_files,
    given,
    read_trials,
)
from bayesmotion.cli.output import check_outputs
from bayesmotion.io.atomic import atomic_write, check_writable

_CSV_START = b"segment,recording,start,stop,start_lower,"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_file_arguments(parser, needs_output=False)
    add = parser.add_argument
    add("--csv", type=Path, metavar="SEGMENTS.csv", help="also write the segments as a table")
    add("--scale", choices=("move", "activity"), help="what to cut into (default: move)")
    add(
        "--order",
        type=int,
        choices=range(8),
        metavar="N",
        help="of the polynomials, 0 to 7 (default: by evidence for moves, 0 for activities)",
    )
    add("--min-duration", type=float, metavar="SECONDS", help="of a segment")
    add("--max-duration", type=float, metavar="SECONDS", help="of a segment (default: none)")
    add_run_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    """Read, segment, save and summarise."""
    outputs = [path for path in (arguments.output, arguments.csv, arguments.figure) if path]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise ValueError("the result, the table and the figure need different names")
    check_outputs(arguments.output, arguments.figure, arguments.files)
    if arguments.csv:
        _check_table(arguments.csv)
    trials = read_trials(arguments)
    options = given(arguments, ("scale", "order", "min_duration", "max_duration"))
    try:
        found = bm.segment(
            trials, **options, random_seed=arguments.seed, progressbar=not arguments.quiet
        )
    except ValueError as error:
        raise ValueError(f"{describe_files(arguments)}: {error}") from error
    if arguments.output:
        bm.save(found, arguments.output)
    if arguments.csv:
        bm.export_segments(found, arguments.csv)
    if arguments.figure:
        from matplotlib.figure import Figure

        with atomic_write(arguments.figure) as draft:
            bm.plot_segments(found, figure=Figure(layout="constrained")).savefig(draft, dpi=150)
    print(bm.summary(found))
    if outputs:
        print("\nSaved", " and ".join(map(str, outputs)))


def _check_table(path: Path) -> None:
    """Recordings are CSV files too, so only an earlier table of segments is replaced."""
    if (target := check_writable(path)).exists():
        with target.open("rb") as existing:
            if _CSV_START not in existing.read(len(_CSV_START) + 3):  # after any byte-order mark
                raise ValueError(f"{path}: it exists, and only a table of segments is replaced")
