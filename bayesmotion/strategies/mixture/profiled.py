"""One set of trials as profiles, with the outliers and duplicates set aside."""

from dataclasses import dataclass

import numpy as np

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.curves.resampling import RESOLUTION, central_first, extents, isolated
from bayesmotion.gpdm.kernels.fit import GPDMFit
from bayesmotion.strategies.kernels.copies import first_copies
from bayesmotion.strategies.kernels.factor_mixture import Mixture
from bayesmotion.strategies.kernels.labelled_mixture import fit_labelled
from bayesmotion.strategies.mixture.profiles import Profiler, channel_scale

MAX_ITERATIONS = 10_000  # of EM
_MOST_AXES, _TRIALS_PER_AXIS, _FEATURES_PER_AXIS = 6, 15, 4


@dataclass(frozen=True)
class Profiled:
    """Curves with their phases found. Outliers and duplicates have rows, but shape nothing."""

    profiler: Profiler
    gpdm: GPDMFit | None  # of the trials at `typical`, in that order
    rows: Floats
    outlier: Flags
    typical: Integers  # the other trials, in an order that does not depend on the given one
    units: Floats  # (state, channel): turns the state means into their channel's SDs
    moving: Floats  # (channel,) the share of that SD that is movement within trials
    excursions: Floats  # (trial, feature): the extents about each trial's own mean, as movement
    first: Integers  # (trial,) the trial that it duplicates, or else itself

    @classmethod
    def of(
        cls,
        curves: Floats,
        n_latent: int | None,
        n_states: int | None = None,
        least: int = 1,
        subjects: Integers | None = None,
    ) -> "Profiled":
        """Profile complete curves, setting outliers aside if `least` trials remain."""
        first = first_copies(curves)
        # Copies of a single trial cannot be split, and phases take two trials to fit.
        order = np.unique(first) if first.any() else np.arange(len(curves))
        order = order[central_first(curves[order])]
        outlier = np.zeros(len(curves), dtype=bool)
        outlier[order] = isolated(curves[order])
        typical = order[~outlier[order]] if (~outlier).sum() >= least else order
        profiler, gpdm = Profiler.fit(
            curves[typical], n_latent, n_states, None if subjects is None else subjects[typical]
        )
        scale = channel_scale(curves[typical])
        units = profiler.spread / scale
        moving = np.hypot(np.sqrt(curves[typical].var(axis=1).mean(axis=0)), RESOLUTION) / scale
        excursions = extents(curves - curves.mean(axis=1, keepdims=True)) * moving / scale
        rows, excursions = profiler.rows(curves), excursions.reshape(len(curves), -1)
        return cls(profiler, gpdm, rows, outlier[first], typical, units, moving, excursions, first)

    @property
    def state_rows(self) -> Floats:
        """The rows without their extents."""
        return self.rows[:, : self.units.size]

    @property
    def n_axes(self) -> int:
        """How many axes of continuous variation the trials can determine."""
        affordable = len(self.typical) // _TRIALS_PER_AXIS, self.units.size // _FEATURES_PER_AXIS
        return max(1, min(_MOST_AXES, *affordable))

    def mode(
        self, labels: Integers, max_iterations: int = MAX_ITERATIONS
    ) -> tuple[Mixture, bool, int]:
        """The mode of `StrategyMixture` given each trial's label, if it converged, and steps."""
        rows = self.rows[self.typical]
        return fit_labelled(rows, labels[self.typical], self.n_axes, max_iterations)
