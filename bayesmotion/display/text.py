"""The pieces that summaries are written from: counts, lists, intervals and tables."""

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
    value, lower, upper = (_number(float(data[name + end])) for end in ("", "_lower", "_upper"))
    return f"{value} ({lower} to {upper})"


def _number(value: float) -> str:
    """A number to three significant digits, or in full if it is in the thousands or millions."""
    return f"{value:,.0f}" if 999 < abs(value) < 1e7 else f"{value:z.3g}"


def table(rows: list[list[str]]) -> list[str]:
    """Lines of left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def frame_text(frame: pd.DataFrame, index: bool = True) -> str:
    """A frame as a `table`. Pandas' own text separates headings by one space only."""
    rows = [["", *frame.columns], *frame.itertuples()]
    return "\n".join(table([[str(cell) for cell in row[not index :]] for row in rows]))
