"""Where the table in a text file starts, and how its cells are separated."""

import re
from dataclasses import dataclass
from itertools import zip_longest

from bayesmotion.io.text.cells import (
    SPACES,
    cell_kinds,
    has_content,
    is_number,
    padded,
    split_cells,
)
from bayesmotion.io.text.headings import has_known_heading, read_headings

_DELIMITERS = ("\t", ";", ",", "|", SPACES)
_STARTS_OF_NUMBERS = frozenset("-0123456789")  # most lines, which then need no closer look
_SAMPLED_ROWS = 3
_MAX_LINES_ABOVE = 1000


@dataclass(frozen=True)
class Layout:
    """The shape of a table. Lines are positions in the file's list of lines."""

    delimiter: str
    rows: list[int]  # the lines that hold data
    above: list[int]  # titles and export details
    width: int
    names: list[str] | None  # an unnamed column's name is empty
    units: list[str]


def find_layout(lines: list[str], first: int = 0) -> Layout:
    """The layout of the table that fills `lines` from `first` to the end."""
    odd = {i for i in range(first, len(lines)) if lines[i][:1] not in _STARTS_OF_NUMBERS}
    filled = [i for i in range(first, len(lines)) if i not in odd or has_content(lines[i])]
    plain = [i for i in filled if i not in odd or not _is_comment(lines[i])]
    if not plain:
        raise ValueError("it has no rows of data")
    # The lower rows are data however long the title is; the last may be cut short.
    lower = plain[len(plain) // 2 : -1] if len(plain) > 8 else plain[-2:]
    lower = lower if any(re.search(r"\d", lines[i]) for i in lower[-1:]) else plain
    sample = [lines[i] for i in lower[:: -max(len(lower) // _SAMPLED_ROWS, 1)][:_SAMPLED_ROWS]]
    delimiter = _delimiter(sample)
    kinds = [cell_kinds(line, delimiter) for line in sample]
    width = max(map(len, kinds))
    if not any("n" in row for row in kinds):
        raise ValueError("it has no rows of numbers")

    head = filled[:_MAX_LINES_ABOVE]
    header, body = _top(lines, head, plain, delimiter, kinds)
    names, units = None, [""] * width
    if header is not None:
        names, units, start, top = read_headings(lines, filled, header, delimiter, width)
    elif body is None:
        raise ValueError(f"no table starts in its first {_MAX_LINES_ABOVE:,} lines")
    else:
        texts = (i for i in head if i < body and "t" in cell_kinds(lines[i], delimiter))
        top = start = max(texts, default=first - 1) + 1
        if _counts_columns(split_cells(lines[body], delimiter), split_cells(sample[0], delimiter)):
            start = body + 1
    rows = [i for i in plain if i >= start]
    if not rows:
        raise ValueError("it has a header but no rows of data")
    if names is None and len(rows) < 3:
        width = len(split_cells(lines[rows[0]], delimiter))
    width = width if names is None else len(names)
    return Layout(delimiter, rows, [i for i in head if i < top], width, names, padded(units, width))


def _top(
    lines: list[str], head: list[int], plain: list[int], delimiter: str, sample: list[str]
) -> tuple[int | None, int | None]:
    """The last line of headings and the first of data. `sample` has the kinds of some data rows."""
    numeric = [i for i, column in enumerate(zip_longest(*sample)) if "n" in column]
    enough = min(len(numeric) // 2 + 1, max(row.count("n") for row in sample))
    width, header = max(map(len, sample)), None
    for i in head:
        row = cell_kinds(lines[i].lstrip("#% "), delimiter)
        under = [row[column] for column in numeric if column < len(row)]
        n_filled = len(row) - row.count("_")
        if under.count("n") >= enough and not _is_comment(lines[i]):
            if not _is_detail(lines, i, plain, delimiter):
                return header, i
        elif under.count("t") > under.count("n") and 2 * n_filled >= len(numeric):
            fits = len(row.rstrip("_")) <= width <= len(row)
            header = i if fits or not _is_comment(lines[i]) else header
    return header, None


def _is_comment(line: str) -> bool:
    return line.startswith(("#", "%", "```")) and not re.match(r"#[A-Z/0]+[!?,;\t]", line)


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


def _is_detail(lines: list[str], position: int, plain: list[int], delimiter: str) -> bool:
    """Whether this is an export detail such as `Rate,100`, which a narrow table's rows resemble."""
    row = cell_kinds(lines[position], delimiter).rstrip("_")
    if row not in ("n", "tn", "tnt"):
        return False
    for i in [i for i in plain[:_MAX_LINES_ABOVE] if i > position][:20]:
        cells = split_cells(lines[i], delimiter)
        if not any(map(is_number, cells)) and has_known_heading(cells):
            return cells != split_cells(lines[plain[0]], delimiter)
    return False


def _counts_columns(first: list[str], later: list[str]) -> bool:
    """Whether the first row is the header `0,1,2` that pandas gives to unnamed columns."""
    cells = first[1:] if first[0] == "" else first
    counts = cells in ([str(i + origin) for i in range(len(cells))] for origin in (0, 1))
    return counts and len(cells) > 1 and not any(c.lstrip("-").isdigit() for c in later[1:])
