"""Keypoints tracked in video: DeepLabCut's CSV and HDF5, and SLEAP's analysis HDF5."""

import io
import json
import pickle
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.io.formats.common import ReadOptions, distinct, library_errors
from bayesmotion.io.formats.delimited import table_recordings, without_confidences
from bayesmotion.io.limits import check_counts
from bayesmotion.io.text.cells import delimiter_of, split_cells
from bayesmotion.io.text.layout import TableLayout
from bayesmotion.io.text.lines import Lines
from bayesmotion.trials.clock import on_frames
from bayesmotion.trials.names import listed, tidy
from bayesmotion.trials.recording import Recording

_BODY_PARTS = re.compile(r'[\s"]*bodyparts[ "]*[\t,;|]', re.IGNORECASE)
_COORDS = re.compile(r'[\s"]*coords[ "]*[\t,;|]', re.IGNORECASE)
_IMAGE = re.compile(r"labeled-data|\.(png|jpe?g|tiff?|bmp)\b", re.IGNORECASE)
_LABELLED_IMAGES = (
    "it holds the labelled images that train DeepLabCut, and not a recording; read the file that "
    "analysing a video gives"
)
_KIND = "an HDF5 file"
_SLEAP_DIMS = ["frame", "track", "node", "xy"]


def is_deeplabcut(lines: Lines) -> bool:
    """Whether a text file starts with DeepLabCut's rows of headings."""
    return all(lines.find(row) is not None for row in (_BODY_PARTS, _COORDS))


def read_deeplabcut(lines: Lines, options: ReadOptions) -> list[Recording]:
    """The one recording of a CSV file, with channels such as `nose_x`."""
    last = lines.find(_COORDS)
    if last is None or not is_deeplabcut(lines):
        raise ValueError("it lacks the rows of headings 'bodyparts' and 'coords'")
    delimiter, rows = delimiter_of(lines[last]), lines.filled(last + 1, comments=False)
    if not len(rows):
        raise ValueError("it has a header but no rows of data")
    if _IMAGE.search(lines[rows[0]]):
        raise ValueError(_LABELLED_IMAGES)
    split = (split_cells(lines[i], delimiter) for i in lines.filled(0, last + 1))
    head = {cells[0].lower(): cells[1:] for cells in split}
    levels = [head[name] for name in ("individuals", "bodyparts", "coords") if name in head]
    if any(list(map(bool, level)) != list(map(bool, head["coords"])) for level in levels):
        raise ValueError("its rows of headings differ in length, so it is truncated or damaged")
    names = ["frame", *_channel_names(list(zip(*levels, strict=True)))]
    layout = TableLayout(delimiter, rows, len(names), names, [""] * len(names))
    return without_confidences(table_recordings(lines, layout, options), options.channels)


def read_hdf5(path: Path, options: ReadOptions) -> list[Recording]:
    """The one recording of an HDF5 file that DeepLabCut or SLEAP wrote."""
    import h5py

    with library_errors(_KIND):
        file = h5py.File(path, "r")
    with file:
        with library_errors(_KIND):
            items = dict(file)
            tables = [item for item in items.values() if "pandas_type" in item.attrs]
        if {"tracks", "node_names"} <= items.keys():
            recording = _sleap_recording(file)
        elif len(tables) == 1:
            recording = _deeplabcut_recording(tables[0])
        elif {"instances", "points"} <= items.keys():
            raise ValueError("it is a SLEAP project; export its tracks with 'Export Analysis HDF5'")
        else:
            raise ValueError(
                f"it holds {listed(items) or 'nothing'}, and so is neither DeepLabCut's table nor "
                "SLEAP's analysis file; load it yourself and use bayesmotion.as_trials"
            )
    return without_confidences([recording], options.channels)


def _channel_names(columns: list[tuple[str, ...]]) -> list[str]:
    """Names for `([individual,] part, coordinate)`. A lone individual is left out of them."""
    several = len({column[:-2] for column in columns if column[-1]}) > 1
    return [tidy("_".join(filter(None, column if several else column[-2:]))) for column in columns]


def _sleap_recording(file: Any) -> Recording:
    tracks = file["tracks"]
    check_counts(tracks.size, 1)
    with library_errors(_KIND):
        usual = (
            ["track", "xy", "node", "frame"]
            if file.attrs.get("transpose", True)
            else ["frame", "node", "xy", "track"]
        )
        dims = json.loads(tracks.attrs["dims"]) if "dims" in tracks.attrs else usual
        values = tracks[()].astype(float).transpose([dims.index(dim) for dim in _SLEAP_DIMS])
        nodes = [name.decode() for name in file["node_names"]]
        individuals = [name.decode() for name in file.get("track_names", ())] or [""]
        axes = list("xyz"[: values.shape[3]])
        if "point_scores" in file:
            own = [dim for dim in dims if dim != "xy"]
            scores = file["point_scores"][()].transpose([own.index(dim) for dim in _SLEAP_DIMS[:3]])
            values, axes = np.concatenate([values, scores[..., None]], axis=3), [*axes, "score"]
    if values.shape[1:3] != (len(individuals), len(nodes)):
        raise ValueError("its tracks do not fit its names of tracks and nodes, so it is damaged")
    check_counts(len(values), values[:1].size)
    columns = [
        (individual, node, axis) for individual in individuals for node in nodes for axis in axes
    ]
    channels, notes = distinct(_channel_names(list(columns)))
    return Recording(values.reshape(len(values), len(channels)), channels, notes=notes)


def _deeplabcut_recording(group: Any) -> Recording:
    """The DataFrame that pandas saved in this group.

    `pandas.read_hdf` would unpickle the group's attributes, which runs any code that they hold.
    """
    for item in group.values():
        if hasattr(item, "dtype"):  # an array, and no further group
            check_counts(item.size * max(item.dtype.itemsize // 8, 1), 1)
    with library_errors("a table of DeepLabCut's"):
        index, columns, values = (_table_format if "table" in group else _fixed_format)(group)
    if not all(isinstance(c, tuple) and len(c) in (3, 4) for c in columns) or not any(
        c[-1] == "x" for c in columns
    ):
        raise ValueError(
            "its table lacks DeepLabCut's levels of columns; open it with pandas.read_hdf, if you "
            "trust it, and use bayesmotion.as_trials"
        )
    if index is None or index.dtype.kind not in "iu":
        raise ValueError(_LABELLED_IMAGES)
    if not len(index):
        raise ValueError("it has no frames")
    check_counts(len(values), len(columns))
    channels, notes = distinct(_channel_names([tuple(map(str, column[1:])) for column in columns]))
    recording = Recording(values, channels, notes=notes)
    return replace(recording, values=on_frames(values, index.astype(float))[0])


def _table_format(group: Any) -> tuple[np.ndarray | None, list[Any], Floats]:
    table = group["table"][()]
    blocks = [name for name in table.dtype.names if name.startswith("values_block")]
    labels = [
        _PlainUnpickler(io.BytesIO(group["table"].attrs[f"{name}_kind"])).load() for name in blocks
    ]
    values = np.hstack([table[name] for name in blocks], dtype=float)
    return table["index"], [column for own in labels for column in own], values


def _fixed_format(group: Any) -> tuple[np.ndarray | None, list[Any], Floats]:
    columns: list[Any] = []
    blocks = [f"block{k}" for k in range(group.attrs["nblocks"])]
    for block in blocks:
        levels = [
            np.char.decode(group[f"{block}_items_level{i}"][()])[
                group[f"{block}_items_label{i}"][()]
            ]
            for i in range(group.attrs.get(f"{block}_items_nlevels", 0))
        ]
        columns += zip(*levels, strict=True)
    values = np.hstack([group[f"{block}_values"][()] for block in blocks], dtype=float)
    return group["axis1"][()] if "axis1" in group else None, columns, values


class _PlainUnpickler(pickle.Unpickler):
    """Decodes lists, tuples, text and numbers, and can neither import nor call anything."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise ValueError("its column names are Python objects, which are never loaded")
