"""What is known about the trials: who made them, under which conditions, and their source."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.arrays import Integers
from bayesmotion.inference.adjustment import independent_units
from bayesmotion.trials.container import trial_coords
from bayesmotion.trials.subjects import subjects_of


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


def levels_of(values: np.ndarray) -> list:
    """The distinct values that are not missing, in order."""
    return pd.factorize(values, sort=True)[1].tolist()


def source_of(trials: xr.DataArray) -> dict[str, str]:
    """The attribute that says where trials came from, if they have it."""
    return {"source": trials.attrs["source"]} if "source" in trials.attrs else {}
