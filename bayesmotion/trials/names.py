"""What the names of channels, columns and units mean."""

import math
import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache
from typing import Literal

type Role = Literal["time", "frame", "trial", "group", "trait", "channel name", "other"]

# Each unit's usual spelling: (what it measures, its size, its other spellings).
_UNITS = {
    "deg": ("angle", 1.0, "degree degrees degs ° º"),
    "rad": ("angle", 180 / math.pi, "radian radians rads"),
    "m": ("length", 1.0, "meter meters metre metres"),
    "cm": ("length", 1e-2, "centimeter centimeters centimetre centimetres"),
    "mm": ("length", 1e-3, "millimeter millimeters millimetre millimetres"),
    "s": ("time", 1.0, "sec secs second seconds"),
    "ms": ("time", 1e-3, "msec millis millisecond milliseconds"),
    "us": ("time", 1e-6, "μs microseconds"),
    "ns": ("time", 1e-9, "nanoseconds"),
    "min": ("time", 60.0, "minutes"),
    "V": ("voltage", 1.0, "volt volts"),
    "mV": ("voltage", 1e-3, ""),
    "uV": ("voltage", 1e-6, "μv"),
    "N": ("force", 1.0, "newton newtons"),
    "N.m": ("moment", 1.0, "nm n*m n·m n-m"),
    "N.mm": ("moment", 1e-3, "nmm"),
}
_SPELLINGS = {
    spelling: unit
    for unit, (*_, rest) in _UNITS.items()
    for spelling in (unit.lower(), *rest.split())
}
_SIMPLE_UNIT = "|".join(map(re.escape, _SPELLINGS)) + r"|kg|g|w|j|hz|bw|frames?|years?"
_UNIT = re.compile(rf"({_SIMPLE_UNIT})([/*.· ]({_SIMPLE_UNIT})(\^?-?\d)?)*|%.*|a\.?u\.?|[-#]")
_BRACKETED = re.compile(r"(.*?)[\s_]*[(\[\uff08]([^()\[\]]*)[)\]\uff09]")

_NUMBERED = r"( ?(id|no|nr|num|number|name|index|idx|code|label))?"
_ROLES: dict[Role, re.Pattern[str]] = {
    "time": re.compile(
        r"((elapsed|relative|rel|sample) ?)?"
        r"(t|times?|time ?stamps?|date ?time|(milli)?seconds|zeit|temps|tiempo|tijd)"
        r"( (in )?(s|secs?|seconds|ms|msec|milliseconds|us|ns|min))?"
    ),
    "frame": re.compile(
        rf"((sub ?)?frames?|samples?|item|index|row|time ?(point|step)|unnamed 0){_NUMBERED}"
        r"|fnum|packet ?counter|sample ?time ?fine"  # of Anipose and Xsens
        r"|percent(age)?( .*)?|(gait |movement )?(cycle|stance) (percent|pct)"
        r"|(normali[sz]ed|norm) time|time (norm|normali[sz]ed|percent|pct)"
    ),
    "trial": re.compile(rf"(trial|repetition|rep|cycle|stride|take|recording|file){_NUMBERED}"),
    "group": re.compile(
        rf"(subject|subj|participant|patient|person|session|visit|condition|id){_NUMBERED}"
    ),
    "trait": re.compile(
        r"group|sex|gender|side|task|label|class|strategy|block|set|run|day|age|rate|n frames"
        r"|(body )?(mass|weight|height)|bmi|load|speed"
    ),
    "channel name": re.compile(
        r"(channel|variable|signal|muscle|joint|marker|coordinate|dof|axis|plane|component)( name)?"
    ),
}

_AXIS = re.compile(r"(.+?)[_.: -]+[xyz]", re.IGNORECASE)
_MOTION = re.compile(
    r"(flex|ext|add|abd|rot)[xyz]?|flexion|extension|adduction|abduction|rotation|dorsiflexion"
    r"|inversion|deviation|angle|tilt|list|obliquity|bending|elevation|ele|elv|plane"
    r"|[tr][xyz]|r[123]|trans[xyz]|moment|force|torque"
)
_SIDES = ("l", "r", "left", "right")


def tidy(text: str) -> str:
    """Text without stray spaces, and with accents in one form on every system."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def listed(names: Collection[str], most: int = 6) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(list(names)[:most]) + rest


def numbered_channels(count: int) -> list[str]:
    """The names that unnamed channels are given."""
    return [f"channel_{i}" for i in range(count)]


def standard_unit(unit: str) -> str:
    """The usual spelling of a unit: `[Degrees]` is `deg`. An unknown unit stays as written."""
    bare = unit.strip()
    if (match := _BRACKETED.fullmatch(bare)) and not match[1]:
        bare = match[2].strip()
    return "" if bare in ("-", "#") else _SPELLINGS.get(_folded(bare), bare)


def is_unit(text: str) -> bool:
    """Whether this is a unit that recordings of movement commonly have."""
    return _UNIT.fullmatch(_folded(text.strip("()[] "))) is not None


@lru_cache(maxsize=1 << 15)
def split_unit(heading: str) -> tuple[str, str]:
    """A heading's name and unit: `knee (deg)` has a unit, and `knee (left)` has none."""
    match = _BRACKETED.fullmatch(heading)
    if match and match[1] and is_unit(match[2]):
        return match[1], standard_unit(match[2])
    return heading, ""


def unit_factor(unit: str, target: str) -> float | None:
    """What to multiply by to turn `unit` into `target`, or None if that is not known."""
    old, new = (_UNITS.get(standard_unit(name)) for name in (unit, target))
    return old[1] / new[1] if old and new and old[0] == new[0] else None


def angle_period(unit: str) -> float | None:
    """One full turn in this unit, or None if it is not known to measure an angle."""
    return {"deg": 360.0, "rad": math.tau}.get(standard_unit(unit))


@lru_cache(maxsize=1 << 15)
def role_of(heading: str) -> Role:
    """What a table's column holds, going by its heading alone."""
    name, unit = split_unit(heading)
    words = _words(name)
    if name.casefold() == "field #":  # Vicon's older word for a frame
        return "frame"
    percent = "%" in name or unit.startswith("%")
    if percent and re.fullmatch(r"((of|gait|movement|cycle|stance|time) ?)*", words):
        return "frame"
    return next((role for role, pattern in _ROLES.items() if pattern.fullmatch(words)), "other")


def time_unit(heading: str) -> str:
    """The unit of time that a heading such as `time_ms` or `Time (s)` states, if any."""
    name, unit = split_unit(heading)
    unit = unit or standard_unit(_words(name).rpartition(" ")[2])
    return unit if unit_factor(unit, "s") else ""


@lru_cache(maxsize=1 << 15)
def joint_of(channel: str) -> str:
    """The joint or marker of a channel: `knee_x` is of `knee`, and `hip_flexion_r` of `hip_r`."""
    if match := _AXIS.fullmatch(channel):
        return match[1]
    words = list(re.finditer(r"[^_ ]+", channel))
    for i, word in enumerate(words):
        names_a_part = any(earlier[0].lower() not in _SIDES for earlier in words[:i])
        if names_a_part and _MOTION.fullmatch(word[0].lower()):
            side = [later[0] for later in words[i:] if later[0].lower() in _SIDES]
            return channel[word.start() - 1].join([channel[: words[i - 1].end()], *side[:1]])
    return channel


def _folded(text: str) -> str:
    return text.casefold().replace("²", "^2")


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))
