"""The columns of a text table as numbers and labels, parsed a block of lines at a time."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from bayesmotion.arrays import Floats
from bayesmotion.io.limits import check_counts
from bayesmotion.io.spreadsheet import from_text
from bayesmotion.io.text.cells import (
    MISSING,
    SPACES,
    THOUSANDS,
    ambiguous_comma,
    is_number,
    number_of,
    split_cells,
    trimmed,
)
from bayesmotion.io.text.layout import TableLayout
from bayesmotion.io.text.lines import Lines, Rows
from bayesmotion.trials.names import role_of, tidy

_SUMMARY = re.compile(r"\W*(grand )?(totals?|sum|mean|average|std|sd)\W", re.IGNORECASE)
_MEASUREMENT = re.compile(r"\W{0,3}\d[\d ',]*[.,]\d+\s*[^\d.]*|#[A-Z/0]+[!?]")  # `1.5 mm`, `(1.5)`
_FEWEST_ROWS_FIXED = 10  # so many numbers with equal decimals show that the format is fixed
_FEWEST_IN_BATCH = 300  # rows; pandas spends as long on each column as on some hundred cells
_DATE_OR_TIME = re.compile(r"\d+[:-]\d\d")
_COMMA_IN_NUMBER = re.compile(r",\d")
_USUALLY_MISSING = ["", "NA", "NaN", "nan", "n/a", "N/A", "null", "NULL", "-"]


def read_cells(lines: Lines, layout: TableLayout, decimal: str | None) -> pd.DataFrame:
    """The table's rows, in columns numbered from 0. A missing value is NaN.

    Columns that are named as trials or subjects keep their text.
    """
    roles = [role_of(name) for name in layout.names or []]
    labels = [i for i, role in enumerate(roles) if role in ("trial", "group")]
    values, texts, integers = _parse(lines, layout, decimal, labels, range(layout.width))
    table = pd.DataFrame(values, copy=False)
    for i, column in texts.items():
        table[i] = column
    for i in integers:  # counts and labels keep their type; channels are not copied for it
        if (roles and roles[i] != "other") or (labels and _is_stepwise(values[:, i])):
            table[i] = values[:, i].astype(np.int64)
    return table


def read_rows(
    lines: Lines,
    rows: Rows,
    delimiter: str,
    names: Sequence[str],
    decimal: str | None,
    *,
    may_end_at: Iterable[int] = (),
    has_surplus: bool = False,
    columns: Sequence[int] | None = None,
) -> Floats:
    """These lines as a `(row, column)` array, for a format whose header has named the columns.

    A row may leave out its last empty cells if that leaves a count in `may_end_at`, unless it ends
    the file without a line end, as a truncated one does. With `has_surplus` it may also be longer
    than `names`. Only `columns` are read, and must hold numbers.
    """
    if not len(rows):
        raise ValueError("it has a header but no rows of data, so it is truncated")
    names, width = [name or "?" for name in names], len(names)
    layout = TableLayout(
        delimiter, rows, width, names, [""] * width, (), frozenset(may_end_at), has_surplus
    )
    columns = range(width) if columns is None else columns
    values, texts, _ = _parse(lines, layout, decimal, [], columns)
    for i, column in texts.items():
        cells = column.dropna().astype(str)
        row = next((row for row, cell in cells.items() if not is_number(cell)), 0)
        raise ValueError(
            f"{_cell_name(lines, layout, i, row)}: {str(column[row])[:40]!r} is not a number"
        )
    return values


def _is_stepwise(column: Floats) -> bool:
    """Whether a column changes as seldom as a label of trials does."""
    return 3 * int(np.count_nonzero(np.diff(column[:1000]))) <= len(column[:1000])


def _parse(
    lines: Lines,
    layout: TableLayout,
    decimal: str | None,
    labels: list[int],
    columns: Sequence[int],
) -> tuple[Floats, dict[int, pd.Series], set[int]]:
    """These columns as numbers, those of them that hold text, and those written as integers."""
    check_counts(len(layout.rows), len(columns))
    _check_ending(lines, layout)
    values = np.empty((len(layout.rows), len(columns)))
    place = {column: k for k, column in enumerate(columns)}
    pieces: dict[int, dict[int, pd.Series]] = defaultdict(dict)  # by column and first row
    clocks = [i for i, name in enumerate(layout.names or ()) if role_of(name) == "time"]
    integers, parts = set(columns), []
    for part, rows in lines.batches(layout.rows, _FEWEST_IN_BATCH):
        parts.append(part)
        if not labels and decimal != "," and (plain := _plain_numbers(rows, layout)) is not None:
            plain = plain if columns == range(layout.width) else plain[:, columns]
            if len(plain) == len(values):  # the only batch, which need not be copied
                return plain, {}, set()
            values[part] = plain
            integers.clear()
            continue
        rows = _of_table_width(lines, layout, layout.rows[part], rows)
        decimal = decimal or _decimal_mark(lines, layout, labels)
        table = _mixed_cells(rows, layout, decimal, labels)
        kinds = [dtype.kind for dtype in table.dtypes]
        numeric = [i for i in columns if kinds[i] in "iuf"]
        integers.difference_update(i for i in columns if kinds[i] not in "iu")
        if len(numeric) == len(columns):
            values[part] = table[numeric].to_numpy(float)
            continue
        values[part, [place[i] for i in numeric]] = table[numeric].to_numpy(float)
        for i in set(columns).difference(numeric):
            if i not in labels and (numbers := _as_numbers(table[i], decimal)) is not None:
                values[part, place[i]] = numbers
            else:
                text = table[i].astype("str")
                pieces[i][part.start] = text if i in clocks else text.astype("category")

    texts = {}
    for i in sorted(pieces):
        own = pieces.pop(i)
        blocks = [
            own[p.start] if p.start in own else _as_text(values[p, place[i]], decimal)
            for p in parts
        ]
        if i in clocks and _DATE_OR_TIME.match(next(iter(own.values())).dropna().iloc[0]):
            texts[i] = pd.concat(blocks, ignore_index=True)  # `split_table` parses these
            continue
        column = pd.Series(union_categoricals([block.astype("category") for block in blocks]))
        if i in labels:
            texts[i] = identifiers(column.mask(column == ""))
        else:
            texts[i] = _checked_labels(
                column, decimal or ".", partial(_cell_name, lines, layout, i)
            )
    return values, texts, integers


def _plain_numbers(rows: list[str], layout: TableLayout) -> Floats | None:
    """Rows that hold nothing but numbers, which NumPy parses twice as fast as pandas."""
    delimiter = None if layout.delimiter == SPACES else layout.delimiter
    with suppress(ValueError):
        values = np.loadtxt(rows, delimiter=delimiter, comments=None, ndmin=2)
        if values.shape[1] == layout.width:
            return values
    return None


def _mixed_cells(
    rows: list[str], layout: TableLayout, decimal: str, labels: list[int]
) -> pd.DataFrame:
    """Rows that may have gaps, quotes, text or decimal commas."""
    width = layout.width
    try:
        table = pd.read_csv(
            io.BytesIO("\n".join(rows).encode()),
            sep=r"\s+" if layout.delimiter == SPACES else layout.delimiter,
            header=None,
            names=range(width),
            usecols=range(width),
            converters=dict.fromkeys(labels, str),
            decimal=decimal,
            keep_default_na=False,
            na_values=_USUALLY_MISSING,
            skipinitialspace=True,
            low_memory=False,
        )
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(f"a quote is not closed, or it is not a table ({error})") from None
    if len(table) != len(rows):
        raise ValueError("a quote is not closed, so that rows run together")
    return table


def _cell_name(lines: Lines, layout: TableLayout, column: int, row: int) -> str:
    name = repr(layout.names[column]) if layout.names and layout.names[column] else column + 1
    return f"{lines.name(layout.rows[row])}, column {name}"


def _check_ending(lines: Lines, layout: TableLayout) -> None:
    last = layout.rows[-1]
    summary = _SUMMARY.match(lines[last])
    if summary and not _SUMMARY.match(lines[layout.rows[len(layout.rows) // 2]]):
        raise ValueError(
            f"{lines.name(last)} is a summary row ({summary[2]}), not a frame; remove it"
        )
    if last == len(lines) - 1 and len(layout.rows) > _FEWEST_ROWS_FIXED:  # no final line end
        ends = (split_cells(lines[i], layout.delimiter)[-1] for i in layout.rows[-100:])
        *before, final = (
            len(re.split("[.,]", cell, maxsplit=1)[-1]) * bool(re.search("[.,]", cell))
            for cell in ends
        )
        if len(set(before)) == 1 and final < before[0] and before[0] > 3:
            raise ValueError(f"{lines.name(last)} stops short, so the file is truncated")


def _of_table_width(
    lines: Lines, layout: TableLayout, positions: Rows, rows: list[str]
) -> list[str]:
    """The rows, with the empty cells that they may leave out. Any other misfit is an error."""
    delimiter, width = layout.delimiter, layout.width
    # A delimiter that ends every row makes an unnamed empty column, which a row may do without.
    needed = len(trimmed(layout.names)) if layout.names else width
    for k, row in enumerate(rows):
        if delimiter != SPACES and '"' not in row and row.count(delimiter) == width - 1:
            continue
        cells = split_cells(row, delimiter)
        is_cut = positions[k] == len(lines) - 1
        may_end = delimiter != SPACES and not is_cut and len(trimmed(cells)) in layout.may_end_at
        if len(cells) < width and may_end:
            rows[k] += delimiter * (width - len(cells))
        elif len(cells) < needed or (any(cells[width:]) and not layout.has_surplus):
            is_last = positions[k] == layout.rows[-1] and len(cells) < needed
            raise ValueError(
                f"{lines.name(positions[k])} has {len(cells)} values where the table has {width}"
                + (": the file is truncated, or has a note below the table" if is_last else "")
            )
    return rows


def _decimal_mark(lines: Lines, layout: TableLayout, labels: list[int]) -> str:
    """A comma if the numbers have one that cannot be a separator of thousands."""
    if layout.delimiter == "," and not lines.has_quotes:
        return "."
    doubtful = None
    sign = '"' if layout.delimiter == "," else ","
    for i, line in lines.each(layout.rows):
        if sign not in line or not _COMMA_IN_NUMBER.search(line):
            continue
        for column, cell in enumerate(split_cells(line, layout.delimiter)):
            if "," not in cell or column in labels or not is_number(cell):
                continue
            if cell.rfind(".") > cell.rfind(","):
                return "."
            if layout.delimiter == ";" or not THOUSANDS.fullmatch(cell):
                return ","
            doubtful = doubtful or (i, cell)
    if doubtful:
        raise ValueError(f"{lines.name(doubtful[0])}: {ambiguous_comma(doubtful[1])}")
    return "."


def identifiers(column: pd.Series) -> pd.Series:
    """Labels as integers if nothing is lost by that, so that `007` and `1.10` stay as written."""
    labels = {cell: tidy(from_text(cell)) or np.nan for cell in column.dropna().unique()}
    if all(re.fullmatch(r"(0|-?[1-9]\d{0,14})(\.0)?", str(label)) for label in labels.values()):
        return _mapped(column, {cell: int(float(label)) for cell, label in labels.items()})
    return _mapped(column, labels)


def _as_numbers(column: pd.Series, decimal: str) -> Floats | None:
    """A column in which pandas found text, if that is only unusual spellings of numbers or gaps."""
    numbers = {}
    for cell in column.dropna().unique():
        text = tidy(str(cell))
        numbers[cell] = np.nan if text.lower() in MISSING else number_of(text, decimal)
        if numbers[cell] is None:
            return None
    return column.map(numbers).to_numpy(float)


def _as_text(numbers: Floats, decimal: str | None) -> pd.Series:
    """Numbers as cells again, where other blocks of their column hold text."""
    text = pd.Series(numbers).astype("str").str.removesuffix(".0")
    return text.str.replace(".", decimal or ".")


def _checked_labels(column: pd.Series, decimal: str, name: Callable[[int], str]) -> pd.Series:
    """A column of text as labels. If it is mostly measurements, the text among them is an error."""
    cells = {cell: tidy(cell) for cell in column.dropna().unique()}
    if {text.lower() for text in cells.values()} <= {"true", "false"}:
        return _mapped(column, {cell: text.lower() == "true" for cell, text in cells.items()})
    present = {cell: text for cell, text in cells.items() if text.lower() not in MISSING}
    odd = [cell for cell, text in present.items() if number_of(text, decimal) is None]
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
    return _mapped(column, {cell: from_text(text) or np.nan for cell, text in cells.items()})


def _mapped(column: pd.Series, labels: dict[str, Any]) -> pd.Series:
    """`column.map(labels)`, without making a Python object of each cell."""
    codes, cells = column.factorize(use_na_sentinel=False)
    mapped = pd.Series(cells.tolist(), dtype=object).map(labels)
    if isinstance(column.dtype, pd.CategoricalDtype) and mapped.dtype.kind == "O":
        mapped = mapped.astype("category")
    return mapped.take(codes).set_axis(column.index)
