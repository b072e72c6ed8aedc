"""What the model observes: standardised values on a design, with their hyperparameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesmotion.arrays import Flags, Floats
from bayesmotion.curves.formulas import FormulaDesign
from bayesmotion.curves.kernels import Equations
from bayesmotion.curves.priors import CurvePriors
from bayesmotion.curves.resampling import fill_gaps
from bayesmotion.curves.strata import (
    Strata,
    independent_phases,
    pooled_prior,
    trial_weights,
    unit_vectors,
)

_MOST_ROUNDS = 6  # of reweighting
_SETTLED = 2.0  # the change in a trial's log weight below which the fit is not repeated
_LEAST_FOR_TAILS = 8  # residual contrasts; fewer cannot show that one trial is unlike the others


@dataclass(frozen=True)
class Outcome:
    """Curves, or single values as curves of one phase, ready to be fitted."""

    design: FormulaDesign
    strata: Strata
    priors: CurvePriors
    values: Floats  # (trial, phase, channel), NaN in gaps
    weights: Floats  # like `values`: the residual precisions
    estimable: Flags  # (phase, channel): where the gaps leave enough trials for the terms
    mean_squares: Floats  # (stratum, phase, channel)
    contrasts: list[Floats]  # each stratum's (contrast, phase, channel) unit vectors
    prior_dof: Floats  # (stratum, channel)
    prior_centre: Floats  # (stratum, phase, channel)
    share_power: Floats  # (stratum,)
    tail_dof: Floats  # (channel,)

    @classmethod
    def of(
        cls, values: Floats, design: FormulaDesign, strata: Strata, priors: CurvePriors
    ) -> "Outcome":
        """Gaps are filled only to estimate the hyperparameters."""
        seen, complete = ~np.isnan(values), fill_gaps(values, values)
        weights, tail_dof = np.ones_like(values), np.full(values.shape[2], np.inf)
        if strata.dof[-1] >= _LEAST_FOR_TAILS and values.shape[1] > 1 and priors.tail_dof != np.inf:
            for c in range(values.shape[2]):
                reweighted = _reweighted(complete[..., c], strata, priors.tail_dof)
                complete[..., c], weights[..., c], tail_dof[c] = reweighted
        mean_squares, contrasts = strata.contrasts(complete)
        contrasts = [unit_vectors(own) for own in contrasts]
        n_independent = [independent_phases(own) for own in contrasts]
        # The variation between trials shows where in the movement the other sources are large.
        profiles = [mean_squares[-1]] * len(strata.sources) + [np.ones_like(mean_squares[-1])]
        pooled = [
            pooled_prior(*each, priors.pooling)
            for each in zip(mean_squares, profiles, strata.dof, n_independent, strict=True)
        ]
        prior_dof, prior_centre = map(np.array, zip(*pooled, strict=True))
        share_power = np.ones(len(pooled)) * (priors.share_power or strata.shares(mean_squares))
        return cls(
            design,
            strata,
            priors,
            values,
            weights,
            _estimable(seen, design.standardised),
            mean_squares,
            contrasts,
            prior_dof,
            prior_centre,
            share_power,
            tail_dof,
        )

    def at_points(self, values: Floats) -> Floats:
        """`(..., phase, channel)` or `(..., 1, channel)` values as `(estimable point, ...)`."""
        values = np.broadcast_to(values, (*values.shape[:-2], *self.estimable.shape))
        return np.ascontiguousarray(np.moveaxis(values[..., self.estimable], -1, 0))

    @cached_property
    def by_point(self) -> list[Floats]:
        """The values, the weights, and the prior's dof and centre, each with a row for a point."""
        arrays = self.values, self.weights, self.prior_dof[:, None], self.prior_centre
        return [self.at_points(values) for values in arrays]

    @cached_property
    def equations(self) -> Equations:
        """The design in the kernels' form."""
        return self.strata.equations(self.design)

    def on_grid(self, values: Floats) -> Floats:
        """The inverse of `at_points`, with NaN at the other points."""
        grid = np.full((*values.shape[1:], *self.estimable.shape), np.nan)
        grid[..., self.estimable] = np.moveaxis(values, 0, -1)
        return grid


def _reweighted(curves: Floats, strata: Strata, dof: float | None) -> tuple[Floats, Floats, float]:
    """One channel's curves with residuals of equal precision, the weights, and the tails' dof.

    An outlying trial drags the fit, and so the residuals of its person's other trials. Each round
    refits by weighted least squares.
    """
    freedom = 1 - (strata.basis**2).sum(axis=1)
    free = freedom > 1e-6  # a trial that has an effect to itself leaves no residual
    weights, fitted = np.ones_like(curves), curves - strata.residuals(curves)
    overall = np.ones(len(curves))
    for _ in range(_MOST_ROUNDS):
        residuals = curves - fitted
        weights[free], tail_dof = trial_weights(residuals[free] / np.sqrt(freedom[free, None]), dof)
        previous, overall = overall, weights.mean(axis=1)
        if np.abs(np.log(overall / previous)).max() < _SETTLED:
            break
        weighted = strata.basis.T * overall
        fitted = strata.basis @ np.linalg.solve(weighted @ strata.basis, weighted @ curves)
    return fitted + (curves - fitted) * np.sqrt(weights), weights, tail_dof


def _estimable(seen: Flags, fixed: Floats) -> Flags:
    estimable = seen.sum(axis=0) > fixed.shape[1]
    partial = estimable & ~seen.all(axis=0)
    grams = np.tensordot(1.0 * seen[:, partial].T, fixed[:, :, None] * fixed[:, None], 1)
    estimable[partial] = np.linalg.eigvalsh(grams)[:, 0] > 1e-6
    return estimable
