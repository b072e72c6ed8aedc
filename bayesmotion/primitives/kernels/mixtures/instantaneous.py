"""Mixtures without delays, where each row's weights, offset and scale integrate out exactly."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.inference.lbfgs import Maximum, maximise
from bayesmotion.primitives.kernels.mixtures.design import Design, Mixture, Shared
from bayesmotion.primitives.kernels.mixtures.noise import LEVEL_SD

_TOLERANCE = 1e-3  # nats gained in ten iterations


class Regression(NamedTuple):
    """Each row regressed on the sources and, last, on the offset's constant."""

    log_likelihood: Floats  # (row,)
    regressors: Floats  # (source + 1, column)
    precision: Floats  # (row or 1, column): of the noise, 0 at gaps
    mean: Floats  # (row, source + 1)
    covariance: Floats  # (row or 1, source + 1, source + 1), for a row of scale 1
    dof: Floats  # of the row's variance, which is `misfit` over a chi-square
    misfit: Floats


def regress(design: Design, mixture: Mixture) -> Regression:
    """The likelihood of each row, and the posterior of its own parameters.

    The arrays of `mixture` may have leading axes, which the results then have too.
    """
    regressors, variances = _regressors(design, mixture), mixture.variances
    *leading, size, _ = regressors.shape
    prior_dof, precision = design.noise.dof, design.seen / variances[..., None, :]
    products = regressors[..., None, :] * regressors[..., None, :, :]
    gram = precision @ products.reshape(*leading, size * size, -1).mT
    gram = gram.reshape(*leading, -1, size, size) + np.eye(size)
    weighted, covariance = design.filled * precision, np.linalg.inv(gram)
    projections = weighted @ regressors.mT
    if len(design.seen) == 1:
        mean = projections @ covariance[..., 0, :, :]
    else:
        mean = np.einsum("...jk,...k->...j", covariance, projections)
    misfit = np.vecdot(weighted, design.filled) - np.vecdot(mean, projections)
    n_seen = design.seen.sum(axis=1)
    log_determinant = np.linalg.slogdet(gram)[1] + np.log(variances) @ design.seen.T
    value = design.row_constant(n_seen) - log_determinant / 2
    value = value - (prior_dof + n_seen) / 2 * np.log1p(misfit / prior_dof)
    dof = np.full(len(design.rows), prior_dof, dtype=float) + n_seen
    return Regression(value, regressors, precision, mean, covariance, dof, prior_dof + misfit)


def log_posterior(design: Design, shared: Shared, fit: Regression) -> tuple[Any, Floats]:
    """The log density of the data and the shared parameters, and its gradient.

    As in `regress`, there may be leading axes.
    """
    *leading, size, _ = fit.regressors.shape
    repeats, row_precision = len(design.rows) / len(design.seen), (fit.dof / fit.misfit)[..., None]
    residuals = design.filled - fit.mean @ fit.regressors
    weighted = residuals * fit.precision
    pooled = repeats * fit.precision.mT @ fit.covariance.reshape(*leading, -1, size * size)
    doubt = np.einsum(
        "...tjk,...kt->...jt", pooled.reshape(*leading, -1, size, size), fit.regressors
    )
    by_source = (fit.mean * row_precision).mT @ weighted - doubt
    by_column = (row_precision.mT @ (weighted * residuals))[..., 0, :]
    by_column += (doubt * fit.regressors).sum(axis=-2) - repeats * design.seen.sum(axis=0)
    by_coefficient = design.basis.project(by_source[..., :-1, :]).reshape(*leading, -1)
    gradient = design.pull_back(shared, np.concatenate([by_coefficient, by_column / 2], axis=-1))
    prior, by_prior = design.log_prior(shared)
    return prior + fit.log_likelihood.sum(axis=-1), by_prior + gradient


def log_width(design: Design, shared: Shared, fit: Regression) -> tuple[float, Floats]:
    """The log volume of the innovations given the rows' weights, and its gradient.

    Density times volume peaks where the mass is. Density alone peaks down a funnel, where sources
    and noise are too small: with few rows, a source copies one of them and its noise vanishes.
    """
    n_sources, size = len(shared.innovations), len(fit.regressors)
    repeats, row_precision = len(fit.mean) / len(fit.precision), fit.dof / fit.misfit
    moments = fit.mean.T * row_precision @ fit.mean + repeats * fit.covariance.sum(axis=0)
    powers, axes = np.linalg.eigh(moments[:-1, :-1])
    precision, (scale, prior_sd) = fit.precision.mean(axis=0), design.scales(shared.spectrum)
    ratios = np.outer(powers, (scale * prior_sd) ** 2)
    ratios *= precision.sum() if design.smooth else precision
    value = n_sources * np.log(prior_sd).sum() - np.log1p(ratios).sum() / 2

    informed = ratios / (1 + ratios)
    by_coefficient = informed.sum(axis=0)
    by_scale, by_sd = design.scale_derivatives(shared.spectrum)
    by_spectrum = n_sources * by_sd.sum(axis=1) - (by_scale + by_sd) @ by_coefficient
    by_column = informed.sum() * precision / precision.sum() if design.smooth else by_coefficient

    # The rest acts through `moments`: each row's mean, misfit and covariance.
    metric = np.pad(axes * informed.sum(axis=1) / powers @ axes.T, (0, 1))
    pulled = fit.mean @ metric * row_precision[:, None]
    by_mean = (fit.covariance @ pulled[..., None])[..., 0]
    by_misfit = np.vecdot(pulled, fit.mean) / fit.misfit
    by_covariance = (fit.covariance @ metric @ fit.covariance).reshape(-1, size * size)
    pooled = (repeats * fit.precision.T @ by_covariance).reshape(-1, size, size)
    doubt = np.einsum("tjk,kt->jt", pooled, fit.regressors)
    residuals, moved = design.filled - fit.mean @ fit.regressors, by_mean @ fit.regressors
    weighted = residuals * fit.precision
    by_source = fit.mean.T @ (moved * fit.precision) + doubt
    by_source -= (by_mean.T + fit.mean.T * by_misfit) @ weighted
    by_column = by_column + (weighted * (2 * moved - by_misfit[:, None] * residuals)).sum(axis=0)
    by_column -= (doubt * fit.regressors).sum(axis=0)
    gradient = np.concatenate([design.basis.project(by_source[:-1]).ravel(), by_column / 2])
    whole = design.split(design.pull_back(shared, gradient))
    return float(value), whole._replace(spectrum=whole.spectrum + by_spectrum).flat()


def information(design: Design, mixture: Mixture, n_informed: float = 0.0) -> Floats:
    """Fisher's information on the coefficients and the log column variances.

    Rows are Student t with scale matrix V, for which the entry of parameters a and b is
    `k tr(V^-1 V_a V^-1 V_b) / 2 - (1 - k) tr(V^-1 V_a) tr(V^-1 V_b) / 4` with `k = n / (n + 2)`,
    where n is the degrees of freedom plus the columns. A column with gaps counts by its share.

    The likelihood is quartic in a source near zero, which the information would call flat. Given
    how many coefficients of a source the data inform, one that is too weak to detect counts as one
    that just can be, which gives about that quartic's width.
    """
    regressors, variances = _regressors(design, mixture), mixture.variances
    inverse = np.linalg.inv(np.diag(variances) + regressors.T @ regressors)
    loadings = regressors[:-1] @ inverse
    known, project = loadings @ regressors[:-1].T, design.basis.project
    shares, axes = np.linalg.eigh(known)
    detectable = np.sqrt(n_informed / len(design.rows))
    known = axes * np.maximum(shares, detectable / (1 + detectable)) @ axes.T
    root_share = np.sqrt(design.seen.mean(axis=0))
    inverse, loadings = inverse * np.outer(root_share, root_share), loadings * root_share
    half, projected = project(inverse), project(loadings)  # (column or source, coefficient)
    sources = np.kron(known, project(half.T))
    sources += np.einsum("jm,lk->jklm", projected, projected).reshape(sources.shape)
    mixed = (loadings[:, None] * half.T * variances).reshape(len(sources), -1)
    columns = inverse**2 * np.outer(variances, variances) / 2
    traces = np.concatenate([projected.ravel(), variances * np.diag(inverse) / 2])
    n = design.noise.dof + len(variances)
    whole = n * np.block([[sources, mixed], [mixed.T, columns]]) - 2 * np.outer(traces, traces)
    return len(design.rows) / (n + 2) * whole


def climb(design: Design, start: Shared, max_iterations: int) -> Maximum:
    """The peak of `log_posterior` plus `log_width`."""

    def objective(vector: Floats) -> tuple[float, Floats]:
        with np.errstate(all="ignore"):
            try:
                shared = design.split(vector)
                fit = regress(design, design.mixture(shared))
                density, width = log_posterior(design, shared, fit), log_width(design, shared, fit)
                value, gradient = density[0] + width[0], density[1] + width[1]
            except np.linalg.LinAlgError:
                return -np.inf, vector
        return (value if np.isfinite(value) else -np.inf), gradient

    return maximise(
        objective,
        start.flat(),
        lambda vector: _preconditioner(design, design.split(vector)),
        max_iterations=max_iterations,
        tolerance=_TOLERANCE,
        max_step=1e3,
    )


def _regressors(design: Design, mixture: Mixture) -> Floats:
    sources = design.basis.values(mixture.coefficients)
    constant = np.full_like(sources[..., :1, :], np.sqrt(design.offset_variance))
    return np.concatenate([sources, constant], axis=-2)


def _preconditioner(design: Design, shared: Shared) -> Callable[[Floats], Floats]:
    """An EM step, plus steps for what EM is slow at: remixing sources, and the overall scale."""
    n_rows, n_columns = design.rows.shape
    scale, prior_sd = design.scales(shared.spectrum)
    precision = n_rows * design.seen.mean(axis=0) / design.column_variances(shared.noise)
    if design.smooth:
        inverse = design.basis.gram(precision) * np.outer(scale, scale) + np.diag(prior_sd**-2.0)
        inverse = np.linalg.inv(inverse)
    else:
        inverse = 1 / (precision * scale**2 + prior_sd**-2.0)
    by_spectrum = np.linalg.inv(
        design.spectrum_information(shared.spectrum, len(shared.innovations))
    )
    by_noise = np.full(len(shared.noise), 1 / (1 + n_rows / 2))
    by_noise[0] = 2 / (LEVEL_SD**2 * design.rows.size)
    sources = shared.innovations
    level = np.eye(1, len(by_noise))[0] / LEVEL_SD
    overall = Shared(sources / 2, 0 * shared.spectrum, level, shared.spread).flat()
    overall *= np.sqrt(2 / (n_rows * min(design.noise.dof, n_columns)))
    # Raising the level while lowering every column leaves the likelihood as it is.
    trade = Shared(0 * sources, 0 * shared.spectrum, np.where(level, level, -1.0), shared.spread)
    traded = trade.flat() / np.sqrt(n_columns) * (len(level) > 1)

    def solve(vector: Floats) -> Floats:
        gradient = design.split(vector)
        step = gradient.innovations @ inverse if design.smooth else gradient.innovations * inverse
        remix = gradient.innovations @ sources.T
        turn = (remix - remix.T) / (n_columns if design.sparse_sources else n_rows)
        step = step + ((remix + remix.T) / (4 * n_rows) + turn) @ sources
        parts = Shared(
            step, by_spectrum @ gradient.spectrum, by_noise * gradient.noise, shared.spread
        )
        return parts.flat() + overall * (overall @ vector) + traded * (traded @ vector)

    return solve
