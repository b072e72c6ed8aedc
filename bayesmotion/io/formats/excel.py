"""Excel workbooks, as the text that each sheet would be saved as."""

import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from bayesmotion.io.formats.common import ReadOptions, check_archive, choose_block, library_errors
from bayesmotion.io.formats.table import read_table
from bayesmotion.io.limits import MAX_CHARACTERS, check_bytes
from bayesmotion.io.text.lines import Lines
from bayesmotion.trials.names import listed, tidy
from bayesmotion.trials.recording import Recording

_NUMERIC_CELL = re.compile(r"(^|\t)-?\d[\d.,]*(e[-+]?\d+)?(\t|$)")


def read_workbook(path: Path, options: ReadOptions) -> list[Recording]:
    """The trials of every sheet that has rows of numbers."""
    sheets = sheet_lines(path, options.block)
    tables = [
        n for n, rows in sheets.items() if sum(map(bool, map(_NUMERIC_CELL.search, rows))) > 1
    ]
    tables = tables or list(sheets)[:1]
    others = [name for name in sheets if name not in tables]
    notes = (f"Sheets without rows of numbers were passed over: {listed(others)}.",) * bool(others)
    recordings: list[Recording] = []
    for name in tables:
        try:
            found = read_table(sheets[name], replace(options, block=None))
            if recordings and _channel_set(found[0]) != _channel_set(recordings[0]):
                raise ValueError(f"its channels differ from those of {tables[0]!r}")
        except ValueError as error:
            advice = f" (to read one of {listed(tables)}, use block=)" * (len(tables) > 1)
            raise ValueError(f"sheet {name!r}: {error}{advice}") from None
        label = {"sheet": name} if len(tables) > 1 else {}
        recordings += [replace(r, metadata=label | r.metadata).noted(*notes) for r in found]
    return recordings


def _channel_set(recording: Recording) -> set[str]:
    return {name.casefold() for name in recording.names}


def sheet_lines(path: Path, wanted: str | None = None) -> dict[str, Lines]:
    """Each visible sheet, or the one that is wanted, as a tab-separated line for each row."""
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings():
        start = file.read(4)
        if start == b"\xd0\xcf\x11\xe0":
            raise ValueError("it is an old or password-protected workbook; save it as plain .xlsx")
        if path.suffix.lower() == ".xls" and not start.startswith(b"PK"):
            raise ValueError(
                "it is an old .xls workbook, or text with that suffix; save it as .xlsx, or read "
                "text with format='table'"
            )
        check_archive(path, "an Excel workbook", MAX_CHARACTERS)
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
        with library_errors("an Excel workbook"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        sheets = {s.title: s for s in book.worksheets if wanted or s.sheet_state == "visible"}
        names = [choose_block(sheets, wanted)] if wanted else list(sheets)
        return {name: _lines(sheets[name]) for name in names}


def _lines(sheet: Any) -> Lines:
    sheet.reset_dimensions()  # the size that a sheet claims may be wrong, and would cut it short
    lines, width = [], 0
    with library_errors("an Excel workbook"):
        for row in sheet.iter_rows(values_only=True):
            lines.append("\t".join(map(_text, row)).rstrip("\t"))
            width = max(width, lines[-1].count("\t"))
            if len(lines) * (width + 1) > MAX_CHARACTERS:
                break
    check_bytes(len(lines) * (width + 1), MAX_CHARACTERS)
    return Lines(
        ["".join((line and line + "\t" * (width - line.count("\t"))) + "\n" for line in lines)]
    )


def _text(cell: object) -> str:
    if cell is None:
        return ""
    text = tidy(str(cell))
    return '"' + text.replace('"', '""') + '"' if '"' in text else text
