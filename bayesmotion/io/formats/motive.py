"""The CSV export of OptiTrack Motive: markers, rigid bodies and bones, under rows of headings."""

import re
from collections import defaultdict
from itertools import chain

import numpy as np

from bayesmotion.io.formats.common import ReadOptions, choose_block, other_blocks, point_recording
from bayesmotion.io.text.cells import check_length, delimiter_of, header_number, padded, split_cells
from bayesmotion.io.text.lines import Lines
from bayesmotion.io.text.values import read_rows
from bayesmotion.trials.clock import on_frames, rate_from_times
from bayesmotion.trials.recording import Recording
from bayesmotion.trials.skeleton import AXES

type _Blocks = dict[str, list[tuple[str, list[int]]]]  # each object's name and columns

SIGNATURE = re.compile(r'\W*Format Version[ "]*[\t,;|].*Frame Rate', re.IGNORECASE)
_AXES_ROW = re.compile(r'[\s"]*Frame[ "]*[\t,;|][\s"]*Time', re.IGNORECASE)
_UNLABELLED = re.compile(r"Unlabeled\W*(?=\d+$)", re.IGNORECASE)
_BLOCKS = {  # by an object's type and quantity. The others are a model's expected markers
    ("marker", "position"): "markers",
    ("rigid body", "position"): "bodies",
    ("bone", "position"): "bodies",
    ("rigid body", "rotation"): "angles",
    ("bone", "rotation"): "angles",
}


def read_motive(lines: Lines, options: ReadOptions) -> list[Recording]:
    """The one recording of an export with its header."""
    top, last = lines.find(SIGNATURE), lines.find(_AXES_ROW)
    above = [] if top is None or last is None else lines.filled(top, last + 1).tolist()
    if len(above) < 5:
        raise ValueError("it lacks Motive's rows of headings, down to 'Frame' and 'Time'")
    delimiter = delimiter_of(lines[above[0]])
    details, *head = (split_cells(lines[i], delimiter) for i in above)
    header = dict(zip(map(str.lower, details[::2]), details[1::2], strict=False))
    head = [padded(row, len(head[-1])) for row in head if any(row[1:])]  # a remark has one cell
    blocks = _blocks(head)
    block = choose_block(blocks, options.block)
    labels, columns = zip(*blocks[block], strict=True)
    places = _places(head, blocks, block, header.get("coordinate space", ""))

    rows, count = lines.filled(above[-1] + 1), "Total Exported Frames"
    notes = other_blocks(blocks, block, options.block)
    if count.lower() in header:
        notes += check_length(header_number(header[count.lower()], count), len(rows), count)
    names = [f"{name} {axis}".strip() for name, axis in zip(head[1], head[-1], strict=True)]
    kept = list(dict.fromkeys([0, 1, *chain(*columns, *places.values())]))
    table = read_rows(lines, rows, delimiter, names, options.decimal, columns=kept)
    values, _ = on_frames(table[:, 1:], table[:, 0])
    frames = np.flatnonzero(~np.isnan(values[:, 0]))
    rate = rate_from_times(values[frames, 0], frames) if len(frames) > 1 else np.nan
    unit = "deg" if block == "angles" else header.get("length units", "")
    points = values[:, 1 : 1 + 3 * len(labels)].reshape(len(values), -1, 3)
    where = {column: k for k, column in enumerate(kept[1:])}
    for k, place in places.items():
        if (lost := (values[:, [where[i] for i in place]] == 0).all(axis=1)).any():
            points[lost, k] = np.nan
            notes = tuple(dict.fromkeys([*notes, "Objects at exactly (0, 0, 0) were not tracked."]))
    return [point_recording(points, labels, unit, rate).noted(*notes)]


def _places(head: list[list[str]], blocks: _Blocks, block: str, space: str) -> dict[int, list[int]]:
    """The columns of the position of each of a block's objects, by the object's number.

    Motive puts what it cannot track at the origin. A bone in local axes may really lie there, and
    is left out.
    """
    bodies = dict(blocks.get("bodies", ()))
    return {
        k: bodies[name] if block == "angles" else columns
        for k, (name, columns) in enumerate(blocks[block])
        if (block != "angles" or name in bodies)
        and (head[0][columns[0]].lower(), space.lower()) != ("bone", "local")
    }


def _blocks(head: list[list[str]]) -> _Blocks:
    """Each block's objects, with their columns for x, y and z. Quaternions are in none."""
    objects: dict[tuple[str, ...], dict[str, int]] = defaultdict(dict)
    for i, (*identity, axis) in enumerate(zip(*head, strict=True)):
        if objects[tuple(identity)].setdefault(axis.lower(), i) != i and axis.lower() in AXES:
            raise ValueError(f"two of its columns are the {axis} of {identity[1]!r}")
    blocks: _Blocks = {name: [] for name in _BLOCKS.values()}
    for (kind, name, *_, quantity), columns in objects.items():
        block = _BLOCKS.get((kind.lower(), quantity.lower()))
        if block and "w" not in columns:
            if not columns.keys() >= set(AXES):
                raise ValueError(f"{name!r} lacks an axis, so its headings are cut or damaged")
            blocks[block].append((_UNLABELLED.sub("*", name), [columns[axis] for axis in AXES]))
    # A block of nothing but unlabelled points, which are stray reflections, is never the default.
    order = sorted(blocks, key=lambda block: all(name[:1] == "*" for name, _ in blocks[block]))
    return {block: blocks[block] for block in order if blocks[block]}
