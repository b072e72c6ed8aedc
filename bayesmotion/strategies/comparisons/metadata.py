"""What is known about the trials: who made them, under which conditions, and their source."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.arrays import Flags, Integers
from bayesmotion.inference.adjustment import independent_units
from bayesmotion.trials.container import trial_coords
from bayesmotion.trials.subjects import subjects_of

_LOYAL = 0.9  # of trials lie with the others of their value, in groups that follow a coordinate


def people_of(trials: xr.DataArray) -> tuple[Integers, bool]:
    """Each trial's person, and whether there are enough people to be the independent units."""
    people = subjects_of(trials)
    if people is None:
        return np.zeros(trials.sizes["trial"], dtype=np.int64), False
    return people, independent_units(trials)[0] == "subject"


def condition(trials: xr.DataArray, name: str) -> np.ndarray:
    """The values of a coordinate along `trial`."""
    coords = {key: coord for key, coord in trial_coords(trials).items() if coord.dims}
    if not isinstance(name, str) or name not in coords:
        raise ValueError(f"the trials have no coordinate {name!r}, only {', '.join(coords)}")
    return coords[name].values


def sides_of(values: np.ndarray, member: Flags) -> list[list[str]]:
    """The values in each of the `(group, trial)` groups: none, unless they follow the values."""
    codes, levels = pd.factorize(values, sort=True, use_na_sentinel=False)
    counts = np.array([np.bincount(codes[own], minlength=len(levels)) for own in member])
    side, totals = counts.argmax(axis=0), counts.sum(axis=0)
    repeated = totals > 1  # one trial each would agree with any split
    loyal = counts.max(axis=0)[repeated].sum() >= _LOYAL * totals[repeated].sum()
    if not loyal or len(np.unique(side[repeated])) < 2:
        return []
    return [
        [str(v) for v in levels[(side == k) & (totals > 0)]] for k in np.unique(side[totals > 0])
    ]


def levels_of(values: np.ndarray) -> list:
    """The distinct values that are not missing, in order."""
    return pd.factorize(values, sort=True)[1].tolist()


def source_of(trials: xr.DataArray) -> dict[str, str]:
    """The attribute that says where trials came from, if they have it."""
    return {"source": trials.attrs["source"]} if "source" in trials.attrs else {}
