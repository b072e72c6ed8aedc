"""The CSV exports of Delsys Trigno Discover and EMGworks, with a rate for each column."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.io.formats.common import ReadOptions, choose_block, distinct, other_blocks
from bayesmotion.io.text.cells import (
    delimiter_of,
    header_number,
    is_number,
    padded,
    split_cells,
    trimmed,
)
from bayesmotion.io.text.lines import Lines
from bayesmotion.io.text.values import read_rows
from bayesmotion.trials.clock import on_stamps
from bayesmotion.trials.names import split_unit
from bayesmotion.trials.recording import Recording

_MODES = re.compile(r"\W*sensor mode:", re.IGNORECASE)
_DISCOVER = re.compile(r"\W*Application:\W*Trigno Discover", re.IGNORECASE)
_EMGWORKS = re.compile(r'[\s"]*X ?\[s\].*X ?\[s\]', re.IGNORECASE)
_CLOCK = re.compile(r"X ?\[s\].*|.*Time Series.*", re.IGNORECASE)
_RATE = re.compile(r"\s*\(?(\d+(?:[.,]\d+)?) ?Hz\)?", re.IGNORECASE)
_KINDS = re.compile(
    r"(?<![a-z])(emg|acc|gyro|mag|ekg|fsr|analog|orientation)(?![a-z])", re.IGNORECASE
)
_ALIASES = {"acceleration": "acc", "accelerometer": "acc", "gyroscope": "gyro"}
_MOST_HEADER_LINES = 1000  # EMGworks describes each channel on a line of its own


@dataclass(frozen=True)
class _SensorColumn:
    name: str
    unit: str
    kind: str
    rate: float
    values: Floats
    notes: tuple[str, ...]


def is_delsys(lines: Lines) -> bool:
    """Whether a text file is one of the two exports."""
    return lines.find(_DISCOVER) is not None or _headings_line(lines) is not None


def read_delsys(lines: Lines, options: ReadOptions) -> list[Recording]:
    """The one recording of the channels that share a rate: by default that of the first EMG."""
    signals = _signals(lines, options)
    first = next((signal for signal in signals if signal.kind == "emg"), signals[0])
    by_rate: dict[str, list[_SensorColumn]] = defaultdict(list, {f"{first.rate:.0f} Hz": []})
    by_kind: dict[str, list[_SensorColumn]] = defaultdict(list)
    for signal in signals:
        by_rate[f"{signal.rate:.0f} Hz"].append(signal)
        by_kind[signal.kind].append(signal)
    kinds = {
        kind: own
        for kind, own in by_kind.items()
        if kind and len({round(s.rate) for s in own}) == 1
    }
    blocks = by_rate | kinds
    wanted = options.block and _ALIASES.get(options.block.lower(), options.block)
    block = choose_block(blocks, wanted)
    chosen = blocks[block]
    # A block is offered by its kind of sensor where that names it, and otherwise by its rate.
    left_out = (s for s in signals if round(s.rate) != round(chosen[0].rate))
    others = dict.fromkeys(s.kind if s.kind in kinds else f"{s.rate:.0f} Hz" for s in left_out)

    values = np.full((max(len(s.values) for s in chosen), len(chosen)), np.nan)
    for column, signal in zip(values.T, chosen, strict=True):
        column[: len(signal.values)] = signal.values
    channels, notes = distinct(signal.name for signal in chosen)
    notes += tuple(dict.fromkeys(note for signal in chosen for note in signal.notes))
    recording = Recording(
        values, channels, chosen[0].rate, units=[s.unit for s in chosen], notes=notes
    )
    return [recording.noted(*other_blocks(others, block, wanted))]


def _headings_line(lines: Lines) -> int | None:
    if (modes := lines.find(_MODES)) is not None:
        return next(iter(lines.filled(modes + 1, modes + 10).tolist()), None)
    worded = lines.worded(_MOST_HEADER_LINES)
    return next(
        (i for i, line in lines.each(worded) if _EMGWORKS.match(line)),
        None,
    )


def _signals(lines: Lines, options: ReadOptions) -> list[_SensorColumn]:
    top = _headings_line(lines)
    if top is None:
        raise ValueError("it lacks the headings of Trigno Discover and of EMGworks")
    delimiter = delimiter_of(lines[top])
    headings = trimmed(split_cells(lines[top], delimiter))
    width, above = len(headings), lines.filled(0, top)
    sensors = [""] * width
    if len(above) > 1 and _MODES.match(lines[above[-1]]):
        sensors = _sensor_names(padded(split_cells(lines[above[-2]], delimiter), width))
    # Later versions of Discover put each column's rate and period on rows below the headings.
    rows, rates = lines.filled(top + 1), headings
    while len(rows) and re.search(r"\d ?(Hz|s)\b", lines[rows[0]]):
        rates = (
            padded(split_cells(lines[rows[0]], delimiter), width)
            if "Hz" in lines[rows[0]]
            else rates
        )
        rows = rows[1:]
    table = read_rows(
        lines, rows, delimiter, headings, options.decimal, may_end_at=range(width), has_surplus=True
    )
    duration = _duration([lines[i] for i in above], delimiter)

    signals, clock = [], None
    for sensor, heading, stated, column in zip(sensors, headings, rates, table.T, strict=True):
        if _CLOCK.fullmatch(heading):
            clock = column
            continue
        name, unit = split_unit(_RATE.sub("", heading))
        rate = header_number(match[1], "rate") if (match := _RATE.search(stated)) else np.nan
        values, rate, notes = _samples(column, clock, rate, duration, name)
        kind = (_KINDS.findall(name) or [""])[-1].lower()
        if len(values):
            signals.append(
                _SensorColumn(f"{sensor} {name}".strip(), unit, kind, rate, values, notes)
            )
    if not signals:
        raise ValueError("it holds no recorded values")
    return signals


def _sensor_names(cells: list[str]) -> list[str]:
    """Each column's sensor. Its serial number is left out, unless that tells two apart."""
    bare = [re.sub(r"\s*\(\d+\)$", "", cell) for cell in cells]
    names = bare if len(set(bare)) == len(set(cells)) else cells
    for i in range(1, len(names)):
        names[i] = names[i] or names[i - 1]
    return names


def _duration(above: list[str], delimiter: str) -> float:
    for line in above:
        label, value = padded(split_cells(line, delimiter), 2)
        if label.lower().startswith("collection length") and is_number(value):
            return header_number(value, "collection length")
    return np.inf


def _samples(
    column: Floats, clock: Floats | None, rate: float, duration: float, name: str
) -> tuple[Floats, float, tuple[str, ...]]:
    """A column's values, rate and notes, without the empty cells or zeros that fill it up."""
    count = int(np.flatnonzero(~np.isnan(column)).max(initial=-1)) + 1
    if clock is not None and count > 1 and not np.isnan(clock).all():
        count = min(count, int(np.nanargmax(clock)) + 1)
        if not (np.diff(clock[:count]) > 0).all():
            raise ValueError(f"the times of {name} are missing or out of order")
        values, timed, notes = on_stamps(column[:count, None], clock[:count], f"the time of {name}")
        return values[:, 0], rate if rate > 0 and not notes else timed, notes
    if count and not rate > 0:
        raise ValueError(f"it gives neither the times nor the rate of {name}")
    if count > duration * rate:
        count = max(
            round(duration * rate), int(np.flatnonzero(np.nan_to_num(column)).max(initial=-1)) + 1
        )
    return column[:count], rate, ()
