"""Checking, before the work starts, that a command will be able to write its files."""

from collections.abc import Sequence
from pathlib import Path

from bayesmotion.io.atomic import check_writable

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
        if result is not None and figure.resolve() == result.resolve():
            raise ValueError(f"{figure}: the result and the figure need different names")
        check_writable(figure)


def _holds_a_result(path: Path) -> bool:
    import netCDF4

    try:
        with netCDF4.Dataset(path) as stored:
            return "bayesmotion_format" in stored.ncattrs()
    except OSError:
        return False
