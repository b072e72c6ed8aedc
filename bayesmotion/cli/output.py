"""A command's files: checking before the work starts that they can be written, and writing."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bayesmotion.io.atomic import atomic_write, check_writable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")


def check_outputs(result: Path | None, figure: Path | None, inputs: Sequence[str] = ()) -> None:
    """Refuse paths that cannot be written, or whose writing would destroy a recording."""
    if result is not None:
        check_writable(result)
    if result is not None and result.exists():
        if any(Path(name).exists() and result.samefile(name) for name in inputs):
            raise ValueError(f"{result}: this is one of the input files; choose another output")
        # `-o *.csv`, with the result's name forgotten, must not replace the first recording.
        if not _holds_a_result(result):
            raise ValueError(f"{result}: it exists, and only an earlier result is replaced")
    if figure is not None:
        if figure.suffix.lower() not in FIGURE_SUFFIXES:
            raise ValueError(f"{figure}: a figure's name must end in {', '.join(FIGURE_SUFFIXES)}")
        check_writable(figure)


def save_figure(figure: "Figure", path: Path) -> None:
    """Write a figure whole, or not at all."""
    with atomic_write(path) as draft:
        figure.savefig(draft, dpi=150)


def _holds_a_result(path: Path) -> bool:
    import netCDF4

    try:
        with netCDF4.Dataset(path) as stored:
            return "bayesmotion_format" in stored.ncattrs()
    except OSError:
        return False
