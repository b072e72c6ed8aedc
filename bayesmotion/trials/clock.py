"""From time stamps or frame numbers to evenly spaced frames and their rate.

Stamps that lie on an even grid keep their values, with a gap for each frame that was lost. Others
are interpolated onto one.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesmotion.arrays import Floats
from bayesmotion.trials.names import role_of, time_unit, unit_factor
from bayesmotion.trials.padding import check_size

_WHOLE_STEP = 0.25  # how far from a whole number of frames a step between stamps may be
_JITTER = 0.75  # how far from its frame, in frames, rounding or a loose clock may put a stamp
_FEWEST_ROUNDED = 3  # so many evenly spread long steps come from rounding, not from lost frames
_DRIFT = 0.01  # how far from an even grid, as a share of its length, a loose clock may wander
_MOST_FRAMES_PER_ROW = 20  # beyond this, filling the gaps would make a trial of mostly nothing
_MOST_REPEATED = 0.1  # share of rows with the time of the row before; more are no slip of a clock
_MOST_LONG_STEPS = 0.1  # share of steps that may each have lost several frames
_COUNTER_PERIOD = 1 << 16  # where a sensor's count of packets starts again from 0
_BLOCK = 1 << 16  # values that are interpolated or parsed at a time


class EvenFrames(NamedTuple):
    """Values on evenly spaced frames."""

    values: Floats  # (time, channel)
    rate: float
    notes: tuple[str, ...] = ()


def on_frames(values: Floats, numbers: Floats) -> tuple[Floats, int]:
    """Rows placed by their frame numbers, with gaps for lost frames, and the numbers' step."""
    steps = np.diff(numbers)
    if (steps == 1).all() and np.isfinite(numbers[0]):
        return values, 1
    if not np.isfinite(numbers).all() or (steps % 1).any():
        raise ValueError("a frame number is missing, or is not a whole number")
    if (steps <= 0).any():
        raise ValueError(
            f"frame {numbers[np.argmax(steps <= 0) + 1]:.0f} is repeated or out of order"
        )
    stride = int(np.gcd.reduce(np.minimum(steps, 2**53).astype(np.int64)))
    _check_gaps(numbers, stride, "the frame number")
    return _placed(values, ((numbers - numbers[0]) // stride).astype(int)), stride


def on_stamps(
    values: Floats, stamps: Floats, name: str, *, seconds: float = 1.0, simulated: bool = False
) -> EvenFrames:
    """Rows with sorted stamps on evenly spaced frames.

    Parameters
    ----------
    values, stamps
        A stamp for each row of `(row, channel)` values.
    name
        What a message calls the stamps.
    seconds
        The length of the stamps' unit.
    simulated
        The stamps are those of a variable-step integrator: they are exact, one may be repeated,
        and a long step is no gap.
    """
    if simulated and (np.diff(stamps) == 0).any():
        last = np.append(np.diff(stamps) > 0, True)
        even = on_stamps(values[last], stamps[last], name, seconds=seconds, simulated=True)
        note = f"Of rows with the same {name!r}, the last was kept."
        return even._replace(notes=(*even.notes, note))
    positions = _frame_positions(stamps, name, simulated)
    if positions is not None:
        return EvenFrames(_placed(values, positions), rate_from_times(stamps, positions, seconds))
    steps = np.diff(stamps)
    if np.count_nonzero(steps == 0) > max(_MOST_REPEATED * len(steps), 1) or not steps.any():
        raise ValueError(
            f"{name!r} is {stamps[steps.argmin()]:g} on more than one row, as are many other "
            "times; tell the trials apart with a 'trial' column, or take each row as one frame "
            "with time=False"
        )
    if simulated:
        # The median step keeps the detail where the integrator needed it.
        span = stamps[-1] - stamps[0]
        count = np.clip(round(span / np.median(steps)), len(steps), 5 * len(steps))
        longest, rate = np.inf, float(count / (span * seconds))
    else:
        # A wireless sensor sends its packets in bursts, so a gap must be longer than their pauses.
        longest = max(2.5 * np.median(steps), 1.5 * np.quantile(steps, 0.9))
        rate = float(f"{1 / (seconds * steps[steps <= longest].mean()):.2g}")
    step = 1 / (rate * seconds)
    _check_gaps(stamps, step, repr(name))
    grid = stamps[0] + step * np.arange(int((stamps[-1] - stamps[0]) / step + 1e-6) + 1)
    note = (
        f"{name!r} is unevenly spaced, with steps from {steps.min():g} to {steps.max():g}: the "
        f"values were resampled by linear interpolation, in steps of {step:g}."
    )
    return EvenFrames(_interpolated(values, stamps, grid, longest), rate, (note,))


def _frame_positions(stamps: Floats, name: str, simulated: bool) -> np.ndarray | None:
    """The frame, counted from 0, of each of these sorted stamps, or None if they are uneven."""
    # Half-width types keep the memory for a long recording of few channels in bounds.
    rows = np.arange(len(stamps), dtype=np.int32)
    if len(stamps) < 2:
        return rows
    steps = np.subtract(stamps[1:], stamps[:-1], out=np.empty(len(rows) - 1, np.float32))
    if 0 < steps.max() < (1 + 1e-4) * steps.min():
        return rows
    mean = (stamps[-1] - stamps[0]) / len(steps)
    # OpenSim's times are exact, unless they came from a file that rounded them to milliseconds.
    jitter = min(max(0.05 * mean, 0.0011), _JITTER * mean) if simulated else _JITTER * mean
    on_a_line = max(map(abs, _offset_range(stamps, rows))) < jitter
    median = np.quantile(steps, 0.5, method="lower")
    candidates = [(median, _WHOLE_STEP)]
    if median < 3.5 * steps.min() and not on_a_line and not simulated:
        candidates.append((steps.min(), 0.05))  # if most steps span a lost frame
    for usual, tolerance in candidates if median > 0 else ():
        usual = steps[np.abs(steps - usual) < usual / 2].mean(dtype=float).item()
        counts = np.rint(steps / usual)
        whole = counts.min() >= 1 and np.abs(steps / usual - counts).max() < tolerance
        if whole and not (on_a_line and np.count_nonzero(counts > 1) >= _FEWEST_ROUNDED):
            if (
                np.count_nonzero(counts > 3) > max(_MOST_LONG_STEPS * len(steps), 5)
                and counts.mean() > 2
            ):
                return None  # bursts of packets, whose spacing says nothing of the sensor's rate
            if not simulated:
                _check_gaps(stamps, usual, repr(name))
            elif counts.sum() > _MOST_FRAMES_PER_ROW * len(stamps):
                return None
            positions = np.cumulative_sum(counts.astype(np.int32), out=rows, include_initial=True)
            drift = jitter if simulated else usual * max(2, _DRIFT * positions[-1])
            return positions if max(map(abs, _offset_range(stamps, positions))) < drift else None
    return rows if on_a_line else None


def _offset_range(stamps: Floats, frames: np.ndarray) -> tuple[float, float]:
    """The least and the greatest offset of the stamps from the even grid between their ends."""
    step = (stamps[-1] - stamps[0]) / frames[-1]
    blocks = (slice(i, i + _BLOCK) for i in range(0, len(stamps), _BLOCK))
    offsets = (stamps[block] - stamps[0] - step * frames[block] for block in blocks)
    extremes = np.array([(own.min(), own.max()) for own in offsets])
    return float(extremes.min()), float(extremes.max())


def _check_gaps(stamps: Floats, step: float, name: str) -> None:
    if stamps[-1] - stamps[0] > _MOST_FRAMES_PER_ROW * step * len(stamps):
        i = np.diff(stamps).argmax()
        raise ValueError(
            f"{name} jumps from {stamps[i]:g} to {stamps[i + 1]:g}, which is too long for a gap; "
            "correct it, or tell the trials apart with a 'trial' column"
        )


def _placed(values: Floats, positions: np.ndarray) -> Floats:
    """The rows at these frames, with gaps between."""
    if positions[-1] + 1 == len(values):
        return values
    check_size((1, int(positions[-1]) + 1, values.shape[1]))
    frames = np.full((positions[-1] + 1, values.shape[1]), np.nan)
    frames[positions] = values
    return frames


def _interpolated(values: Floats, stamps: Floats, grid: Floats, longest: float) -> Floats:
    """The values at the times of `grid`, with gaps within the steps that exceed `longest`."""
    check_size((1, len(grid), values.shape[1]))
    frames = np.empty((len(grid), values.shape[1]))
    span = np.fmax.reduce(values) - np.fmin.reduce(values)
    may_wrap = np.any([(span > 0.75 * turn) & (span <= turn) for turn in (360, math.tau)], axis=0)
    size = max(_BLOCK // values.shape[1], 1)
    for start in range(0, len(grid), size):
        times = grid[start : start + size]
        after = np.searchsorted(stamps, times, side="right").clip(1, len(stamps) - 1)
        step = (stamps[after] - stamps[after - 1])[:, None]
        since = times[:, None] - stamps[after - 1, None]
        share = np.divide(since, step, out=np.ones_like(step), where=step > 0)
        first, second = values[after - 1], values[after]
        # A line from 179 to -179 degrees would pass through angles that never occurred.
        wraps = may_wrap & (np.abs(second - first) > 0.9 * span)
        on_a_stamp = np.abs(share - share.round()) < 1e-9
        between = np.where(step > longest, np.nan, first + share * (second - first))
        nearest = np.where(share < 0.5, first, second)
        frames[start : start + size] = np.where(
            on_a_stamp | (wraps & (step <= longest)), nearest, between
        )
    return frames


def rate_from_times(times: Floats, frames: np.ndarray, seconds: float = 1.0) -> float:
    """The roundest frame rate that the precision of these frames' times allows.

    `seconds` is the length of the times' unit.
    """
    span = float(times[-1] - times[0]) if len(times) > 1 else np.nan
    if not span > 0:
        return np.nan
    rate = float(frames[-1]) / (span * seconds)
    least, greatest = _offset_range(times, frames)
    slack = rate * max((greatest - least) / span, 1e-9)
    roundings = (round(rate, digits) for digits in range(7))
    return next((rounded for rounded in roundings if abs(rounded - rate) <= slack), rate)


def with_numeric_clock(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """The table with dates, durations or text such as `00:01:02.5` turned into seconds."""
    column = table[name]
    if column.dtype.kind in "iuf":
        return table
    if column.dtype.kind not in "mM":
        text = column.astype("string")
        is_duration = text.str.fullmatch(r"\d+:\d\d(:\d\d)?([.,]\d+)?").any()
        parse = _durations if is_duration else partial(pd.to_datetime, format="ISO8601", utc=True)
        blocks = (text.iloc[i : i + _BLOCK] for i in range(0, len(text), _BLOCK))
        parsed = pd.concat([parse(block, errors="coerce") for block in blocks])
        if (unread := parsed.isna() & column.notna()).any():
            raise ValueError(
                f"{column[unread].iloc[0]!r} in column {name!r} is not a number, a time of day or "
                "an ISO date; correct it, or rename the column if it does not hold time"
            )
        column = parsed
    seconds = (column - column.min()).dt.total_seconds()
    return table.assign(**{name: seconds / (unit_factor(time_unit(name), "s") or 1.0)})


def _durations(text: pd.Series, errors: str) -> pd.Series:
    with_hours = text.str.replace(",", ".").str.replace(r"^(\d+:\d\d(\.|$))", r"0:\1", regex=True)
    return pd.to_timedelta(with_hours, errors=errors)


def unwrapped_counter(counts: Floats, period: int = _COUNTER_PERIOD) -> Floats:
    """A sensor's count of packets or ticks, continued where it overflowed and began again."""
    if not 0.99 * period < counts.max() < period:
        return counts
    overflows = np.cumsum(np.diff(counts, prepend=counts[0]) < -0.99 * period)
    return counts + period * overflows


def ordering(table: pd.DataFrame, clocks: list[str], time: str | None) -> list[str]:
    """The columns that put a trial's rows in order: frame numbers, since they are exact."""
    if time is not None:
        return [time]
    counters = [name for name in clocks if name.casefold().startswith("frame")]
    within = [name for name in clocks if name.casefold().startswith("sub")]
    if counters:
        return counters[:1] + [name for name in within[:1] if table[name].nunique() > 1]
    return sorted(clocks, key=lambda name: role_of(name) != "time")[:1]


def timed_frames(
    values: Floats, clock: dict[str, Floats], order: list[str], seconds: str | None, simulated: bool
) -> EvenFrames:
    """One trial's rows in order, on evenly spaced frames.

    `clock` has the table's columns of times and counts, `order` names those that sort the rows,
    and `seconds` the one that holds time. For `simulated`, see `on_stamps`.
    """
    if not order:
        return EvenFrames(values, np.nan)
    for name in {*order, seconds or order[0]}:
        if not (known := np.isfinite(clock[name])).all():
            raise ValueError(f"row {known.argmin() + 1} of the data has no valid {name!r}")
    name = order[0]
    stamps = clock[name] if name == seconds else unwrapped_counter(clock[name])
    if len(order) > 1:
        stamps = stamps * (np.ptp(clock[order[1]]) + 1) + clock[order[1]]
    in_order = (stamps[1:] >= stamps[:-1]).all()
    rows = slice(None) if in_order else np.argsort(stamps, kind="stable")
    stamps, values = stamps[rows], values[rows]
    repeated = np.flatnonzero(stamps[1:] == stamps[:-1])
    # Coarsely rounded times repeat on neighbouring rows; a new trial starts again further down.
    few = len(repeated) <= _MOST_REPEATED * len(stamps)
    if len(repeated) and not (
        name == seconds and in_order and (few or simulated or (stamps % 1).any())
    ):
        raise ValueError(
            f"{name!r} is {clock[name][rows][repeated[0]]:g} on more than one row; remove the "
            "repeated rows, or tell the trials apart with a 'trial' column"
        )
    unit = time_unit(seconds or "")
    factor = unit_factor(unit, "s") or 1.0
    if name == seconds:
        even = on_stamps(values, stamps, name, seconds=factor, simulated=simulated)
    else:
        if not (stamps % 1).any() and np.diff(stamps).min(initial=np.inf) == 1:
            even = EvenFrames(on_frames(values, stamps)[0], np.nan)
        else:
            even = on_stamps(values, stamps, name)._replace(rate=np.nan)
        if seconds is not None and len(stamps) > 1:
            frames = (stamps - stamps[0]) * (len(even.values) - 1) / (stamps[-1] - stamps[0])
            even = even._replace(rate=rate_from_times(clock[seconds][rows], frames, factor))
    # Steps of 1 or more with no unit are more likely frames, percent or ms than seconds.
    return even if unit or even.rate > 1 else even._replace(rate=np.nan)
