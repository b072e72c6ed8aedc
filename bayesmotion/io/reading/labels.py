"""Labels for recordings: from their files' names, and from a table of files or of people."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesmotion.io.errors import errors_in
from bayesmotion.io.formats import FORMATS, format_of
from bayesmotion.io.formats.common import ReadOptions
from bayesmotion.io.formats.excel import sheet_lines
from bayesmotion.io.reading.assembly import Files
from bayesmotion.io.reading.sources import full_path, name_forms
from bayesmotion.io.text.cells import (
    MISSING,
    THOUSANDS,
    ambiguous_comma,
    number_of,
    padded,
    split_cells,
)
from bayesmotion.io.text.lines import Lines, read_lines
from bayesmotion.io.text.values import identifiers
from bayesmotion.trials.names import listed, role_of, split_unit, tidy
from bayesmotion.trials.recording import Recording

_RESERVED = ("time", "channel", "joint", "unit", "n_frames", "file", "events")
_FIELD = re.compile(r"\{([^\W\d]\w*)(:d)?\}")
type Table = pd.DataFrame | str | os.PathLike[str]

_FILE = re.compile(r"file[ _]?(name|path)?|path")


def labels_from_names(
    paths: list[Path], pattern: str | re.Pattern[str]
) -> dict[Path, dict[str, Any]]:
    """Each file's labels, by a pattern such as `{subject}_lift{repetition:d}` or a regular one."""
    if isinstance(pattern, re.Pattern) or "(?P<" in pattern:
        try:
            regular, whole_numbers, depth = re.compile(pattern), [], 0
        except re.error as error:
            raise ValueError(f"pattern= is not a regular expression: {error}") from None
    else:
        regular, depth = _compiled(pattern), pattern.count("/")
        whole_numbers = [name for name, kind in _FIELD.findall(pattern) if kind]
    text = pattern if isinstance(pattern, str) else pattern.pattern
    if not regular.groupindex:
        raise ValueError(f"the pattern {text!r} has no field, such as {{subject}}")
    check_label_names(list(regular.groupindex))
    depth = max(depth, re.sub(r"\[.*?\]", "", text).count("/"))
    rows = []
    for path in paths:
        name = "/".join(full_path(path).parts[-depth - 1 :])
        matches = (regular.search(tidy(form)) for form in reversed(name_forms(name)))
        if (match := next(filter(None, matches), None)) is None:
            raise ValueError(f"{path}: its name does not fit the pattern {text!r}")
        rows.append(match.groupdict(default=""))
    table = pd.DataFrame(rows, dtype=object)
    for name in table:
        table[name] = table[name].map(int) if name in whole_numbers else identifiers(table[name])
    return dict(zip(paths, table.to_dict("records"), strict=True))


def labelled(recording: Recording, labels: dict[str, Any]) -> Recording:
    """The recording with these labels in place of any that it has. One named `rate` is its rate."""
    labels, rate = dict(labels), recording.rate
    if not pd.isna(stated := labels.pop("rate", np.nan)):
        rate = number_of(str(stated), ".") or np.nan
        if not 0 < rate < np.inf:
            raise ValueError(f"the rate {stated!r} is not a positive number")
    return replace(recording.at_rate(rate), metadata=recording.metadata | labels)


def check_label_names(names: list[str]) -> None:
    """Refuse labels that would replace a coordinate which all trials have."""
    if reserved := [name for name in names if name in _RESERVED]:
        raise ValueError(f"{reserved[0]!r} is a coordinate of trials: give the label another name")


def _compiled(pattern: str) -> re.Pattern[str]:
    parts, seen = [], set()
    for piece in re.split(r"(\{[^{}]*\}|\*+)", tidy(pattern)):
        if field := _FIELD.fullmatch(piece):
            body = r"\d{1,15}" if field[2] else "[^/]+?"
            parts.append(f"(?P={field[1]})" if field[1] in seen else f"(?P<{field[1]}>{body})")
            seen.add(field[1])
        elif piece.startswith("*") or piece == "{}":
            parts.append("[^/]*?")
        elif "{" in piece or "}" in piece:
            raise ValueError(
                f"in the pattern, {piece!r} is not a field like {{subject}} or {{take:d}}"
            )
        else:
            parts.append(re.escape(piece))
    return re.compile(f"^{''.join(parts)}$", re.IGNORECASE)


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
            lines = next(iter(sheet_lines(path).values()), Lines([]))
        else:
            lines = read_lines(path, options.encoding)
        table = _parsed(lines, known, options.decimal)
    else:
        raise ValueError("give a DataFrame, or the name of a CSV or Excel file")
    table = table.set_axis([_heading(name, known) for name in table.columns], axis=1)
    if table.columns.has_duplicates:
        raise ValueError(f"its columns repeat: {listed(table.columns[table.columns.duplicated()])}")
    return table


def _parsed(lines: Lines, known: set[str], decimal: str | None) -> pd.DataFrame:
    """The table below the widest of the first lines that name a column to join on."""
    filled = lines.filled().tolist()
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
            raise ValueError(f"{lines.name(i)} has {len(cells)} values for {len(names)} columns")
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
