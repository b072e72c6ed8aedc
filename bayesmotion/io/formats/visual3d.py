"""Visual3D's ASCII export: signals of many trials side by side, under five rows of headings."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.io.formats.common import ReadOptions, choose_block, distinct, other_blocks
from bayesmotion.io.text.cells import delimiter_of, split_cells
from bayesmotion.io.text.lines import Lines
from bayesmotion.io.text.values import read_rows
from bayesmotion.trials.clock import on_frames, rate_from_times
from bayesmotion.trials.names import listed
from bayesmotion.trials.padding import observed_lengths
from bayesmotion.trials.recording import Recording

_ITEM = re.compile(r'[\s"]*ITEM[ "]*[\t,;|]', re.IGNORECASE)
_NOT_CHANNELS = ("frame_numbers", "event_label", "metric")
_AT_ANALOG_RATE = ("analog", "force", "cofp", "freemoment")
_LONGER = 1.2  # a clock may be so much longer than its signal, which may end in a gap
_MARKERS = ("target", "landmark")
_DERIVATIVE = re.compile(r"vel|acc|moment|power|torque|force", re.IGNORECASE)


class _Signal(NamedTuple):
    source: str
    name: str
    kind: str
    folder: str
    component: str


def is_visual3d(lines: Lines) -> bool:
    """Whether a text file starts with the export's headings."""
    item = lines.find(_ITEM)
    above = [] if item is None else lines.filled(0, item)[-4:].tolist()
    return len(above) == 4 and all(re.match(r'[ "]*[\t,;|]', lines[i]) for i in above)


def read_visual3d(lines: Lines, options: ReadOptions) -> list[Recording]:
    """A recording for each source file, or for each cycle where its signals repeat."""
    item = lines.find(_ITEM)
    if item is None or not is_visual3d(lines):
        raise ValueError("it lacks the five rows of headings that end with ITEM")
    delimiter = delimiter_of(lines[item])
    head = [split_cells(lines[i], delimiter)[1:] for i in lines.filled(0, item + 1)[-5:]]
    head[2] = [kind.lower().replace(" ", "_") for kind in head[2]]
    signals = [_Signal(*cells) for cells in zip(*head, strict=False) if cells[1]]
    if not signals or any(sum(map(bool, head[row])) != len(signals) for row in (1, 2, 4)):
        raise ValueError("its rows of headings differ in length, so it is truncated or damaged")
    names = ["ITEM", *(f"{signal.name} {signal.component}" for signal in signals)]
    rows = lines.filled(item + 1)
    table = read_rows(lines, rows, delimiter, names, options.decimal, may_end_at=range(len(names)))
    values, _ = on_frames(table[:, 1:], table[:, 0])

    kinds = list(dict.fromkeys(s.kind for s in signals if s.kind not in _NOT_CHANNELS))
    clocks = _clocks(signals, values)
    blocks = {
        "motion": [s for s in signals if s.kind in kinds and s.kind not in _AT_ANALOG_RATE],
        **{kind: [s for s in signals if s.kind == kind] for kind in kinds},
        "markers": [s for s in signals if s.kind in _MARKERS],
        "angles": [s for s in signals if _unit(s) == "deg"],
    }
    for signal, clock in clocks.items():
        blocks.setdefault(_block_of(clock), []).append(signal)
    block = choose_block([name for name in blocks if blocks[name]], options.block)
    # Signals on different clocks cannot share rows, so a block keeps those on one of its clocks.
    on = {signal: _block_of(clocks[signal]) for signal in blocks[block]}
    main: dict[str, str] = {}
    for signal in sorted(on, key=lambda signal: on[signal] != "time"):
        main.setdefault(signal.source, on[signal])
    chosen = {signal for signal in on if on[signal] == main[signal.source]}
    left_out = [kind for kind in kinds if kind not in {signal.kind for signal in chosen}]
    notes = other_blocks(left_out, block, options.block)
    if others := dict.fromkeys(on[signal] for signal in on if signal not in chosen):
        notes += (f"Signals at another rate were left out; block= chooses {listed(others)}.",)

    seen: Counter[_Signal] = Counter()
    trials: dict[tuple[str, int], dict[_Signal, Floats]] = defaultdict(dict)
    for signal, column in zip(signals, values.T, strict=True):
        seen[signal] += 1
        trials[signal.source, seen[signal]][signal] = column
    recordings = []
    for (source, cycle), columns in trials.items():
        if not chosen.isdisjoint(columns):
            metadata: dict[str, Any] = {"recording": PureWindowsPath(source).name}
            metadata |= {"cycle": cycle} if max(seen.values()) > 1 else {}
            own = [signal for signal in columns if signal in chosen]
            recording = _recording(columns, own, clocks[own[0]])
            recordings.append(replace(recording.unpadded(), metadata=metadata).noted(*notes))
    return recordings


def _clocks(signals: list[_Signal], values: Floats) -> dict[_Signal, _Signal | None]:
    """Each channel's clock: the usual one if it is long enough, or else one of its length."""
    lengths: dict[_Signal, int] = {}
    for signal, length in zip(signals, observed_lengths(values.T[..., None]).tolist(), strict=True):
        lengths[signal] = max(length, lengths.get(signal, 0))  # a signal repeats for each cycle
    timers = defaultdict(list)
    for signal in signals:
        if signal.kind == "frame_numbers" and "time" in signal.name.lower():
            timers[signal.source].append(signal)
    clocks = {}
    for signal in (s for s in signals if s.kind not in _NOT_CHANNELS):
        usual = "analogtime" if signal.kind in _AT_ANALOG_RATE else "time"
        covering = [clock for clock in timers[signal.source] if lengths[clock] >= lengths[signal]]
        fitting = [clock for clock in covering if _block_of(clock) == usual]
        fitting += [clock for clock in covering if lengths[clock] < _LONGER * lengths[signal]]
        clocks[signal] = next(iter(fitting), None)
    return clocks


def _block_of(clock: _Signal | None) -> str:
    """The name of the block of all signals on a clock, such as `analogtime`."""
    return re.sub(r"[ _]", "", clock.name.lower()) if clock else "untimed"


def _recording(
    columns: dict[_Signal, Floats], signals: list[_Signal], clock: _Signal | None
) -> Recording:
    values = np.column_stack([columns[signal] for signal in signals])
    versions = Counter(name for name, *_ in {(s.name, s.kind, s.folder) for s in signals})
    parts = Counter((s.name, s.kind, s.folder) for s in signals)
    joints = [s.name if versions[s.name] == 1 else f"{s.name}_{s.folder}" for s in signals]
    channels, notes = distinct(
        joint
        if parts[s[1:4]] == 1 and s.component.isdecimal()
        else f"{joint}_{s.component.lower()}"
        for joint, s in zip(joints, signals, strict=True)
    )

    rate, start, events = np.nan, 0.0, []
    for signal, column in columns.items():
        frames = np.flatnonzero(~np.isnan(column))
        if signal.kind == "event_label":
            events += [(signal.name, time) for time in column[frames]]
        elif signal == clock and len(frames) > 1:
            rate = rate_from_times(column[frames], frames - frames[0])
            start = column[frames[0]] - frames[0] / rate
    return Recording(
        values,
        channels,
        rate,
        units=[_unit(signal) for signal in signals],
        joints=joints,
        notes=notes,
        events=tuple((label, time - start) for label, time in events),
    )


def _unit(signal: _Signal) -> str:
    """The export states no units. Visual3D's own are metres and degrees."""
    if signal.kind in _MARKERS:
        return "m"
    is_angle = "angle" in signal.name.lower() and not _DERIVATIVE.search(signal.name)
    return "deg" if is_angle and signal.kind == "link_model_based" else ""
