"""From time stamps or frame numbers to evenly spaced frames and their rate."""

import numpy as np
import pandas as pd

from bayesmotion.arrays import Floats, Integers
from bayesmotion.trials.names import role_of, time_unit, unit_factor

_WHOLE_STEP = 0.25  # how far from a whole number of frames a step between stamps may be
_JITTER = 0.75  # how far from its frame, in frames, rounding or a loose clock may put a stamp
_FEWEST_ROUNDED = 3  # so many evenly spread long steps come from rounding, not from lost frames
MOST_FRAMES_PER_ROW = 20  # beyond this, filling the gaps would make a trial of mostly nothing


def frame_positions(stamps: Floats, name: str) -> Integers:
    """The frame, counted from 0, of each of these sorted stamps. Lost frames leave gaps."""
    rows = np.arange(len(stamps))
    if len(stamps) < 2:
        return rows
    steps = np.diff(stamps)
    usual = np.quantile(steps, 0.5, method="lower")
    mean = (stamps[-1] - stamps[0]) / len(steps)
    on_a_line = np.abs(stamps - stamps[0] - mean * rows).max() < _JITTER * mean
    if usual > 0:
        usual = steps[np.abs(steps - usual) < usual / 2].mean()
        counts = np.rint(steps / usual)
        whole = counts.min() >= 1 and np.abs(steps / usual - counts).max() < _WHOLE_STEP
        if whole and not (on_a_line and np.count_nonzero(counts > 1) >= _FEWEST_ROUNDED):
            if counts.sum() > MOST_FRAMES_PER_ROW * len(stamps):
                i = steps.argmax()
                raise ValueError(
                    f"{name!r} jumps from {stamps[i]:g} to {stamps[i + 1]:g}, which is too long "
                    "for a gap; correct it, or tell the trials apart with a 'trial' column"
                )
            return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
    if on_a_line:
        return rows
    raise ValueError(
        f"{name!r} is unevenly spaced, with steps from {steps.min():g} to {steps.max():g}; "
        "resample the recording, or read it with time=False to take each row as one frame"
    )


def rate_from_times(times: Floats, frames: Integers | None = None) -> float:
    """The frame rate of stamps in seconds: the roundest one that their precision allows."""
    span = float(times[-1] - times[0]) if len(times) > 1 else np.nan
    if not span > 0:
        return np.nan
    frames = np.arange(len(times)) if frames is None else frames
    rate = float(frames[-1]) / span
    scatter = np.ptp(times - times[0] - frames / rate)
    slack = rate * max(scatter / span, 1e-9)
    roundings = (round(rate, digits) for digits in range(7))
    return next((rounded for rounded in roundings if abs(rounded - rate) <= slack), rate)


def with_numeric_clock(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """The table with dates, durations or text such as `00:01:02.5` turned into seconds."""
    column = table[name]
    if column.dtype.kind in "iuf":
        return table
    if column.dtype.kind not in "mM":
        text = column.astype("string")
        if text.str.fullmatch(r"\d+:\d\d(:\d\d)?([.,]\d+)?").any():
            text = text.str.replace(",", ".").str.replace(r"^(\d+:\d\d(\.|$))", r"0:\1", regex=True)
            parsed = pd.to_timedelta(text, errors="coerce")
        else:
            parsed = pd.to_datetime(text, errors="coerce", format="ISO8601", utc=True)
        if (unread := parsed.isna() & column.notna()).any():
            raise ValueError(
                f"{column[unread].iloc[0]!r} in column {name!r} is not a number, a time of day or "
                "an ISO date; correct it, or rename the column if it does not hold time"
            )
        column = parsed
    seconds = (column - column.min()).dt.total_seconds()
    return table.assign(**{name: seconds / (unit_factor(time_unit(name), "s") or 1.0)})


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
    values: Floats, clock: dict[str, Floats], order: list[str], seconds: str | None
) -> tuple[Floats, float]:
    """One trial's rows in order on evenly spaced frames, and its rate."""
    if not order:
        return values, np.nan
    for name in {*order, seconds or order[0]}:
        if not (known := np.isfinite(clock[name])).all():
            raise ValueError(f"row {known.argmin() + 1} of the data has no valid {name!r}")
    stamps = clock[order[0]]
    if len(order) > 1:
        stamps = stamps * (np.ptp(clock[order[1]]) + 1) + clock[order[1]]
    rows = np.argsort(stamps, kind="stable")
    repeated = np.flatnonzero(np.diff(stamps[rows]) == 0)
    # Coarsely rounded times repeat on neighbouring rows; a new trial starts again further down.
    rounded = order[0] == seconds and (np.diff(stamps) >= 0).all() and (stamps % 1).any()
    if len(repeated) and not rounded:
        raise ValueError(
            f"{order[0]!r} is {clock[order[0]][rows[repeated[0]]]:g} on more than one row; remove "
            "the repeated rows, or tell the trials apart with a 'trial' column"
        )
    positions = frame_positions(stamps[rows], order[0])
    frames = np.full((positions[-1] + 1, values.shape[1]), np.nan)
    frames[positions] = values[rows]
    if seconds is None:
        return frames, np.nan
    times, unit = clock[seconds][rows], time_unit(seconds)
    rate = rate_from_times(times * (unit_factor(unit, "s") or 1.0), positions)
    # Steps of 1 or more with no unit are frames, percent or milliseconds, and hardly seconds.
    return frames, rate if unit or rate > 1 else np.nan
