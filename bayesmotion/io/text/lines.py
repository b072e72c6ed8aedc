"""A text file as a sequence of lines, of which only a few blocks are in memory at a time."""

import gzip
import io
import re
import string
import tempfile
import weakref
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import IO

import numpy as np
from charset_normalizer import from_bytes
from numpy.typing import NDArray

from bayesmotion.io.limits import MAX_CHARACTERS

type Rows = NDArray[np.int32]  # positions of lines, in rising order

HEAD = 60  # lines in which a format shows itself, below any title that someone has added
BLOCK = 1 << 21  # characters
_ENCODING_SAMPLE = 1 << 23  # bytes
_CACHED_BLOCKS = 3

_EMPTY, _COMMENT, _TEXT, _NUMBER = range(4)  # what a line starts with
_STARTS_OF_NUMBERS = frozenset("-0123456789")
_KIND_BY_START = dict.fromkeys(string.ascii_letters, _TEXT) | dict.fromkeys(
    _STARTS_OF_NUMBERS, _NUMBER
)
_CONTENT = re.compile(r'[^\s,;|"]')
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?,;\t]")
_QUOTED_CELL = re.compile(r'(?<![^,;\t|\n])"[^"]*(?:""[^"]*)*"(?![^,;\t|\n])')
_BREAK_IN_CELL = "\v"  # counts as a space in a cell, and as a line in a message


class Lines:
    """Lines without their ends. The last is empty if the text ends with a line end.

    Text can take several times the memory of the numbers in it, so that of a long file is kept in
    a temporary file.

    Parameters
    ----------
    blocks
        The text in pieces, of which all but the last end with a line end.
    """

    def __init__(self, blocks: Iterable[str]) -> None:
        self._store = tempfile.SpooledTemporaryFile(4 * BLOCK)  # noqa: SIM115
        weakref.finalize(self, self._store.close)
        self._cache: dict[int, list[str]] = {}
        self._offsets, self._firsts = [0], [0]  # each block's first byte and first line
        kinds: list[bytes] = []
        self._last = ""
        self.has_quotes = False
        for block in blocks:
            block = block.replace("\N{NO-BREAK SPACE}", " ")
            if '"' in block:
                self.has_quotes = True
                block = _QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", _BREAK_IN_CELL), block)
            self._store.write(block.encode())
            self._offsets.append(self._store.tell())
            *whole, self._last = block.split("\n")
            if len(kinds) < _CACHED_BLOCKS:
                self._cache[len(kinds)] = whole
            self._firsts.append(self._firsts[-1] + len(whole))
            kinds.append(bytes([_KIND_BY_START.get(line[:1]) or _kind(line) for line in whole]))
        self._kinds = np.frombuffer(b"".join([*kinds, bytes([_kind(self._last)])]), np.uint8)
        self._worded_head = list(self.each(self.worded(HEAD)))

    def __len__(self) -> int:
        return len(self._kinds)

    def __getitem__(self, position: int | np.integer) -> str:
        position = range(len(self))[position]
        k = bisect_right(self._firsts, position) - 1
        return self._block(k)[position - self._firsts[k]]

    def __iter__(self) -> Iterator[str]:
        for k in range(len(self._firsts)):
            yield from self._block(k)

    def head(self, count: int = HEAD) -> list[str]:
        """The first lines."""
        return [self[i] for i in range(min(count, len(self)))]

    def find(self, pattern: re.Pattern[str]) -> int | None:
        """The first worded line near the top that starts with this pattern."""
        return next((i for i, line in self._worded_head if pattern.match(line)), None)

    def filled(self, start: int = 0, stop: int | None = None, *, comments: bool = True) -> Rows:
        """The lines that hold more than spaces, delimiters and quotes."""
        return self._where(self._kinds[start:stop] > (_EMPTY if comments else _COMMENT), start)

    def empty(self, start: int, stop: int) -> Rows:
        """The lines that hold nothing but spaces, delimiters and quotes."""
        return self._where(self._kinds[start:stop] == _EMPTY, start)

    def worded(self, stop: int | None = None) -> Rows:
        """The filled lines that do not start with a number, such as titles and headings."""
        kinds = self._kinds[:stop]
        return self._where((kinds == _TEXT) | (kinds == _COMMENT), 0)

    def batches(self, rows: Rows, fewest: int = 1) -> Iterator[tuple[slice, list[str]]]:
        """The text of these lines in batches of whole blocks, each with its slice of `rows`.

        All batches but the last have at least `fewest` lines.
        """
        cuts = [*np.searchsorted(rows, np.array(self._firsts, rows.dtype)).tolist(), len(rows)]
        texts: list[str] = []
        for k, (start, stop) in enumerate(pairwise(cuts)):
            if start < stop:
                block, own = self._block(k), rows[start:stop] - self._firsts[k]
                is_run = own[-1] - own[0] < len(own)
                texts += block[own[0] : own[-1] + 1] if is_run else [block[i] for i in own.tolist()]
                if len(texts) >= fewest or stop == len(rows):
                    yield slice(stop - len(texts), stop), texts
                    texts = []

    def each(self, rows: Rows) -> Iterator[tuple[int, str]]:
        """These lines, each with its position."""
        for part, texts in self.batches(rows):
            yield from zip(rows[part].tolist(), texts, strict=True)

    def name(self, position: int | np.integer) -> str:
        """How a message names a line: as an editor numbers it."""
        above = zip(range(position), self, strict=False)
        return f"line {position + 1 + sum(line.count(_BREAK_IN_CELL) for _, line in above)}"

    @staticmethod
    def _where(chosen: NDArray[np.bool_], start: int) -> Rows:
        return np.arange(start, start + len(chosen), dtype=np.int32)[chosen]

    def _block(self, k: int) -> list[str]:
        if k == len(self._firsts) - 1:
            return [self._last]
        if k not in self._cache:
            self._store.seek(self._offsets[k])
            text = self._store.read(self._offsets[k + 1] - self._offsets[k]).decode()
            if len(self._cache) == _CACHED_BLOCKS:
                del self._cache[next(iter(self._cache))]
            self._cache[k] = text.split("\n")[:-1]
        return self._cache[k]


def read_lines(path: Path, encoding: str | None) -> Lines:
    """The lines of a file, which may be gzipped."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            sample = file.read(_ENCODING_SAMPLE)
            encoding = encoding or encoding_of(sample)
            file.seek(0)
            # A short file is all in the sample, and need not be decompressed again.
            source = io.BytesIO(sample) if len(sample) < _ENCODING_SAMPLE else file
            with io.TextIOWrapper(source, encoding) as text:
                lines = Lines(_blocks(text))
    except UnicodeError:
        raise ValueError(
            f"it is not {encoding} text throughout; save it as UTF-8, or name its encoding with "
            "encoding="
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"it is truncated, damaged or not gzipped ({error})") from None
    if not any(line.strip() for line in lines):
        raise ValueError("the file is empty")
    return lines


def encoding_of(sample: bytes) -> str:
    """Which of UTF-8, UTF-16 and Windows-1252 the start of a text is in."""
    whole_characters = sample.rstrip(bytes(range(128, 256)))
    found = from_bytes(
        whole_characters,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        # A table does not look like language, so only the bytes' validity is to decide.
        steps=1,
        chunk_size=1,
        threshold=np.inf,
        preemptive_behaviour=False,
    ).best()
    return found.encoding if found else "utf_8"


def is_comment(line: str) -> bool:
    """Whether a line starts with a comment sign, other than that of a spreadsheet's `#DIV/0!`."""
    return line.startswith(("#", "%", "//", "```")) and not _SPREADSHEET_ERROR.match(line)


def _kind(line: str) -> int:
    if line.lstrip(" ")[:1] in _STARTS_OF_NUMBERS:
        return _NUMBER
    return _EMPTY if not _CONTENT.search(line) else _COMMENT if is_comment(line) else _TEXT


def _blocks(file: IO[str]) -> Iterator[str]:
    """A file's text in blocks of whole lines, which do not end inside a quoted cell."""
    total = 0
    while block := file.read(BLOCK):
        block += file.readline(MAX_CHARACTERS)
        inside = '"' in block and block.count('"') % 2
        for _ in range(HEAD if inside else 0):  # a stray quote never closes
            block += (line := file.readline(MAX_CHARACTERS))
            if line.count('"') % 2:
                break
        if "\0" in block:
            raise ValueError(
                "it has NUL bytes, so it is damaged or not text; for UTF-16 without a byte-order "
                "mark, give encoding='utf-16-le'"
            )
        yield block if total else block.removeprefix("\ufeff")
        if (total := total + len(block)) > MAX_CHARACTERS:
            raise ValueError(f"it exceeds the limit of {MAX_CHARACTERS:,} characters")
