"""OpenSim's motion (MOT) and storage (STO) files."""

import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from bayesmotion.io.formats.common import QUATERNION, ReadOptions
from bayesmotion.io.formats.delimited import table_recordings
from bayesmotion.io.text.cells import delimiter_of, split_cells, trimmed
from bayesmotion.io.text.layout import TableLayout, find_layout
from bayesmotion.io.text.lines import Lines, read_lines
from bayesmotion.trials.names import joint_of, standard_unit
from bayesmotion.trials.recording import Recording
from bayesmotion.trials.skeleton import AXES

UNITS_SETTING = "channelUnits"  # a line of the header that `write` adds, and OpenSim overlooks

_END = re.compile(r"\W*endheader\W*", re.IGNORECASE)
_SETTING = re.compile(r"\W*(\w+)\s*[= \t]\s*([\w.]+)[\s,;\"]*")
_STATE = re.compile(r"/jointset/([^/]+)/([^/]+)/(value|speed)")

# The file states no units beyond `inDegrees`; OpenSim works in SI and has conventional names.
_SI_UNITS = {
    "N.m": re.compile(r".*(_moment|_?torque(_\w+)?_?[xyz]|_m[xyz])"),
    "N": re.compile(r".*(_force|force(_\w+)?_v[xyz]|_f[xyz])"),
    "m": re.compile(r".*(_t[xyz]|_?trans(lation)?_?[xyz123]|force(_\w+)?_p[xyz])(_[lr])?"),
    "rad": re.compile(r".*_beta"),  # the patella's coupled angle is never converted to degrees
}
_ANGLE = re.compile(
    r"tilt|_list|rotation|flexion|a[bd]duction|angle|bending|extension|deviation|pro_sup"
    r"|_(flex|ext|add|abd|rot|dev|elev|elv|r[xyz123]|rot[xyz])(_[lr])?$"
)
_NOT_POSES = re.compile(r"force|moment|torque|activation|control|length|power|dynamics|optimi|emg")
_NEVER_A_FULL_TURN = re.compile(r"knee|hip|ankle|subtalar|mtp|lumbar|elbow|wrist|neck")
_PARTS = {"vec3": AXES, "unitvec3": AXES, "quaternion": QUATERNION}  # of a cell, by `DataType`


def read_opensim(path: Path, options: ReadOptions) -> list[Recording]:
    """The one recording of a MOT or STO file."""
    lines = read_lines(path, options.encoding)
    end = next((i for i, line in enumerate(lines) if _END.fullmatch(line)), None)
    if end is None:
        raise ValueError(
            "it has no 'endheader' line, so it is truncated or not an OpenSim file; "
            "read a plain table with format='delimited'"
        )
    header = lines.head(end)
    settings = {m[1]: m[2] for line in header if (m := _SETTING.fullmatch(line.lower()))}
    kind = settings.get("datatype", "double")
    if kind in _PARTS:
        lines = Lines(_one_number_a_cell(lines, end, _PARTS[kind]))
    elif kind != "double":
        raise ValueError(f"its cells are of type {kind}; export one number a cell")
    layout = find_layout(lines, end + 1)
    if layout.names is None:
        raise ValueError("it has no row of column names after 'endheader'")
    if layout.names[0].lower() == "time" and not layout.units[0]:
        layout = replace(layout, units=["s", *layout.units[1:]])
    options = replace(options, trial=(), channels=tuple(layout.names or ()))
    (recording,) = table_recordings(lines, layout, options, simulated=True)

    notes = recording.notes + _check_rows(path, lines, end, layout, settings)
    names = recording.channels or []
    if kind in _PARTS:
        units = [standard_unit(settings.get("units", "")) * (kind == "vec3")] * len(names)
        joints = [name.rpartition("_")[0] for name in names]
    else:
        units = _units(recording, header, settings, is_motion=".mot" in path.name.lower())
        joints = [match[1] if (match := _STATE.fullmatch(n)) else joint_of(n) for n in names]
    if doubt := _impossible_radians(recording, units):
        warnings.warn(f"{path}: {doubt}", stacklevel=2)
        units = ["" if unit.startswith("rad") else unit for unit in units]
        notes += (f"{doubt[0].upper()}{doubt[1:]}.",)
    return [replace(recording, units=units, joints=joints, notes=notes)]


def _one_number_a_cell(lines: Lines, end: int, parts: tuple[str, ...]) -> Iterator[str]:
    """The text of a table of vectors or quaternions, with a column for each of their parts."""
    top = next(iter(lines.filled(end + 1, comments=False).tolist()), None)
    if top is None:
        raise ValueError("it has no row of column names after 'endheader'")
    time, *names = trimmed(split_cells(lines[top], delimiter_of(lines[top])))
    headings = "\t".join([time, *(f"{name}_{part}" for name in names for part in parts)])
    yield "\n".join([*lines.head(top), headings, ""])
    for part, rows in lines.batches(np.arange(top + 1, len(lines), dtype=np.int32)):
        text = "\n".join(rows).replace(",", "\t").translate(str.maketrans("", "", '"~[]'))
        yield text + "\n" * (part.stop < len(lines) - top - 1)


def _check_rows(
    path: Path, lines: Lines, end: int, layout: TableLayout, settings: dict[str, str]
) -> tuple[str, ...]:
    """Refuse fewer rows than the header says, unless someone cut them on purpose."""
    claimed = settings.get("nrows", settings.get("datarows", ""))
    if claimed.isdecimal() and int(claimed) != len(layout.rows):
        mismatch = f"its header says {claimed} rows and it has {len(layout.rows)}"
        # A spreadsheet pads each line to the table's width. Rows missing there were cut on purpose.
        edited = lines[end].count(layout.delimiter) >= layout.width - 1 and not lines[-1]
        if int(claimed) > len(layout.rows) and not edited:
            raise ValueError(f"{mismatch}, so it is truncated; if you cut it, correct nRows")
        warnings.warn(f"{path}: {mismatch}; all {len(layout.rows)} were read", stacklevel=2)
        return (f"Read as it is, although {mismatch}.",)
    return ()


def _units(
    recording: Recording, header: list[str], settings: dict[str, str], *, is_motion: bool
) -> list[str]:
    """Each channel's unit: as `write` noted it, or else by the header and the channel's name."""
    names = recording.names
    title = next((line.lower() for line in header if line.strip()), "")
    angle = {"yes": "deg", "no": "rad"}.get(settings.get("indegrees", ""), "")
    if not angle and (said := re.search(r"angles are in (deg|rad)", " ".join(header).lower())):
        angle = said[1]
    elif not angle and is_motion:
        angle = "deg"  # as OpenSim takes the motion files of its first versions
    known = {name.lower() for name in names}
    stated = recording.units or [""] * len(names)
    units = [
        own or _unit(name, title, angle, known) for name, own in zip(names, stated, strict=True)
    ]
    for line in header:
        written = line.strip('\t,; "').partition(f"{UNITS_SETTING}=")[2].split("|")
        units = written if UNITS_SETTING in line and len(written) == len(names) else units
    return units


def _impossible_radians(recording: Recording, units: list[str]) -> str:
    """What to say if a joint turns further than any can, so that its radians must be degrees."""
    for name, unit, column in zip(recording.names, units, recording.values.T, strict=True):
        if (
            unit == "rad"
            and _NEVER_A_FULL_TURN.search(name.lower())
            and (most := np.fmax.reduce(np.abs(column))) > math.tau
        ):
            return (
                f"it says that its angles are in radians, but {name} cannot turn {most:.3g} rad; "
                "they are probably degrees, so they were left without a unit: give units="
            )
    return ""


def si_unit(channel: str) -> str:
    """The unit that OpenSim gives a channel of this name, unless it is an ordinary angle."""
    name = channel.lower()
    return next((unit for unit, pattern in _SI_UNITS.items() if pattern.fullmatch(name)), "")


def _unit(channel: str, title: str, angle: str, known: set[str]) -> str:
    """A channel's unit, or nothing where its name and the file's title leave that open.

    `known` holds the names of all channels: only a coordinate has a speed `<name>_u` among them.
    """
    name = channel.lower()
    per = "/s^2" if "accelerations" in title else "/s" if re.search("speeds|velocit", title) else ""
    if state := _STATE.fullmatch(name):
        name, per = state[2], "/s" if state[3] == "speed" else ""
    elif name.endswith("_u"):
        name, per = name[:-2], "/s"
    unit = si_unit(name)
    if unit in ("N", "N.m") or (unit and "force_" in name):
        return unit
    is_coordinate = state or f"{name}_u" in known
    if not is_coordinate and (
        _NOT_POSES.search(title) or re.search("/|reserve|residual|activation|fiber", name)
    ):
        return ""
    is_coordinate = is_coordinate or bool(re.match(r"\W*(coordinates|speeds|accel)", title))
    may_slide = re.search(r"(^|_)[xyz]$|slide", name)
    is_angle = _ANGLE.search(name) or (is_coordinate and not may_slide)
    unit = unit or (angle if is_angle else "")
    return unit and unit + per
