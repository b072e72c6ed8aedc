"""From time stamps or frame numbers to evenly spaced frames and their rate."""

import numpy as np

from bayesmotion.numerics.compiled import Floats, Integers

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
