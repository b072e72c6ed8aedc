"""Removing where in the room a trial took place, and which way the person faced."""

import json
import re
from dataclasses import dataclass

import numpy as np
import xarray as xr

from bayesmotion.numerics.compiled import Floats
from bayesmotion.trials.container import TrialsLike, as_trials, unpad
from bayesmotion.trials.names import unit_factor
from bayesmotion.trials.prepare.root import Root
from bayesmotion.trials.prepare.series import rebuilt
from bayesmotion.trials.skeleton import AXES, rotation

_COORDINATE = re.compile(r"(.+?)[_.: -]*([xyz])(\d*)", re.IGNORECASE)
_START = 0.1  # the share of a trial that gives its starting pose
_STILLNESS = 0.05  # of the mean motion is added to each marker's, so that none has all the weight
# Triples with no unit are markers if a common shift explains this much of how their starts differ.
_COMMON_SHIFT = 0.7
_ROUNDS = 3  # of aligning the starts and averaging them again


def remove_place(
    trials: TrialsLike, *, up: str | None = None, like: xr.DataArray | None = None
) -> xr.DataArray:
    """Move and turn each trial as a whole, so that all start in one place, facing one way.

    Markers are aligned by their starting pose, with most weight on those that move least, such as
    the feet in a lift. A skeleton's root, or OpenSim's pelvis, starts above the origin, facing
    forwards. Travel and turning within a trial are kept, and other channels are untouched.

    Parameters
    ----------
    up
        The markers' vertical axis. By default, what the file says, or else whichever of y and z the
        body is longer in.
    like
        Trials that this function returned. New markers are put in the same place.

    Returns
    -------
    xarray.DataArray
        What was removed is in the coordinates `place_x`, `place_y`, `place_z` and `place_heading`
        (degrees). Trials with no positions in the room come back as they are.
    """
    trials = as_trials(trials)
    if up not in (None, *AXES):
        raise ValueError(f"up must be x, y or z, not {up!r}")
    if root := Root.of(trials):
        placed, removed = zip(*map(root.placed, unpad(trials)), strict=True)
        return _recorded(trials, list(placed), np.array(removed), root.up)
    if like is not None and "place" not in like.attrs:
        return trials
    stance = _Stance.fit(trials, up) if like is None else _Stance.from_json(like.attrs["place"])
    if stance is None:
        return trials
    columns, factors = _columns(trials, stance.channels)
    sequences, places = [], []
    for values in unpad(trials):
        points = _points(values, columns, factors)
        shift, heading = stance.place_of(_start(points))
        moved, values = stance.moved(points, shift, heading), values.copy()
        values[:, columns[columns >= 0]] = (moved / factors)[:, columns >= 0]
        sequences.append(values)
        places.append([*shift, heading])
    return _recorded(trials, sequences, np.array(places), AXES[stance.up]).assign_attrs(
        place=stance.to_json()
    )


@dataclass
class _Stance:
    """The starting pose that trials are aligned with, in the unit of the first marker."""

    channels: list[list[str]]  # (marker, axis); "" where a marker lacks the axis
    pose: Floats  # (marker, axis)
    weights: Floats
    up: int

    @classmethod
    def fit(cls, trials: xr.DataArray, up: str | None) -> "_Stance | None":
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
        centred = poses - _mean(poses.swapaxes(0, 1))[:, None]
        shape = _mean(centred)
        up = (
            up
            or trials.attrs.get("up")
            or (
                "z"
                if not (columns[:, 2] >= 0).any()
                or np.nansum(shape[:, 2] ** 2) >= np.nansum(shape[:, 1] ** 2)
                else "y"
            )
        )
        fullest = poses[np.isfinite(poses).sum(axis=(1, 2)).argmax()]
        weights = 1 / (moves + _STILLNESS * moves.mean() + np.finfo(float).eps)
        stance = cls(channels, fullest, weights / weights.sum(), AXES.index(up))
        for _ in range(_ROUNDS):
            places = [stance.place_of(pose) for pose in poses]
            aligned = np.array(
                [stance.moved(p, *place) for p, place in zip(poses, places, strict=True)]
            )
            # Back to the average place and heading, so that the order of trials does not matter.
            shifts, headings = (np.array(part) for part in zip(*places, strict=True))
            turn = np.angle(np.exp(1j * headings).sum())
            stance.pose = stance.moved(_mean(aligned), np.zeros(3), -turn) + shifts.mean(axis=0)
        spread = np.nansum((poses - _mean(poses)) ** 2)
        is_rigid = np.nansum((aligned - _mean(aligned)) ** 2) < (1 - _COMMON_SHIFT) * spread
        return stance if has_units or is_rigid else None

    def place_of(self, pose: Floats) -> tuple[Floats, float]:
        """The shift, and the turn about the vertical in radians, from this stance to `pose`."""
        both = np.isfinite(pose + self.pose).all(axis=1)
        if not both.any():
            return np.zeros(3), 0.0
        weights = self.weights[both] / self.weights[both].sum()
        own, other = self.pose[both], pose[both]
        own_centre, other_centre = weights @ own, weights @ other
        heading = 0.0
        if both.sum() >= 3 and all(map(all, self.channels)):  # not for markers in a plane
            i, j = (self.up + 1) % 3, (self.up + 2) % 3
            cross = (own - own_centre).T * weights @ (other - other_centre)
            heading = float(np.arctan2(cross[i, j] - cross[j, i], cross[i, i] + cross[j, j]))
        pivot = self._pivot()
        return other_centre - pivot - rotation(AXES[self.up], heading) @ (
            own_centre - pivot
        ), heading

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
        return json.dumps([self.channels, self.pose.tolist(), self.weights.tolist(), self.up])

    @classmethod
    def from_json(cls, text: str) -> "_Stance":
        channels, pose, weights, up = json.loads(text)
        return cls(channels, np.array(pose), np.array(weights), up)


def _marker_channels(trials: xr.DataArray) -> tuple[list[list[str]], bool]:
    """Each marker's x, y and z channels, and whether their units say that they are positions."""
    for has_units in (True, False):
        markers: dict[tuple[str, str], list[str]] = {}
        for name, unit in zip(trials["channel"].values, trials["unit"].values, strict=True):
            match = _COORDINATE.fullmatch(name)
            if match and (unit_factor(unit, "m") if has_units else not unit):
                markers.setdefault((match[1], match[3]), [""] * 3)[AXES.index(match[2].lower())] = (
                    str(name)
                )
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


def _recorded(
    trials: xr.DataArray, sequences: list[Floats], places: Floats, up: str
) -> xr.DataArray:
    coords = {f"place_{axis}": places[:, i] for i, axis in enumerate(AXES)}
    note = (
        f"Each trial's starting place in the room, and its heading about {up}, were removed: "
        "see place_x, place_y, place_z and place_heading."
    )
    return rebuilt(trials, sequences, note, **coords, place_heading=np.degrees(places[:, 3]))
