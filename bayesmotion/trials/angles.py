"""Angles that wrap around, within a trial or between trials."""

import math

import numpy as np

from bayesmotion.arrays import Floats, Integers
from bayesmotion.trials.names import angle_period

# Where the unit is unknown, a jump is a wrap only if it is nearly a full turn, and what remains of
# it is no more than a few times the channel's other steps. A real step between two levels is not.
_WRAP_JUMP = 0.75
_STEP_MARGIN = 3.0


def may_wrap(spans: Floats, units: np.ndarray) -> Integers:
    """The channels that are or may be angles, and span more than half a turn."""
    turns = [(angle_period(str(unit)) or np.inf) if unit else math.tau for unit in units]
    return np.flatnonzero(2 * spans > turns)


def wrapping_period(series: list[Floats], unit: str) -> float:
    """The period at which the trials of a channel that `may_wrap` do wrap, or else NaN."""
    known, pooled = angle_period(unit), np.concatenate(series)
    seen = ~np.isnan(pooled)
    pooled, trial = pooled[seen], np.repeat(range(len(series)), list(map(len, series)))[seen]
    low, high = float(pooled.min()), float(pooled.max())
    for period in (known,) if known else (360.0, math.tau):
        slack = 1e-3 * period  # rounding in the file
        in_one_turn = (low >= -slack and high <= period + slack) or (
            max(-low, high) <= period / 2 + slack
        )
        if high - low <= period / 2 or not (known or in_one_turn):
            continue
        steps = np.abs(np.diff(pooled))[np.diff(trial) == 0]
        jumps = steps > _WRAP_JUMP * period
        if jumps.any():
            ordinary = steps[~jumps]
            n_large = int(np.sum(ordinary > period / 4))
            smooth = n_large <= max(int(jumps.sum()), len(steps) // 100)
            remainder = np.median(np.abs(period - steps[jumps]))
            if known or (smooth and remainder <= _STEP_MARGIN * ordinary.max(initial=0)):
                return period
        elif _straddles_cut(np.sort(pooled), period, bool(known)):
            return period
    return np.nan


def _straddles_cut(ordered: Floats, period: float, is_angle: bool) -> bool:
    """Whether the values form two groups that are one group on the circle."""
    inner_gap = np.diff(ordered).max()
    span = ordered[-1] - ordered[0]
    gap_at_cut = period - span
    if is_angle:
        return bool(inner_gap > period / 2)
    return bool(inner_gap > period / 2 and gap_at_cut <= min(span - inner_gap, period / 10))


def circular_centre(values: Floats, period: float) -> float:
    """The mean direction of angles."""
    return float(np.angle(np.nansum(np.exp(1j * math.tau / period * values)))) * period / math.tau


def unwrap(values: Floats, period: float, centre: float) -> Floats:
    """One trial's angle made continuous, on the turn nearest to `centre`. Gaps stay gaps."""
    result = values.copy()
    observed = ~np.isnan(values)
    if observed.any():
        smooth = np.unwrap(values[observed], period=period)
        result[observed] = smooth - period * np.round((np.median(smooth) - centre) / period)
    return result


def unwrap_channels(sequences: list[Floats], units: np.ndarray) -> tuple[list[Floats], Floats]:
    """Copies of trials in which no channel wraps, and the period of each that did (else NaN)."""
    frames = np.concatenate(sequences)
    result = np.split(frames, np.cumsum([len(values) for values in sequences])[:-1])
    span = np.fmax.reduce(frames) - np.fmin.reduce(frames)
    period = np.full(len(span), np.nan)
    for c in may_wrap(span, units):
        period[c] = wrapping_period([values[:, c] for values in result], str(units[c]))
        if not np.isnan(period[c]):
            middle = circular_centre(frames[:, c], period[c])
            for values in result:
                values[:, c] = unwrap(values[:, c], period[c], middle)
    return result, period
