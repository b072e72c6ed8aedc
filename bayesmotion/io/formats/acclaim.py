"""Acclaim motion (AMC), with the skeleton (ASF) that says what its numbers mean."""

import re
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.io.errors import errors_in
from bayesmotion.io.formats.common import ReadOptions
from bayesmotion.io.limits import check_counts
from bayesmotion.io.text.cells import numbers
from bayesmotion.io.text.lines import Lines, read_lines
from bayesmotion.trials.clock import on_frames
from bayesmotion.trials.recording import Recording
from bayesmotion.trials.skeleton import AXES, Dof, Joint, Skeleton, rotation

_ROOT_DOFS = ("tx", "ty", "tz", "rx", "ry", "rz")


@dataclass(frozen=True)
class _Bone:
    name: str
    parent: str | None
    dofs: list[str]
    axes: Floats  # (3, 3): the axes of its dofs, in the room at rest
    vector: Floats  # from its start to its end at rest; for the root, its place


def read_amc(path: Path, options: ReadOptions) -> list[Recording]:
    """The one recording of an AMC file. The format does not state a rate."""
    lines = read_lines(path, options.encoding)
    values, widths = _frames(lines)
    keywords = {line.strip().upper() for line in lines.head(100)}
    asf = options.skeleton or _find_asf(path, lines[0])
    bones, angle = _read_asf(asf, options.encoding) if asf else ([], "deg")
    angle = "rad" if ":RADIANS" in keywords else "deg" if ":DEGREES" in keywords else angle

    if asf:
        dofs = {bone.name: bone.dofs for bone in bones if bone.dofs}
        for name in {**dofs, **widths}:
            if widths.get(name, 0) != len(dofs.get(name, ())):
                raise ValueError(
                    f"it has {widths.get(name, 0)} values for {name}, and {asf.name} has "
                    f"{len(dofs.get(name, ()))}; it is truncated, or needs another skeleton="
                )
        notes = (f"The skeleton is that of {asf.name}.",)
    else:
        dofs = {name: [str(i + 1) for i in range(width)] for name, width in widths.items()}
        dofs |= {"root": list(_ROOT_DOFS)} if widths.get("root") == len(_ROOT_DOFS) else {}
        notes = ("No ASF file was found, so there is no skeleton; name one with skeleton=.",)
    columns = [(name, dof) for name in widths for dof in dofs[name]]
    recording = Recording(
        values,
        channels=[f"{name}_{dof}" for name, dof in columns],
        units=["" if dof[0] in "tl" else angle for _, dof in columns],
        joints=[name for name, _ in columns],
        notes=notes,
        attrs={"skeleton": _skeleton(bones, angle).to_json(), "up": "y"} if asf else {},
    )
    return [recording]


def _frames(lines: Lines) -> tuple[Floats, dict[str, int]]:
    """The `(time, channel)` values, and how many of them each bone has."""
    frames: list[dict[str, list[str]]] = []
    stamps = []
    for line in lines:
        words = line.split()
        if not words or words[0][0] in "#:":
            continue
        if len(words) == 1 and words[0].isdecimal():
            stamps.append(float(words[0]))
            frames.append({})
        elif not frames:
            raise ValueError(f"it is not an AMC file: {line[:40]!r} comes before any frame number")
        elif frames[-1].setdefault(words[0], cells := words[1:]) is not cells:
            raise ValueError(f"frame {stamps[-1]:.0f} has {words[0]} twice")
    if not frames or not any(frames[0].values()) or (len(frames) == 1 and lines[-1]):
        raise ValueError("it has no whole frame, so it is truncated or not an AMC file")
    widths = {name: len(cells) for name, cells in frames[0].items()}
    check_counts(len(frames), sum(widths.values()))
    rows = []
    for stamp, frame in zip(stamps, frames, strict=True):
        if {name: len(cells) for name, cells in frame.items()} != widths:
            odd = next(
                n
                for n in {**widths, **frame}
                if len(frame.get(n, ())) != widths.get(n, -1) or n not in frame
            )
            raise ValueError(
                f"frame {stamp:.0f} differs from the first in its values for {odd}"
                + (", so the file is truncated" if frame is frames[-1] else "")
            )
        rows.append(
            numbers([cell for name in widths for cell in frame[name]], f"frame {stamp:.0f}")
        )
    return on_frames(np.array(rows), np.array(stamps))[0], widths


def _find_asf(path: Path, first_line: str) -> Path | None:
    """The ASF beside an AMC: of its name or its subject's, as its header says, or the only one."""
    beside = {
        match[1]: file
        for file in sorted(path.parent.iterdir())
        if (match := re.fullmatch(r"([^.].*)\.asf(\.gz)?", file.name.lower()))
    }
    stem = Path(path.name.lower().removesuffix(".gz")).stem
    prefixes = [stem[: cut.start()] for cut in re.finditer(r"[_\-. ]|$", stem)]
    stated = re.findall(r"([^\\/\s]+)\.asf\s*$", first_line[:1000].lower())
    names = [*reversed(prefixes), *stated, *(beside if len(beside) == 1 else ())]
    return next((beside[name] for name in names if name in beside), None)


def _read_asf(path: Path, encoding: str | None) -> tuple[list[_Bone], str]:
    """The bones, parents first, and the unit of angles."""
    with errors_in(f"its skeleton {path}"):
        sections: dict[str, list[list[str]]] = {}
        rows: list[list[str]] = []
        for line in read_lines(path, encoding):
            words = line.partition("#")[0].split()
            if words and words[0].startswith(":"):
                rows = sections.setdefault(words[0].lower(), [])
            elif words:
                rows.append(words)
        for name in (":root", ":bonedata", ":hierarchy"):
            if name not in sections:
                raise ValueError(f"it has no {name} section, so it is truncated or not an ASF file")
        said = _fields(sections.get(":units", [])).get("angle") or ["deg"]
        angle = "rad" if said[0].lower().startswith("rad") else "deg"
        return _bones(sections, 1.0 if angle == "rad" else np.pi / 180), angle


def _fields(rows: list[list[str]]) -> dict[str, list[str]]:
    return {row[0].lower(): row[1:] for row in rows}


def _bones(sections: dict[str, list[list[str]]], to_radians: float) -> list[_Bone]:
    def vector(fields: dict[str, list[str]], key: str, name: str, size: int = 3) -> Floats:
        if len(fields.get(key, ())) < size:
            raise ValueError(f"{name} lacks its {key}")
        return numbers(fields[key][:size], f"the {key} of {name}")

    def bone(
        name: str, parent: str | None, dofs: list[str], order: str, angles: Floats, along: Floats
    ) -> _Bone:
        dofs, order = [dof.lower() for dof in dofs], order.lower()
        if sorted(order) != list(AXES) or len(set(dofs) & {*_ROOT_DOFS, "l"}) < len(dofs):
            raise ValueError(f"{name} has an unknown axis order or degree of freedom")
        # Each turn is about the room's axes, so a later one multiplies from the left.
        turns = [rotation(axis, angles[AXES.index(axis)] * to_radians) for axis in order[::-1]]
        return _Bone(name, parent, dofs, reduce(np.matmul, turns), along)

    rows = sections[":bonedata"]
    starts = [i for i, row in enumerate(rows) if row[0].lower() == "begin"]
    blocks = [_fields(rows[i:j]) for i, j in zip(starts, [*starts[1:], None], strict=False)]
    described = {" ".join(fields.get("name", [])): fields for fields in blocks}
    if sections[":hierarchy"][-1:] not in ([["end"]], [["END"]]):
        raise ValueError("its hierarchy has no end, so it is truncated")
    children: dict[str, list[str]] = {}
    for parent, *names in sections[":hierarchy"]:
        children.setdefault(parent, []).extend(names)

    root = {"position": ["0"] * 3, "orientation": ["0"] * 3} | _fields(sections[":root"])
    angles, place = vector(root, "orientation", "root"), vector(root, "position", "root")
    order = "".join(root.get("axis", AXES))
    bones = [bone("root", None, root.get("order", list(_ROOT_DOFS)), order, angles, place)]
    for above in bones:  # grows as it goes, so that parents come first
        for name in children.get(above.name, []):
            if (fields := described.pop(name, None)) is None:
                raise ValueError(f"its hierarchy has {name} twice, or without its bone data")
            along = vector(fields, "direction", name) * vector(fields, "length", name, 1)
            angles = vector(fields, "axis", name)
            order = "".join(fields["axis"][3:] or AXES)
            bones.append(bone(name, above.name, fields.get("dof", []), order, angles, along))
    if described:
        raise ValueError(f"its hierarchy does not join {next(iter(described))} to the root")
    return bones


def _skeleton(bones: list[_Bone], angle: str) -> Skeleton:
    """A joint at the start of each bone, and one at the end of each last bone."""
    vectors = {bone.name: bone.vector for bone in bones[1:]}
    parents = {bone.parent for bone in bones}
    joints = []
    for bone in bones:
        dofs = [(dof[0], Dof(dof[1], f"{bone.name}_{dof}")) for dof in bone.dofs if dof != "l"]
        turned = not np.array_equal(bone.axes, np.eye(3))
        joints.append(
            Joint(
                bone.name,
                bone.parent,
                tuple(vectors.get(bone.parent, np.zeros(3)) if bone.parent else bone.vector),
                rotations=tuple(dof for kind, dof in reversed(dofs) if kind == "r"),
                translations=tuple(dof for kind, dof in dofs if kind == "t"),
                pre=tuple(bone.axes) if turned else None,
                post=tuple(bone.axes.T) if turned else None,
            )
        )
        if bone.parent and bone.name not in parents:
            joints.append(Joint(f"{bone.name}_end", bone.name, tuple(bone.vector)))
    return Skeleton(tuple(joints), "rad" if angle == "rad" else "deg", length_unit="", up="y")
