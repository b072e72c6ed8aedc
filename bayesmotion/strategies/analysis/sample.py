"""Trials as complete curves, with the people who made them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.inference.adjustment import independent_units
from bayesmotion.inference.model import check_choice
from bayesmotion.io.results import group, kind_of
from bayesmotion.models.strategy_mixture.profiles import curves_of
from bayesmotion.numerics.compiled import Flags, Floats, Integers
from bayesmotion.numerics.curves import fill_gaps
from bayesmotion.trials.container import subjects_of, trial_coords
from bayesmotion.trials.scaling import Scaling


@dataclass(frozen=True)
class Sample:
    """Some of a study's trials."""

    trials: xr.DataArray
    scaling: Scaling
    curves: Floats  # (trial, phase, kept channel), standardised
    filled: Flags  # like `curves`: where there was a gap

    @classmethod
    def of(cls, trials: xr.DataArray, scaling: Scaling | None = None) -> "Sample":
        """From trials that have passed through `as_trials`."""
        scaling = scaling or Scaling.fit(trials)
        curves = curves_of(trials, scaling)
        return cls(trials, scaling, fill_gaps(curves, curves), np.isnan(curves))

    @classmethod
    def within(cls, found: xr.DataTree, which: Flags | Integers) -> "Sample":
        """These trials of a result of `find_strategies`."""
        return cls.of(
            trials_of(found).isel(trial=which), Scaling.from_dataset(group(found, "scaling"))
        )

    def blocks(self, by: str) -> tuple[np.ndarray, list[Integers]]:
        """The joints' or channels' names, and the kept channels that each consists of."""
        check_choice("by", by, ("joint", "channel"))
        labels, varies = getattr(self.scaling, by).astype(str), self.scaling.scale != 0
        names = labels[np.sort(np.unique(labels, return_index=True)[1])]
        return names, [np.unique(self.scaling.source[(labels == n) & varies]) for n in names]

    def notes(self) -> list[str]:
        """Sentences on what was done to the data."""
        n_filled = int(self.filled.any(axis=(1, 2)).sum())
        gaps = f"Gaps in {n_filled} of the trials were filled from the most similar ones."
        return self.scaling.notes() + [gaps] * bool(n_filled)

    def unseen(self, member: Flags) -> Flags:
        """`(phase, channel)`: where any of the `(group, trial)` groups was never observed."""
        never = np.any([self.filled[own].all(axis=0) for own in member], axis=0)
        scaling = self.scaling
        return (never[:, scaling.source] & (scaling.scale != 0)) | np.isnan(scaling.centre)


def trials_of(found: xr.DataTree) -> xr.DataArray:
    """The trials that strategies were found in."""
    kind_of(found, "strategies")
    return group(found, "observed_data")["trials"]


def people_of(trials: xr.DataArray) -> tuple[Integers, bool]:
    """Each trial's person, and whether there are enough people to be the independent units."""
    people = subjects_of(trials)
    if people is None:
        return np.zeros(trials.sizes["trial"], dtype=np.int64), False
    return people, independent_units(trials)[0] == "subject"


def subject_coord(trials: xr.DataArray) -> str | None:
    """The name of the coordinate that says whose each trial is."""
    coords = trial_coords(trials)
    alone = {
        name: xr.Dataset(coords={name: coord.variable})
        for name, coord in coords.items()
        if coord.dims
    }
    names = [name for name, dataset in alone.items() if subjects_of(dataset) is not None]
    return "subject" if "subject" in names else next(iter(names), None)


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


def check_probability(ci_prob: float) -> None:
    """Refuse an interval's probability outside (0, 1)."""
    if not isinstance(ci_prob, float | np.floating) or not 0 < ci_prob < 1:
        raise ValueError(f"ci_prob must lie between 0 and 1, not {ci_prob!r}")


def with_interval(
    name: str, dims: str | tuple[str, ...], value: Floats, lower: Floats, upper: Floats
) -> dict[str, tuple]:
    """A dataset's variables `name`, `name_lower` and `name_upper`."""
    return {name: (dims, value), f"{name}_lower": (dims, lower), f"{name}_upper": (dims, upper)}
