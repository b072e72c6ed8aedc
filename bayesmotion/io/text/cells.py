"""A line's cells, and whether each is a number, text or missing, and the numbers in a header."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

import numpy as np

from bayesmotion.io.limits import MAX_CHANNELS

MISSING = frozenset(
    {"", "-", "--", ".", "?", "na", "n/a", "#n/a", "<na>"}
    | {"nan", "-nan", "-nan(ind)", "null", "none"}
    # Older programs for Windows print NaN so, with zeros up to their number of decimals.
    | {nan + "0" * n for nan in ("1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan") for n in range(20)}
)
SPACES = " "  # as a delimiter: any run of white space

_NUMBER = re.compile(
    r"[-+\u2212]?((\d{1,3}([.,]\d{3})+|\d+)([.,]\d+|\.)?|[.,]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?",
    re.IGNORECASE,
)
_STATED_RATE = re.compile(
    r"\W*(?:(?:sampl(?:e|ing)|frame|data|update|output)[ _]?(?:rate|frequency)"
    r"|rate|frequency|fs|fps)"
    r"\W*(?:hz\W*)?(\d+(?:\.\d+|,\d{1,2})?)[\s,;\"]*(?:hz|fps)?[\s,;\"]*",
    re.IGNORECASE,
)
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:")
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


def delimiter_of(line: str) -> str:
    """The first delimiter in a header line. A spreadsheet may have changed the format's own."""
    match = re.search(r"[\t;,|]", line)
    return match[0] if match else SPACES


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
    return float(text) if "," not in text and text.count(".") < 2 and is_number(text) else None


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


def trimmed(cells: list[str]) -> list[str]:
    """The cells up to the last that is not empty, or else the first alone."""
    return cells[: max((i + 1 for i, cell in enumerate(cells) if cell), default=1)]


def stated_rate(lines: Iterable[str]) -> float:
    """The rate in the first line such as `Sampling rate: 100 Hz`, or NaN."""
    found = (match[1] for line in lines if (match := _STATED_RATE.fullmatch(line)))
    return float(next(found, "0").replace(",", ".")) or np.nan


def header_number(cell: str, name: str) -> float:
    """A count or a rate from a header."""
    is_plain = re.fullmatch(r"\d+([.,]\d*)?([eE][-+]?\d+)?", cell)
    number = float(cell.replace(",", ".")) if is_plain else np.nan
    if not np.isfinite(number):
        raise ValueError(f"its header's {name} is {cell[:40]!r}, which is not a number from 0 up")
    return number


def check_length(claimed: float, found: int, name: str) -> tuple[str, ...]:
    """Refuse fewer rows than the header claims, and note more."""
    mismatch = f"its header says {claimed:.0f} frames and it has {found}"
    if found < claimed:
        raise ValueError(f"{mismatch}, so it is truncated; if you cut it, correct {name}")
    return (f"Read as it is, although {mismatch}.",) if found > claimed else ()
