"""The fast fit: effects are integrated out exactly, and the variances by Laplace's method."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from bayesmotion.arrays import Floats, Integers
from bayesmotion.curves import kernels
from bayesmotion.curves.marginals import Marginals
from bayesmotion.curves.outcomes import Outcome
from bayesmotion.curves.strata import independent_phases
from bayesmotion.inference.intervals import interval_quantiles
from bayesmotion.inference.threads import map_threads

_POINTS_A_TASK = 256
_LEAST_CURVATURE = 0.25  # in a log variance: that of half a degree of freedom


@dataclass(frozen=True)
class OutcomeFit:
    """The posterior of an outcome's standardised effects."""

    outcome: Outcome
    marginals: Marginals
    n_unconverged: int  # points


def variance_prior(outcome: Outcome) -> kernels.VariancePrior:
    """The priors at each point."""
    dof, centre = (outcome.at_points(v[:, None]) for v in (outcome.prior_dof, outcome.prior_centre))
    settings = float(outcome.priors.share_power), float(outcome.priors.effect_sd) ** 2
    return kernels.VariancePrior(outcome.strata.expectation, dof, centre, *settings)


def fit_outcome(outcome: Outcome) -> OutcomeFit:
    """Fit every phase and channel, starting from the analysis of variance."""
    strata, at_points, on_grid = outcome.strata, outcome.at_points, outcome.on_grid
    equations = strata.equations(outcome.design)
    prior = variance_prior(outcome)
    dof, centre = prior.dof, prior.centre
    total = strata.dof + dof
    squares = (strata.dof * at_points(outcome.mean_squares) + dof * centre) / total
    start = np.linalg.solve(strata.expectation, squares.T).T
    lowest = squares / np.diag(strata.expectation) * np.sqrt(1 / total)
    log_variances = np.ascontiguousarray(np.log(np.maximum(start, lowest)))

    (n_points, n_sources), n_fixed = dof.shape, equations.n_fixed
    curvatures = np.zeros((n_points, n_sources, n_sources))
    means = np.zeros((n_points, 1 + n_sources, n_fixed))
    covariances = np.zeros((n_points, 1 + n_sources, n_fixed, n_fixed))
    data = equations, prior, at_points(outcome.values), at_points(outcome.weights), log_variances
    failures = map_threads(
        lambda points: kernels.maximise(*data, points, curvatures, means, covariances),
        _tasks(n_points),
    )

    eigenvalues, axes = np.linalg.eigh(np.nan_to_num(curvatures))
    spread = axes / np.maximum(eigenvalues, _LEAST_CURVATURE)[:, None] @ axes.mT
    # In an unbalanced design the variances also move the mean (Kackar and Harville 1984).
    covariance = covariances[:, 0] + means[:, 1:].mT @ spread @ means[:, 1:]
    marginals = Marginals(
        mean=on_grid(means[:, 0]),
        covariance=on_grid(covariance),
        sensitivity=on_grid(covariances[:, 1:]),
        variance=on_grid(np.exp(log_variances)),
        log_variance_covariance=on_grid(spread),
        contrasts=np.concatenate(outcome.contrasts),
        stratum=np.repeat(np.arange(n_sources), [len(own) for own in outcome.contrasts]),
        expectation=strata.expectation,
    )
    return OutcomeFit(outcome, marginals, sum(failures))


def _tasks(n_points: int) -> list[Integers]:
    return np.split(np.arange(n_points), range(_POINTS_A_TASK, n_points, _POINTS_A_TASK))


def matched_to_draws(fit: OutcomeFit, draws: Floats) -> OutcomeFit:
    """The fit with the centre, spread and correlations of `(draw, term, phase, channel)` draws."""
    centre, reach = (
        np.mean(draws, axis=0),
        np.diff(np.quantile(draws, interval_quantiles(), 0), 1, 0),
    )
    dof = np.array([fit.marginals.student(row).dof for row in np.eye(draws.shape[1])])
    scale = reach[0] / (2 * stdtrit(dof, interval_quantiles()[1]))
    scaled = (draws - centre) * scale / draws.std(axis=0)
    covariance = np.einsum("na...,nb...->ab...", scaled, scaled) / len(draws)
    change = np.sqrt(np.einsum("aa...->a...", covariance / fit.marginals.covariance))
    sensitivity = fit.marginals.sensitivity * change * change[:, None]
    changed = replace(fit.marginals, mean=centre, covariance=covariance, sensitivity=sensitivity)
    return replace(fit, marginals=changed)


def held_out_log_likelihood(
    fit: OutcomeFit, unit: Integers, log_scale: Floats, n_draws: int, rng: np.random.Generator
) -> Floats:
    """`(draw, unit)` log density of each unit's trials, with the effects learnt from the others.

    It is the mean over phases and channels, times the number of them that are independent. That
    number uses no labels, so formulas can be compared. Draws differ in the variances' common
    scale. `log_scale` takes each channel to the user's units.
    """
    outcome = fit.outcome
    trials, bounds = np.argsort(unit, kind="stable"), np.r_[0, np.bincount(unit).cumsum()]
    arrays = outcome.values, outcome.weights, np.log(fit.marginals.variance)
    values, weights, log_variances = map(outcome.at_points, arrays)
    data = (
        outcome.strata.equations(outcome.design),
        float(outcome.priors.effect_sd) ** 2,
        values,
        weights,
    )
    parts = map_threads(
        lambda points: kernels.held_out(*data, log_variances, points, trials, bounds),
        _tasks(len(values)),
    )
    count, log_det, squares = np.sum(parts, axis=0).T
    log_det += 2 * np.bincount(unit, outcome.at_points(log_scale[None]) @ ~np.isnan(values))

    centred = np.nan_to_num(values - np.nanmean(values, axis=1, keepdims=True))
    step = -(-len(unit) // 200)  # enough trials to count the independent points
    n_independent = independent_phases(centred.T[::step, :, None])[0]
    dof = n_independent * len(unit)
    scale = dof / rng.chisquare(dof, (n_draws, 1))
    log_density = -0.5 * (count * np.log(2 * np.pi * scale) + log_det + squares / scale)
    return log_density * n_independent / len(values)
