"""Removing where in the room a trial took place, and which way the person faced."""

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.trials.container import TrialsLike, as_trials, unpad
from bayesmotion.trials.prepare.root import Root
from bayesmotion.trials.prepare.series import rebuilt
from bayesmotion.trials.prepare.starting_pose import StartingPose
from bayesmotion.trials.skeleton import AXES, rotation

_PLACE = ("place_x", "place_y", "place_z", "place_heading")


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
        The vertical axis, which the trials then carry. By default, what the file says, or else
        whichever of y and z the markers show it to be.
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
    if like is not None and "up" in like.attrs:
        up = up or like.attrs["up"]
    if root := Root.of(trials, up):
        placed, removed = zip(*map(root.placed, unpad(trials)), strict=True)
        return _recorded(trials, list(placed), np.array(removed), root.up, bool(root.turns))
    if like is not None and "place" not in like.attrs:
        return trials
    reference = (
        StartingPose.fit(trials, up)
        if like is None
        else StartingPose.from_json(like.attrs["place"])
    )
    if reference is None:
        return trials
    moved = _recorded(trials, *reference.placed(trials), AXES[reference.up], reference.turns)
    return moved.assign_attrs(place=reference.to_json())


def _recorded(
    trials: xr.DataArray, sequences: list[Floats], places: Floats, up: str, turned: bool
) -> xr.DataArray:
    """The new trials, with what was removed from them now and before."""
    places[:, 3] = np.degrees(places[:, 3])
    if all(name in trials.coords for name in _PLACE):
        before = np.nan_to_num(np.column_stack([trials[name].values for name in _PLACE]))
        places[:, :3] = np.matvec(rotation(up, np.radians(before[:, 3])), places[:, :3])
        places += before
    note = (
        f"Each trial's starting place in the room, and its heading about {up}, were removed: "
        "see place_x, place_y, place_z and place_heading."
        if turned
        else "Each trial's starting place in the room was removed: see place_x, place_y and "
        "place_z. These channels show no clear heading, so no trial was turned."
    )
    placed = rebuilt(trials, sequences, note, **dict(zip(_PLACE, places.T, strict=True)))
    notes = trials.attrs.get("notes", "")
    return placed.assign_attrs(up=up, notes=notes if note in notes else placed.attrs["notes"])
