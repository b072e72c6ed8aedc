"""Where the table in a text file starts, how its cells are separated and what its columns are."""

import csv
import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest

from bayesmotion.io.limits import MAX_CHANNELS
from bayesmotion.io.spreadsheet import from_text
from bayesmotion.io.text import line_name
from bayesmotion.trials.names import is_unit, role_of, split_unit, standard_unit, tidy

MISSING = frozenset(
    {
        "",
        "-",
        "--",
        ".",
        "?",
        "na",
        "n/a",
        "#n/a",
        "<na>",
        "nan",
        "-nan",
        "-nan(ind)",
        "null",
        "none",
    }
)
SPACES = " "  # as a delimiter: any run of white space

_DELIMITERS = ("\t", ";", ",", "|", SPACES)
_NUMBER = re.compile(
    r"[-+\u2212]?((\d{1,3}([.,]\d{3})+|\d+)([.,]\d+|\.)?|[.,]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?",
    re.IGNORECASE,
)
_CONTENT = re.compile(r'[^\s,;|"]')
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


def split_cells(line: str, delimiter: str) -> list[str]:
    """The cells of a line, without quotes or surrounding spaces."""
    if '"' not in line:
        return line.split() if delimiter == SPACES else list(map(str.strip, line.split(delimiter)))
    line = line.replace("\t", " ").strip() if delimiter == SPACES else line
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(f"it is not a table ({error})") from None
    return [cell.strip() for cell in cells]


def has_content(line: str) -> bool:
    """Whether a line holds more than spaces, delimiters and quotes."""
    return _CONTENT.search(line) is not None


def is_number(cell: str) -> bool:
    """Whether a cell holds a number, with either decimal mark."""
    return _NUMBER.fullmatch(cell) is not None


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
    kinds = [_kinds(line, delimiter) for line in sample]
    width = max(map(len, kinds))
    numeric = [i for i, column in enumerate(zip_longest(*kinds)) if "n" in column]
    if not numeric:
        raise ValueError("it has no rows of numbers")

    head, header, body = filled[:_MAX_LINES_ABOVE], None, None
    enough = min(len(numeric) // 2 + 1, max(row.count("n") for row in kinds))
    for i in head:
        row = _kinds(lines[i].lstrip("#% "), delimiter)
        under = [row[column] for column in numeric if column < len(row)]
        if under.count("n") >= enough and not _is_comment(lines[i]):
            if not _is_detail(lines, i, plain, delimiter):
                body = i
                break
        elif under.count("t") > under.count("n") and 2 * (len(row) - row.count("_")) >= len(
            numeric
        ):
            fits = len(row.rstrip("_")) <= width <= len(row)
            header = i if fits or not _is_comment(lines[i]) else header

    names, units = None, [""] * width
    if header is not None:
        names, units, start, top = _headings(lines, filled, header, delimiter, width)
    elif body is None:
        raise ValueError(f"no table starts in its first {_MAX_LINES_ABOVE:,} lines")
    else:
        texts = (i for i in head if i < body and "t" in _kinds(lines[i], delimiter))
        top = start = max(texts, default=first - 1) + 1
        if _counts_columns(
            [split_cells(lines[i], delimiter) for i in plain if i == body]
            + [split_cells(sample[0], delimiter)]
        ):
            start = body + 1
    rows = [i for i in plain if i >= start]
    if not rows:
        raise ValueError("it has a header but no rows of data")
    if names is None and len(rows) < 3:
        width = len(split_cells(lines[rows[0]], delimiter))
    width = width if names is None else len(names)
    units = (units + [""] * width)[:width]
    return Layout(delimiter, rows, [i for i in head if i < top], width, names, units)


def _is_comment(line: str) -> bool:
    return line.startswith(("#", "%", "```")) and not re.match(r"#[A-Z/0]+[!?,;\t]", line)


@lru_cache(maxsize=32)
def _kinds(line: str, delimiter: str) -> str:
    """A letter for each cell: `n` for a number, `t` for text and `_` for a missing value."""
    if len(line) > 100 * MAX_CHANNELS or len(cells := split_cells(line, delimiter)) > MAX_CHANNELS:
        raise ValueError(f"it exceeds the limit of {MAX_CHANNELS:,} columns")
    with suppress(ValueError):  # most rows are plain numbers, which float checks far faster
        if "_" not in line and math.isfinite(sum(map(float, cells))):
            return "n" * len(cells)
    number = _NUMBER.fullmatch
    return "".join(["n" if number(c) else "_" if c.lower() in MISSING else "t" for c in cells])


def _delimiter(sample: list[str]) -> str:
    """The delimiter that leaves the least text among the numbers."""

    def share_of_numbers(delimiter: str) -> float:
        kinds = "".join(_kinds(line, delimiter) for line in sample)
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
    row = _kinds(lines[position], delimiter).rstrip("_")
    if row not in ("n", "tn", "tnt"):
        return False
    for i in [i for i in plain[:_MAX_LINES_ABOVE] if i > position][:20]:
        cells = split_cells(lines[i], delimiter)
        if not any(map(is_number, cells)) and _has_known_heading(cells):
            return cells != split_cells(lines[plain[0]], delimiter)
    return False


def _counts_columns(rows: list[list[str]]) -> bool:
    """Whether the first row is the header `0,1,2` that pandas gives to unnamed columns."""
    cells = rows[0][1:] if rows[0][0] == "" else rows[0]
    counts = cells in ([str(i + origin) for i in range(len(cells))] for origin in (0, 1))
    return counts and len(cells) > 1 and not any(c.lstrip("-").isdigit() for c in rows[1][1:])


def _has_known_heading(cells: list[str]) -> bool:
    return any(role_of(cell) in ("time", "frame", "trial") and not is_unit(cell) for cell in cells)


def _holds_units(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    known = sum(is_unit(cell) or cell[0] + cell[-1] in ("()", "[]") for cell in filled)
    return 2 * known >= len(filled) > 0 and not any(map(is_number, filled))


def _headings(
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
    if (sum(map(bool, groups)) > 1 and (repeats or (axes and _has_known_heading(groups)))) or (
        repeats and any(groups[1:])
    ):
        names, k = _grouped(groups, names), k - 1
    if len(names) == width - 1 and end + 1 < len(filled) and cells(end + 1)[0] == "1":
        names = ["", *names]  # R leaves out the heading of its row numbers
    data = _kinds(lines[filled[min(end + 1, len(filled) - 1)]], delimiter)
    if not len(data.rstrip("_")) <= len(names) <= max(width, len(data)):
        raise ValueError(
            f"{line_name(lines, last)} names {len(names)} columns, but the rows below have "
            f"{len(data)} values; the file is truncated, or its header does not fit its data"
        )
    parts = [split_unit(name) for name in names]
    units = [standard_unit(unit) for unit in units[: len(names)]]
    units = [own or unit for (_, own), unit in zip(parts, units + [""] * len(parts), strict=False)]
    bare = Counter(name for name, _ in parts)
    names = [
        name if bare[name] == 1 else full for (name, _), full in zip(parts, names, strict=True)
    ]
    return names, units, filled[end] + 1, filled[k]


def _grouped(groups: list[str], names: list[str]) -> list[str]:
    """Names such as `knee_X`, from a row of groups that each span the columns up to the next."""
    joined, current = [], ""
    for group, name in zip_longest(groups[: len(names)], names, fillvalue=""):
        current = group or current
        alone = not current or role_of(name) in ("time", "frame", "trial", "group")
        joined.append(group if not name else name if alone else f"{current}_{name}")
    return joined
