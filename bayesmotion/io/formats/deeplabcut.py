"""DeepLabCut's CSV: rows of headings for the scorer, any individuals, body parts and axes."""

import re

from bayesmotion.io.formats.delimited import read_delimited
from bayesmotion.io.formats.options import ReadOptions
from bayesmotion.io.text.cells import split_cells
from bayesmotion.io.text.fixed import delimiter_of, filled_lines, find_line
from bayesmotion.trials.recording import Recording

_BODY_PARTS = re.compile(r'[\s"]*bodyparts[ "]*[\t,;|]', re.IGNORECASE)
_COORDS = re.compile(r'[\s"]*coords[ "]*[\t,;|]', re.IGNORECASE)


def is_deeplabcut(lines: list[str]) -> bool:
    """Whether these first lines of a file hold the export's headings."""
    return all(find_line(lines, row) is not None for row in (_BODY_PARTS, _COORDS))


def read_deeplabcut(lines: list[str], options: ReadOptions) -> list[Recording]:
    """The one recording, read as a table with a single row of headings such as `nose_x`."""
    last = find_line(lines, _COORDS)
    if last is None or not is_deeplabcut(lines):
        raise ValueError("it lacks the rows of headings 'bodyparts' and 'coords'")
    delimiter = delimiter_of(lines[last])
    split = (split_cells(lines[i], delimiter) for i in filled_lines(lines, 0, last + 1))
    rows = {cells[0].lower(): cells[1:] for cells in split}
    parts = [rows.get("bodyparts", []), rows["coords"]]
    if len(set(filter(None, rows.get("individuals", ())))) > 1:
        parts.insert(0, rows["individuals"])
    if any(list(map(bool, row)) != list(map(bool, rows["coords"])) for row in parts):
        raise ValueError("its rows of headings differ in length, so it is truncated or damaged")
    names = ["frame", *("_".join(filter(None, cells)) for cells in zip(*parts, strict=True))]
    header = delimiter.join(f'"{name}"' for name in names)
    # Empty lines stand in for the other rows, so that messages count lines as the file does.
    return read_delimited([*[""] * last, header, *lines[last + 1 :]], options)
