"""The pieces that summaries are written from: counts, lists, intervals and tables."""

from collections.abc import Sequence

import xarray as xr


def counted(number: int, noun: str) -> str:
    """`1 trial`, `2 trials`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(names: Sequence[str], most: int) -> str:
    """`a, b and 3 more`."""
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def interval(data: xr.Dataset, name: str) -> str:
    """The estimate `name`, with its lower and upper end."""
    value, lower, upper = (float(data[name + end]) + 0.0 for end in ("", "_lower", "_upper"))
    return f"{value:.3g} ({lower:.3g} to {upper:.3g})"


def table(rows: list[list[str]]) -> list[str]:
    """Lines of left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
