"""A line's cells, and whether each is a number, text or missing."""

import csv
import math
import re
import unicodedata
from contextlib import suppress
from functools import lru_cache

import numpy as np

from bayesmotion.io.limits import MAX_CHANNELS

MISSING = frozenset(
    {"", "-", "--", ".", "?", "na", "n/a", "#n/a", "<na>"}
    | {"nan", "-nan", "-nan(ind)", "null", "none"}
)
SPACES = " "  # as a delimiter: any run of white space

_NUMBER = re.compile(
    r"[-+\u2212]?((\d{1,3}([.,]\d{3})+|\d+)([.,]\d+|\.)?|[.,]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?",
    re.IGNORECASE,
)
_CONTENT = re.compile(r'[^\s,;|"]')
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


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


@lru_cache(maxsize=32)
def cell_kinds(line: str, delimiter: str) -> str:
    """A letter for each cell: `n` for a number, `t` for text and `_` for a missing value."""
    if len(line) > 100 * MAX_CHANNELS or len(cells := split_cells(line, delimiter)) > MAX_CHANNELS:
        raise ValueError(f"it exceeds the limit of {MAX_CHANNELS:,} columns")
    with suppress(ValueError):  # most rows are plain numbers, which float checks far faster
        if "_" not in line and math.isfinite(sum(map(float, cells))):
            return "n" * len(cells)
    number = _NUMBER.fullmatch
    return "".join(["n" if number(c) else "_" if c.lower() in MISSING else "t" for c in cells])


def number_of(text: str, decimal: str) -> float | None:
    """The number in a cell with this decimal mark, if it holds one."""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    if decimal == ",":
        if "," not in text and "." in text:  # 1.234 may be a thousand times 1,234
            return None
        text = text.translate(str.maketrans(".,", ",."))
    if THOUSANDS.fullmatch(text):
        text = text.replace(",", "")
    return float(text) if "," not in text and is_number(text) else None


def ambiguous_comma(cell: str) -> str:
    """What to say of a number such as `1,234`."""
    return (
        f"the comma in {cell!r} may mark decimals or thousands; say which with decimal=',' or "
        "decimal='.'"
    )


def numbers(words: list[str], where: str) -> np.ndarray:
    """Words as numbers, for the formats that are not tables. `where` starts the error message."""
    try:
        return np.array(words, dtype=float)
    except ValueError as error:
        raise ValueError(f"{where}: {str(error).partition(': ')[2][:40]} is not a number") from None


def padded(cells: list[str], count: int) -> list[str]:
    """The first `count` cells, with empty ones where there are fewer."""
    return (cells + [""] * count)[:count]
