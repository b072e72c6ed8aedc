"""`jcv`: strategies from how much each joint moves an end effector (Park et al.'s index)."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.checks import check_choice
from bayesmotion.inference.running import RandomSeed, progress, resolve_seed
from bayesmotion.inference.threads import serial_blas
from bayesmotion.io.results import make_result
from bayesmotion.strategies.baselines.embedding import check_request, clustered_groups
from bayesmotion.trials.container import (
    TrialsLike,
    as_trials,
    trial_name,
    unpad,
    with_trial_coords,
)
from bayesmotion.trials.prepare import place
from bayesmotion.trials.skeleton import AXES, Joint, Skeleton
from bayesmotion.trials.subjects import with_subject

_ROUNDING = 1e-9  # an axis with this share of a trial's contributions has none


def jcv(
    trials: TrialsLike,
    *,
    n_strategies: int | None = None,
    by: Literal["channel", "dof", "joint"] = "dof",
    end_effector: str | None = None,
    fixed: str | None = None,
    axes: str = "xyz",
    skeleton: Skeleton | None = None,
    remove_place: bool = True,
    subject: str | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Cluster trials by their joint contribution vectors: a baseline without uncertainty.

    A degree of freedom contributes the time integral of how far the end effector lies from where
    it would be, had that degree of freedom kept its first value. The vector holds each contribution
    as a percentage of all absolute contributions along its axis.

    Parameters
    ----------
    trials
        Joint angles, as anything that `as_trials` takes.
    n_strategies
        Number of clusters for k-means. By default subtractive clustering counts them; the published
        way is to look at `plot_embedding` and choose.
    by
        Hold one degree of freedom at a time (`"dof"`, or `"channel"`), or all of a joint's.
    end_effector
        A joint of the skeleton. By default the one that moves farthest.
    fixed
        A joint whose segment (the next one away from the skeleton's root) stays where it starts,
        such as the toe of a planted foot. Only the joints between it and the end effector then
        count. By default the chain starts in the room, at the root.
    axes
        The end effector's coordinates to use, such as `"yz"`.
    skeleton
        An open kinematic tree. By default the one that the trials carry.
    remove_place
        Whether to take out where in the room each trial took place, as `find_strategies` does.
    subject
        The coordinate that names the people, if it is not `subject` or a usual name for it.
    random_seed
        Seeds k-means.
    progressbar
        Whether to show the work.

    Returns
    -------
    xarray.DataTree
        `strategies` has each trial's `label` and MDS `embedding`. `contributions` has
        `contribution` (length times frames) and `percent` over `(trial, axis, channel or joint)`.
    """
    trials = recorded = with_subject(as_trials(trials), subject)
    check_request(trials, n_strategies)
    check_choice("by", by, ("dof", "channel", "joint"))
    if not axes or not set(axes) <= set(AXES) or len(set(axes)) < len(axes):
        raise ValueError(f"axes must name some of x, y and z once each, such as 'yz', not {axes!r}")
    skeleton = skeleton or Skeleton.of(trials)
    if remove_place:
        trials = place.remove_place(trials.assign_attrs(skeleton=skeleton.to_json()))
    for name, joint in (("end_effector", end_effector), ("fixed", fixed)):
        if joint is not None:
            check_choice(name, joint, skeleton.names)
    seed, dim = resolve_seed(random_seed), "joint" if by == "joint" else "channel"

    with serial_blas():
        chain = _Chain.of(
            skeleton, end_effector or _farthest_moving(skeleton, trials, fixed), fixed
        )
        held = chain.holds(by_joint=by == "joint")
        motions = _motions(chain.skeleton, trials)
        with progress("Joint contributions", len(motions), progressbar) as advance:
            contributions = []
            for motion in motions:
                contributions.append(chain.contributions(motion, list(held.values())))
                advance(1)
        contribution = np.array(contributions)  # (trial, axis, held)
        total = np.abs(contribution).sum(axis=2, keepdims=True)
        total[total <= _ROUNDING * total.sum(axis=1, keepdims=True)] = np.inf
        chosen = [AXES.index(axis) for axis in axes]
        contribution, percent = contribution[:, chosen], (100 * contribution / total)[:, chosen]
        if not percent.any():
            raise ValueError(f"{chain.end_effector} does not move along {axes} in any trial")
        notes = []
        if n_gapped := sum(
            len(m.times) < n for m, n in zip(motions, trials["n_frames"].values, strict=True)
        ):
            notes.append(f"In {n_gapped} of the trials, the integral skips frames with gaps.")
        groups = clustered_groups(
            recorded, trials, percent.reshape(len(trials), -1), n_strategies, seed, notes
        )

    dims = ("trial", "axis", dim)
    table = xr.Dataset(
        {"contribution": (dims, contribution), "percent": (dims, percent)},
        {"axis": list(axes), dim: list(held)},
    )
    settings = {
        "n_strategies": n_strategies,
        "by": by,
        "end_effector": chain.end_effector,
        "fixed": fixed,
        "axes": axes,
        "skeleton": skeleton.to_json(),
        "remove_place": remove_place,
        "subject": subject,
        "random_seed": seed,
    }
    contributions_group = with_trial_coords(table, trials, taken=["strategy"])
    return make_result("jcv", settings, groups | {"contributions": contributions_group})


@dataclass(frozen=True)
class _Motion:
    """The frames of a trial that hold all of a skeleton's channels, in its unit of angle."""

    times: np.ndarray
    values: dict[str, Floats]
    scales: dict[str, float]


@dataclass(frozen=True)
class _Chain:
    """The part of a skeleton that places an end effector."""

    skeleton: Skeleton
    end_effector: str
    fixed: str | None

    @classmethod
    def of(cls, skeleton: Skeleton, end_effector: str, fixed: str | None) -> "_Chain":
        tip, base = _lineage(skeleton, end_effector), _lineage(skeleton, fixed)
        joints = [
            # The end effector's own rotations do not move it.
            replace(joint, rotations=())
            if joint.name == end_effector and joint not in base
            else joint
            for joint in skeleton.joints
            if joint in tip or joint in base
        ]
        if any(joint.absolute for joint in joints):
            raise ValueError("jcv takes joint angles, and this skeleton places markers in the room")
        return cls(replace(skeleton, joints=tuple(joints)), end_effector, fixed)

    def holds(self, by_joint: bool) -> dict[str, list[str]]:
        """The channels to hold together, by name: those between the two ends of the chain."""
        tip, base = (_lineage(self.skeleton, name) for name in (self.end_effector, self.fixed))
        held: dict[str, list[str]] = {}
        for joint in self.skeleton.joints:
            if (joint in tip) != (joint in base):
                for dof in joint.translations + joint.rotations:
                    held.setdefault(joint.name if by_joint else dof.channel, []).append(dof.channel)
        if not held:
            start = self.fixed or "the room"
            raise ValueError(f"no channel moves {self.end_effector} relative to {start}")
        return held

    def path(self, values: dict[str, Floats], scales: dict[str, float]) -> Floats:
        """The end effector's `(..., time, 3)` positions, along the room's axes."""
        positions, orientations = self.skeleton.forward(values, scales)
        path = positions[..., self.skeleton.names.index(self.end_effector), :]
        if self.fixed is None:
            return path
        base = self.skeleton.names.index(self.fixed)
        frame = orientations[..., base, :, :]
        return np.matvec(frame[..., :1, :, :] @ frame.mT, path - positions[..., base, :])

    def contributions(self, motion: _Motion, held: list[list[str]]) -> Floats:
        """`(axis, held)` by eqs. 3.33 to 3.35."""
        variants = {
            channel: np.where([[channel in group] for group in [[], *held]], series[0], series)
            for channel, series in motion.values.items()
        }
        paths = self.path(variants, motion.scales)
        return np.trapezoid(paths[0] - paths[1:], motion.times, axis=1).T


def _lineage(skeleton: Skeleton, name: str | None) -> list[Joint]:
    """A joint and its ancestors."""
    joints = []
    while name is not None:
        joints.append(skeleton.joints[skeleton.names.index(name)])
        name = joints[-1].parent
    return joints


def _motions(skeleton: Skeleton, trials: xr.DataArray) -> list[_Motion]:
    channels, present = skeleton.channels, trials["channel"].values.tolist()
    if missing := [name for name in channels if name not in present]:
        raise ValueError(f"the chain needs channels that these trials lack: {', '.join(missing)}")
    columns = [present.index(name) for name in channels]
    other, factor = ("rad", 180 / np.pi) if skeleton.angle_unit == "deg" else ("deg", np.pi / 180)
    factors = np.where(trials["unit"].values[columns] == other, factor, 1.0)
    scales = {
        joint.scale: np.broadcast_to(trials[joint.scale].values, len(trials))
        for joint in skeleton.joints
        if joint.scale is not None and joint.scale in trials.coords
    }
    motions = []
    for i, recorded in enumerate(unpad(trials)):
        values = recorded[:, columns] * factors
        times = np.flatnonzero(~np.isnan(values).any(axis=1))
        if len(times) < 2:
            raise ValueError(f"{trial_name(trials, i)} has under 2 frames with the whole chain")
        own = {name: float(scale[i]) for name, scale in scales.items()}
        if unknown := [name for name, scale in own.items() if not np.isfinite(scale)]:
            raise ValueError(f"{trial_name(trials, i)} has no value for {unknown[0]}")
        motions.append(_Motion(times, dict(zip(channels, values[times].T, strict=True)), own))
    return motions


def _farthest_moving(skeleton: Skeleton, trials: xr.DataArray, fixed: str | None) -> str:
    """Of the tips of the tree that the trials' channels place, the one that varies most."""
    present, reach = set(trials["channel"].values), {}
    chains = [_Chain.of(skeleton, name, fixed) for name in skeleton.names]
    placed = [chain for chain in chains if set() < set(chain.skeleton.channels) <= present]
    inner = {_lineage(skeleton, chain.end_effector)[0].parent for chain in placed}
    tips = [chain for chain in placed if chain.end_effector not in inner]
    if len(tips) < 2:  # with none, the last joint's chain names the channels that are missing
        return (tips or chains)[-1].end_effector
    for chain in tips:
        paths = (chain.path(m.values, m.scales) for m in _motions(chain.skeleton, trials))
        reach[chain.end_effector] = sum(path.var(axis=0).sum() for path in paths)
    return max(reach, key=reach.__getitem__)
