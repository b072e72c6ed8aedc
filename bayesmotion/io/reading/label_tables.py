"""Labelling recordings from a table with a row for each file, or for each person."""

import os
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from bayesmotion.io.errors import errors_in
from bayesmotion.io.formats import FORMATS, format_of
from bayesmotion.io.formats.excel import sheet_lines
from bayesmotion.io.formats.options import ReadOptions
from bayesmotion.io.reading.assembly import Files
from bayesmotion.io.reading.labels import check_label_names, labelled
from bayesmotion.io.reading.sources import full_path, name_forms
from bayesmotion.io.text.cells import (
    MISSING,
    THOUSANDS,
    ambiguous_comma,
    has_content,
    number_of,
    padded,
    split_cells,
)
from bayesmotion.io.text.lines import line_name, read_lines
from bayesmotion.io.text.values import identifiers
from bayesmotion.trials.names import listed, role_of, split_unit, tidy
from bayesmotion.trials.recording import Recording

type Table = pd.DataFrame | str | os.PathLike[str]

_FILE = re.compile(r"file[ _]?(name|path)?|path")


def join_table(files: Files, source: Table, options: ReadOptions) -> Files:
    """Give each recording the row with its file's name, or else its labels, such as `subject`."""
    known = {name for found in files.values() for name in found[0].metadata} - {"file"}
    where = "the metadata" if isinstance(source, pd.DataFrame) else str(source)
    with errors_in(where):
        table = _table(source, known, options)
        keys = [name for name in table if name == "file" or name in known]
        if not keys:
            raise ValueError(f"it needs a column named {' or '.join(['file', *sorted(known)])}")
        if "file" in keys and all(len(found) == 1 for found in files.values()):
            keys = ["file"]
        check_label_names([name for name in table if name not in keys])
    rows = defaultdict(list)
    for row in table.to_dict("records"):
        rows[tuple(_key(name, row.pop(name)) for name in keys)].append(row)

    def joined(path: Path, recording: Recording) -> Recording:
        parts = full_path(path).as_posix().split("/")
        names = [form for i in range(len(parts)) for form in name_forms("/".join(parts[i:]))]
        for name in names if "file" in keys else names[:1]:
            labels = recording.metadata | {"file": name}
            found = rows.get(tuple(_key(key, labels.get(key)) for key in keys), [])
            if len(found) == 1:
                return labelled(recording, found[0])
            if found:
                break
        labels["file"] = path.name
        wanted = ", ".join(f"{key} {labels.get(key)}" for key in keys)
        raise ValueError(f"{path}: {where} has {len(found) or 'no'} rows for {wanted}")

    return {path: [joined(path, r) for r in found] for path, found in files.items()}


def _key(name: str, value: object) -> str:
    """A label as it is compared: a spreadsheet turns `007` into `7`, and people change case."""
    text = tidy(str(value)).casefold()
    if name == "file":
        return text.replace("\\", "/").removeprefix("./")
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", text)


def _heading(text: object, known: set[str]) -> str:
    name = split_unit(tidy(str(text)))[0].replace("/", "_")
    if _FILE.fullmatch(name.lower()):
        return "file"
    usual = name if role_of(name) == "other" else name.lower()
    return next((other for other in known if other.casefold() == name.casefold()), usual)


def _table(source: Table, known: set[str], options: ReadOptions) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        table = source.reset_index() if any(source.index.names) else source
    elif isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if format_of(path) is FORMATS["excel"]:
            lines = next(iter(sheet_lines(path).values()), [])
        else:
            lines = read_lines(path, options.encoding)
        table = _parsed(lines, known, options.decimal)
    else:
        raise ValueError("give a DataFrame, or the name of a CSV or Excel file")
    table = table.set_axis([_heading(name, known) for name in table.columns], axis=1)
    if table.columns.has_duplicates:
        raise ValueError(f"its columns repeat: {listed(table.columns[table.columns.duplicated()])}")
    return table


def _parsed(lines: list[str], known: set[str], decimal: str | None) -> pd.DataFrame:
    """The table below the widest of the first lines that name a column to join on."""
    filled = [i for i, line in enumerate(lines) if has_content(line)]
    headers = [
        (-sum(map(bool, cells)), i, delimiter, cells)
        for i in filled[:50]
        for delimiter in "\t;,|"
        for cells in [split_cells(lines[i], delimiter)]
        if any(_heading(cell, known) in {"file", *known} for cell in cells)
    ]
    if not headers:
        return pd.DataFrame()
    _, top, delimiter, names = min(headers)
    rows = []
    for i in filled[filled.index(top) + 1 :]:
        cells = split_cells(lines[i], delimiter)
        if any(cells[len(names) :]) or any(names[len(cells) :]):
            raise ValueError(
                f"{line_name(lines, i)} has {len(cells)} values for {len(names)} columns"
            )
        rows.append([cell or np.nan for cell in padded(cells, len(names))])
    table = pd.DataFrame(rows, columns=range(len(names)), dtype=object)
    for i, name in enumerate(names):
        is_label = role_of(name) in ("trial", "group") or _heading(name, known) in {"file", *known}
        if is_label or all(str(cell).isdecimal() for cell in table[i]):
            table[i] = identifiers(table[i])
        else:
            table[i] = _numbers_or_labels(table[i], name, delimiter, decimal)
    return table.set_axis(names, axis=1).loc[:, [bool(name) for name in names]]


def _numbers_or_labels(
    column: pd.Series, name: str, delimiter: str, decimal: str | None
) -> pd.Series:
    """A column as numbers if all its cells are. A slip among measurements is an error."""
    texts = [text for text in column.dropna().unique() if text.lower() not in MISSING]
    commas = [text for text in texts if "," in text]
    numbers = {text: number_of(text, decimal or ("," if commas else ".")) for text in texts}
    if odd := [text for text, number in numbers.items() if number is None]:
        if any(number and number % 1 for number in numbers.values()) and 2 * len(odd) <= len(texts):
            raise ValueError(
                f"column {name!r}: {odd[0][:40]!r} is not a number; correct or empty it"
            )
        return identifiers(column)
    if commas and not decimal and delimiter != ";" and all(map(THOUSANDS.fullmatch, commas)):
        raise ValueError(ambiguous_comma(commas[0]))
    return column.map(numbers).astype(float)
