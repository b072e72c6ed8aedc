"""The fast fit: effects are integrated out exactly, and the variances numerically."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from bayesmotion.arrays import Floats, Integers
from bayesmotion.curves import kernels
from bayesmotion.curves.marginals import Marginals
from bayesmotion.curves.outcomes import Outcome
from bayesmotion.curves.strata import independent_phases
from bayesmotion.curves.variances import variance_posterior
from bayesmotion.inference.intervals import interval_quantiles
from bayesmotion.inference.threads import map_threads

_MOST_POINTS, _MOST_STORED = 1024, 4_000_000  # in one task: points, and their matrices' elements
_STEP = 1e-3  # in a log variance, for the covariance's derivative


@dataclass(frozen=True)
class OutcomeFit:
    """The posterior of an outcome's standardised effects."""

    outcome: Outcome
    marginals: Marginals
    mode: Floats  # (point, source) of the log variances
    spread: Floats  # (point, source, source): the inverse of their curvature there
    n_unconverged: int  # points


def fit_outcome(outcome: Outcome) -> OutcomeFit:
    """Fit every phase and channel, starting from the analysis of variance."""
    strata, (*_, prior_dof, prior_centre) = outcome.strata, outcome.by_point
    total = strata.dof + prior_dof
    squares = (
        strata.dof * outcome.at_points(outcome.mean_squares) + prior_dof * prior_centre
    ) / total
    lowest = squares / np.diag(strata.expectation) / np.sqrt(total)
    start = np.log(np.maximum(np.linalg.solve(strata.expectation, squares.T).T, lowest))

    def fit_points(points: Integers) -> tuple[np.ndarray, ...]:
        posterior = variance_posterior(outcome, points)
        mode, spread, unconverged = posterior.maximise(start[points])
        centre, dof, mean, scatter = posterior.integrate(mode, spread)
        steps = np.r_[np.zeros((1, len(strata.dof))), _STEP * np.eye(len(strata.dof))]
        roots = np.stack([posterior.effects(centre + step)[1] for step in steps], axis=1)
        covariances = roots @ roots.mT
        sensitivity = (covariances[:, 1:] - covariances[:, :1]) / np.expm1(_STEP)
        return (
            mode,
            spread,
            unconverged,
            mean,
            covariances[:, 0] + scatter,
            sensitivity,
            np.exp(centre),
            dof,
        )

    parts = zip(*map_threads(fit_points, _tasks(outcome)), strict=True)
    mode, spread, unconverged, *at_points = map(np.concatenate, parts)
    mean, covariance, sensitivity, variance, dof = map(outcome.on_grid, at_points)
    stratum = np.repeat(np.arange(len(dof)), [len(own) for own in outcome.contrasts])
    residuals = np.concatenate(outcome.contrasts), stratum, strata.expectation
    marginals = Marginals(
        mean, covariance, sensitivity, variance, dof, *residuals, outcome.tail_dof
    )
    return OutcomeFit(outcome, marginals, mode, spread, int(unconverged.sum()))


def _tasks(outcome: Outcome) -> list[Integers]:
    n_points = outcome.estimable.sum()
    size = np.clip(_MOST_STORED // (outcome.equations.offset[-1] + 1), 1, _MOST_POINTS)
    return np.array_split(np.arange(n_points), -(-n_points // size))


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
    change = scale / np.sqrt(np.einsum("aa...->a...", fit.marginals.covariance))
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
        outcome.equations,
        float(outcome.priors.effect_sd) ** 2,
        values,
        weights,
    )
    parts = map_threads(
        lambda points: kernels.held_out(*data, log_variances, points, trials, bounds),
        _tasks(outcome),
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
