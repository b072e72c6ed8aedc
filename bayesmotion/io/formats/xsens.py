"""The text exports of Xsens MT Manager and Xsens (Movella) DOT: a row for each packet."""

import re

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.io.formats.common import ReadOptions, distinct
from bayesmotion.io.text.cells import cell_kinds, delimiter_of, split_cells, stated_rate, trimmed
from bayesmotion.io.text.lines import Lines
from bayesmotion.io.text.values import read_rows
from bayesmotion.trials.clock import EvenFrames, on_frames, on_stamps, unwrapped_counter
from bayesmotion.trials.names import listed, role_of, split_unit
from bayesmotion.trials.recording import Recording

_HEADINGS = re.compile(
    r'([^\t,;|]*[\t,;|]){0,100}?[\s"]*(Packet ?Counter|Sample ?Time ?Fine)[ "]*([\t,;|]|$)'
    r"|Counter\t(Acc_X|Mat\[|Temperature)",  # as the first versions of MT Manager wrote it
    re.IGNORECASE,
)
_BOOKKEEPING = re.compile(
    r"(packet ?)?counter|sample ?time.+|year|month|day|second|utc_.*"
    r"|status\w*|rssi|clipcount\w*|trigger.*",
    re.IGNORECASE,
)
_TICKS_PERIOD = 1 << 32
# `SampleTimeFine` counts tenths of milliseconds in MT sensors (4 Hz and up), and microseconds in
# DOT sensors (120 Hz at most).
_MOST_MT_TICKS = 2500


def is_xsens(lines: Lines) -> bool:
    """Whether a text file has the export's headings, above nothing but the numbers of one trial."""
    top = lines.find(_HEADINGS)
    if top is None or not len(rows := lines.filled(top + 1, top + 10)):
        return False
    delimiter = delimiter_of(lines[top])
    labelled = any(
        role_of(name) in ("trial", "group") for name in split_cells(lines[top], delimiter)
    )
    return not labelled and "t" not in cell_kinds(lines[rows[0]], delimiter)


def read_xsens(lines: Lines, options: ReadOptions) -> list[Recording]:
    """The one recording of a sensor, with a gap for each packet that was lost."""
    top = lines.find(_HEADINGS)
    if top is None:
        raise ValueError("it lacks a row of headings that starts with PacketCounter")
    delimiter = delimiter_of(lines[top])
    headings = trimmed(split_cells(lines[top], delimiter))
    table = read_rows(
        lines, lines.filled(top + 1, comments=False), delimiter, headings, options.decimal
    )
    if not (filled := ~np.isnan(table).all(axis=1)).all():
        table = table[filled]
    wanted = {name.casefold() for name in options.channels}
    is_empty = np.isnan(table).all(axis=0)
    kept = [
        i
        for i, name in enumerate(headings)
        if name.casefold() in wanted
        or not (is_empty[i] or _BOOKKEEPING.fullmatch(name) or role_of(name) in ("time", "frame"))
    ]
    if not kept:
        raise ValueError("it holds no recorded values")
    clocks = {
        name.lower().replace(" ", "").removeprefix("packet"): column
        for name, column in zip(headings, table.T, strict=True)
        if _BOOKKEEPING.fullmatch(name) and options.time is not False and np.isfinite(column).all()
    }
    values, rate, notes = _even_frames(table[:, kept], clocks, stated_rate(lines.head(top)))
    names, units = zip(*(split_unit(headings[i]) for i in kept), strict=True)
    channels, renamed = distinct(names)
    if others := [n for i, n in enumerate(headings) if i not in kept and role_of(n) != "frame"]:
        notes += (f"Left out as empty or as status, unless named in channels=: {listed(others)}.",)
    return [Recording(values, channels, rate, units=list(units), notes=notes + renamed)]


def _even_frames(values: Floats, clocks: dict[str, Floats], stated: float) -> EvenFrames:
    """Rows placed by the sensor's clock, since a streaming app counts only the packets it got."""
    ticks = (
        unwrapped_counter(clocks["sampletimefine"], _TICKS_PERIOD)
        if "sampletimefine" in clocks
        else None
    )
    if ticks is not None and len(ticks) > 1 and (np.diff(ticks) > 0).all():
        tick = 1e-6 if np.diff(ticks).min() > _MOST_MT_TICKS else 1e-4
        even = on_stamps(values, ticks, "SampleTimeFine", seconds=tick)
        rate = even.rate if even.notes else round(even.rate, 2)
        return even._replace(rate=stated if abs(stated / rate - 1) < 0.01 else rate)
    if "counter" in clocks:
        values, stride = on_frames(values, unwrapped_counter(clocks["counter"]))
        return EvenFrames(values, stated / stride)
    return EvenFrames(values, stated)
