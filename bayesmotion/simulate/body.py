"""The simulated lifter's body: from a posture with planted feet to joint angles and markers.

The room's axes are x to the right, y forward and z up. Lengths are in metres, angles in degrees.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from bayesmotion.trials.skeleton import AXES, Dof, Joint, Skeleton, rotation

# An adult of about 1.75 m. The leg's lengths scale together, and so do the trunk's.
THIGH = 0.43
SHANK = 0.43
TOE = np.array([0.0, 0.16, -0.07])  # from the ankle
HIP = 0.09  # from the midline
LUMBAR = np.array([0.0, -0.03, 0.10])  # from between the hips
NECK = np.array([0.0, 0.0, 0.45])  # from the lumbar joint
SHOULDER = 0.19  # from the neck

SIDES = {"left": -1.0, "right": 1.0}
SEGMENTS = ("pelvis", "trunk", *(f"{s}_{b}" for s in SIDES for b in ("thigh", "shank", "foot")))
LOWEST_HIP = 0.2  # above the ankles, where thigh meets calf
BRACE_FREEDOM = 0.3  # share of its motion that a braced ankle keeps
WEIGHT_SHIFT = 0.002  # m: the difference in leg reach over which one leg takes over from the other


def _cardan(joint: str, movements: tuple[str, ...], signs: tuple[float, ...]) -> tuple[Dof, ...]:
    return tuple(
        Dof(axis, f"{joint}_{movement}", sign)
        for axis, movement, sign in zip(AXES, movements, signs, strict=True)
    )


# Each joint's proximal segment, distal segment and x-y-z Cardan angles. Flexion (at the ankle,
# dorsiflexion), abduction and outward rotation are positive on both sides; the trunk's bend is
# positive to the right and its rotation to the left.
JOINTS = {
    "lumbar": ("pelvis", "trunk", _cardan("lumbar", ("flexion", "bend", "rotation"), (-1, 1, 1))),
} | {
    f"{side}_{joint}": (
        proximal.format(side),
        f"{side}_{distal}",
        _cardan(f"{side}_{joint}", ("flexion", "abduction", "rotation"), (flexion, -sign, -sign)),
    )
    for side, sign in SIDES.items()
    for joint, proximal, distal, flexion in (
        ("hip", "pelvis", "thigh", 1),
        ("knee", "{}_thigh", "shank", -1),
        ("ankle", "{}_shank", "foot", 1),
    )
}


def _angle_skeleton() -> Skeleton:
    """The 21 angles do not place the pelvis, so the tree grows from the planted left foot."""

    def joint(name: str, parent: str | None, offset: ArrayLike, scale: str = "leg_scale") -> Joint:
        dofs = JOINTS[name][2] if name in JOINTS else ()
        if name.startswith("left"):  # this chain starts distally, so each rotation is inverted
            dofs = tuple(Dof(dof.axis, dof.channel, -dof.factor) for dof in reversed(dofs))
        x, y, z = np.asarray(offset)
        return Joint(name, parent, (x, y, z), dofs, scale=scale)

    return Skeleton(
        (
            joint("left_toe", None, (0, 0, 0)),
            joint("left_ankle", "left_toe", -TOE),
            joint("left_knee", "left_ankle", (0, 0, SHANK)),
            joint("left_hip", "left_knee", (0, 0, THIGH)),
            joint("pelvis", "left_hip", (HIP, 0, 0), "trunk_scale"),
            joint("right_hip", "pelvis", (HIP, 0, 0), "trunk_scale"),
            joint("right_knee", "right_hip", (0, 0, -THIGH)),
            joint("right_ankle", "right_knee", (0, 0, -SHANK)),
            joint("right_toe", "right_ankle", TOE),
            joint("lumbar", "pelvis", LUMBAR, "trunk_scale"),
            joint("neck", "lumbar", NECK, "trunk_scale"),
            joint("left_shoulder", "neck", (-SHOULDER, 0, 0), "trunk_scale"),
            joint("right_shoulder", "neck", (SHOULDER, 0, 0), "trunk_scale"),
        )
    )


ANGLE_SKELETON = _angle_skeleton()
MARKER_SKELETON = Skeleton(
    tuple(
        Joint(
            joint.name,
            joint.parent,
            translations=tuple(Dof(axis, f"{joint.name}_{axis}") for axis in AXES),
            absolute=True,
        )
        for joint in ANGLE_SKELETON.joints
    )
)


def turn(axis: str, degrees: ArrayLike) -> np.ndarray:
    """Rotation matrices about an axis."""
    return rotation(axis, np.radians(degrees))


def soft_floor(values: np.ndarray, floor: float, width: float) -> np.ndarray:
    """The larger of `values` and `floor`, with the corner rounded over about `width`."""
    return floor + width * np.logaddexp(0, (values - floor) / width)


def pose_body(
    posture: Mapping[str, np.ndarray], leg_scale: float, trunk_scale: float, braced: bool
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Place the pelvis and trunk as `posture` says, and solve both legs for the planted feet.

    Returns each point's position ``(time, 3)`` and each segment's orientation ``(time, 3, 3)``.
    """
    thigh, shank, toe = THIGH * leg_scale, SHANK * leg_scale, TOE * leg_scale
    zero = np.zeros_like(posture["knee"])
    pelvis = turn("z", posture["pelvis_turn"]) @ turn("x", -posture["pelvis_tilt"])
    pelvis = pelvis @ turn("y", posture["pelvis_drop"])
    trunk = pelvis @ turn("x", -posture["lumbar_flexion"]) @ turn("y", posture["lumbar_bend"])
    trunk = trunk @ turn("z", posture["lumbar_twist"])

    lean, knee = np.radians(posture["shank_lean"]), np.radians(posture["knee"])
    forward = shank * np.sin(lean) - thigh * np.sin(knee - lean)
    centre = np.stack([posture["pelvis_shift"], forward, zero], axis=-1)
    ankles, to_hips = {}, {}
    for side, sign in SIDES.items():
        place = [leg_scale * posture["stance_width"], posture["stagger"]]
        ankles[side] = np.stack([sign * place[0] / 2, sign * place[1] / 2, zero - toe[2]], axis=-1)
        to_hips[side] = sign * HIP * trunk_scale * pelvis[..., 0]

    # The pelvis rises until the straighter leg has the posture's knee angle, so no foot lifts.
    leg_squared = thigh**2 + shank**2 + 2 * thigh * shank * np.cos(knee)
    heights = []
    for side in SIDES:
        span = centre + to_hips[side] - ankles[side]
        rise_squared = leg_squared - span[:, 0] ** 2 - span[:, 1] ** 2
        rise = np.sqrt(soft_floor(rise_squared, LOWEST_HIP**2, width=LOWEST_HIP**2 / 2))
        heights.append(rise - span[:, 2])
    centre[:, 2] = heights[0] - soft_floor(heights[0] - heights[1], 0.0, WEIGHT_SHIFT)

    frames = {"pelvis": pelvis, "trunk": trunk}
    points = {"pelvis": centre, "lumbar": centre + trunk_scale * pelvis @ LUMBAR}
    points["neck"] = points["lumbar"] + trunk_scale * trunk @ NECK
    for side, sign in SIDES.items():
        toe_out = posture["toe_out"] + sign * posture["toe_out_difference"] / 2
        foot = turn("z", -sign * toe_out)
        # The knees follow the feet, and half of the pelvis' turn.
        heading = -sign * (toe_out + posture["knees_out"]) + posture["pelvis_turn"] / 2
        hinge = turn("z", heading)[..., 0]
        hip, ankle = centre + to_hips[side], ankles[side]
        upper, lower = _leg(hip, ankle, hinge, thigh, shank)
        if braced and side == "right":
            # The brace holds the ankle near its standing angle. The foot makes up the rest by
            # rolling onto its toes, which raises the ankle, or back onto its heel, which does not.
            free = _cardan_angles(lower.mT @ foot)
            x, y, z = (free[-1] + BRACE_FREEDOM * (free - free[-1])).T
            held = turn("x", x) @ turn("y", y) @ turn("z", z)
            rise = ((foot - lower @ held) @ toe)[:, 2]
            ankle = ankle + np.outer(soft_floor(rise, 0.0, WEIGHT_SHIFT), [0, 0, 1])
            upper, lower = _leg(hip, ankle, hinge, thigh, shank)
            foot = lower @ held
        frames |= {f"{side}_thigh": upper, f"{side}_shank": lower, f"{side}_foot": foot}
        points[f"{side}_hip"] = hip
        points[f"{side}_knee"] = hip - thigh * upper[..., 2]
        points[f"{side}_ankle"] = points[f"{side}_knee"] - shank * lower[..., 2]
        points[f"{side}_toe"] = points[f"{side}_ankle"] + foot @ toe
        points[f"{side}_shoulder"] = points["neck"] + sign * SHOULDER * trunk_scale * trunk[..., 0]
    return points, frames


def joint_angles(frames: Mapping[str, np.ndarray]) -> np.ndarray:
    """The angles of `JOINTS`, ``(time, 21)``, from the segments' orientations."""
    return np.hstack(
        [
            _cardan_angles(frames[proximal].mT @ frames[distal]) * [dof.factor for dof in dofs]
            for proximal, distal, dofs in JOINTS.values()
        ]
    )


def _cardan_angles(matrix: np.ndarray) -> np.ndarray:
    x = np.arctan2(-matrix[..., 1, 2], matrix[..., 2, 2])
    y = np.arcsin(np.clip(matrix[..., 0, 2], -1, 1))
    z = np.arctan2(-matrix[..., 0, 1], matrix[..., 0, 0])
    return np.degrees(np.stack([x, y, z], axis=-1))


def _leg(
    hip: np.ndarray, ankle: np.ndarray, hinge: np.ndarray, thigh: float, shank: float
) -> tuple[np.ndarray, np.ndarray]:
    """Orientations of a thigh and shank from hip to ankle, with the knee's axis nearest `hinge`."""
    length = np.linalg.norm(hip - ankle, axis=-1)
    along = (hip - ankle) / length[:, None]
    across = hinge - np.vecdot(hinge, along)[:, None] * along
    across /= np.linalg.norm(across, axis=-1, keepdims=True)
    leg = np.stack([across, np.cross(along, across), along], axis=-1)
    at_hip = np.arccos(np.clip((thigh**2 + length**2 - shank**2) / (2 * thigh * length), -1, 1))
    at_ankle = np.arcsin(thigh / shank * np.sin(at_hip))
    return leg @ rotation("x", at_hip), leg @ rotation("x", -at_ankle)
