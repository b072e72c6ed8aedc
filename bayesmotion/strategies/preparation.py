"""The user's trials as the complete, standardised curves in which strategies are found."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.curves.resampling import fill_gaps, resample
from bayesmotion.strategies.description import N_FRAMES, Curves
from bayesmotion.strategies.duplicates import first_copies, first_near_copies
from bayesmotion.trials.container import trial_name
from bayesmotion.trials.faults import without_glitches
from bayesmotion.trials.names import listed
from bayesmotion.trials.prepare import place
from bayesmotion.trials.scaling import Scaling
from bayesmotion.trials.subjects import subjects_of

_LEAST_FRAMES = 2
_LEAST_SAMPLED, _MOST_SAMPLED = 8, 128


@dataclass(frozen=True)
class Study:
    """Trials, ready to be described."""

    trials: xr.DataArray  # with gaps at glitches, and without their place in the room
    scaling: Scaling
    curves: Floats  # (trial, time, kept channel); a duplicate has its original's
    sampled: Floats  # the same at single times, of which there are no more than most trials have
    filled: Floats  # (trial,) the share of each curve that lay in a gap
    fault_notes: list[str]
    first: Integers  # (trial,) the trial that it duplicates, or else itself

    @classmethod
    def of(
        cls, trials: xr.DataArray, n_strategies: int | None, remove_place: bool, clean: bool = True
    ) -> "Study":
        """Prepare trials that have passed through `as_trials`."""
        n_trials, least = trials.sizes["trial"], max(2, n_strategies or 0)
        if n_trials < least:
            wanted = f"{n_strategies} strategies" if least > 2 else "strategies"
            raise ValueError(f"finding {wanted} takes at least {least} trials, not {n_trials}")
        # Glitches go first, since they would also misplace a trial.
        trials, faults = without_glitches(trials) if clean else (trials, [])
        trials = place.remove_place(trials) if remove_place else trials
        scaling = Scaling.fit(trials)
        short = np.quantile(trials["n_frames"].values, 0.1)
        curves, sampled = curves_of(
            trials, scaling, int(np.clip(short, _LEAST_SAMPLED, _MOST_SAMPLED))
        )
        filled = np.isnan(curves).mean(axis=(1, 2))
        distinct, exact = np.unique(first_copies(curves), return_inverse=True)
        curves[distinct] = fill_gaps(curves[distinct], curves[distinct])
        first = distinct[first_near_copies(curves[distinct])][exact]
        curves, sampled = with_gaps_filled(Curves(curves[first], sampled[first]))
        return cls(trials, scaling, curves, sampled, filled, faults, first)

    @property
    def duplicate(self) -> Flags:
        """Which trials repeat an earlier one."""
        return self.first != np.arange(len(self.first))

    @cached_property
    def subjects(self) -> Integers | None:
        """Each trial's person, if a coordinate names them."""
        return subjects_of(self.trials)

    def notes(self) -> list[str]:
        """Sentences on what was done to the data."""
        notes = self.fault_notes + self.scaling.notes()
        if n_copies := self.duplicate.sum():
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


def curves_of(trials: xr.DataArray, scaling: Scaling, n_sampled: int = _LEAST_SAMPLED) -> Curves:
    """Standardised curves of the kept channels, with NaN in gaps."""
    averaged, sampled = [], []
    for i, sequence in enumerate(scaling.apply(trials)):
        gaps = np.isnan(sequence)
        if len(gaps) - (gaps.all(axis=1).sum() if gaps.any() else 0) < _LEAST_FRAMES:
            raise ValueError(
                f"{trial_name(trials, i)} has under {_LEAST_FRAMES} observed frames, "
                "which is no movement"
            )
        averaged.append(resample(sequence, N_FRAMES))
        times = (np.arange(n_sampled) + 0.5) * (len(sequence) - 1) / n_sampled
        left, right = sequence[times.astype(int)], sequence[times.astype(int) + 1]
        sampled.append(left + (times % 1)[:, None] * (right - left))
    return Curves(np.array(averaged), np.array(sampled))


def with_gaps_filled(curves: Curves) -> Curves:
    """Gaps in the sampled curves take the values of the averaged ones, which are complete."""
    averaged, sampled = curves
    part = ((np.arange(sampled.shape[1]) + 0.5) * N_FRAMES / sampled.shape[1]).astype(int)
    return Curves(averaged, np.where(np.isnan(sampled), averaged[:, part], sampled))


def order_of(trials: xr.DataArray, name: str | None) -> Floats | None:
    """Numbers that sort each person's repetitions: from `name`, or a `repetition` coordinate."""
    along = [str(key) for key, coord in trials.coords.items() if coord.dims == ("trial",)]
    if name is not None and name not in along:
        raise ValueError(f"order={name!r} is not among the trials' {listed(along, 12)}")
    if (name := name or "repetition") not in along:
        return None
    values = pd.Series(trials[name].values)
    if values.isna().any():
        raise ValueError(f"{name!r} is missing for some trials, so their order is unknown")
    keys = pd.to_numeric(values, errors="coerce")  # so that "10" comes after "9"
    if keys.isna().any():  # and "take10" after "take9"
        keys = values.astype(str).str.replace(r"\d+", lambda run: run[0].zfill(20), regex=True)
    return pd.factorize(keys, sort=True)[0].astype(float)


def indivisible(n_strategies: int) -> ValueError:
    """The error for trials that cannot give as many strategies as were asked for."""
    return ValueError(
        f"these trials differ too little to be divided into {n_strategies} strategies"
    )
