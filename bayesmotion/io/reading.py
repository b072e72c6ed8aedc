"""Reading recordings from files."""

import codecs
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesmotion.io.assembly import Selection, assemble_files, check_values, select_channels
from bayesmotion.io.formats import FORMATS, format_of, known_suffixes
from bayesmotion.io.options import ReadOptions
from bayesmotion.io.sources import Source, find_files
from bayesmotion.trials.container import MAX_VALUES, as_trials
from bayesmotion.trials.tables import Recording


def read(
    source: Source,
    *,
    channels: str | int | Iterable[str | int] | None = None,
    names: Sequence[str] | None = None,
    rate: ArrayLike | None = None,
    joints: Sequence[str] | None = None,
    units: str | Sequence[str] | None = None,
    time: str | Literal[False] | None = None,
    trial: str | Sequence[str] | None = None,
    format: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str = "utf-8-sig",
    **metadata: Any,
) -> xr.DataArray:
    """Read recordings as trials.

    Parameters
    ----------
    source
        A file, a folder, a glob such as `"lifts/*.mot"`, or a list of these. Delimited text and
        OpenSim MOT and STO files are read, gzipped or not. A folder or a glob is taken in natural
        order (`trial2` before `trial10`), and a list in its own order.
    channels
        The channels to keep, by name or by position from 0. Time, frame and metadata columns do
        not count as positions.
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
    format
        `"delimited"` or `"opensim"`, if the suffix does not say so.
    decimal
        The decimal mark, needed only where a number such as `1,234` can be read in two ways.
    encoding
        The encoding of text files. The default is UTF-8, with or without a byte-order mark.
    **metadata
        One value for all trials or one for each, such as `subject=ids`.

    Returns
    -------
    xarray.DataArray
        Trials as from `as_trials`, each with its `file`. Channels are matched across files by
        name. Whatever was left out, renamed or converted is listed in `attrs["notes"]`.

    Raises
    ------
    ValueError
        If any file cannot be read whole. The message names the file and the cause.
    """
    if format is not None and format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise ValueError(f"there is no encoding named {encoding!r}") from None
    wanted = _selection(channels)
    options = ReadOptions(
        encoding=encoding,
        decimal=decimal,
        time=time,
        trial=None if trial is None else (trial,) if isinstance(trial, str) else tuple(trial),
        channels=tuple(item for item in wanted or () if isinstance(item, str)),
    )
    paths, skipped = find_files(source, lambda path: bool(format or format_of(path)))

    files, n_values = {}, 0
    for path in paths:
        try:
            files[path] = [_chosen(r, wanted, names) for r in _read_file(path, format, options)]
        except (ValueError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) and error.strerror else error
            raise ValueError(f"{path}: {' '.join(str(cause).split())}") from None
        n_values += sum(recording.values.size for recording in files[path])
        if n_values > MAX_VALUES:
            raise ValueError(f"{path}: with it the files exceed the limit of {MAX_VALUES:,} values")
    notes = [f"{path.name}: Passed over, since its format is unknown." for path in skipped]
    return as_trials(
        assemble_files(files, notes), rate=rate, joints=joints, units=units, **metadata
    )


def _read_file(path: Path, format: str | None, options: ReadOptions) -> list[Recording]:
    chosen = FORMATS[format] if format else format_of(path)
    if chosen is None:
        raise ValueError(
            f"its suffix is none of {known_suffixes()}; if it is in one of these formats, "
            f"say which with format={' or '.join(map(repr, FORMATS))}"
        )
    return chosen.read(path, options)


def _selection(channels: str | int | Iterable[str | int] | None) -> Selection | None:
    if channels is None:
        return None
    items: list[Any] = (
        [channels] if isinstance(channels, str | int | np.integer) else list(channels)
    )
    items = [
        item.item() if isinstance(item, np.generic) else item for item in np.array(items, object)
    ]
    if not items or any(type(item) not in (str, int) for item in items):
        raise ValueError("channels must list at least one name or whole-number position")
    return items


def _chosen(
    recording: Recording, wanted: Selection | None, names: Sequence[str] | None
) -> Recording:
    """The recording with the caller's names and selection, checked."""
    unnamed, n_channels = recording.channels is None, recording.values.shape[1]
    if names is not None and unnamed and len(names) == n_channels:
        recording, unnamed = replace(recording, channels=[str(name) for name in names]), False
    if wanted is not None:
        recording = select_channels(recording, wanted)
    if names is not None and unnamed:
        if len(names) != recording.values.shape[1]:
            raise ValueError(f"it has {recording.values.shape[1]} channels for {len(names)} names")
        recording = replace(recording, channels=[str(name) for name in names])
    check_values(recording)
    return recording
