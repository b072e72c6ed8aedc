"""The channels that put a whole skeleton in the room, and taking that place out of them."""

import re
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.spatial.transform import Rotation

from bayesmotion.arrays import Floats
from bayesmotion.trials.names import unit_factor
from bayesmotion.trials.skeleton import AXES, Dof, Joint, Skeleton

_OPENSIM_PELVIS = Joint(
    "pelvis",
    rotations=(Dof("z", "pelvis_tilt"), Dof("x", "pelvis_list"), Dof("y", "pelvis_rotation")),
    translations=tuple(Dof(axis, f"pelvis_t{axis}") for axis in AXES),
)
_ROOT = re.compile(r"(root|hips?|pelvis)_tx", re.IGNORECASE)
_STATE = re.compile(r"/jointset/[^/]+/([^/]+)/value")  # a coordinate among OpenSim's states
# A first step so many times as long as any of the next few leaves a reference pose, not a movement.
_JUMP, _NEXT_STEPS = 5.0, 5


@dataclass(frozen=True)
class Root:
    """Where a root's channels are among the trials'."""

    up: str
    slides: dict[int, int]  # horizontal axis: column
    order: str  # of the three intrinsic rotations, or "" if the trials lack one
    turns: list[int]
    radians: Floats  # per unit of each of those

    @classmethod
    def of(cls, trials: xr.DataArray, up: str | None = None) -> "Root | None":
        """The skeleton's root, or OpenSim's pelvis, if the trials have its channels."""
        names = [_STATE.sub(r"\1", name) for name in trials["channel"].values]
        text = trials.attrs.get("skeleton") or trials.attrs.get("source_skeleton")
        skeleton = Skeleton.from_json(text) if text else Skeleton((_named_root(names),), up="y")
        up = up or trials.attrs.get("up") or skeleton.up
        joint = _travelling(skeleton, trials.values, names)
        if joint.absolute or not joint.translations:  # markers, or a body fixed to the floor
            return None
        slides = {
            AXES.index(dof.axis): names.index(dof.channel)
            for dof in joint.translations
            if dof.channel in names and dof.axis != up
        }
        dofs = [dof for dof in joint.rotations if dof.channel in names]
        dofs = dofs if len(dofs) == 3 else []
        turns = [names.index(dof.channel) for dof in dofs]
        units = [unit or skeleton.angle_unit for unit in trials["unit"].values[turns]]
        radians = [
            (unit_factor(u, "rad") or 1) * d.factor for u, d in zip(units, dofs, strict=True)
        ]
        order = "".join(dof.axis for dof in dofs).upper()
        return cls(up, slides, order, turns, np.array(radians)) if slides or turns else None

    def placed(self, values: Floats) -> tuple[Floats, list[float]]:
        """One trial starting above the origin and facing forwards, and the shift and heading."""
        if self._starts_apart(values):
            rest, place = self._placed(values[1:])
            return np.vstack([self._placed(values[:1])[0], rest]), place
        return self._placed(values)

    def _starts_apart(self, values: Floats) -> bool:
        """Whether the first frame is a pose of its own, as the T-pose of many BVH files is."""
        steps = np.diff(values[: _NEXT_STEPS + 2], axis=0)
        turns = np.sin(steps[:, self.turns] * self.radians / 2)  # in which a full turn is none
        sizes = (np.linalg.norm(s, axis=1) for s in (steps[:, list(self.slides.values())], turns))
        return len(steps) > _NEXT_STEPS and any(size[0] > _JUMP * size[1:].max() for size in sizes)

    def _placed(self, values: Floats) -> tuple[Floats, list[float]]:
        values, shift, heading, up = values.copy(), np.zeros(3), 0.0, AXES.index(self.up)
        path = np.zeros((len(values), 3))
        for axis, column in self.slides.items():
            shift[axis] = next(iter(values[~np.isnan(values[:, column]), column]), 0.0)
            path[:, axis] = values[:, column] - shift[axis]
        seen = ~np.isnan(values[:, self.turns]).any(axis=1)
        if self.turns and seen.any():
            cells = np.ix_(seen, self.turns)
            orientation = Rotation.from_euler(self.order, values[cells] * self.radians)
            quaternion = orientation[0].as_quat(canonical=True)
            heading = 2 * float(np.arctan2(quaternion[up], quaternion[3]))  # its twist about up
            back = Rotation.from_rotvec(-heading * np.eye(3)[up])
            values[cells] = _continuous((back * orientation).as_euler(self.order)) / self.radians
            if len(self.slides) == 2:
                path = back.apply(path)
        for axis, column in self.slides.items():
            values[:, column] = path[:, axis]
        return values, [*shift, heading]


def _named_root(names: list[str]) -> Joint:
    """The root of trials without a skeleton. Only Acclaim's names give its order of rotation."""
    first = next((match[1] for name in names if (match := _ROOT.fullmatch(name))), "")
    if "pelvis_tilt" in names or not all(f"{first}_r{axis}" in names for axis in AXES):
        return _OPENSIM_PELVIS
    return Joint(
        first,
        rotations=tuple(Dof(axis, f"root_r{axis}") for axis in "zyx" if first == "root"),
        translations=tuple(Dof(axis, f"{first}_t{axis}") for axis in AXES),
    )


def _travelling(skeleton: Skeleton, values: Floats, names: list[str]) -> Joint:
    """The root, or its only child where the root is a reference that stays at the origin."""

    def recorded(dofs: tuple[Dof, ...]) -> Floats:
        return values[..., [names.index(dof.channel) for dof in dofs if dof.channel in names]]

    root = skeleton.joints[0]
    children = [joint for joint in skeleton.joints if joint.parent == root.name]
    if len(children) != 1 or root.pre or root.post or root.absolute:
        return root
    idle = not np.nan_to_num(recorded(root.translations + root.rotations)).any()
    travels = np.nan_to_num(np.diff(recorded(children[0].translations), axis=1)).any(axis=(0, 1))
    return children[0] if idle and travels.sum() > 1 else root


def _continuous(angles: Floats) -> Floats:
    """Of the two Euler triples of each orientation, the one that continues the frame before."""
    twins = np.pi + angles * [1, -1, 1]
    to_twin, onward = (np.cos(a[1:] - angles[:-1]).sum(axis=1) for a in (twins, angles))
    switched = to_twin > onward
    use_twin = np.append(False, np.cumsum(switched) % 2 == 1)
    return np.unwrap(np.where(use_twin[:, None], twins, angles), axis=0)
