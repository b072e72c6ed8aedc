"""A study as the regression sees it: standardised curves on a design, and the way back to units."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.curves.estimates import grid_of
from bayesmotion.curves.fit import fit_outcome
from bayesmotion.curves.formulas import FormulaDesign, with_people
from bayesmotion.curves.marginals import Marginals
from bayesmotion.curves.outcomes import Outcome
from bayesmotion.curves.preparation import at_times, on_phases, smoothed, warps
from bayesmotion.curves.priors import CurvePriors
from bayesmotion.curves.strata import Strata, leading_slopes, principal_axes
from bayesmotion.trials.container import trial_name
from bayesmotion.trials.scaling import Scaling

USUAL_PHASES = 101  # each percent of the movement
_MOST_OWN_FRAMES = 201  # trials of one length keep their frames as phases, up to this many


@dataclass(frozen=True)
class PhasedTrials:
    """Trials on common phases, in an order that depends on neither the given one nor the units."""

    order: Integers  # the positions of the trials that the rows hold
    scaling: Scaling
    phase: Floats
    values: Floats  # (trial, phase, kept channel), standardised, NaN in gaps
    basis_size: Integers  # (kept channel,) of the splines that smoothed them
    delay: Floats | None = None  # (trial, phase), if they were registered

    @classmethod
    def of(
        cls,
        trials: xr.DataArray,
        phase: Floats,
        resample: Callable[[Floats, int], Floats] = on_phases,
        align: bool = False,
        cyclic: bool = False,
    ) -> "PhasedTrials":
        """From trials that have passed through `as_trials`."""
        lengths = trials["n_frames"].values
        if lengths.min() < 2 <= lengths.max():
            raise ValueError(f"{trial_name(trials, int(lengths.argmin()))} has only one frame")
        if align and len(phase) < 10:
            raise ValueError(f"aligning takes at least 10 phases, not {len(phase)}")
        scaling = Scaling.fit(trials)
        values = np.array([resample(sequence, len(phase)) for sequence in scaling.apply(trials)])
        order = np.argsort(np.nansum(values**2, axis=(1, 2)).round(7), kind="stable")
        values, basis_size = smoothed(values[order], cyclic)
        curves = cls(order, scaling, phase, values, basis_size)
        if not align:
            return curves
        times = warps(values, cyclic)
        return replace(curves, values=at_times(values, times, cyclic), delay=times - phase)

    @property
    def grid(self) -> xr.Dataset:
        """The phases and the user's channels."""
        return grid_of(self.phase, self.scaling.channel, self.scaling.joint, self.scaling.unit)

    def outcome(self, formula: str, table: pd.DataFrame, priors: CurvePriors) -> Outcome:
        """The curves under a formula. `table` is in the trials' given order."""
        design = FormulaDesign(formula, table.iloc[self.order].reset_index(drop=True))
        design = design.led_by(leading_slopes(design, self.values))
        design = design.along(principal_axes(design, self.values))
        outcome = Outcome.of(self.values, design, Strata.of(design), priors)
        if not outcome.estimable.any():
            raise ValueError(f"gaps leave too few trials for {formula!r} at every phase")
        return outcome

    def in_units(self, marginals: Marginals, design: FormulaDesign) -> Marginals:
        """Standardised effects as those of the formula's terms, on the user's channels."""
        scaling = self.scaling
        # A constant channel has no effects, and one that was never recorded has none known.
        scale = np.where(np.isnan(scaling.centre), np.nan, scaling.scale)
        shift = np.outer(design.constant.round(9), scaling.centre)
        return marginals.transformed(design.standardiser).restored(scaling.source, scale, shift)

    def notes(self, outcome: Outcome) -> list[str]:
        """Sentences on what was done to the data."""
        notes = self.scaling.notes() + outcome.strata.notes
        if n_gappy := np.isnan(self.values).any(axis=(1, 2)).sum():
            notes.append(f"Gaps in {n_gappy} of the trials are left out where they fall.")
        unknown = ~outcome.estimable.all(axis=0)[self.scaling.source] & (self.scaling.scale != 0)
        if (unknown := unknown | np.isnan(self.scaling.centre)).any():
            names = ", ".join(self.scaling.channel[unknown][:12])
            notes.append(f"No effect is given where a whole group has a gap: {names}.")
        return notes


def phases_for(trials: xr.DataArray, n_phases: int | None) -> Floats:
    """From 0 to 1: as many as asked for, or the trials' own frames, or at most one a percent."""
    lengths = trials["n_frames"].values
    if n_phases is None:
        most = _MOST_OWN_FRAMES if np.ptp(lengths) == 0 else USUAL_PHASES
        n_phases = int(np.median(lengths)) if np.median(lengths) <= most else USUAL_PHASES
    return np.linspace(0, 1, n_phases)


def further_outcome(values: Floats, like: Outcome) -> Marginals:
    """The effects on another `(trial, phase)` outcome of the same trials, in its own unit."""
    design, centre = like.design, values.mean()
    scale = values.std() * (values.std() > 1e-9 * abs(centre))
    standardised = (values[..., None] - centre) / (scale or 1.0)
    fit = fit_outcome(Outcome.of(standardised, design, like.strata, like.priors))
    marginals = fit.marginals.transformed(design.standardiser)
    shift = centre * design.constant.round(9)[:, None]
    return marginals.restored(np.zeros(1, dtype=np.int64), np.array([scale]), shift)


def population_mean(
    values: Floats, people: Integers, ci_prob: float
) -> tuple[Floats, Floats, Floats]:
    """The mean of standardised `(trial, phase, channel)` curves, and its interval at each point."""
    if len(values) == 1:
        return values[0], values[0] * np.nan, values[0] * np.nan
    table = pd.DataFrame({"subject": people})
    design = FormulaDesign(with_people("1", table, "subject"), table)
    fit = fit_outcome(Outcome.of(values, design, Strata.of(design), CurvePriors()))
    mean = fit.marginals.student(design.standardiser[0])
    return mean.location, *mean.interval(ci_prob)
