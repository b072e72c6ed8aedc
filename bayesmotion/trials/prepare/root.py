"""The channels that put a whole skeleton in the room, and taking that place out of them."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.spatial.transform import Rotation

from bayesmotion.numerics.compiled import Floats
from bayesmotion.trials.names import unit_factor
from bayesmotion.trials.skeleton import AXES, Dof, Joint, Skeleton

_OPENSIM_PELVIS = Joint(
    "pelvis",
    rotations=(Dof("z", "pelvis_tilt"), Dof("x", "pelvis_list"), Dof("y", "pelvis_rotation")),
    translations=tuple(Dof(axis, f"pelvis_t{axis}") for axis in AXES),
)


@dataclass(frozen=True)
class Root:
    """Where a root's channels are among the trials'."""

    up: str
    slides: dict[int, int]  # horizontal axis: column
    order: str  # of the three intrinsic rotations, or "" if the trials lack one
    turns: list[int]
    radians: Floats  # per unit of each of those

    @classmethod
    def of(cls, trials: xr.DataArray) -> "Root | None":
        """The skeleton's root, or OpenSim's pelvis, if the trials have its channels."""
        skeleton = (
            Skeleton.of(trials)
            if "skeleton" in trials.attrs
            else Skeleton((_OPENSIM_PELVIS,), up="y")
        )
        joint, names = skeleton.joints[0], list(trials["channel"].values)
        if joint.absolute or not joint.translations:  # markers, or a body fixed to the floor
            return None
        slides = {
            AXES.index(dof.axis): names.index(dof.channel)
            for dof in joint.translations
            if dof.channel in names and dof.axis != skeleton.up
        }
        dofs = [dof for dof in joint.rotations if dof.channel in names]
        dofs = dofs if len(dofs) == 3 else []
        turns = [names.index(dof.channel) for dof in dofs]
        units = [unit or skeleton.angle_unit for unit in trials["unit"].values[turns]]
        radians = [
            (unit_factor(u, "rad") or 1) * d.factor for u, d in zip(units, dofs, strict=True)
        ]
        order = "".join(dof.axis for dof in dofs).upper()
        return (
            cls(skeleton.up, slides, order, turns, np.array(radians)) if slides or turns else None
        )

    def placed(self, values: Floats) -> tuple[Floats, list[float]]:
        """One trial starting above the origin and facing forwards, and the shift and heading."""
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


def _continuous(angles: Floats) -> Floats:
    """Of the two Euler triples of each orientation, the one that continues the frame before."""
    twins = np.pi + angles * [1, -1, 1]
    switched = np.cos(twins[1:] - angles[:-1]).sum(axis=1) > np.cos(np.diff(angles, axis=0)).sum(
        axis=1
    )
    use_twin = np.append(False, np.cumsum(switched) % 2 == 1)
    return np.unwrap(np.where(use_twin[:, None], twins, angles), axis=0)
