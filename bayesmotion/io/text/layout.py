"""Where the table in a text file starts, how its cells are separated, and what its headings are."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise, takewhile, zip_longest

import numpy as np

from bayesmotion.io.spreadsheet import from_text
from bayesmotion.io.text.cells import (
    ISO_DATE,
    SPACES,
    cell_kinds,
    is_number,
    number_of,
    padded,
    split_cells,
    trimmed,
)
from bayesmotion.io.text.lines import Lines, Rows, is_comment
from bayesmotion.trials.names import is_unit, role_of, split_unit, standard_unit, tidy

_DELIMITERS = ("\t", ";", ",", "|", SPACES)
_SAMPLED_ROWS = 3
_MAX_LINES_ABOVE = 1000


@dataclass(frozen=True)
class TableLayout:
    """The shape of a table in a file's lines."""

    delimiter: str
    rows: Rows  # the lines that hold data
    width: int
    names: list[str] | None  # an unnamed column's name is empty
    units: list[str]
    above: tuple[int, ...] = ()  # the lines of titles and export details
    may_end_at: frozenset[int] = frozenset()  # how many cells a row that stops early may have
    has_surplus: bool = False  # whether rows may go on beyond `width`, with cells that are not read


def find_layout(lines: Lines, first: int = 0) -> TableLayout:
    """The layout of the table that fills `lines` from `first` to the end."""
    uncommented = lines.filled(first, comments=False)
    if not len(uncommented):
        raise ValueError("it has no rows of data")
    # The lower rows are data however long the title is; the last may be cut short.
    lower = uncommented[len(uncommented) // 2 : -1] if len(uncommented) > 8 else uncommented[-2:]
    lower = lower if re.search(r"\d", lines[lower[-1]]) else uncommented
    sample = [lines[i] for i in lower[:: -max(len(lower) // _SAMPLED_ROWS, 1)][:_SAMPLED_ROWS]]
    delimiter = _delimiter(sample)
    kinds = [cell_kinds(line, delimiter) for line in sample]
    width = max(map(len, kinds))
    if not any("n" in row for row in kinds):
        raise ValueError("it has no rows of numbers")

    filled = lines.filled(first)[: _MAX_LINES_ABOVE + _SAMPLED_ROWS + 2].tolist()
    head, plain = filled[:_MAX_LINES_ABOVE], uncommented[:_MAX_LINES_ABOVE].tolist()
    header, body = _header_and_body(lines, head, plain, delimiter, kinds)
    names, units = None, [""] * width
    if header is not None:
        names, units, start, top = _read_headings(lines, filled, header, delimiter, width)
    elif body is None:
        raise ValueError(f"no table starts in its first {_MAX_LINES_ABOVE:,} lines")
    else:
        texts = (i for i in head if i < body and "t" in cell_kinds(lines[i], delimiter))
        top = start = max(texts, default=first - 1) + 1
        if _counts_columns(split_cells(lines[body], delimiter), split_cells(sample[0], delimiter)):
            start = body + 1
    rows = uncommented[np.searchsorted(uncommented, np.int32(start)) :]
    if not len(rows):
        raise ValueError("it has a header but no rows of data")
    if names is None and len(rows) < 3:
        width = len(split_cells(lines[rows[0]], delimiter))
    width = width if names is None else len(names)
    above = tuple(i for i in head if i < top)
    return TableLayout(delimiter, rows, width, names, padded(units, width), above)


def _header_and_body(
    lines: Lines, head: list[int], plain: list[int], delimiter: str, sample: list[str]
) -> tuple[int | None, int | None]:
    """The last line of headings and the first of data. `sample` has the kinds of some data rows."""
    numeric = [i for i, column in enumerate(zip_longest(*sample)) if "n" in column]
    enough = min(len(numeric) // 2 + 1, max(row.count("n") for row in sample))
    width, header = max(map(len, sample)), None
    for i in head:
        row = cell_kinds(lines[i].lstrip("#% "), delimiter)
        under = [row[column] for column in numeric if column < len(row)]
        n_filled = len(row) - row.count("_")
        if under.count("n") >= enough and not is_comment(lines[i]):
            if not _is_detail(lines, i, plain, delimiter):
                return header, i
        elif under.count("t") > under.count("n") and 2 * n_filled >= len(numeric):
            fits = len(row.rstrip("_")) <= width <= len(row)
            header = i if fits or not is_comment(lines[i]) else header
    return header, None


def _delimiter(sample: list[str]) -> str:
    """The delimiter that leaves the least text among the numbers."""

    def share_of_numbers(delimiter: str) -> float:
        kinds = "".join(cell_kinds(line, delimiter) for line in sample)
        return kinds.count("n") / max(len(kinds) - kinds.count("_"), 1)

    present = [
        d for d in _DELIMITERS if 2 * sum(d in line.strip(" ") for line in sample) >= len(sample)
    ]
    if len(present) < 2:
        return present[0] if present else ";"
    # Spaces inside labels and dates also cut out numbers, so they must do so throughout.
    shares = {d: share_of_numbers(d) for d in present}
    if shares.get(SPACES, 1) < 1 and any(shares[d] for d in present[:-1]):
        del shares[SPACES]
    if any(shares.get(d) for d in "\t;"):  # any commas are then decimal marks or text
        shares.pop(",", None)
    return max(shares, key=shares.__getitem__)


def _is_detail(lines: Lines, position: int, plain: list[int], delimiter: str) -> bool:
    """Whether this is an export detail such as `Rate,100`, which a narrow table's rows resemble."""
    row = cell_kinds(lines[position], delimiter).rstrip("_")
    if row not in ("n", "tn", "tnt"):
        return False
    for i in [i for i in plain if i > position][:20]:
        cells = split_cells(lines[i], delimiter)
        if not any(map(is_number, cells)) and _has_known_heading(cells):
            return cells != split_cells(lines[plain[0]], delimiter)
    return False


def _counts_columns(first: list[str], later: list[str]) -> bool:
    """Whether the first row is the header `0,1,2` that pandas gives to unnamed columns."""
    cells = first[1:] if first[0] == "" else first
    counts = cells in ([str(i + origin) for i in range(len(cells))] for origin in (0, 1))
    return counts and len(cells) > 1 and not any(c.lstrip("-").isdigit() for c in later[1:])


def _read_headings(
    lines: Lines, filled: list[int], last: int, delimiter: str, width: int
) -> tuple[list[str], list[str], int, int]:
    """The columns' names and units, the line after the header, and the header's first line.

    `last` is the lowest line that is full of headings. Units may lie below it, and names above.
    """

    def cells(k: int) -> list[str]:
        if not 0 <= k < len(filled):
            return []
        line = re.sub(r"^(#|% )\s*(?=\w)", "", lines[filled[k]])
        # Some programs put tabs between the names and spaces between the numbers, or the reverse.
        own = "\t" if delimiter == SPACES and "\t" in line.strip() else delimiter
        own = SPACES if own == "\t" and own not in line else own
        return [tidy(from_text(cell)) for cell in split_cells(line, own)]

    k = end = filled.index(last)
    units: list[str] = []
    above = cells(k - 1)
    spans_table = 2 * sum(map(bool, above)) > width and not any(map(is_number, above))
    only_above = _has_known_heading(above) and not _has_known_heading(cells(k))
    if spans_table and _holds_units(cells(k)) and not _has_known_heading(cells(k)):
        k, units = k - 1, cells(k)
    elif _holds_units(cells(k + 1)):
        end, units = k + 1, cells(k + 1)
    elif spans_table and only_above and all(above) and len(set(above)) == len(above) == width:
        k, units = k - 1, cells(k)

    names = cells(k)
    while len(names) > width and not names[-1]:
        names.pop()
    groups = cells(k - 1)
    repeats = max(Counter(filter(None, names)).values()) > 1
    axes = {name.lower() for name in names if role_of(name) == "other"} <= {"x", "y", "z", ""}
    levels = _column_levels([cells(j) for j in range(max(k - 4, 0), k + 1)])
    below = [cells(j) for j in range(end + 1, end + 1 + _SAMPLED_ROWS) if cells(j)]
    if levels and (index := _index_heading(levels, below)) is not None:
        names = [index, *("_".join(own) for own in list(zip(*levels, strict=True))[1:])]
        k, end = k + 1 - len(levels), end + bool(index)
    elif (sum(map(bool, groups)) > 1 and (repeats or (axes and _has_known_heading(groups)))) or (
        repeats and any(groups[1:])
    ):
        names, k = _grouped(groups, names), k - 1
    if len(names) == width - 1 and end + 1 < len(filled) and cells(end + 1)[0] == "1":
        names = ["", *names]  # R leaves out the heading of its row numbers
    data = cell_kinds(lines[filled[min(end + 1, len(filled) - 1)]], delimiter)
    if not len(data.rstrip("_")) <= len(names) <= max(width, len(data)):
        raise ValueError(
            f"{lines.name(last)} names {len(names)} columns, but the rows below have "
            f"{len(data)} values; the file is truncated, or its header does not fit its data"
        )
    return *_names_and_units(names, units), filled[end] + 1, filled[k]


def _has_known_heading(cells: list[str]) -> bool:
    """Whether one of these cells names the time, the frame or the trial."""
    return any(role_of(cell) in ("time", "frame", "trial") and not is_unit(cell) for cell in cells)


def _column_levels(rows: list[list[str]]) -> list[list[str]]:
    """The last of these rows if they are the levels of a pandas `MultiIndex`, and else none.

    pandas names every column in every level, and uses the first column for the table's index.
    """
    width = len(trimmed(rows[-1]))
    rows = list(map(trimmed, rows))
    levels = list(takewhile(lambda row: len(row) == width > 1 and all(row[1:]), rows[::-1]))[::-1]
    while levels and (any(map(is_number, levels[0])) or _holds_units(levels[0])):
        levels.pop(0)
    if len(levels) < 2 or _has_known_heading(levels[-1]):
        return []
    repeats = any(len(set(row[1:])) < width - 1 for row in levels)
    return levels if repeats or not any(row[0] for row in levels) else []


def _index_heading(levels: list[list[str]], below: list[list[str]]) -> str | None:
    """The name, which may be empty, of the index below these levels. None if there is no index."""
    firsts = [row[0] for row in below]
    if below and not any(below[0][1:]) and not is_number(firsts[0]):  # it has a row of its own
        return firsts[0]
    if not any(row[0] for row in levels):
        return ""
    # Otherwise the first column is headed by the levels' own names, or it is a channel.
    numbers = [number_of(cell.replace(",", "."), ".") for cell in firsts]
    steps = [b - a for a, b in pairwise(numbers) if a is not None and b is not None]
    rises_evenly = len(steps) == len(firsts) - 1 > 0 and 0 < max(steps) < 1.25 * min(steps)
    is_index = rises_evenly or all(map(ISO_DATE.match, firsts))
    return "" if is_index and levels[0][0] != levels[0][1] else None


def _holds_units(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    known = sum(is_unit(cell) or cell[0] + cell[-1] in ("()", "[]") for cell in filled)
    return 2 * known >= len(filled) > 0 and not any(map(is_number, filled))


def _grouped(groups: list[str], names: list[str]) -> list[str]:
    """Names such as `knee_X`, from a row of groups that each span the columns up to the next."""
    joined, current = [], ""
    for group, name in zip_longest(groups[: len(names)], names, fillvalue=""):
        current = group or current
        alone = not current or role_of(name) in ("time", "frame", "trial", "group")
        joined.append(group if not name else name if alone else f"{current}_{name}")
    return joined


def _names_and_units(headings: list[str], below: list[str]) -> tuple[list[str], list[str]]:
    """A unit in a heading overrules the row of units, and stays in it if it tells two apart."""
    bare, own = zip(*map(split_unit, headings), strict=True)
    counts = Counter(bare)
    names = [n if counts[n] == 1 else full for n, full in zip(bare, headings, strict=True)]
    below = padded(below, len(headings))
    return names, [unit or standard_unit(cell) for unit, cell in zip(own, below, strict=True)]
