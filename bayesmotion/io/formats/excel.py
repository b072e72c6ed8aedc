"""Excel workbooks, as the text that each sheet would be saved as."""

import warnings
from pathlib import Path
from typing import Any

from bayesmotion.io.binary import check_archive, library_errors
from bayesmotion.io.channels import choose_block
from bayesmotion.io.limits import MAX_CHARACTERS, check_bytes
from bayesmotion.trials.names import tidy


def sheet_lines(path: Path, wanted: str | None = None) -> dict[str, list[str]]:
    """Each visible sheet, or the one that is wanted, as a tab-separated line for each row."""
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings():
        if file.read(4) == b"\xd0\xcf\x11\xe0":
            raise ValueError("it is an old or password-protected workbook; save it as plain .xlsx")
        check_archive(path, "an Excel workbook", MAX_CHARACTERS)
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
        with library_errors("an Excel workbook"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        sheets = {s.title: s for s in book.worksheets if wanted or s.sheet_state == "visible"}
        names = [choose_block(sheets, wanted)] if wanted else list(sheets)
        return {name: _lines(sheets[name]) for name in names}


def _lines(sheet: Any) -> list[str]:
    sheet.reset_dimensions()  # the size that a sheet claims may be wrong, and would cut it short
    lines, width = [], 0
    with library_errors("an Excel workbook"):
        for row in sheet.iter_rows(values_only=True):
            lines.append("\t".join(map(_text, row)).rstrip("\t"))
            width = max(width, lines[-1].count("\t"))
            if len(lines) * (width + 1) > MAX_CHARACTERS:
                break
    check_bytes(len(lines) * (width + 1), MAX_CHARACTERS)
    return [line and line + "\t" * (width - line.count("\t")) for line in lines] + [""]


def _text(cell: object) -> str:
    if cell is None:
        return ""
    text = tidy(str(cell))
    return '"' + text.replace('"', '""') + '"' if '"' in text else text
