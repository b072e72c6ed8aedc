"""Open kinematic trees and their forward kinematics."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

type Vector = tuple[float, float, float]
type Matrix = tuple[Vector, Vector, Vector]

AXES = ("x", "y", "z")


def rotation(axis: str, angle: ArrayLike) -> np.ndarray:
    """Right-handed rotations by `angle` radians about an axis: ``(*angle.shape, 3, 3)``."""
    i = AXES.index(axis)
    j, k = (i + 1) % 3, (i + 2) % 3
    cos, sin = np.cos(angle), np.sin(angle)
    matrix = np.zeros((*np.shape(angle), 3, 3))
    matrix[..., i, i] = 1.0
    matrix[..., j, j] = matrix[..., k, k] = cos
    matrix[..., k, j] = sin
    matrix[..., j, k] = -sin
    return matrix


@dataclass(frozen=True)
class Dof:
    """A degree of freedom: `channel`, times `factor`, turns about or slides along `axis`."""

    axis: str
    channel: str
    factor: float = 1.0

    def __post_init__(self) -> None:
        if self.axis not in AXES:
            raise ValueError(f"The axis of {self.channel!r} must be x, y or z, not {self.axis!r}.")


@dataclass(frozen=True)
class Joint:
    """A point of a skeleton, and the frame that it hands to its children.

    With its parent at ``p`` and oriented by ``R``, the joint lies at
    ``p + R (scale * offset + translation)`` and is oriented by ``R pre R_1 ... R_n post``.

    Parameters
    ----------
    name, parent
        A root has no parent.
    offset
        Place in the parent's frame when all channels are zero.
    rotations
        ``R_1 ... R_n``, each about the axis as the earlier ones left it (the order of a BVH file).
    translations
        Channels added to the offset.
    pre, post
        Fixed 3 x 3 rotations around the moving ones, such as a bone's ``axis`` in an ASF file.
    scale
        Name of a trial coordinate that multiplies the offset, where bodies differ.
    absolute
        The joint is placed in the room, as a marker is, and `parent` only names its bone.
    """

    name: str
    parent: str | None = None
    offset: Vector = (0.0, 0.0, 0.0)
    rotations: tuple[Dof, ...] = ()
    translations: tuple[Dof, ...] = ()
    pre: Matrix | None = None
    post: Matrix | None = None
    scale: str | None = None
    absolute: bool = False

    def __post_init__(self) -> None:
        # Lists and arrays become tuples, so that joints compare, hash and serialise.
        for field in ("rotations", "translations"):
            object.__setattr__(self, field, tuple(getattr(self, field)))
        for field, shape in (("offset", (3,)), ("pre", (3, 3)), ("post", (3, 3))):
            if getattr(self, field) is None:
                continue
            value = np.asarray(getattr(self, field), dtype=float)
            if value.shape != shape or not np.isfinite(value).all():
                raise ValueError(f"Joint {self.name!r}: {field} must be finite, of shape {shape}.")
            rows = value.tolist()
            object.__setattr__(self, field, tuple(map(tuple, rows) if value.ndim == 2 else rows))


@dataclass(frozen=True)
class Skeleton:
    """An open kinematic tree whose joints are driven by named channels.

    It travels with trials as a JSON string in ``attrs["skeleton"]``, so it survives slicing and
    saving.

    Parameters
    ----------
    joints
        Parents before their children.
    angle_unit
        Unit of the rotation channels, for trials whose own ``unit`` does not say.
    length_unit
        Unit of the offsets, and so of the positions.
    up
        The vertical axis, for drawing.
    """

    joints: tuple[Joint, ...]
    angle_unit: Literal["deg", "rad"] = "deg"
    length_unit: str = "m"
    up: str = "z"

    def __post_init__(self) -> None:
        object.__setattr__(self, "joints", tuple(self.joints))
        if not self.joints:
            raise ValueError("A skeleton needs at least one joint.")
        if self.angle_unit not in ("deg", "rad"):
            raise ValueError(f"angle_unit must be 'deg' or 'rad', not {self.angle_unit!r}.")
        if self.up not in AXES:
            raise ValueError(f"up must be x, y or z, not {self.up!r}.")
        seen: set[str] = set()
        for joint in self.joints:
            if joint.name in seen:
                raise ValueError(f"The skeleton has two joints named {joint.name!r}.")
            if joint.parent is not None and joint.parent not in seen:
                raise ValueError(f"Joint {joint.name!r} must follow its parent {joint.parent!r}.")
            seen.add(joint.name)

    @property
    def names(self) -> list[str]:
        """The joints' names, in the order of the positions."""
        return [joint.name for joint in self.joints]

    @property
    def channels(self) -> list[str]:
        """The channels that drive the skeleton."""
        dofs = (dof for joint in self.joints for dof in joint.translations + joint.rotations)
        return list(dict.fromkeys(dof.channel for dof in dofs))

    @property
    def bones(self) -> list[tuple[int, int]]:
        """Indices of (parent, child): the lines of a stick figure."""
        index = {name: i for i, name in enumerate(self.names)}
        return [(index[j.parent], index[j.name]) for j in self.joints if j.parent is not None]

    def to_json(self) -> str:
        """The string to keep in ``attrs["skeleton"]``."""
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """The skeleton that `to_json` wrote."""
        try:
            fields = json.loads(text)
            return cls(**fields | {"joints": [_joint_from(joint) for joint in fields["joints"]]})
        except (KeyError, TypeError, json.JSONDecodeError) as error:
            raise ValueError(f"This is not a skeleton's description: {error}.") from error

    @classmethod
    def of(cls, trials: xr.DataArray) -> Self:
        """The skeleton that `trials` carry."""
        if "skeleton" not in trials.attrs:
            raise ValueError("These trials have no skeleton: set attrs['skeleton'] to its JSON.")
        return cls.from_json(trials.attrs["skeleton"])

    def forward(
        self, values: Mapping[str, ArrayLike], scales: Mapping[str, ArrayLike] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Forward kinematics on arrays.

        Parameters
        ----------
        values
            An array for each of `channels`, with angles in `angle_unit`.
        scales
            An array for each `Joint.scale`; one that is not given is 1. All arrays broadcast.

        Returns
        -------
        positions : ndarray of shape (..., joint, 3)
        orientations : ndarray of shape (..., joint, 3, 3)
            NaN for whatever depends on a missing value.
        """
        scales = scales or {}
        if missing := [name for name in self.channels if name not in values]:
            raise ValueError(f"The skeleton needs channels that are missing: {', '.join(missing)}.")
        shape = np.broadcast_shapes(*map(np.shape, (*values.values(), *scales.values())))
        to_radians = np.pi / 180 if self.angle_unit == "deg" else 1.0
        index = {name: i for i, name in enumerate(self.names)}
        positions = np.empty((len(self.joints), *shape, 3))
        orientations = np.empty((len(self.joints), *shape, 3, 3))
        for i, joint in enumerate(self.joints):
            origin, frame = np.zeros(3), np.eye(3)
            if joint.parent is not None and not joint.absolute:
                origin, frame = positions[index[joint.parent]], orientations[index[joint.parent]]
            scale = 1.0 if joint.scale is None else scales.get(joint.scale, 1.0)
            step = np.multiply.outer(np.broadcast_to(scale, shape), joint.offset)
            for dof in joint.translations:
                step[..., AXES.index(dof.axis)] += np.multiply(dof.factor, values[dof.channel])
            positions[i] = origin + np.matvec(frame, step)
            if joint.pre is not None:
                frame = frame @ joint.pre
            for dof in joint.rotations:
                angle = np.multiply(dof.factor * to_radians, values[dof.channel])
                frame = frame @ rotation(dof.axis, angle)
            orientations[i] = frame if joint.post is None else frame @ joint.post
        return np.moveaxis(positions, 0, -2), np.moveaxis(orientations, 0, -3)

    def positions(self, motion: xr.DataArray) -> xr.DataArray:
        """Where the joints are.

        Parameters
        ----------
        motion
            Trials, one trial, one pose or posterior draws: anything with a ``channel`` dimension.
            Channels are found by name, and body scales among the coordinates.

        Returns
        -------
        DataArray
            With dimensions ``(point, axis)`` in place of ``channel``. Padding stays NaN.
        """
        motion = motion.transpose(..., "channel")
        template = motion.isel(channel=0, drop=True)
        values = dict(zip(motion["channel"].values, np.moveaxis(motion.values, -1, 0), strict=True))
        if "unit" in motion.coords:
            other = "rad" if self.angle_unit == "deg" else "deg"
            convert = np.degrees if other == "rad" else np.radians
            for name in motion["channel"].values[motion["unit"].values == other]:
                values[name] = convert(values[name])
        scales = {
            joint.scale: template[joint.scale].variable.set_dims(dict(template.sizes)).values
            for joint in self.joints
            if joint.scale is not None and joint.scale in template.coords
        }
        points, _ = self.forward(values, scales)
        points[np.isnan(motion.values).all(axis=-1)] = np.nan
        return xr.DataArray(
            points,
            dims=(*template.dims, "point", "axis"),
            coords={**template.coords, "point": self.names, "axis": list(AXES)},
            attrs={"units": self.length_unit},
        )


def _joint_from(fields: dict[str, Any]) -> Joint:
    for key in ("rotations", "translations"):
        fields[key] = [Dof(**dof) for dof in fields[key]]
    return Joint(**fields)
