"""From posterior paths of the chain to cycles in frames, and to the table that sums them up."""

from typing import NamedTuple

import numpy as np

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.segmentation.cycles import kernels
from bayesmotion.segmentation.cycles.chain import GATE, PACE
from bayesmotion.segmentation.cycles.em import RingFit
from bayesmotion.segmentation.cycles.features import UnbrokenStretch

_MOST_STATES = 2_000_000  # of the paths that are held at once


class Drawn(NamedTuple):
    """One recording's cycles in every draw, in order of draw and then of time."""

    draw: Integers
    start: Integers
    stop: Integers  # exclusive


class Row(NamedTuple):
    """A line of the table of segments."""

    start: int
    stop: int
    start_lower: int
    start_upper: int
    stop_lower: int
    stop_upper: int
    probability: float
    label: int


def draw_cycles(
    ring: RingFit,
    stretches: list[UnbrokenStretch],
    draws: Integers,
    frames_per_step: float,
    n_frames: int,
    rng: np.random.Generator,
) -> Drawn:
    """The whole cycles in independent draws of one recording's path, numbered by `draws`."""
    tables, parts = ring.tables, [np.zeros((0, 3), np.int32)]
    # A recording that was trimmed to its repetitions often lacks their slow start or end.
    gates = GATE, GATE + PACE * (ring.chain.form == "repetitions")
    for _, first, lagged, seen in stretches:
        filtered = kernels.filter_states(tables, lagged, seen)[0]
        batch = max(_MOST_STATES // len(seen), 1)
        for done in range(0, len(draws), batch):
            stop_if_cancelled()
            uniforms, offsets = rng.random((2, len(seen), min(batch, len(draws) - done)))
            paths = kernels.draw_paths(tables, lagged, seen, filtered, uniforms)
            rows = kernels.whole_cycles(paths, ring.chain.n_phases, gates, PACE, offsets)
            rows[:, 0] = draws[done + rows[:, 0].astype(int)]
            times = first + rows[:, 1:].clip(0, len(seen))
            rows[:, 1:] = np.minimum(np.round(times * frames_per_step), n_frames)
            parts.append(rows[rows[:, 2] > rows[:, 1]].astype(np.int32))
    cycles = np.concatenate(parts)
    return Drawn(*cycles[np.argsort(cycles[:, 0], kind="stable")].T)


def tiled(drawn: Drawn, n_draws: int, n_frames: int) -> tuple[Integers, Integers, Integers]:
    """The draw, start and label of the segments that fill the recording in each draw."""
    followed = np.zeros(len(drawn.draw), dtype=bool)
    followed[:-1] = (drawn.start[1:] == drawn.stop[:-1]) & (drawn.draw[1:] == drawn.draw[:-1])
    left = np.flatnonzero(~followed & (drawn.stop < n_frames))  # cycles with no cycle after them
    late = np.setdiff1d(
        np.arange(n_draws), drawn.draw[drawn.start == 0]
    )  # draws that start in none
    places = np.append(left + 1, np.searchsorted(drawn.draw, late))
    return (
        np.insert(drawn.draw, places, np.append(drawn.draw[left], late)),
        np.insert(drawn.start, places, np.append(drawn.stop[left], 0 * late)),
        np.insert(np.zeros_like(drawn.draw, dtype=np.int8), places, -1),
    )


def segment_rows(drawn: Drawn, n_draws: int, n_frames: int, level: float) -> list[Row]:
    """The cycles that are more probably present than absent, and the stretches between them."""
    inside = _coverage(drawn.start, drawn.stop, n_frames) / n_draws
    rows: list[Row] = []
    end = (0, 0, 0)  # of the last row, with its interval
    for cycle in [*_probable_cycles(drawn, n_draws, n_frames, level), None]:
        start = (cycle.start, cycle.start_lower, cycle.start_upper) if cycle else (n_frames,) * 3
        if start[0] > end[0]:
            outside = 1 - float(inside[end[0] : start[0]].mean())
            rows.append(Row(end[0], start[0], *end[1:], *start[1:], outside, -1))
        if cycle:
            rows.append(cycle)
            end = (cycle.stop, cycle.stop_lower, cycle.stop_upper)
    return rows


def _coverage(start: Integers, stop: Integers, n_frames: int) -> Floats:
    """How many of the spans hold each frame."""
    opened, closed = (np.bincount(ends, minlength=n_frames + 1) for ends in (start, stop))
    return np.cumsum(opened - closed, dtype=float)[:-1]


def _probable_cycles(drawn: Drawn, n_draws: int, n_frames: int, level: float) -> list[Row]:
    """A cycle for each run of frames that most draws put in the middle half of one.

    Its probability is that of a cycle around the run's centre, and its ends are the medians of that
    cycle's. Where most draws go straight on to the next cycle, the two share one boundary.
    """
    quarter = (drawn.stop - drawn.start) // 4
    central = _coverage(drawn.start + quarter, drawn.stop - quarter, n_frames) > n_draws / 2
    changes = np.flatnonzero(np.diff(central, prepend=False, append=False))
    centres = (changes[::2] + changes[1::2] - 1) // 2
    if not len(centres):
        return []
    keys = drawn.draw * np.int64(n_frames)
    keys += drawn.start
    every = np.arange(n_draws)
    rows: list[Row] = []
    previous = np.full(n_draws, -1)  # where each draw ended the last row's cycle
    for centre in centres:
        if rows and centre < rows[-1].stop:
            continue
        own = np.maximum(np.searchsorted(keys, every * n_frames + centre, "right") - 1, 0)
        found = (
            (drawn.draw[own] == every) & (drawn.start[own] <= centre) & (centre < drawn.stop[own])
        )
        start, stop = (_median_and_interval(ends[own[found]], level) for ends in drawn[1:])
        joined = np.sum(found & (previous == drawn.start[own])) > found.sum() / 2
        if rows and (joined or start[0] < rows[-1].stop):
            start = (rows[-1].stop, rows[-1].stop_lower, rows[-1].stop_upper)
        rows.append(Row(start[0], stop[0], *start[1:], *stop[1:], float(found.mean()), 0))
        previous = np.where(found, drawn.stop[own], -1)
    return rows


def _median_and_interval(frames: Integers, level: float) -> tuple[int, int, int]:
    shares = np.array([1, 1 - level, 1 + level]) / 2
    median, lower, upper = np.sort(frames)[(shares * len(frames)).astype(int)].tolist()
    return median, lower, upper
