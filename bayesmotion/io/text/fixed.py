"""The rows of a text format whose header has already said what its columns are."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.io.limits import check_counts
from bayesmotion.io.text.cells import SPACES, has_content, is_number, split_cells
from bayesmotion.io.text.layout import Layout
from bayesmotion.io.text.lines import line_name
from bayesmotion.io.text.values import read_cells
from bayesmotion.trials.clock import MOST_FRAMES_PER_ROW

HEAD = 60  # lines in which a format shows itself, below any title that someone has added


def find_line(lines: list[str], pattern: re.Pattern[str], most: int = HEAD) -> int | None:
    """The first line near the top that starts with this pattern."""
    return next((i for i, line in enumerate(lines[:most]) if pattern.match(line)), None)


def delimiter_of(line: str) -> str:
    """The first delimiter in a header line. A spreadsheet may have changed the format's own."""
    match = re.search(r"[\t;,|]", line)
    return match[0] if match else SPACES


def filled_lines(lines: list[str], start: int, stop: int | None = None) -> list[int]:
    """The positions of the lines that hold more than delimiters."""
    return [i for i in range(len(lines))[start:stop] if has_content(lines[i])]


def header_number(cell: str, name: str) -> float:
    """A count or a rate from a header."""
    is_plain = re.fullmatch(r"\d+([.,]\d*)?([eE][-+]?\d+)?", cell)
    number = float(cell.replace(",", ".")) if is_plain else np.nan
    if not np.isfinite(number):
        raise ValueError(f"its header's {name} is {cell[:40]!r}, which is not a number from 0 up")
    return number


def check_length(claimed: float, found: int, name: str) -> tuple[str, ...]:
    """Refuse fewer rows than the header claims, and note more."""
    mismatch = f"its header says {claimed:.0f} frames and it has {found}"
    if found < claimed:
        raise ValueError(f"{mismatch}, so it is truncated; if you cut it, correct {name}")
    return (f"Read as it is, although {mismatch}.",) if found > claimed else ()


def read_rows(
    lines: list[str],
    rows: list[int],
    delimiter: str,
    names: Sequence[str],
    decimal: str | None,
    *,
    may_end_at: Iterable[int] = (),
    columns: Sequence[int] | None = None,
) -> Floats:
    """These lines as a `(row, column)` array, with NaN for an empty cell.

    A row may leave out its last empty cells if that leaves a count in `may_end_at`, unless it ends
    the file without a line end, as a truncated one does. Only `columns` need hold numbers.
    """
    if not rows:
        raise ValueError("it has a header but no rows of data, so it is truncated")
    width, ends, lines = len(names), set(may_end_at), list(lines)
    check_counts(len(rows), width)
    for i in rows if ends and delimiter != SPACES else ():
        count = lines[i].count(delimiter) + 1
        if count < width and i < len(lines) - 1:
            filled = len(split_cells(lines[i].rstrip(delimiter + " "), delimiter))
            lines[i] += delimiter * (width - count) * (filled in ends)
    layout = Layout(delimiter, rows, [], width, [name or "?" for name in names], [""] * width)
    table = read_cells(lines, layout, decimal, labelled=False)
    table = table if columns is None else table[list(columns)]
    for column, dtype in table.dtypes.items():
        if dtype.kind not in "iuf":
            cells = table[column].dropna().astype(str)
            row = next((row for row, cell in cells.items() if not is_number(cell)), 0)
            raise ValueError(
                f"{line_name(lines, rows[row])}, column {names[column]!r}: "
                f"{str(table[column][row])[:40]!r} is not a number"
            )
    return table.to_numpy(float, copy=True)


def on_frames(values: Floats, numbers: Floats) -> tuple[Floats, int]:
    """Rows placed by their frame numbers, with gaps for lost frames, and their step."""
    steps = np.diff(numbers)
    if not np.isfinite(numbers).all() or (steps % 1).any():
        raise ValueError("a frame number is missing, or is not a whole number")
    if (steps <= 0).any():
        raise ValueError(
            f"frame {numbers[np.argmax(steps <= 0) + 1]:.0f} is repeated or out of order"
        )
    if (steps == 1).all():
        return values, 1
    stride = int(np.gcd.reduce(np.minimum(steps, 2**53).astype(np.int64)))
    if numbers[-1] - numbers[0] > MOST_FRAMES_PER_ROW * stride * len(numbers):
        i = steps.argmax()
        raise ValueError(
            f"its frames jump from {numbers[i]:.0f} to {numbers[i + 1]:.0f}, too far for a gap"
        )
    positions = ((numbers - numbers[0]) // stride).astype(int)
    check_counts(positions[-1] + 1, values.shape[1])
    placed = np.full((positions[-1] + 1, values.shape[1]), np.nan)
    placed[positions] = values
    return placed, stride
