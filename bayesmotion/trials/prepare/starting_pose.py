"""The starting pose of markers, which tells where in the room a trial took place."""

import json
import re
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.trials.container import unpad
from bayesmotion.trials.names import unit_factor
from bayesmotion.trials.skeleton import AXES, rotation

_COORDINATE = re.compile(r"(.+?)[_.: -]*([xyz])(\d*)", re.IGNORECASE)
_START = 0.1  # the share of a trial that gives its starting pose
# A marker's weight is the inverse of its motion. This share of the mean motion is added to each, so
# that no still marker takes all the weight.
_STILLNESS = 0.05
# Triples with no unit are markers if a rigid move explains this share of how their starts differ.
_COMMON_SHIFT = 0.7
_ROUNDS = 3  # of generalised Procrustes analysis: aligning the starts, and averaging them again
# A marker is fixed to the room if its SD over all trials is under this share of the median SD, and
# a rigid move explains this share of how the other markers' starts differ.
_FIXED, _ELSEWHERE = 0.01, 0.9
# Turning must fit this many times better to overrule the guessed vertical, or to be applied to a
# slender pose.
_LEAST_F_RATIO = 4.0
_SLENDER = 0.3  # width over size; a narrower pose, such as one leg's, hardly shows its heading


@dataclass(frozen=True)
class StartingPose:
    """The starting pose that trials are aligned with, in the unit of the first marker."""

    channels: list[list[str]]  # (marker, axis); "" where a marker lacks the axis
    pose: Floats  # (marker, axis)
    weights: Floats
    up: int
    turns: bool = True  # whether the markers show a heading

    @classmethod
    def fit(cls, trials: xr.DataArray, up: str | None) -> "StartingPose | None":
        """The average starting pose of the trials' markers, if they have any."""
        channels, has_units = _marker_channels(trials)
        if not channels:
            return None
        columns, factors = _columns(trials, channels)
        starts, motion = [], []
        for values in unpad(trials):
            points = _points(values, columns, factors)
            starts.append(_start(points))
            motion.append(_mean(((points - _mean(points)) ** 2).sum(axis=2)))
        poses, moves = np.array(starts), np.nan_to_num(_mean(np.array(motion)))
        up = up or trials.attrs.get("up")

        variance = moves + _mean(((poses - _mean(poses)) ** 2).sum(axis=2))
        free = ~(variance < _FIXED**2 * np.median(np.nan_to_num(variance)))
        if 3 <= free.sum() < len(free):
            worn = [axes for axes, is_free in zip(channels, free, strict=True) if is_free]
            reference = cls._of(worn, poses[:, free], moves[free], up)
            if reference._explains(poses[:, free], _ELSEWHERE):
                return reference
        reference = cls._of(channels, poses, moves, up)
        return reference if has_units or reference._explains(poses, _COMMON_SHIFT) else None

    @classmethod
    def _of(
        cls, channels: list[list[str]], poses: Floats, moves: Floats, up: str | None
    ) -> "StartingPose":
        shape = _mean(poses - _mean(poses.swapaxes(0, 1))[:, None])
        _, y, z = np.nansum(shape**2, axis=0)
        guess = 2 if z >= y or not any(axes[2] for axes in channels) else 1
        fullest = poses[np.isfinite(poses).sum(axis=(1, 2)).argmax()]
        weights = 1 / (moves + _STILLNESS * moves.mean() + np.finfo(float).eps)
        turns = len(channels) >= 3 and all(map(all, channels))  # not for markers in a plane
        axis = AXES.index(up) if up else guess
        reference = cls(channels, fullest, weights / weights.sum(), axis, turns)._procrustes_mean(
            poses
        )
        if not turns:
            return reference

        # A foot, or someone lying down, is longest along the floor. Heights then differ least.
        scatter = np.nansum((poses - _mean(poses)) ** 2, axis=(0, 1))
        if not up and scatter[3 - guess] < scatter[guess]:
            other = replace(reference, pose=fullest, up=3 - guess)._procrustes_mean(poses)
            if (
                _LEAST_F_RATIO * other._residual_squares(poses).sum()
                < reference._residual_squares(poses).sum()
            ):
                reference = other

        extent = np.nansum((reference.pose - _mean(reference.pose)) ** 2, axis=0)
        floor = np.arange(3) != reference.up
        if len(poses) > 1 and extent[floor].sum() < _SLENDER**2 * extent.sum():
            still = replace(reference, turns=False)._procrustes_mean(poses)
            turned, unturned = (
                s.weights @ s._residual_squares(poses)[:, floor].sum(axis=1)
                for s in (reference, still)
            )
            # An F ratio: a heading is one of a pose's degrees of freedom along the floor.
            if unturned - turned < _LEAST_F_RATIO * turned / (2 * len(channels) - 3):
                return still
        return reference

    def _procrustes_mean(self, poses: Floats) -> "StartingPose":
        reference = self
        for _ in range(_ROUNDS):
            aligned, shifts, headings = reference._aligned(poses)
            # Back to the average place and heading, so that the order of trials does not matter.
            turn = np.angle(np.exp(1j * headings).sum())
            pose = reference.moved(_mean(aligned), np.zeros(3), -turn) + shifts.mean(axis=0)
            reference = replace(reference, pose=pose)
        return reference

    def _aligned(self, poses: Floats) -> tuple[Floats, Floats, Floats]:
        """The poses with their places undone, and their shifts and headings."""
        shifts, headings = zip(*map(self.place_of, poses), strict=True)
        return (
            np.array(list(map(self.moved, poses, shifts, headings))),
            np.array(shifts),
            np.array(headings),
        )

    def _residual_squares(self, poses: Floats) -> Floats:
        """`(marker, axis)` sums of squares between the poses, once aligned."""
        aligned = self._aligned(poses)[0]
        return np.nansum((aligned - _mean(aligned)) ** 2, axis=0)

    def _explains(self, poses: Floats, share: float) -> bool:
        return bool(
            self._residual_squares(poses).sum()
            < (1 - share) * np.nansum((poses - _mean(poses)) ** 2)
        )

    def placed(self, trials: xr.DataArray) -> tuple[list[Floats], Floats]:
        """Each trial in this starting pose's place, and the shift and heading that it had."""
        columns, factors = _columns(trials, self.channels)
        sequences, places = [], []
        for values in unpad(trials):
            points = _points(values, columns, factors)
            shift, heading = self.place_of(_start(points))
            moved, values = self.moved(points, shift, heading), values.copy()
            values[:, columns[columns >= 0]] = (moved / factors)[:, columns >= 0]
            sequences.append(values)
            places.append([*shift, heading])
        return sequences, np.array(places)

    def place_of(self, pose: Floats) -> tuple[Floats, float]:
        """The shift, and the turn about the vertical in radians, from this pose to `pose`."""
        both = np.isfinite(pose + self.pose).all(axis=1)
        if not both.any():
            return np.zeros(3), 0.0
        weights = self.weights[both] / self.weights[both].sum()
        own, other = self.pose[both], pose[both]
        own_centre, other_centre = weights @ own, weights @ other
        heading = 0.0
        if self.turns and both.sum() >= 3:
            i, j = (self.up + 1) % 3, (self.up + 2) % 3
            cross = (own - own_centre).T * weights @ (other - other_centre)
            heading = float(np.arctan2(cross[i, j] - cross[j, i], cross[i, i] + cross[j, j]))
        pivot = self._pivot()
        turned = rotation(AXES[self.up], heading) @ (own_centre - pivot)
        return other_centre - pivot - turned, heading

    def moved(self, points: Floats, shift: Floats, heading: float) -> Floats:
        """`(..., marker, axis)` points with that place undone. Gaps stay where they were."""
        pivot = self._pivot()
        relative = points - shift - pivot
        filled = np.where(np.isnan(relative), np.nan_to_num(_mean(relative)), relative)
        return filled @ rotation(AXES[self.up], heading) + pivot + 0 * relative

    def _pivot(self) -> Floats:
        known = np.isfinite(self.pose).all(axis=1)
        return self.weights[known] @ self.pose[known] / max(self.weights[known].sum(), 1e-300)

    def to_json(self) -> str:
        """The string to keep in `attrs["place"]`."""
        return json.dumps(
            [self.channels, self.pose.tolist(), self.weights.tolist(), self.up, self.turns]
        )

    @classmethod
    def from_json(cls, text: str) -> "StartingPose":
        """The starting pose that `to_json` wrote."""
        channels, pose, weights, *rest = json.loads(text)
        return cls(channels, np.array(pose), np.array(weights), *rest)


def _marker_channels(trials: xr.DataArray) -> tuple[list[list[str]], bool]:
    """Each marker's x, y and z channels, and whether their units say that they are positions."""
    for has_units in (True, False):
        markers: dict[tuple[str, str], list[str]] = {}
        for name, unit in zip(trials["channel"].values, trials["unit"].values, strict=True):
            match = _COORDINATE.fullmatch(name)
            if match and (unit_factor(unit, "m") if has_units else not unit):
                axes = markers.setdefault((match[1], match[3]), [""] * 3)
                axes[AXES.index(match[2].lower())] = str(name)
        found = [axes for axes in markers.values() if sum(map(bool, axes)) >= 2]
        if len(found) >= (1 if has_units else 3):
            return found, has_units
    return [], False


def _columns(trials: xr.DataArray, channels: list[list[str]]) -> tuple[np.ndarray, Floats]:
    """Each coordinate's column (-1 for no such axis, -2 if absent here) and its unit's size."""
    position = {name: i for i, name in enumerate(trials["channel"].values)}
    columns = np.array(
        [[position.get(name, -2) if name else -1 for name in axes] for axes in channels]
    )
    units = trials["unit"].values[np.maximum(columns, 0)]
    first = next(iter(units[columns >= 0]), "")
    return columns, np.array([[unit_factor(unit, first) or 1.0 for unit in row] for row in units])


def _points(values: Floats, columns: np.ndarray, factors: Floats) -> Floats:
    """`(time, marker, axis)`."""
    return np.where(
        columns >= 0,
        values[:, np.maximum(columns, 0)] * factors,
        np.where(columns == -1, 0.0, np.nan),
    )


def _start(points: Floats) -> Floats:
    """The mean pose over the first frames in which most markers are seen."""
    n_seen = np.isfinite(points).all(axis=2).sum(axis=1)
    frames = np.flatnonzero(n_seen >= n_seen.max() / 2)
    return _mean(points[frames[: max(1, round(_START * len(frames)))]])


def _mean(values: Floats) -> Floats:
    """Over the first axis, leaving gaps out, and NaN where all is missing."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0)
