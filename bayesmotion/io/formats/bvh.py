"""Biovision hierarchies (BVH): a skeleton, then a row of its channels for each frame."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from bayesmotion.io.formats.common import ReadOptions, distinct, without_subjects
from bayesmotion.io.limits import MAX_CHANNELS, check_counts
from bayesmotion.io.text.cells import SPACES, check_length, header_number, numbers
from bayesmotion.io.text.lines import Lines
from bayesmotion.io.text.values import read_rows
from bayesmotion.trials.recording import Recording
from bayesmotion.trials.skeleton import AXES, Dof, Joint, Skeleton

_DOFS = {
    f"{a}{kind}": f"{p}{a}" for a in AXES for p, kind in (("t", "position"), ("r", "rotation"))
}
_KEYWORDS = ("ROOT", "JOINT", "END", "OFFSET", "CHANNELS", "{", "}")
_TIMING = re.compile(r"\s*Frames\s*:\s*(\S+)\s+Frame\s*Time\s*:\s*(\S+)\s*", re.IGNORECASE)


@dataclass
class _Node:
    name: str
    parent: int | None
    offset: np.ndarray = field(default_factory=lambda: np.zeros(3))
    dofs: list[str] = field(default_factory=list)


def read_bvh(lines: Lines, options: ReadOptions) -> list[Recording]:
    """The one recording of a BVH file, with its skeleton."""
    top, middle = (
        next((i for i, line in enumerate(lines) if line.strip().upper() == word), None)
        for word in ("HIERARCHY", "MOTION")
    )
    if top is None or middle is None:
        raise ValueError("it lacks HIERARCHY or MOTION, so it is truncated or not a BVH file")
    nodes = _nodes(lines.head(middle)[top + 1 :])
    names, notes = distinct(without_subjects([node.name for node in nodes]))
    columns = [(name, dof) for name, node in zip(names, nodes, strict=True) for dof in node.dofs]
    channels = [f"{name}_{dof}" for name, dof in columns]

    filled = lines.filled(middle + 1)
    timing = _TIMING.fullmatch(" ".join(lines[i] for i in filled[:2]))
    if not timing or not channels:
        raise ValueError("it lacks its channels, 'Frames:' or 'Frame Time:', so it is truncated")
    n_frames = header_number(timing[1], "Frames")
    check_counts(int(n_frames), len(channels))
    notes += check_length(n_frames, len(filled) - 2, "Frames")
    parents = [None if node.parent is None else names[node.parent] for node in nodes]
    joints = map(_joint, nodes, names, parents)
    recording = Recording(
        read_rows(lines, filled[2:], SPACES, channels, options.decimal),
        channels,
        _rate(timing[2]),
        units=["deg" if dof[0] == "r" else "" for _, dof in columns],
        joints=[name for name, _ in columns],
        notes=notes,
        attrs={"skeleton": Skeleton(tuple(joints), "deg", "", "y").to_json(), "up": "y"},
    )
    return [recording]


def _statements(lines: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Each keyword and the words after it. A joint's name is the rest of its line."""
    for line in lines:
        for part in re.split(r"([{}])", line):
            words = part.split()
            named = bool(words) and words[0].upper() in ("ROOT", "JOINT")
            starts = [
                i for i, w in enumerate(words) if i == 0 or (not named and w.upper() in _KEYWORDS)
            ]
            for start, stop in zip(starts, [*starts[1:], None], strict=False):
                yield words[start].upper(), words[start + 1 : stop]


def _nodes(lines: list[str]) -> list[_Node]:
    nodes: list[_Node] = []
    above: list[int] = []  # the joints whose braces are open
    for keyword, words in _statements(lines):
        if keyword == "ROOT" or (keyword in ("JOINT", "END") and above):
            name = f"{nodes[above[-1]].name}_end" if keyword == "END" else " ".join(words)
            nodes.append(_Node(name or "joint", above[-1] if above else None))
            if len(nodes) > MAX_CHANNELS:
                raise ValueError(f"it exceeds the limit of {MAX_CHANNELS:,} joints")
        elif keyword == "{" and nodes:
            above.append(len(nodes) - 1)
        elif keyword == "}" and above:
            above.pop()
        elif keyword == "OFFSET" and above and len(words) == 3:
            words = [word.replace(",", ".") for word in words]
            nodes[above[-1]].offset = numbers(words, f"the offset of {nodes[above[-1]].name}")
        elif keyword == "CHANNELS" and above and words[:1] == [str(len(words) - 1)]:
            dofs = [_DOFS.get(word.lower(), "") for word in words[1:]]
            if "" in dofs or len(set(dofs)) < len(dofs):
                raise ValueError(f"{nodes[above[-1]].name} has an unknown or repeated channel")
            nodes[above[-1]].dofs = dofs
        else:
            raise ValueError(f"its hierarchy is damaged at {' '.join([keyword, *words])[:60]!r}")
    if above:
        raise ValueError(f"its hierarchy never closes the brace of {nodes[above[-1]].name}")
    return nodes


def _joint(node: _Node, name: str, parent: str | None) -> Joint:
    # A position channel holds the joint's whole place along its axis, and so replaces the offset.
    offset = np.where([f"t{axis}" in node.dofs for axis in AXES], 0.0, node.offset)
    rotations, translations = (
        tuple(Dof(dof[1], f"{name}_{dof}") for dof in node.dofs if dof[0] == kind) for kind in "rt"
    )
    return Joint(name, parent, tuple(offset), rotations, translations)


def _rate(frame_time: str) -> float:
    """The roundest rate that a frame time's digits allow: 0.00833333 is 120."""
    seconds = header_number("0" * frame_time.startswith(".") + frame_time, "Frame Time")
    if seconds < 1e-9:
        return np.nan
    digits = len(re.split("[.,]", f"{frame_time}.")[1].rstrip("0"))
    slack = min(10.0**-digits, 0.005 * seconds)  # a short time, such as 0.007, is exact
    rates = (round(1 / seconds, n) for n in range(7))
    return next((r for r in rates if r and abs(1 / r - seconds) < slack), 1 / seconds)
