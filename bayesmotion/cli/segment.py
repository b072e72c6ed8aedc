"""Cut long recordings into moves, activities or cycles."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

import bayesmotion as bm
from bayesmotion.cli.analysis import analyse_files
from bayesmotion.cli.arguments import add_file_arguments, add_run_arguments, given

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_file_arguments(parser, needs_output=False)
    add = parser.add_argument
    add("--csv", type=Path, metavar="SEGMENTS.csv", help="also write the segments as a table")
    add("--cut", type=Path, metavar="TRIALS.nc", help="also write the segments as trials")
    add("--scale", choices=("move", "activity", "cycle"), help="what to cut into (default: move)")
    add(
        "--example",
        type=float,
        nargs=2,
        metavar=("START", "STOP"),
        help="one cycle of the first recording, in seconds: every cycle starts at its phase",
    )
    add(
        "--order",
        type=int,
        choices=range(8),
        metavar="N",
        help="of a move's polynomial or an activity's autoregression, 0 to 7 (default: auto)",
    )
    add(
        "--typical-duration",
        type=float,
        metavar="SECONDS",
        help="the median duration of a segment (default: inferred)",
    )
    add("--min-duration", type=float, metavar="SECONDS", help="of a segment")
    add("--max-duration", type=float, metavar="SECONDS", help="of a segment (default: none)")
    add(
        "--no-clean",
        dest="clean",
        action="store_false",
        default=None,
        help="keep tracking glitches and repeated values",
    )
    add_run_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    """Read, segment, save and summarise."""
    durations = ("typical_duration", "min_duration", "max_duration")
    options = given(arguments, ("scale", "example", "order", *durations, "clean"))
    analyse_files(arguments, bm.segment, options, draw, table=arguments.csv, cut=arguments.cut)


def draw(found: "xr.DataTree") -> "Figure":
    """The first recording with its boundaries."""
    return bm.plot_segments(found)[0].get_figure(root=True)
