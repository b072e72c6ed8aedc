"""A text file's lines, whether it is gzipped or not."""

import gzip
import re
import zlib
from pathlib import Path

import numpy as np

from bayesmotion.io.limits import MAX_CHARACTERS

_CHUNK = 1 << 22
_QUOTED_CELL = re.compile(r'(?<![^,;\t|\n])"[^"]*(?:""[^"]*)*"(?![^,;\t|\n])')
_BREAK_IN_CELL = "\v"  # counts as a space in a cell, and as a line in a message


def read_lines(path: Path, encoding: str) -> list[str]:
    """The lines of a file, without their ends. The last is empty if the file ends with one."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    chunks: list[str] = []
    try:
        with opener(path, "rt", encoding=encoding) as file:
            while chunk := file.read(_CHUNK):
                if "\0" in chunk:
                    raise ValueError("it has NUL bytes, so it is damaged or is not a text file")
                chunks.append(chunk)
                if len(chunks) * _CHUNK - _CHUNK + len(chunk) > MAX_CHARACTERS:
                    raise ValueError(f"it exceeds the limit of {MAX_CHARACTERS:,} characters")
    except UnicodeError:
        raise ValueError(
            f"it is not {encoding.removesuffix('-sig').upper()} text; save it as UTF-8, or name "
            "its encoding, such as encoding='cp1252' or encoding='utf-16'"
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"it is truncated, damaged or not gzipped ({error})") from None
    text = "".join(chunks)
    if not text or text.isspace():
        raise ValueError("the file is empty")
    if '"' in text:
        text = _QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", _BREAK_IN_CELL), text)
    return text.split("\n")


def numbers(words: list[str], where: str) -> np.ndarray:
    """Words as numbers, for the formats that are not tables. `where` starts the error message."""
    try:
        return np.array(words, dtype=float)
    except ValueError as error:
        raise ValueError(f"{where}: {str(error).partition(': ')[2][:40]} is not a number") from None


def line_name(lines: list[str], position: int) -> str:
    """How a message names one of the lines from `read_lines`: as an editor numbers it."""
    return f"line {position + 1 + sum(line.count(_BREAK_IN_CELL) for line in lines[:position])}"
