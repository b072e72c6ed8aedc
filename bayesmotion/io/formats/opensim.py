"""OpenSim's motion (MOT) and storage (STO) files."""

import re
import warnings
from dataclasses import replace
from pathlib import Path

from bayesmotion.io.formats.delimited import table_recordings
from bayesmotion.io.formats.options import ReadOptions
from bayesmotion.io.text.layout import find_layout
from bayesmotion.io.text.lines import read_lines
from bayesmotion.trials.names import joint_of
from bayesmotion.trials.recording import Recording

UNITS_SETTING = "channelUnits"  # a line of the header that `write` adds, and OpenSim overlooks

_END = re.compile(r"\W*endheader\W*", re.IGNORECASE)
_SETTING = re.compile(r"\W*(\w+)\s*[= \t]\s*([\w.]+)[\s,;\"]*")
_STATE = re.compile(r"/jointset/([^/]+)/([^/]+)/(value|speed)")

# The file states no units beyond `inDegrees`; OpenSim works in SI and names channels by habit.
_SI_UNITS = {
    "N.m": re.compile(r".*(_moment|_?torque(_\w+)?_?[xyz]|_m[xyz])"),
    "N": re.compile(r".*(_force|force(_\w+)?_v[xyz]|_f[xyz])"),
    "m": re.compile(r".*(_t[xyz]|_?trans(lation)?_?[xyz123]|force(_\w+)?_p[xyz])(_[lr])?"),
    "rad": re.compile(r".*_beta"),  # the patella's coupled angle is never converted to degrees
}
_ANGLE = re.compile(
    r"tilt|_list|rotation|flexion|adduction|angle|bending|extension|arm_(flex|add|rot)|elbow_flex"
    r"|pro_sup"
)
_NOT_POSES = re.compile(r"force|moment|torque|activation|control|length|power|dynamics|optimi")


def read_opensim(path: Path, options: ReadOptions) -> list[Recording]:
    """The one recording of a MOT or STO file."""
    lines = read_lines(path, options.encoding)
    end = next((i for i, line in enumerate(lines) if _END.fullmatch(line)), None)
    if end is None:
        raise ValueError(
            "it has no 'endheader' line, so it is truncated or not an OpenSim file; "
            "read a plain table with format='delimited'"
        )
    header = [line.lower() for line in lines[:end]]
    settings = {match[1]: match[2] for line in header if (match := _SETTING.fullmatch(line))}
    if settings.get("datatype", "double") != "double":
        raise ValueError(f"its cells are of type {settings['datatype']}; export one number a cell")
    layout = find_layout(lines, end + 1)
    if layout.names is None:
        raise ValueError("it has no row of column names after 'endheader'")
    if layout.names[0].lower() == "time" and not layout.units[0]:
        layout = replace(layout, units=["s", *layout.units[1:]])
    options = replace(options, trial=(), channels=tuple(layout.names or ()))
    (recording,) = table_recordings(lines, layout, options)

    notes = recording.notes
    claimed = settings.get("nrows", settings.get("datarows", ""))
    if claimed.isdecimal() and int(claimed) != len(layout.rows):
        mismatch = f"its header says {claimed} rows and it has {len(layout.rows)}"
        # A spreadsheet pads each line to the table's width. Rows missing there were cut on purpose.
        edited = lines[end].count(layout.delimiter) >= layout.width - 1 and not lines[-1]
        if int(claimed) > len(layout.rows) and not edited:
            raise ValueError(f"{mismatch}, so it is truncated; if you cut it, correct nRows")
        warnings.warn(f"{path}: {mismatch}; all {len(layout.rows)} were read", stacklevel=2)
        notes += (f"Read as it is, although {mismatch}.",)

    names = recording.channels or []
    title = next((line for line in header if line.strip()), "")
    angle = {"yes": "deg", "no": "rad"}.get(settings.get("indegrees", ""), "")
    if not angle and (said := re.search(r"angles are in (deg|rad)", " ".join(header))):
        angle = said[1]
    stated = recording.units or [""] * len(names)
    units = [own or _unit(name, title, angle) for name, own in zip(names, stated, strict=True)]
    for line in lines[:end]:
        written = line.strip('\t,; "').partition(f"{UNITS_SETTING}=")[2].split("|")
        units = written if UNITS_SETTING in line and len(written) == len(names) else units
    joints = [match[1] if (match := _STATE.fullmatch(n)) else joint_of(n) for n in names]
    return [replace(recording, units=units, joints=joints, notes=notes)]


def si_unit(channel: str) -> str:
    """The unit that OpenSim gives a channel of this name, unless it is an ordinary angle."""
    name = channel.lower()
    return next((unit for unit, pattern in _SI_UNITS.items() if pattern.fullmatch(name)), "")


def _unit(channel: str, title: str, angle: str) -> str:
    """A channel's unit, or nothing where its name and the file's title leave that open."""
    name = channel.lower()
    per = "/s^2" if "accelerations" in title else "/s" if re.search("speeds|velocit", title) else ""
    if state := _STATE.fullmatch(name):
        name, per = state[2], "/s" if state[3] == "speed" else ""
    elif name.endswith("_u"):
        name, per = name[:-2], "/s"
    unit = si_unit(name)
    if unit in ("N", "N.m") or (unit and "force_" in name):
        return unit
    if not state and (_NOT_POSES.search(title) or re.search("/|reserve|residual|activation", name)):
        return ""
    is_angle = state or _ANGLE.search(name) or re.match(r"\W*(coordinates|speeds|accel)", title)
    unit = unit or (angle if is_angle else "")
    return unit and unit + per
