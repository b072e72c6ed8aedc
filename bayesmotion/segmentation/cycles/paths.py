"""From the draws' cycles to the table that sums them up."""

from typing import NamedTuple

import numpy as np

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.threads import map_threads

_BLOCK = 256  # cycles that are summed up at once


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


def in_order(rows: Integers, n_frames: int) -> Drawn:
    """From rows of draw, start and stop, in which each draw's are in order of time."""
    rows[:, 1:] = np.minimum(rows[:, 1:], n_frames)
    kept = np.flatnonzero(rows[:, 2] > rows[:, 1])
    return Drawn(*rows[kept[np.argsort(rows[kept, 0], kind="stable")]].T)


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
    keys = drawn.draw * np.int64(n_frames) + drawn.start

    def around(centres: Integers) -> tuple[Integers, Integers]:
        """Each draw's `(end, centre, draw)` cycle there, or `n_frames + 1`; and the quantiles."""
        every = np.arange(n_draws)[:, None]
        own = np.maximum(np.searchsorted(keys, every * n_frames + centres, "right") - 1, 0)
        found = (drawn.draw[own] == every) & (drawn.start[own] <= centres)
        found &= centres < drawn.stop[own]
        ends = np.array([np.where(found, frames[own], n_frames + 1).T for frames in drawn[1:]])
        ranks = np.outer(found.sum(axis=0), [1, 1 - level, 1 + level]) // 2
        return ends, np.take_along_axis(np.sort(ends), ranks.astype(int)[None], axis=2)

    blocks = map_threads(around, np.array_split(centres, -(-len(centres) // _BLOCK)))
    (starts, stops), quantiles = (
        np.concatenate(part, axis=1) for part in zip(*blocks, strict=True)
    )
    rows: list[Row] = []
    last = 0  # the centre of the last row
    for i, (start, stop) in enumerate(zip(*quantiles.tolist(), strict=True)):
        if rows and centres[i] < rows[-1].stop:
            continue
        found = starts[i] < n_frames
        joined = np.count_nonzero(found & (stops[last] == starts[i])) > np.count_nonzero(found) / 2
        if rows and (joined or start[0] < rows[-1].stop):
            start = (rows[-1].stop, rows[-1].stop_lower, rows[-1].stop_upper)
        rows.append(Row._make([start[0], stop[0], *start[1:], *stop[1:], float(found.mean()), 0]))
        last = i
    return rows
