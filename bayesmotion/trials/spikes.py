"""Spikes: up to three frames that jump off a channel's curve and straight back.

A tracking glitch and an impact look alike by themselves. They differ in that an impact comes again
at the same point of the movement, in other trials or in other cycles of a recording.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.trials.angles import may_wrap, wrapping_period

_WIDEST = 3  # frames
_SIZE = 12.0  # median steps, which is 11 SDs of white noise
_LEAST_SIZE = 0.012  # SDs, since the median step of a noiseless or coarsely rounded channel is 0
_ISOLATION = 3.0  # times the steps just before, inside, across and just after it
_FASTEST_SHARE, _ABOVE_FASTEST = 0.01, 2.0  # a spike is twice the channel's fastest 1% of steps
_RANGE_OVER_DECILES = 1.25  # as for a steady sweep; deciles, since spikes would widen the range
_LEAST_FRAMES = 5  # of a trial: a frame, and two on each side

_LIKE_SIZE = 3.0  # two peaks are of like size within this factor
_SAME_POINT = 0.1  # the share of a movement that counts as the same point of it
# Peaks recur if chance would line them up less often than this: five out of five is enough, and so
# is three out of three if those are a quarter of the trials.
_CHANCE, _CHANCE_IF_COMMON, _COMMON = 1.1e-4, 1.1e-2, 0.25
# The movement around a peak is the median of three frames on each side, so a spike cannot sway it.
_CONTEXT_FRAMES = np.array([-11, -7, -4, 4, 7, 11])
_CONTEXT_CHANNELS = 16  # on each side of the peak's own, which bounds the work on wide trials
_MOST_COMPARED = 1000  # frames, and peaks, that each spike is compared with


@dataclass(frozen=True)
class Frames:
    """The frames of all trials, one after another."""

    values: Floats  # (frame, channel)
    lengths: Integers  # (trial,)
    trial: Integers  # (frame,)
    time: Integers  # (frame,) counted from the start of its trial

    @classmethod
    def of(cls, sequences: list[Floats]) -> "Frames":
        """Join `(time, channel)` arrays."""
        lengths = np.array([len(values) for values in sequences])
        trial = np.repeat(np.arange(len(lengths)), lengths)
        time = np.arange(len(trial)) - (lengths.cumsum() - lengths)[trial]
        values = np.empty((len(trial), sequences[0].shape[1]), order="F")  # read by channel
        return cls(np.concatenate(sequences, out=values), lengths, trial, time)

    def observed(self, channel: int) -> tuple[Integers, Floats, Integers]:
        """The rows at which a channel has no gap, with their values and their trials."""
        column = self.values[:, channel]
        rows = np.flatnonzero(~np.isnan(column))
        if len(rows) == len(column):
            return rows, column, self.trial
        return rows, column[rows], self.trial[rows]

    def phase(self, rows: Integers) -> Floats:
        """How far through its trial each of these frames lies, from 0 to 1."""
        return self.time[rows] / np.maximum(self.lengths[self.trial[rows]] - 1, 1)


def find_spikes(frames: Frames, channel: int, unit: str) -> Integers:
    """The rows of `frames` at which a channel has a spike that does not recur in the movement."""
    rows, values, trial = frames.observed(channel)
    size = _isolated_jumps(values, trial)
    if size.any() and len(may_wrap(np.ptp(values, keepdims=True), np.array([unit]))):
        values = _unwrapped(values, trial, size > 0, unit)
        size = _isolated_jumps(values, trial)
    if size.any():
        size[size <= _ABOVE_FASTEST * _fastest_step(values, trial, size > 0)] = 0
    spikes = np.flatnonzero(size)
    if not len(spikes):
        return spikes
    return rows[spikes[~_recurring(frames, channel, rows, _heights(values, trial), spikes)]]


def _isolated_jumps(values: Floats, trial: Integers) -> Floats:
    """The size of the jump at each value that leaves its trial's curve and returns, and else 0."""
    size = np.zeros(len(values))
    steps, inside = np.abs(np.diff(values)), trial[1:] == trial[:-1]
    if not inside.any():
        return size
    steps[~inside] = 0
    least = max(_SIZE * np.median(steps[inside]), _LEAST_SIZE * _spread(values))
    jumps = np.flatnonzero(steps > least)  # jump `j` leads from value `j` to value `j + 1`
    if not len(jumps):
        return size
    jumps = jumps[np.bincount(trial)[trial[jumps]] >= _LEAST_FRAMES]
    steps = np.append(steps, np.zeros(_WIDEST + 2))  # also serves the negative positions
    trial = np.append(trial, np.full(_WIDEST + 2, -1))

    for width in range(1, _WIDEST + 1):
        out = jumps[(steps[jumps + width] > least) & (trial[jumps + width + 1] == trial[jumps])]
        across = np.abs(values[out + width + 1] - values[out]) * 2 / (width + 1)
        beside = [steps[out + offset] for offset in (-1, *range(1, width), width + 1)]
        height = np.minimum(steps[out], steps[out + width])
        alone = height > _ISOLATION * np.max([across, *beside], axis=0)
        size[out[alone, None] + np.arange(1, width + 1)] = height[alone, None]

    # A trial's first or last frame cannot be seen to come back, and a force may rise that steeply
    # from a contact. So there the jump must also be larger than the whole movement.
    jumps = jumps[(trial[jumps - 1] != trial[jumps]) | (trial[jumps + 2] != trial[jumps])]
    if not len(jumps):
        return size
    jumps = jumps[steps[jumps] > np.ptp(np.quantile(values, [0.1, 0.9])) * _RANGE_OVER_DECILES]
    for end, inwards in ((jumps, 1), (jumps + 1, -1)):
        beside = [steps[jumps + inwards], steps[jumps + 2 * inwards]]
        alone = steps[jumps] > _ISOLATION * np.max(beside, axis=0)
        alone &= (trial[end - inwards] != trial[end]) & (size[end + inwards] == 0)
        size[end[alone]] = steps[jumps[alone]]
    return size


def _spread(values: Floats) -> float:
    """The SD of a Gaussian with the same mean absolute deviation, which one spike hardly raises."""
    return float(np.abs(values - values.mean()).mean() * np.sqrt(np.pi / 2))


def _unwrapped(values: Floats, trial: Integers, spikes: Flags, unit: str) -> Floats:
    """An angle with each value on the turn of its neighbours, or the values if they do not wrap.

    A spike can pass for a wrap, so the period is found without them. A wrap that lasts one frame
    can pass for a spike, so those values are then put on the right turn too.
    """
    rest, starts = np.where(spikes, np.nan, values), np.flatnonzero(np.diff(trial)) + 1
    period = wrapping_period(np.split(rest, starts), unit)
    if np.isnan(period):
        return values
    known = np.flatnonzero(~spikes)
    near = np.interp(np.arange(len(values)), known, np.unwrap(values[known], period=period))
    return values - period * np.round((values - near) / period)


def _fastest_step(values: Floats, trial: Integers, spikes: Flags) -> float:
    """How far the channel moves in a frame at its fastest, apart from the spikes."""
    steps = np.abs(np.diff(values))[(trial[1:] == trial[:-1]) & ~spikes[1:] & ~spikes[:-1]]
    rank = max(_WIDEST, int(_FASTEST_SHARE * len(steps)))
    return float(np.partition(steps, -rank)[-rank]) if len(steps) >= rank else 0.0


def _heights(values: Floats, trial: Integers) -> Floats:
    """Each value less the running median of its trial, which is mirrored at its ends."""
    first, last = np.searchsorted(trial, trial), np.searchsorted(trial, trial, "right") - 1
    window = np.arange(len(values)) + np.arange(-_WIDEST, _WIDEST + 1)[:, None]
    mirrored = 2 * window.clip(first, last) - window
    return values - np.sort(values[mirrored.clip(first, last)], axis=0)[_WIDEST]


def _recurring(
    frames: Frames, channel: int, rows: Integers, heights: Floats, spikes: Integers
) -> Flags:
    """Whether peaks of each spike's sign and size gather at its point of the movement.

    That point is told in two ways: by the phase of the trial, and by the surrounding movement,
    which also serves a recording of many cycles. `rows` and `heights` are of the observed values.
    """
    sizes = np.abs(heights)
    tops = (sizes > np.append(0, sizes[:-1])) & (sizes >= np.append(sizes[1:], 0))
    peaks = np.flatnonzero(tops & (sizes * _LIKE_SIZE > sizes[spikes].min()))
    recurs = np.zeros(len(spikes), dtype=bool)
    if len(peaks) < 3:
        return recurs
    peaks, sample = _thinned(peaks), _thinned(rows)
    contexts = [_context(frames, channel, at) for at in (sample, rows[peaks], rows[spikes])]
    usual = np.ma.masked_invalid(contexts[0])
    centre, spread = usual.mean(axis=0).filled(0), usual.std(axis=0).filled(0)
    of_sample, of_peaks, of_spikes = (
        np.nan_to_num((context - centre) / np.where(spread > 0, spread, np.inf))
        for context in contexts
    )
    for i, (spike, row) in enumerate(zip(spikes, rows[spikes], strict=True)):
        ratio = heights[peaks] * np.sign(heights[spike])
        like = (ratio * _LIKE_SIZE > sizes[spike]) & (ratio < _LIKE_SIZE * sizes[spike])
        like &= np.abs(peaks - spike) >= _WIDEST
        others = rows[peaks[like]]
        if len(others) < 2:
            continue
        reach = max(_SAME_POINT / 2, 1 / frames.lengths[frames.trial[row]])
        in_phase = others[np.abs(frames.phase(others) - frames.phase(row)) <= reach]
        n_trials = len(np.setdiff1d(frames.trial[in_phase], frames.trial[row]))

        distance = ((of_sample - of_spikes[i]) ** 2).sum(axis=1)
        near, far = np.quantile(distance, [_SAME_POINT, 0.5])
        alike = others[((of_peaks[like] - of_spikes[i]) ** 2).sum(axis=1) < near]
        # A burst of glitches counts once: the movement must go elsewhere between two visits.
        at = np.append(alike, row)
        visits = np.searchsorted(sample[distance > far], at) + frames.trial[at]
        n_visits = len(np.unique(visits)) - 1
        tails = bdtrc([n_trials - 1, n_visits - 1], len(others), [2 * reach, _SAME_POINT])
        is_common = n_trials >= max(2, _COMMON * len(frames.lengths) - 1)
        recurs[i] = tails.min() < (_CHANCE_IF_COMMON if is_common else _CHANCE)
    return recurs


def _thinned(rows: Integers) -> Integers:
    """At most `_MOST_COMPARED` of the rows, in order, at random so that no rhythm is sampled."""
    if len(rows) <= _MOST_COMPARED:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, _MOST_COMPARED, replace=False))


def _context(frames: Frames, channel: int, rows: Integers) -> Floats:
    """`(row, feature)`: the neighbouring channels shortly before and after each of these frames."""
    time, last = frames.time[rows, None], frames.lengths[frames.trial[rows], None] - 1
    around = rows[:, None] - time + (time + _CONTEXT_FRAMES).clip(0, last)
    nearby = frames.values[:, max(channel - _CONTEXT_CHANNELS, 0) : channel + _CONTEXT_CHANNELS + 1]
    sides = nearby[around].reshape(len(rows), 2, 3, -1)
    return np.median(sides, axis=2).reshape(len(rows), -1)
