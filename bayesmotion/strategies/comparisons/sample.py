"""Some of a study's trials, as complete curves."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.checks import check_choice
from bayesmotion.curves.found import placed_trials
from bayesmotion.curves.resampling import fill_gaps
from bayesmotion.io.results import group
from bayesmotion.strategies.preparation import curves_of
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
        curves = curves_of(trials, scaling).averaged
        return cls(trials, scaling, fill_gaps(curves, curves), np.isnan(curves))

    @classmethod
    def within(cls, found: xr.DataTree, which: Flags | Integers) -> "Sample":
        """These trials of a result of `find_strategies`."""
        return cls.of(
            placed_trials(found).isel(trial=which), Scaling.from_dataset(group(found, "scaling"))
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
