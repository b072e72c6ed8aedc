"""The columns of a text table as numbers and labels."""

import csv
import io
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from bayesmotion.io.spreadsheet import from_text
from bayesmotion.io.text.cells import (
    MISSING,
    SPACES,
    THOUSANDS,
    ambiguous_comma,
    is_number,
    number_of,
    split_cells,
)
from bayesmotion.io.text.layout import Layout
from bayesmotion.io.text.lines import line_name
from bayesmotion.trials.names import role_of, tidy

_SUMMARY = re.compile(r"\W*(grand )?(totals?|sum|mean|average|std|sd)\W", re.IGNORECASE)
_MEASUREMENT = re.compile(r"\W{0,3}\d[\d ',]*[.,]\d+\s*[^\d.]*|#[A-Z/0]+[!?]")  # `1.5 mm`, `(1.5)`
_FEWEST_ROWS_FIXED = 10  # so many numbers with equal decimals show that the format is fixed


def read_cells(
    lines: list[str], layout: Layout, decimal: str | None, *, labelled: bool = True
) -> pd.DataFrame:
    """The table's rows, in columns numbered from 0. A missing value is NaN.

    With `labelled`, columns that are named as trials or subjects keep their text.
    """
    rows = [lines[i] for i in layout.rows]
    _check_ending(lines, layout)
    roles = [role_of(name) for name in layout.names or []]
    labels = [i for i, role in enumerate(roles) if labelled and role in ("trial", "group")]
    spaced = layout.delimiter == SPACES
    if not labels and decimal != ",":
        with suppress(ValueError):  # twice as fast as pandas, but only for nothing but numbers
            delimiter = None if spaced else layout.delimiter
            values = np.loadtxt(rows, delimiter=delimiter, comments=None, ndmin=2)
            if values.shape[1] == layout.width:
                return pd.DataFrame(values, copy=False)

    _check_widths(lines, layout)
    decimal = decimal or _decimal_mark(lines, layout, labels)
    try:
        table = pd.read_csv(
            io.BytesIO("\n".join(rows).encode()),
            sep=r"\s+" if spaced else layout.delimiter,
            header=None,
            names=range(layout.width),
            usecols=range(layout.width),
            dtype=dict.fromkeys(labels, object),
            decimal=decimal,
            keep_default_na=False,
            na_values={
                i: [""] if i in labels else ["", "NA", "NaN", "nan"] for i in range(layout.width)
            },
            skipinitialspace=True,
            low_memory=False,
        )
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(f"a quote is not closed, or it is not a table ({error})") from None
    if len(table) != len(rows):
        raise ValueError("a quote is not closed, so that rows run together")
    for i, dtype in enumerate(table.dtypes):
        if i in labels:
            table[i] = identifiers(table[i])
        elif dtype.kind not in "iufb":
            table[i] = _numbers_or_text(table[i], decimal, partial(_cell_name, lines, layout, i))
    return table


def _cell_name(lines: list[str], layout: Layout, column: int, row: int) -> str:
    name = repr(layout.names[column]) if layout.names and layout.names[column] else column + 1
    return f"{line_name(lines, layout.rows[row])}, column {name}"


def _check_ending(lines: list[str], layout: Layout) -> None:
    last = layout.rows[-1]
    summary = _SUMMARY.match(lines[last])
    if summary and not _SUMMARY.match(lines[layout.rows[len(layout.rows) // 2]]):
        raise ValueError(
            f"{line_name(lines, last)} is a summary row ({summary[2]}), not a frame; remove it"
        )
    if last == len(lines) - 1 and len(layout.rows) > _FEWEST_ROWS_FIXED:  # no final line end
        ends = (split_cells(lines[i], layout.delimiter)[-1] for i in layout.rows[-100:])
        *before, final = (
            len(re.split("[.,]", cell, maxsplit=1)[-1]) * bool(re.search("[.,]", cell))
            for cell in ends
        )
        if len(set(before)) == 1 and final < before[0] and before[0] > 3:
            raise ValueError(f"{line_name(lines, last)} stops short, so the file is truncated")


def _check_widths(lines: list[str], layout: Layout) -> None:
    delimiter, width = layout.delimiter, layout.width
    # A delimiter that ends every row makes an unnamed empty column, which a row may do without.
    needed = len("".join("x" if name else " " for name in layout.names or "x" * width).rstrip())
    for i in layout.rows:
        line = lines[i]
        if delimiter != SPACES and '"' not in line and line.count(delimiter) == width - 1:
            continue
        cells = split_cells(line, delimiter)
        if len(cells) < needed or any(cells[width:]):
            cut = i == layout.rows[-1] and len(cells) < needed
            raise ValueError(
                f"{line_name(lines, i)} has {len(cells)} values where the table has {width}"
                + (": the file is truncated, or has a note below the table" if cut else "")
            )


def _decimal_mark(lines: list[str], layout: Layout, labels: list[int]) -> str:
    """A comma if the numbers have one that cannot be a separator of thousands."""
    doubtful = None
    sign = '"' if layout.delimiter == "," else ","
    for i in (i for i in layout.rows if sign in lines[i]):
        for column, cell in enumerate(split_cells(lines[i], layout.delimiter)):
            if "," not in cell or column in labels or not is_number(cell):
                continue
            if cell.rfind(".") > cell.rfind(","):
                return "."
            if layout.delimiter == ";" or not THOUSANDS.fullmatch(cell):
                return ","
            doubtful = doubtful or (i, cell)
    if doubtful:
        raise ValueError(f"{line_name(lines, doubtful[0])}: {ambiguous_comma(doubtful[1])}")
    return "."


def identifiers(column: pd.Series) -> pd.Series:
    """Labels as integers if nothing is lost by that, so that `007` and `1.10` stay as written."""
    labels = {cell: tidy(from_text(cell)) or np.nan for cell in column.dropna().unique()}
    if all(re.fullmatch(r"(0|-?[1-9]\d{0,14})(\.0)?", str(label)) for label in labels.values()):
        return column.map({cell: int(float(label)) for cell, label in labels.items()})
    return column.map(labels)


def _numbers_or_text(column: pd.Series, decimal: str, name: Callable[[int], str]) -> pd.Series:
    """A column that pandas could not read as numbers: one with odd cells, or one of labels."""
    cells = {cell: tidy(str(cell)) for cell in column.dropna().unique()}
    present = {cell: text for cell, text in cells.items() if text.lower() not in MISSING}
    numbers = {cell: number_of(text, decimal) for cell, text in present.items()}
    odd = [cell for cell, number in numbers.items() if number is None]
    if not odd:
        return column.map(numbers).astype(float)
    alike = [c for c, text in present.items() if is_number(text) or _MEASUREMENT.fullmatch(text)]
    fractions = any(re.search(r"\d[.,]\d", present[cell]) for cell in alike)
    if 2 * column.isin(alike).sum() >= column.isin(list(present)).sum() or (
        fractions and len(alike) > len(odd)
    ):
        text = present[odd[0]]
        cause = (
            f"is not a number with the decimal mark {decimal!r}"
            if is_number(text)
            else "is not a number"
        )
        raise ValueError(
            f"{name(int((column == odd[0]).argmax()))}: {text[:40]!r} {cause}; correct it, or "
            "leave the cell empty if the value is missing"
        )
    return column.map({cell: from_text(text) or np.nan for cell, text in cells.items()})
