"""Reading recordings from files."""

import codecs
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesmotion.io.errors import errors_in
from bayesmotion.io.formats import FORMATS, format_of, read_file, suffix_of
from bayesmotion.io.formats.common import ReadOptions
from bayesmotion.io.reading.assembly import Files, assemble_files
from bayesmotion.io.reading.labels import Table, join_table, labelled, labels_from_names
from bayesmotion.io.reading.selection import as_selection, chosen_channels, without_unlabelled
from bayesmotion.io.reading.sources import Source, find_files
from bayesmotion.io.replacing import is_analysis_output
from bayesmotion.trials.container import DIMS, as_trials
from bayesmotion.trials.padding import MAX_VALUES


def read(
    source: Source,
    *,
    channels: str | int | Iterable[str | int] | None = None,
    block: str | None = None,
    pattern: str | re.Pattern[str] | None = None,
    metadata: Table | None = None,
    names: Sequence[str] | None = None,
    rate: ArrayLike | None = None,
    joints: Sequence[str] | None = None,
    units: str | Sequence[str] | None = None,
    time: str | Literal[False] | None = None,
    trial: str | Sequence[str] | None = None,
    dims: str | Sequence[str] | None = None,
    skeleton: str | os.PathLike[str] | None = None,
    format: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    **labels: Any,
) -> xr.DataArray:
    """Read recordings as trials.

    Parameters
    ----------
    source
        A file, a folder, a glob such as `"lifts/*.mot"`, or a list of these. The formats are
        C3D, BVH, ASF/AMC, TRC, MOT and STO, the exports of Vicon, Qualisys, Motive, Captury,
        Visual3D, Xsens, Delsys, DeepLabCut and SLEAP, delimited text, Excel, Parquet, NumPy,
        MATLAB and netCDF. Text may be gzipped. A folder or a glob is taken in natural order
        (`trial2` before `trial10`), a list in its own.
    channels
        The channels to keep, by name, by joint or marker, or by position from 0. Time, frame and
        metadata columns do not count as positions.
    block
        What to read from a file that holds several things, if not the motion: `"markers"`,
        `"angles"` or `"analog"`, or the name of a sheet or a variable.
    pattern
        Labels to take from each file's name, such as `"{subject}_lift{repetition:d}"`, or a regular
        expression with named groups. `*` stands for any text, and `/` reaches into folders' names.
    metadata
        A DataFrame, or a CSV or Excel file, with a row of labels for each `file`, or for each value
        of a label that the trials have, such as `subject`.
    names
        Names for the channels of files without a header: for all of them, or for those that
        `channels` selects by position.
    rate
        Frames per second, for all trials or for each, in place of what the files say.
    joints, units
        The joint and unit of each channel that is kept, in place of what the files say.
    time
        A table's column of time stamps, if its name does not say so. With False, each row is one
        frame whatever its stamp, and no unnamed column is taken for time.
    trial
        The column or columns that tell a long table's trials apart, if their names do not say so.
    dims
        The axes of a NumPy or MATLAB array, such as `"time,channel,trial"`, if they are not
        `(time, channel)` or `(trial, time, channel)`.
    skeleton
        The ASF file of AMC files, if it does not lie beside them.
    format
        The format's name or usual suffix, such as `"nexus"` or `"csv"`, if the files' suffix does
        not say so.
    decimal
        The decimal mark, needed only where a number such as `1,234` can be read in two ways.
    encoding
        The encoding of text files, if it is not UTF-8, UTF-16 or Windows-1252.
    **labels
        One value for all trials or one for each, such as `subject=ids`.

    Returns
    -------
    xarray.DataArray
        Trials as from `as_trials`, each with its `file` and any `events`. Channels are matched
        across files by name, and those that all files have are kept. Whatever was left out,
        renamed, converted or resampled is listed in `attrs["notes"]`.

    Raises
    ------
    ValueError
        If any file cannot be read whole. The message names the file and the cause.
    """
    format = None if format is None else _format_name(format)
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal= must be '.' or ',', not {decimal!r}")
    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"there is no encoding named {encoding!r}") from None
    wanted = as_selection(channels)
    options = ReadOptions(
        encoding=encoding,
        decimal=decimal,
        time=time,
        trial=None if trial is None else (trial,) if isinstance(trial, str) else tuple(trial),
        channels=tuple(item for item in wanted or () if isinstance(item, str)),
        block=None if block is None else str(block),
        dims=_dims(dims),
        skeleton=None if skeleton is None else Path(skeleton).expanduser(),
    )
    paths, skipped = recording_files(source, format, metadata)
    named = {} if pattern is None else labels_from_names(paths, pattern)

    files, n_values = {}, 0
    for path in paths:
        with errors_in(path):
            found = read_file(path, format, options)
            if len(paths) > 1 and wanted is None:
                found = [without_unlabelled(recording) for recording in found]
            found = [chosen_channels(recording, wanted, names) for recording in found]
            files[path] = [labelled(r, named[path]) for r in found] if named else found
        n_values += sum(recording.values.size for recording in files[path])
        if n_values > MAX_VALUES:
            raise ValueError(f"{path}: with it the files exceed the limit of {MAX_VALUES:,} values")
    if metadata is not None:
        files = join_table(files, metadata, options)
    if rate is not None:
        files = _at_rates(files, np.asarray(rate, dtype=float))
    notes = [f"{path.name}: Passed over, since it is not a recording to read." for path in skipped]
    return as_trials(assemble_files(files, notes), joints=joints, units=units, **labels)


def _format_name(format: str) -> str:
    """The key in `FORMATS` of a format's name or usual suffix."""
    name = str(format).lower().removeprefix(".")
    by_suffix = [key for key, entry in FORMATS.items() if f".{name}" in entry.suffixes]
    if name not in FORMATS and not by_suffix:
        raise ValueError(f"format= must be one of {', '.join(FORMATS)}, not {format!r}")
    return name if name in FORMATS else by_suffix[0]


def recording_files(
    source: Source, format: str | None, metadata: Table | None
) -> tuple[list[Path], list[Path]]:
    """The files that `read` takes, and those in a folder or a glob that it passes over."""
    table = (
        Path(metadata).expanduser().resolve() if isinstance(metadata, str | os.PathLike) else None
    )

    def is_recording(path: Path) -> bool:
        usual = format_of(path)
        if (table and path.resolve() == table) or is_analysis_output(path):
            return False
        if format is None:
            return usual is not None
        return suffix_of(path) in FORMATS[format].suffixes

    paths, skipped = find_files(source, is_recording)
    return paths, [path for path in skipped if suffix_of(path) != ".asf"]


def _dims(dims: str | Sequence[str] | None) -> tuple[str, ...]:
    names = tuple(re.findall(r"\w+", dims) if isinstance(dims, str) else dims or ())
    if dims is not None and ("time" not in names or len(set(names) & set(DIMS)) < len(names)):
        raise ValueError(f"dims= must name time, and may name trial and channel, not {dims!r}")
    return names


def _at_rates(files: Files, rates: np.ndarray) -> Files:
    count = sum(map(len, files.values()))
    if rates.shape not in ((), (count,)):
        raise ValueError(f"rate= has {rates.size} values for {count} trials")
    each = iter(np.broadcast_to(rates, count).tolist())
    return {path: [r.at_rate(next(each)) for r in found] for path, found in files.items()}
