"""The user's trials as the complete, standardised curves that strategies are found in."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.curves.resampling import fill_gaps
from bayesmotion.strategies.kernels.copies import first_copies, first_near_copies
from bayesmotion.strategies.mixture.performers import Performers
from bayesmotion.strategies.mixture.profiles import curves_of
from bayesmotion.strategies.mixture.split import Split
from bayesmotion.trials.faults import without_glitches
from bayesmotion.trials.prepare import place
from bayesmotion.trials.scaling import Scaling
from bayesmotion.trials.subjects import subjects_of


@dataclass(frozen=True)
class Study:
    """Trials, ready to be profiled."""

    trials: xr.DataArray  # with gaps where there were spikes or dead sensors
    scaling: Scaling
    curves: Floats  # (trial, time, kept channel); a duplicate has its original's
    filled: Floats  # (trial,) the share of each curve that lay in a gap
    subjects: Integers | None  # (trial,) if a coordinate names them
    fault_notes: list[str]
    originals: Integers  # the trials that duplicate no earlier one
    original: Integers  # (trial,) which of those it is, or duplicates

    @classmethod
    def of(cls, trials: xr.DataArray, n_strategies: int | None, remove_place: bool) -> "Study":
        """Prepare trials that have passed through `as_trials`."""
        n_trials, least = trials.sizes["trial"], max(2, n_strategies or 0)
        if n_trials < least:
            wanted = f"{n_strategies} strategies" if least > 2 else "strategies"
            raise ValueError(f"finding {wanted} takes at least {least} trials, not {n_trials}")
        # The trials that have a dead sensor, or a spike in their extents, would form a strategy.
        trials, faults = without_glitches(trials)  # first, since they would also misplace it
        trials = place.remove_place(trials) if remove_place else trials
        scaling = Scaling.fit(trials)
        curves = curves_of(trials, scaling)
        filled = np.isnan(curves).mean(axis=(1, 2))
        distinct, exact = np.unique(first_copies(curves), return_inverse=True)
        curves[distinct] = fill_gaps(curves[distinct], curves[distinct])
        first = distinct[first_near_copies(curves[distinct])][exact]
        curves, (originals, original) = curves[first], np.unique(first, return_inverse=True)
        return cls(
            trials, scaling, curves, filled, subjects_of(trials), faults, originals, original
        )

    @cached_property
    def performers(self) -> Performers:
        """Who performed each trial. A duplicate goes with its original."""
        subjects = None if self.subjects is None else self.subjects[self.originals]
        return Performers.of(self.curves[self.originals], subjects).among(self.original)

    def memberships(self, split: Split, outlier: Flags) -> xr.Dataset:
        """The `strategies` group of a result, without the trials' coordinates."""
        return xr.Dataset(
            {
                "label": ("trial", split.labels),
                "probability": (("trial", "strategy"), split.probability),
                "outlier": ("trial", outlier),
                "duplicate": ("trial", self.originals[self.original] != np.arange(len(outlier))),
                "filled": ("trial", self.filled),
            },
            {"strategy": np.arange(split.probability.shape[1])},
        )

    def notes(self) -> list[str]:
        """Sentences on what was done to the data."""
        notes = self.fault_notes + self.scaling.notes()
        if n_copies := len(self.original) - len(self.originals):
            notes.append(
                f"Exact or near duplicates of an earlier trial: {n_copies}. "
                "They take its strategy, and add no evidence."
            )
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
