"""A command's files: checking before the work starts that they can be written, and writing them."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import bayesmotion as bm
from bayesmotion.io.atomic import atomic_write, check_writable
from bayesmotion.io.errors import cause_of

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

type Draw = Callable[["xr.DataTree"], "Figure"]

_FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
_FIGURE_CREATOR = "bayesmotion command"  # in a figure's metadata, by which a later run knows it
_TABLE_START = "segment,recording,start,stop,start_lower,"


@dataclass(frozen=True)
class Outputs:
    """Where a command writes. Only an earlier output of the same kind is ever replaced."""

    result: Path | None = None
    table: Path | None = None  # of segments
    figure: Path | None = None
    report: Path | None = None

    @property
    def paths(self) -> list[Path]:
        """The files that were asked for."""
        return [path for path in (self.result, self.table, self.figure, self.report) if path]

    def check(self, inputs: Sequence[str] = ()) -> None:
        """Refuse paths that cannot be written, or whose writing would destroy a user's file."""
        from bayesmotion.io.storage import is_result

        targets = [check_writable(path) for path in self.paths]
        if len(set(targets)) < len(targets):
            raise ValueError(f"the outputs need different names: {', '.join(map(str, self.paths))}")
        if self.figure and self.figure.suffix.lower() not in _FIGURE_SUFFIXES:
            suffixes = ", ".join(_FIGURE_SUFFIXES)
            raise ValueError(f"{self.figure}: a figure's name must end in {suffixes}")
        sources = {Path(name).expanduser().resolve() for name in inputs}
        for path, target in zip(self.paths, targets, strict=True):
            if target in sources:
                raise ValueError(f"{path}: this is one of the input files; choose another output")
        # `-o *.csv`, with the result's name forgotten, must not replace the first recording.
        for wanted, kind, is_earlier in (
            (self.result, "an earlier result", is_result),
            (self.table, "a table of segments", _is_table),
            (self.figure, "a command's earlier figure", _is_figure),
        ):
            if wanted and (target := wanted.expanduser()).exists() and not is_earlier(target):
                raise ValueError(f"{wanted}: it exists, and only {kind} is replaced")
        if self.report:
            from bayesmotion.reporting.page import check_report_path

            check_report_path(self.report)

    def write(self, result: "xr.DataTree", draw: Draw) -> None:
        """Write each file. One that fails costs neither the others nor the finished analysis."""
        writers: list[tuple[Path | None, Callable[[Path], object]]] = [
            (self.result, lambda path: bm.save(result, path)),
            (self.table, lambda path: bm.export_segments(result, path)),
            (self.figure, lambda path: _save_figure(draw(result), path)),
            (self.report, lambda path: bm.report(result, path)),
        ]
        failures = {}
        for path, writer in writers:
            try:
                if path:
                    writer(path)
            except (ValueError, OSError) as error:
                failures[path] = f"{path}: {cause_of(error).removeprefix(f'{path}: ')}"
        if failures:
            is_saved = self.result and self.result not in failures
            kept = f"the result is in {self.result}" if is_saved else _rescued(result)
            raise OSError("; ".join([*failures.values(), kept]))


def _rescued(result: "xr.DataTree") -> str:
    """Save a result in a private temporary folder, which may be on another disk, and say where."""
    try:
        path = Path(tempfile.mkdtemp(prefix="bayesmotion-"), "result.nc")
        bm.save(result, path)
    except (ValueError, OSError):
        return "the result could not be kept in the temporary folder either"
    return f"the result was kept in {path}"


def _save_figure(figure: "Figure", path: Path) -> None:
    with atomic_write(path) as draft:
        figure.savefig(draft, dpi=150, metadata={"Creator": _FIGURE_CREATOR})


def _is_figure(path: Path) -> bool:
    return _FIGURE_CREATOR.encode() in path.read_bytes()


def _is_table(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as existing:
        return existing.read(len(_TABLE_START)) == _TABLE_START
