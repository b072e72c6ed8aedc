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
_STILLNESS = 0.05  # of the mean motion is added to each marker's, so that none has all the weight
# Triples with no unit are markers if a common shift explains this much of how their starts differ.
_COMMON_SHIFT = 0.7
_ROUNDS = 3  # of aligning the starts and averaging them again
_FIXED = 0.01  # of the usual marker's SD over all trials: one with less stands on the room
_ELSEWHERE = 0.9  # of how starts differ is explained by place if people moved and a marker did not
_CLEARER = 4.0  # times better must turning fit, to overrule the body's shape or its lack of width
_SLENDER = 0.3  # width over size of a pose, such as one leg, whose heading is mostly marker error


@dataclass(frozen=True)
class Stance:
    """The starting pose that trials are aligned with, in the unit of the first marker."""

    channels: list[list[str]]  # (marker, axis); "" where a marker lacks the axis
    pose: Floats  # (marker, axis)
    weights: Floats
    up: int
    turns: bool = True  # whether the markers show a heading

    @classmethod
    def fit(cls, trials: xr.DataArray, up: str | None) -> "Stance | None":
        """The average stance of the trials' markers, if they have any."""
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
            stance = cls._of(worn, poses[:, free], moves[free], up)
            if stance._explains(poses[:, free], _ELSEWHERE):
                return stance
        stance = cls._of(channels, poses, moves, up)
        return stance if has_units or stance._explains(poses, _COMMON_SHIFT) else None

    @classmethod
    def _of(
        cls, channels: list[list[str]], poses: Floats, moves: Floats, up: str | None
    ) -> "Stance":
        shape = _mean(poses - _mean(poses.swapaxes(0, 1))[:, None])
        _, y, z = np.nansum(shape**2, axis=0)
        guess = 2 if z >= y or not any(axes[2] for axes in channels) else 1
        fullest = poses[np.isfinite(poses).sum(axis=(1, 2)).argmax()]
        weights = 1 / (moves + _STILLNESS * moves.mean() + np.finfo(float).eps)
        turns = len(channels) >= 3 and all(map(all, channels))  # not for markers in a plane
        axis = AXES.index(up) if up else guess
        stance = cls(channels, fullest, weights / weights.sum(), axis, turns)._averaged(poses)
        if not turns:
            return stance

        # A foot, or someone lying down, is longest along the floor. Heights then differ least.
        scatter = np.nansum((poses - _mean(poses)) ** 2, axis=(0, 1))
        if not up and scatter[3 - guess] < scatter[guess]:
            other = replace(stance, pose=fullest, up=3 - guess)._averaged(poses)
            if _CLEARER * other._misfit(poses).sum() < stance._misfit(poses).sum():
                stance = other

        extent = np.nansum((stance.pose - _mean(stance.pose)) ** 2, axis=0)
        floor = np.arange(3) != stance.up
        if len(poses) > 1 and extent[floor].sum() < _SLENDER**2 * extent.sum():
            still = replace(stance, turns=False)._averaged(poses)
            turned, unturned = (
                s.weights @ s._misfit(poses)[:, floor].sum(axis=1) for s in (stance, still)
            )
            # An F ratio: a heading is one of a pose's degrees of freedom along the floor.
            if unturned - turned < _CLEARER * turned / (2 * len(channels) - 3):
                return still
        return stance

    def _averaged(self, poses: Floats) -> "Stance":
        stance = self
        for _ in range(_ROUNDS):
            aligned, shifts, headings = stance._aligned(poses)
            # Back to the average place and heading, so that the order of trials does not matter.
            turn = np.angle(np.exp(1j * headings).sum())
            pose = stance.moved(_mean(aligned), np.zeros(3), -turn) + shifts.mean(axis=0)
            stance = replace(stance, pose=pose)
        return stance

    def _aligned(self, poses: Floats) -> tuple[Floats, Floats, Floats]:
        """The poses with their places undone, and their shifts and headings."""
        shifts, headings = zip(*map(self.place_of, poses), strict=True)
        return (
            np.array(list(map(self.moved, poses, shifts, headings))),
            np.array(shifts),
            np.array(headings),
        )

    def _misfit(self, poses: Floats) -> Floats:
        """`(marker, axis)` sums of squares between the poses, once aligned."""
        aligned = self._aligned(poses)[0]
        return np.nansum((aligned - _mean(aligned)) ** 2, axis=0)

    def _explains(self, poses: Floats, share: float) -> bool:
        return bool(
            self._misfit(poses).sum() < (1 - share) * np.nansum((poses - _mean(poses)) ** 2)
        )

    def placed(self, trials: xr.DataArray) -> tuple[list[Floats], Floats]:
        """Each trial in this stance's place, and the shift and heading that it had."""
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
        """The shift, and the turn about the vertical in radians, from this stance to `pose`."""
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
    def from_json(cls, text: str) -> "Stance":
        """The stance that `to_json` wrote."""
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
