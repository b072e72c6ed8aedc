"""The names and units of a table's columns, from its one to three rows of headings."""

import re
from collections import Counter
from itertools import zip_longest

from bayesmotion.io.spreadsheet import from_text
from bayesmotion.io.text.cells import SPACES, cell_kinds, is_number, padded, split_cells
from bayesmotion.io.text.lines import line_name
from bayesmotion.trials.names import is_unit, role_of, split_unit, standard_unit, tidy


def read_headings(
    lines: list[str], filled: list[int], last: int, delimiter: str, width: int
) -> tuple[list[str], list[str], int, int]:
    """Names, units, the line after the header and its first line, from its last full row."""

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
    only_above = has_known_heading(above) and not has_known_heading(cells(k))
    if spans_table and _holds_units(cells(k)) and not has_known_heading(cells(k)):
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
    if (sum(map(bool, groups)) > 1 and (repeats or (axes and has_known_heading(groups)))) or (
        repeats and any(groups[1:])
    ):
        names, k = _grouped(groups, names), k - 1
    if len(names) == width - 1 and end + 1 < len(filled) and cells(end + 1)[0] == "1":
        names = ["", *names]  # R leaves out the heading of its row numbers
    data = cell_kinds(lines[filled[min(end + 1, len(filled) - 1)]], delimiter)
    if not len(data.rstrip("_")) <= len(names) <= max(width, len(data)):
        raise ValueError(
            f"{line_name(lines, last)} names {len(names)} columns, but the rows below have "
            f"{len(data)} values; the file is truncated, or its header does not fit its data"
        )
    return *_names_and_units(names, units), filled[end] + 1, filled[k]


def has_known_heading(cells: list[str]) -> bool:
    """Whether one of these cells names the time, the frame or the trial."""
    return any(role_of(cell) in ("time", "frame", "trial") and not is_unit(cell) for cell in cells)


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
