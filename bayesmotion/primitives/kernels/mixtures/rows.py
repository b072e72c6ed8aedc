"""Each row's own weights, delays, offset and scale, given the sources."""

import math
from typing import NamedTuple

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.primitives.kernels.mixtures.densities import (
    DELAY_SHAPE,
    SPREADS,
    bounded,
    delay_log_density,
    draw_delays,
    draw_sparse,
    spread_slope,
)
from bayesmotion.primitives.kernels.mixtures.design import Design, Mixture, Own, Shared
from bayesmotion.primitives.kernels.mixtures.instantaneous import regress
from bayesmotion.primitives.kernels.mixtures.particles import Effort, Rows, grid_size, integrate

_NEWTON_STEPS = 6
_PARTICLES = 40  # of one pass


def passes(
    design: Design, mixture: Mixture, rng: np.random.Generator, n_passes: int, n_draws: int = 1
) -> list[Rows]:
    """Independent runs of `integrate`, whose grids interleave.

    Each takes the sources in another order. A row's main mode can be lost in one order however
    many particles there are, so several short runs are far more precise than one long one.
    """
    if design.positive_weights or design.sparse_weights:  # which are reweighed by their draws
        n_draws = max(n_draws, _PARTICLES // 4)
    effort = Effort(grid_size(design, mixture), _PARTICLES, n_draws)
    offsets = (np.arange(n_passes) + rng.random()) / n_passes
    return [
        integrate(design, mixture, design.rows, effort._replace(offset=o), rng) for o in offsets
    ]


def pooled(runs: list[Rows]) -> Floats:
    """Each row's log-likelihood, from all of `passes`."""
    return np.logaddexp.reduce([run.log_likelihood for run in runs]) - math.log(len(runs))


def spread_scores(design: Design, shared: Shared, drawn: Rows) -> Floats:
    """Each row's gradient in `shared.spread`, which is empty without delays."""
    if not design.delayed:
        return np.empty((len(drawn.weights), 0))
    penalties = np.abs(drawn.particles / bounded(shared.spread[0], SPREADS)) ** DELAY_SHAPE
    by_source = (DELAY_SHAPE * penalties - 1).mean(axis=1)
    return spread_slope(shared.spread) * by_source.sum(axis=1, keepdims=True)


def log_likelihoods(
    design: Design, mixture: Mixture, rng: np.random.Generator, n_passes: int = 8
) -> Floats:
    """Each row's log-likelihood, with its own parameters integrated out."""
    if not design.sampled:
        return regress(design, mixture).log_likelihood
    return pooled(passes(design, mixture, rng, n_passes))


def draw_own(design: Design, mixture: Mixture, rng: np.random.Generator) -> tuple[Own, Floats]:
    """A posterior draw for each row, and `log_likelihoods`."""
    if design.sampled:
        (drawn,) = passes(design, mixture, rng, 1)
        return drawn.own, drawn.log_likelihood
    fit = regress(design, mixture)
    variances = fit.misfit / rng.chisquare(fit.dof)
    white = rng.standard_normal(fit.mean.shape) * np.sqrt(variances)[:, None]
    values = fit.mean + (np.linalg.cholesky(fit.covariance) @ white[..., None])[..., 0]
    return _from_regression(design, values, variances), fit.log_likelihood


def best_own(design: Design, mixture: Mixture, rng: np.random.Generator, n_starts: int = 6) -> Own:
    """The most probable values, with delays continuous: the best of some draws, each polished."""
    if not design.sampled:
        fit = regress(design, mixture)
        return _from_regression(design, fit.mean, fit.misfit / fit.dof)
    starts = [run.own for run in passes(design, mixture, rng, n_starts if design.delayed else 1)]
    best = starts[0]
    for own in starts:
        own = polish(design, mixture, own)
        better = log_joint(design, mixture, own) > log_joint(design, mixture, best)
        best = _where(better, own, best)
    return best


def simulate(design: Design, mixture: Mixture, n_rows: int, rng: np.random.Generator) -> Floats:
    """New rows, with their own parameters drawn from the prior."""
    shape = (n_rows, len(mixture.coefficients))
    weights = draw_sparse(rng, shape) if design.sparse_weights else rng.standard_normal(shape)
    weights = np.abs(weights) if design.positive_weights else weights
    rows = design.basis.mix(mixture.coefficients, weights, draw_delays(mixture.spread, rng, shape))
    rows += np.sqrt(design.offset_variance) * rng.standard_normal((n_rows, 1))
    rows += np.sqrt(mixture.variances) * rng.standard_normal(rows.shape)
    return rows * np.sqrt(design.noise.dof / rng.chisquare(design.noise.dof, (n_rows, 1)))


def residuals(design: Design, mixture: Mixture, own: Own) -> Floats:
    """The rows less the model, with 0 at gaps."""
    fitted = design.basis.mix(mixture.coefficients, own.weights, own.delays)
    return (design.filled - fitted - own.offsets[:, None]) * design.seen


def conditional_log_likelihoods(design: Design, mixture: Mixture, own: Own) -> Floats:
    """Each row's Gaussian log-likelihood, given its own parameters."""
    squares = residuals(design, mixture, own) ** 2 @ (1 / mixture.variances) / own.variances
    log_variance = design.seen @ np.log(math.tau * mixture.variances)
    return -(squares + log_variance + design.seen.sum(axis=1) * np.log(own.variances)) / 2


def own_log_prior(design: Design, mixture: Mixture, own: Own) -> Floats:
    """Of each row's weights, delays and offset, given its scale."""
    sd = np.sqrt(own.variances)
    value = (design.weight_prior(own.weights / sd[:, None])[0] - np.log(sd)[:, None]).sum(axis=1)
    if design.offset_variance:
        variance = design.offset_variance * own.variances
        value -= (own.offsets**2 / variance + np.log(math.tau * variance)) / 2
    if design.delayed:
        value += delay_log_density(own.delays, mixture.spread).sum(axis=1)
    return value


def log_joint(design: Design, mixture: Mixture, own: Own) -> Floats:
    """The density of each row with its own parameters, up to a constant."""
    by_scale = -design.noise.dof / 2 * (np.log(own.variances) + 1 / own.variances)
    value = conditional_log_likelihoods(design, mixture, own) + own_log_prior(design, mixture, own)
    return value + by_scale


class Expansion(NamedTuple):
    """`log_joint` to second order in each row's weights, then any offset, then any delays."""

    jacobian: Floats  # (row, parameter, column): of the fitted values
    precision: Floats  # (row, column)
    weighted: Floats  # (row, column): residuals times precision
    gradient: Floats  # (row, parameter)
    curvature: Floats  # (row, parameter, parameter): Gauss-Newton's, with the prior's


def expand(design: Design, mixture: Mixture, own: Own) -> Expansion:
    """The expansion around `own`."""
    basis, sd = design.basis, np.sqrt(own.variances)[:, None]
    shifted = basis.delayed(mixture.coefficients, own.delays)
    _, slope, bend = design.weight_prior(own.weights / sd)
    parts = [(basis.values(shifted), slope / sd, bend / sd**2)]
    if design.offset_variance:
        bend = 1 / (design.offset_variance * sd**2)
        parts.append((np.ones_like(design.rows)[:, None], -own.offsets[:, None] * bend, bend))
    if design.delayed:
        bend = DELAY_SHAPE * np.abs(own.delays) ** (DELAY_SHAPE - 2) / mixture.spread**DELAY_SHAPE
        by_delay = own.weights[..., None] * basis.values(basis.slope(shifted))
        parts.append((by_delay, -bend * own.delays, (DELAY_SHAPE - 1) * bend))
    jacobian, slope, bend = (np.concatenate(part, axis=1) for part in zip(*parts, strict=True))
    precision = design.seen / mixture.variances / sd**2
    weighted = residuals(design, mixture, own) * precision
    curvature = jacobian * precision[:, None] @ jacobian.mT + bend[..., None] * np.eye(
        bend.shape[1]
    )
    gradient = (jacobian @ weighted[..., None])[..., 0] + slope
    return Expansion(jacobian, precision, weighted, gradient, curvature)


def moved(design: Design, own: Own, step: Floats) -> Own:
    """`own` after a `(row, parameter)` step, laid out as in `Expansion`."""
    n_sources = own.weights.shape[1]
    weights = own.weights + step[:, :n_sources]
    return Own(
        np.maximum(weights, 0) if design.positive_weights else weights,
        own.delays + step[:, -n_sources:] if design.delayed else own.delays,
        own.offsets + step[:, n_sources] if design.offset_variance else own.offsets,
        own.variances,
    )


def polish(design: Design, mixture: Mixture, own: Own) -> Own:
    """Levenberg-Marquardt steps on each row, then its variance from what is left."""
    value, damping = log_joint(design, mixture, own), np.full(len(own.weights), 1e-3)
    n_sources = own.weights.shape[1]
    for _ in range(_NEWTON_STEPS):
        stop_if_cancelled()
        *_, gradient, curvature = expand(design, mixture, own)
        extra = damping[:, None] * np.einsum("ipp->ip", curvature)
        if design.delayed:  # the delay of a source without weight is otherwise undetermined
            extra[:, -n_sources:] += mixture.spread**-2
        if design.positive_weights:
            extra[:, :n_sources] += 1e12 * ((own.weights == 0) & (gradient[:, :n_sources] < 0))
        curvature += extra[..., None] * np.eye(extra.shape[1])
        trial = moved(design, own, np.linalg.solve(curvature, gradient[..., None])[..., 0])
        better = (trial_value := log_joint(design, mixture, trial)) > value
        own, value = _where(better, trial, own), np.maximum(value, trial_value)
        damping = np.where(better, damping / 10, damping * 30 + 0.01)
    misfit = residuals(design, mixture, own) ** 2 @ (1 / mixture.variances)
    misfit += (own.weights**2).sum(axis=1) + own.offsets**2 / (design.offset_variance or 1)
    dof = design.noise.dof
    return own._replace(variances=(dof + misfit) / (dof + design.seen.sum(axis=1)))


def _where(chosen: np.ndarray, first: Own, second: Own) -> Own:
    return Own(*(np.where(chosen, a.T, b.T).T for a, b in zip(first, second, strict=True)))


def _from_regression(design: Design, values: Floats, variances: Floats) -> Own:
    weights, offsets = values[:, :-1], np.sqrt(design.offset_variance) * values[:, -1]
    return Own(weights, np.zeros_like(weights), offsets, variances)
