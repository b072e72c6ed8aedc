"""What each command that analyses files does: check its outputs, read, analyse, write and print."""

import argparse
import io
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bayesmotion as bm
from bayesmotion.cli.arguments import in_flags, read_trials
from bayesmotion.io.errors import cause_of
from bayesmotion.io.replacing import (
    CHECKSUM,
    FIGURE_CREATOR,
    OutputKind,
    check_replaceable,
    earlier_output,
    replacing,
    sealed,
)

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

type Draw = Callable[["xr.DataTree"], "Figure"]
type Read = Callable[[list[str], argparse.Namespace], "xr.DataArray | xr.DataTree"]

_FIGURE_SUFFIXES = (".png", ".pdf", ".svg")


def analyse_files(
    arguments: argparse.Namespace,
    workflow: Callable[..., "xr.DataTree"],
    options: Mapping[str, Any],
    draw: Draw,
    table: Path | None = None,
    cut: Path | None = None,
    read: Read = read_trials,
) -> None:
    """Run `workflow` on the command's files. Segments go to `table`, and as trials to `cut`."""
    outputs = Outputs(
        arguments.output, table, arguments.figure, arguments.report, arguments.overwrite, cut
    )
    files = arguments.files
    if cut and _resolved(cut).exists():  # saved trials in a folder would be read, so list its files
        from bayesmotion.io.reading.files import recording_files

        files = [
            str(path) for path in recording_files(files, arguments.format, arguments.metadata)[0]
        ]
    files = outputs.without_own(files)
    outputs.check(files)
    trials = read(files, arguments)
    try:
        result = workflow(
            trials, **options, random_seed=arguments.seed, progressbar=not arguments.quiet
        )
    except ValueError as error:
        named = f"{files[0]} and {len(files) - 1} more" if files[1:] else files[0]
        raise ValueError(f"{named}: {error}") from error
    try:
        outputs.write(result, draw)  # first, since printing can fail too
    finally:
        if not (arguments.quiet and outputs.paths):  # with no file, the summary is the output
            print(bm.summary(result))
    if outputs.paths and not arguments.quiet:
        print("\nSaved", " and ".join(map(str, outputs.paths)))


@dataclass(frozen=True)
class Outputs:
    """Where a command writes."""

    result: Path | None = None
    table: Path | None = None  # of segments
    figure: Path | None = None
    report: Path | None = None
    overwrite: bool = False
    cut: Path | None = None  # the segments as trials

    @property
    def paths(self) -> list[Path]:
        """The files that were asked for."""
        return [path for path, _ in self._kinds()]

    def _kinds(self) -> list[tuple[Path, OutputKind]]:
        every: list[tuple[Path | None, OutputKind]] = [
            (self.result, "result"),
            (self.table, "segments"),
            (self.figure, "figure"),
            (self.report, "report"),
            (self.cut, "trials"),
        ]
        return [(path, kind) for path, kind in every if path]

    def without_own(self, inputs: Sequence[str]) -> list[str]:
        """The inputs less the outputs of an earlier run, which a shell's `*` lists among them."""
        own = [_resolved(path) for path, kind in self._kinds() if _is_own(_resolved(path), kind)]
        return [name for name in inputs if _resolved(name) not in own] or list(inputs)

    def check(self, inputs: Sequence[str] = ()) -> None:
        """Refuse paths that cannot be written, or whose writing would destroy a user's file."""
        if len({_resolved(path) for path in self.paths}) < len(self.paths):
            raise ValueError(f"the outputs need different names: {', '.join(map(str, self.paths))}")
        if self.figure and self.figure.suffix.lower() not in _FIGURE_SUFFIXES:
            suffixes = ", ".join(_FIGURE_SUFFIXES)
            raise ValueError(f"{self.figure}: a figure's name must end in {suffixes}")
        sources = {_resolved(name) for name in inputs}
        for path, kind in self._kinds():
            if _resolved(path) in sources:
                raise ValueError(f"{path}: this is one of the input files; choose another output")
            try:
                check_replaceable(path, kind, overwrite=self.overwrite)
            except ValueError as error:
                raise ValueError(in_flags(str(error))) from None

    def write(self, result: "xr.DataTree", draw: Draw) -> None:
        """Write each file. One that fails costs neither the others nor the finished analysis."""
        overwrite = self.overwrite
        writers: dict[OutputKind, Callable[[Path], object]] = {
            "result": lambda path: bm.save(result, path, overwrite=overwrite),
            "segments": lambda path: bm.export_segments(result, path, overwrite=overwrite),
            "figure": lambda path: _save_figure(draw(result), path, overwrite),
            "trials": lambda path: bm.save(
                bm.cut(result["observed_data"].to_dataset()["y"], result), path, overwrite=overwrite
            ),
            "report": lambda path: bm.report(result, path, overwrite=overwrite),
        }
        failures = {}
        for path, kind in self._kinds():
            try:
                writers[kind](path)
            except (ValueError, OSError) as error:
                failures[path] = f"{path}: {in_flags(cause_of(error).removeprefix(f'{path}: '))}"
        if failures:
            is_saved = self.result and self.result not in failures
            kept = f"the result is in {self.result}" if is_saved else _rescued(result)
            raise OSError("; ".join([*failures.values(), kept]))


def _is_own(path: Path, kind: OutputKind) -> bool:
    """Whether a command wrote this file. Saved trials are recordings, unless they were cut."""
    earlier = earlier_output(path) if path.is_file() else None
    if earlier is None or earlier.kind != kind:
        return False
    return kind != "trials" or "start_frame" in earlier.users_contents


def _rescued(result: "xr.DataTree") -> str:
    """Save a result in a private temporary folder, which may be on another disk, and say where."""
    try:
        path = Path(tempfile.mkdtemp(prefix="bayesmotion-"), "result.nc")
        bm.save(result, path)
    except (ValueError, OSError):
        return "the result could not be kept in the temporary folder either"
    return f"the result was kept in {path}"


def _save_figure(figure: "Figure", path: Path, overwrite: bool) -> None:
    image, format = io.BytesIO(), path.suffix.lower().removeprefix(".")
    # PNG checks its own metadata, so a checksum cannot be filled in there afterwards.
    creator = FIGURE_CREATOR if format == "png" else f"{FIGURE_CREATOR} {CHECKSUM}"
    figure.savefig(image, format=format, dpi=150, metadata={"Creator": creator})
    with replacing(path, "figure", overwrite=overwrite) as draft:
        draft.write_bytes(sealed(image.getvalue()))


def _resolved(path: str | Path) -> Path:
    return Path(path).expanduser().resolve()
