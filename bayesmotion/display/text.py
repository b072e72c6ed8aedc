"""The pieces that summaries are written from: counts, lists, intervals and tables."""

import math
from collections.abc import Sequence

import pandas as pd
import xarray as xr


def counted(number: int, noun: str) -> str:
    """`1 trial`, `2 trials`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(names: Sequence[str], most: int) -> str:
    """`a, b and 3 more`."""
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def interval(data: xr.Dataset, name: str) -> str:
    """The estimate `name`, with its lower and upper end."""
    return with_limits(*(float(data[name + end]) for end in ("", "_lower", "_upper")))


def with_limits(value: float, lower: float, upper: float) -> str:
    """`18.3 (14.9 to 21.7)`, all to the second significant digit of the half-width."""
    reach = (upper - lower) / 2
    form = "z.3g"
    if 1e-4 < reach < 1e7:
        form = f"z,.{max(1 - math.floor(math.log10(reach)), 0)}f"
    return f"{value:{form}} ({lower:{form}} to {upper:{form}})"


def table(rows: list[list[str]]) -> list[str]:
    """Lines of left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def frame_text(frame: pd.DataFrame, index: bool = True) -> str:
    """A frame as a `table`. Pandas' own text separates headings by one space only."""
    rows = [["", *frame.columns], *frame.itertuples()]
    return "\n".join(table([[str(cell) for cell in row[not index :]] for row in rows]))
