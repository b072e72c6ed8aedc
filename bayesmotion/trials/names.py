"""What the names of channels, columns and units mean."""

import math
import re

_TIME = re.compile(r"(time|t|timestamp|seconds)(\W.*|_s|_sec|_ms)?", re.IGNORECASE)
_FRAME = re.compile(r"(frames?|sample|sub ?frame|item)(\W.*|_?(number|no|index))?", re.IGNORECASE)
_AXIS = re.compile(r"(.+?)[_.: -]+[xyz]", re.IGNORECASE)
_PERIODS = {"deg": 360.0, "degree": 360.0, "degrees": 360.0, "°": 360.0} | dict.fromkeys(
    ("rad", "radian", "radians"), math.tau
)


def is_time(name: str) -> bool:
    """Whether a column of this name holds time."""
    return _TIME.fullmatch(name.strip()) is not None


def is_frame(name: str) -> bool:
    """Whether a column of this name counts frames."""
    return _FRAME.fullmatch(name.strip()) is not None


def joint_of(channel: str) -> str:
    """The joint or marker that a channel belongs to: `knee_x` belongs to `knee`."""
    match = _AXIS.fullmatch(channel)
    return match[1] if match else channel


def angle_period(unit: str) -> float | None:
    """One full turn in this unit, or None if it is not known to measure an angle."""
    return _PERIODS.get(unit.strip().lower())
