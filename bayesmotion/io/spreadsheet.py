"""Writing tables so that a spreadsheet takes their text as text."""

import csv
import os
import re
from typing import Any

import pandas as pd

from bayesmotion.io.replacing import OutputKind, replacing

# A spreadsheet set to another delimiter starts new cells within ours, so those count as starts too.
_START = r"(^|[;\t\r\n])"
_FORMULA = r"""(?=['" \t\r]*[=+\-@])"""


def as_text(text: str) -> str:
    """Text with an apostrophe before whatever a spreadsheet would run as a formula."""
    return re.sub(_START + _FORMULA, r"\1'", text)


def from_text(text: str) -> str:
    """The text that was given to `as_text`."""
    return re.sub(f"{_START}'{_FORMULA}", r"\1", text) if "'" in text else text


def write_csv(
    table: pd.DataFrame, path: str | os.PathLike[str], kind: OutputKind, *, overwrite: bool = False
) -> None:
    """Write a table's columns as CSV, whole or not at all. Its index is left out.

    Headings and cells that begin with ``=``, ``+``, ``-`` or ``@`` get an apostrophe, unless they
    are numbers. Text beyond ASCII gets the byte-order mark by which Excel knows UTF-8.
    The last heading is quoted, by which `replacing` knows that no other program saved the table.
    """
    is_ascii = True

    def guarded(cell: Any) -> Any:
        nonlocal is_ascii
        if not isinstance(cell, str):
            return cell
        is_ascii &= cell.isascii()
        return as_text(cell)

    safe = table.set_axis(range(table.shape[1]), axis=1)
    for i, dtype in enumerate(table.dtypes):
        if dtype.kind not in "iufbmM":
            column = safe[i].astype(object)
            safe[i] = column.map({cell: guarded(cell) for cell in column.dropna().unique()})
    *headings, last = (guarded(str(name)) for name in table.columns)
    encoding = "utf-8" if is_ascii else "utf-8-sig"
    with (
        replacing(path, kind, overwrite=overwrite) as draft,
        draft.open("w", encoding=encoding, newline="") as file,
    ):
        csv.writer(file, lineterminator=",").writerows([headings] if headings else [])
        csv.writer(file, lineterminator=os.linesep, quoting=csv.QUOTE_ALL).writerow([last])
        safe.to_csv(file, header=False, index=False)
