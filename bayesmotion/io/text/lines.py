"""A text file's lines, whether it is gzipped or not."""

import gzip
import re
import zlib
from pathlib import Path

from bayesmotion.io.limits import MAX_CHARACTERS

_CHUNK = 1 << 22
_QUOTED_CELL = re.compile(r'(?<![^,;\t|\n])"[^"]*(?:""[^"]*)*"(?![^,;\t|\n])')
_BREAK_IN_CELL = "\v"  # counts as a space in a cell, and as a line in a message


def read_lines(path: Path, encoding: str) -> list[str]:
    """The lines of a file, without their ends. The last is empty if the file ends with one."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    chunks: list[str] = []
    not_text = (
        f"it is not {encoding.removesuffix('-sig').upper()} text; save it as UTF-8, or name its "
        "encoding, such as encoding='cp1252' or, for Excel's Unicode text, encoding='utf-16'"
    )
    try:
        with opener(path, "rt", encoding=encoding) as file:
            while chunk := file.read(_CHUNK):  # in parts, to refuse a huge file before it is held
                chunks.append(chunk)
                if "\0" in chunk:
                    raise ValueError(f"it has NUL bytes, so it is damaged or {not_text}")
                if sum(map(len, chunks)) > MAX_CHARACTERS:
                    raise ValueError(f"it exceeds the limit of {MAX_CHARACTERS:,} characters")
    except UnicodeError:
        raise ValueError(not_text) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"it is truncated, damaged or not gzipped ({error})") from None
    text = "".join(chunks)
    if not text or text.isspace():
        raise ValueError("the file is empty")
    if '"' in text:
        text = _QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", _BREAK_IN_CELL), text)
    return text.split("\n")


def line_name(lines: list[str], position: int) -> str:
    """How a message names one of the lines from `read_lines`: as an editor numbers it."""
    return f"line {position + 1 + sum(line.count(_BREAK_IN_CELL) for line in lines[:position])}"
