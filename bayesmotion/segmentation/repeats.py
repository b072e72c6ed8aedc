"""Exactly repeated values, which would pass for boundaries. The result says what was done.

Wherever a value is exactly repeated, a short polynomial fits without error, and so wins any amount
of evidence. Values are repeated by raising the rate, and by rounding. Another way to raise the rate
is to leave the frames between samples empty.
"""

from collections import Counter

import numpy as np
from scipy.interpolate import CubicSpline

from bayesmotion.arrays import Flags, Floats, Integers

_LEAST_RUNS = 12  # of repeated values, to show a pattern: fewer are rests or plateaus
_COMMON = 0.1  # of a channel's changes: rarer repeats, or steps of one unit, happen by chance
_REGULAR = 0.7  # of the frames are repeated equally often, give or take one, if the rate was raised
_SMOOTH = 0.7  # SDs, the most for a typical step of a movement; unrelated plateaus differ by 1.1
_STALE = "Values that only repeated the one before, and were interpolated"
_ROUNDED = "Coarsely rounded values, which were spread at random over their rounding interval"


def without_repeats(sequences: list[Floats]) -> tuple[list[Floats], list[str]]:
    """Standardised recordings without their repeated values."""
    counts: Counter[str] = Counter()
    result = []
    for recorded in sequences:
        values = recorded.copy()
        repeating = np.count_nonzero(values[1:] == values[:-1], axis=0) >= _LEAST_RUNS
        units = np.zeros(values.shape[1])
        units[repeating] = [_rounding_unit(column) for column in values.T[repeating]]
        stale = _stale(values, repeating, units > 0)
        values[stale] = np.nan
        values += _dither(values, units)
        counts.update({_STALE: stale.sum(), _ROUNDED: (~np.isnan(values[:, units > 0])).sum()})
        result.append(_interpolated(values, stale))
    return result, [f"{what}: {n:,}." for what, n in counts.items() if n]


def between_samples(values: Floats) -> Floats:
    """A recording with values between the samples of channels that skip most frames.

    An interval of more than twice a channel's median is a gap, and stays one.
    """
    skipped = np.zeros(values.shape, dtype=bool)
    for c in np.flatnonzero(np.isnan(values).any(axis=0)):
        intervals = np.diff(seen := np.flatnonzero(~np.isnan(values[:, c])))
        if len(intervals) >= _LEAST_RUNS and (usual := np.median(intervals)) > 1:
            skipped[seen[0] : seen[-1], c] = np.repeat(intervals <= 2 * usual, intervals)
            skipped[seen, c] = False
    return _interpolated(values.copy(), skipped) if skipped.any() else values


def _run_lengths(values: Floats) -> Integers:
    """Of the stretches of equal `(time, channel)` frames. A missing frame is a stretch."""
    steps = np.diff(values, axis=0)
    same = ~(np.abs(steps) > 0).any(axis=1) & (steps == 0).any(axis=1)
    return np.diff(np.flatnonzero(np.concatenate([[True], ~same, [True]])))


def _changes(column: Floats) -> Floats:
    """The sizes of a channel's steps, if they are those of a movement with many repeats in it."""
    steps = np.abs(np.diff(column))
    steps, n_runs = steps[steps > 0], np.count_nonzero(_run_lengths(column[:, None]) > 1)
    many = n_runs >= max(_LEAST_RUNS, _COMMON * len(steps)) and len(steps) > 0
    return steps if many and np.median(steps) < _SMOOTH * np.nanstd(column) else steps[:0]


def _rounding_unit(column: Floats) -> float:
    """What a channel was rounded to, if that is coarse enough to repeat values, and else 0."""
    if not len(steps := _changes(column)):
        return 0.0
    single = steps[steps < 1.5 * steps.min()]
    return float(single.mean()) if len(single) >= max(_LEAST_RUNS, _COMMON * len(steps)) else 0.0


def _stale(values: Floats, repeating: Flags, rounded: Flags) -> Flags:
    """Values that were copied from the frame before, and not measured.

    A rounded channel repeats itself anyway, so there only a regular pattern of whole frames counts.
    """
    stale = np.zeros(values.shape, dtype=bool)
    for c in np.flatnonzero(repeating & ~rounded):
        if len(_changes(values[:, c])):
            stale[:, c] = _brief_repeats(_run_lengths(values[:, c, None]))
    if rounded.any():
        lengths = _run_lengths(values)
        shortest = np.quantile(lengths, _COMMON)
        if shortest >= 2 and np.mean(lengths <= shortest + 1) >= _REGULAR:
            stale[:, rounded] = _brief_repeats(lengths)[:, None]
    return stale & ~np.isnan(values)


def _brief_repeats(lengths: Integers) -> Flags:
    """All but the first frame of each run, unless it is so long that it is a rest."""
    flags = np.repeat(lengths <= 2 * np.median(lengths[lengths > 1]) + 1, lengths)
    flags[lengths.cumsum() - lengths] = False
    return flags


def _dither(values: Floats, units: Floats) -> Floats:
    """Uniform errors of that width, which depend on neither a channel's place nor its sign."""
    errors = np.zeros(values.shape)
    for c in np.flatnonzero(units):
        steps = np.diff(values[~np.isnan(values[:, c]), c])
        changes = np.flatnonzero(steps)
        uniform = np.random.default_rng(changes.sum()).uniform(-0.5, 0.5, len(values))
        errors[:, c] = uniform * units[c] * np.sign(steps[changes[:1]].sum() or 1)
    return errors


def _interpolated(values: Floats, wanted: Flags) -> Floats:
    """With a cubic spline through each channel's observed values at the `wanted` places."""
    for c in np.flatnonzero(wanted.any(axis=0)):
        known = np.flatnonzero(~np.isnan(values[:, c]))
        spline = CubicSpline(known, values[known, c], extrapolate=False)
        values[wanted[:, c], c] = spline(np.flatnonzero(wanted[:, c]))
    return values
