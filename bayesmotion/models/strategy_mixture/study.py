"""The user's trials as the complete, standardised curves that strategies are found in."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.models.strategy_mixture.profiles import curves_of
from bayesmotion.models.strategy_mixture.split import Split
from bayesmotion.numerics.compiled import Flags, Floats, Integers
from bayesmotion.numerics.curves import fill_gaps
from bayesmotion.trials.container import trial_coords
from bayesmotion.trials.scaling import Scaling


@dataclass(frozen=True)
class Study:
    """Trials, ready to be profiled."""

    trials: xr.DataArray
    scaling: Scaling
    curves: Floats  # (trial, time, kept channel)
    filled: Floats  # (trial,) the share of each curve that lay in a gap
    people: Integers  # (trial,) from the `subject` coordinate; all 0 without one

    @classmethod
    def of(cls, trials: xr.DataArray, n_strategies: int | None) -> "Study":
        """Prepare trials that have passed through `as_trials`."""
        n_trials, least = trials.sizes["trial"], max(2, n_strategies or 0)
        if n_trials < least:
            wanted = f"{n_strategies} strategies" if least > 2 else "strategies"
            raise ValueError(f"finding {wanted} takes at least {least} trials, not {n_trials}")
        scaling = Scaling.fit(trials)
        curves = curves_of(trials, scaling)
        subjects = trials["subject"].values if "subject" in trials.coords else np.zeros(n_trials)
        people = pd.factorize(subjects, sort=True, use_na_sentinel=False)[0]
        filled = np.isnan(curves).mean(axis=(1, 2))
        return cls(trials, scaling, fill_gaps(curves, curves), filled, people)

    def labelled(self, group: xr.Dataset, taken: Collection[str] = ()) -> xr.Dataset:
        """Add the trials' coordinates. One whose name is in use gets the prefix `given_`."""
        used = {*group.variables, *group.dims, *taken} - {"trial"}
        return group.assign_coords(
            {
                f"given_{name}" if name in used else name: ("trial", coord.values)
                for name, coord in trial_coords(self.trials).items()
            }
        )

    def memberships(self, split: Split, outlier: Flags) -> xr.Dataset:
        """The `strategies` group of a result, without the trials' coordinates."""
        return xr.Dataset(
            {
                "label": ("trial", split.labels),
                "probability": (("trial", "strategy"), split.probability),
                "outlier": ("trial", outlier),
                "filled": ("trial", self.filled),
            },
            {"strategy": np.arange(split.probability.shape[1])},
        )

    def notes(self) -> list[str]:
        """Sentences on what was done to the data."""
        notes = self.scaling.notes()
        if n_filled := np.count_nonzero(self.filled):
            notes.append(
                f"Gaps in {n_filled} of the trials, up to {self.filled.max():.1%} of one, "
                "were filled from the most similar trials."
            )
        return notes


def indivisible(n_strategies: int) -> ValueError:
    """The error for trials that cannot give as many strategies as were asked for."""
    return ValueError(
        f"these trials differ too little to be divided into {n_strategies} strategies"
    )
