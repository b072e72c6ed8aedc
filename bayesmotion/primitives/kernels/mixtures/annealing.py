"""Stochastic EM for mixtures whose delays or non-Gaussian weights have to be sampled."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.primitives.kernels.mixtures.densities import (
    DELAY_SHAPE,
    SPREADS,
    bounded,
    spread_slope,
)
from bayesmotion.primitives.kernels.mixtures.design import Design, Mixture, Shared
from bayesmotion.primitives.kernels.mixtures.noise import FLOOR, LEVEL_SD
from bayesmotion.primitives.kernels.mixtures.particles import Effort, Rows, grid_size, integrate

_RENEWAL = 6  # sweeps between renewals of the curvature and of the sources' prior
_LARGEST_STEP = 0.3  # of a hyperparameter in one sweep, in prior SDs
_OVERSHOOT = 2.0  # of EM's step on the delays' spread, which each delay says little about
NO_DELAYS = 2 * SPREADS[0]  # below this spread there is nothing to anneal


class Phase(NamedTuple):
    """A run of sweeps. The result is the mean over the last `averaged` share of them."""

    n_sweeps: int
    effort: Effort  # its grid is refined only where it would be far too coarse
    momentum: float
    heat: tuple[float, float] = (0.0, 0.0)  # noise added at first and at last, per unit of variance
    averaged: float = 0.15


def anneal(design: Design, shared: Shared, phase: Phase, rng: np.random.Generator) -> Shared:
    """Alternate fresh draws of each row's parameters with a step of EM on the shared ones.

    Noise added to the data blurs the delays, and with them the likelihood's local maxima. EM alone
    crawls, since the delays hold most of the information. So steps have momentum, and each source
    is also moved at once by its mean delay and scaled by the RMS of its weights.
    """
    rows, gaps = design.filled, np.isnan(design.rows)
    latent = shared.innovations * design.scales(shared.spectrum)[0]
    _, spectrum, noise, spread = shared
    sizes, velocity, kept = rows.std(axis=1, keepdims=True), np.zeros_like(latent), []
    for sweep in range(phase.n_sweeps):
        stop_if_cancelled()
        heat = np.interp(sweep, (0, phase.n_sweeps), np.sqrt(phase.heat))
        heated = rows + heat * sizes * rng.standard_normal(rows.shape) if heat else rows
        width = float(bounded(spread[0], SPREADS)) if design.delayed else 0.0
        mixture = Mixture(design.constrained(latent), design.column_variances(noise), width)
        n_grid = grid_size(design, mixture, phase.effort.n_grid)
        effort = phase.effort._replace(n_grid=n_grid, offset=rng.random())
        drawn = integrate(design, mixture, heated, effort, rng)
        if len(design.seen) > 1:  # gaps are drawn too, so that all rows share their tables
            sd = np.sqrt(np.outer(drawn.variances, mixture.variances))
            white = rng.standard_normal(rows.shape) * np.sqrt(
                np.maximum(sd**2 - (heat * sizes) ** 2, 0)
            )
            rows = np.where(gaps, drawn.fitted + white, rows)

        if sweep % _RENEWAL == 0:
            spectrum = spectrum_step(design, latent, spectrum)
            scale, prior_sd = design.scales(spectrum)
            factor = _curvature(design, mixture, drawn, scale, prior_sd)
        by_prior = design.source_prior(latent / scale, prior_sd)[1]
        gradient = scale * design.through_constraint(latent, drawn.gradients.sum(axis=0)) + by_prior
        step = cho_solve(factor, gradient.ravel(), check_finite=False).reshape(latent.shape)
        velocity = phase.momentum * velocity + scale * step
        stretch, overall = _rescaling(design, drawn, (by_prior * latent / scale).sum(axis=1))
        latent = (latent + velocity) * np.exp(stretch + overall / 2)[:, None]
        noise = _noise_step(design, noise, (1 / drawn.variances) @ (heated - drawn.fitted) ** 2)
        noise[0] += overall / LEVEL_SD
        if design.delayed:
            reach = drawn.particles / width
            pull = reach * np.abs(reach) ** (DELAY_SHAPE - 2)
            shifts = width * pull.mean(axis=(0, 1))
            latent, velocity = design.basis.delayed(np.stack([latent, velocity]), shifts)
            spread = _spread_step(spread, float((pull * reach).mean()), drawn.delays.size)
        done = heat > 0 and 0 < width < NO_DELAYS
        if done or sweep + 1 > (1 - phase.averaged) * phase.n_sweeps:
            kept.append(Shared(latent, spectrum, noise, spread).flat())
        if done:
            break
    mean = design.split(np.mean(kept, axis=0))
    for _ in range(3):
        spectrum = spectrum_step(design, mean.innovations, spectrum)
    return mean._replace(
        innovations=mean.innovations / design.scales(spectrum)[0], spectrum=spectrum
    )


def spectrum_step(design: Design, latent: Floats, spectrum: Floats) -> Floats:
    """Fisher scoring on the sources' prior, with their coefficients held."""
    scale, prior_sd = design.scales(spectrum)
    by_scale, by_sd = design.scale_derivatives(spectrum)
    pull = -(design.source_prior(latent / scale, prior_sd)[1] * latent / scale).sum(axis=0)
    gradient = (by_scale + by_sd) @ pull - len(latent) * by_sd.sum(axis=1) - spectrum
    step = np.linalg.solve(design.spectrum_information(spectrum, len(latent)), gradient)
    return spectrum + step / max(1, np.abs(step).max() / _LARGEST_STEP)


def _curvature(
    design: Design, mixture: Mixture, drawn: Rows, scale: Floats, prior_sd: Floats
) -> tuple[Floats, bool]:
    """The factorised information on the innovations, were each row's parameters known."""
    basis, (n_rows, n_sources) = design.basis, drawn.weights.shape
    metric = basis.gram(1 / mixture.variances)
    weights = drawn.weights / np.sqrt(drawn.variances)[:, None]
    if design.delayed:
        # On complex exponentials a delay is a factor, so the sum over rows is one product.
        turns = np.exp(1j * drawn.delays[..., None] * basis.frequencies)
        turns = np.concatenate([np.ones((n_rows, n_sources, 1)), turns, turns.conj()], axis=-1)
        turns = (weights[..., None] * turns).reshape(n_rows, -1)
        unitary = np.eye(basis.size, dtype=complex)
        unitary[1:, 1:] = np.kron([[1, 1j], [1, -1j]], np.eye(basis.size // 2)) / math.sqrt(2)
        pooled = (turns.conj().T @ turns).reshape(n_sources, -1, n_sources, basis.size)
        blocks = pooled.transpose(0, 2, 1, 3) * (unitary @ metric @ unitary.conj().T)
        blocks = (unitary.conj().T @ blocks @ unitary).real.transpose(0, 2, 1, 3)
        matrix = blocks.reshape(n_sources * basis.size, -1)
    else:
        matrix = np.kron(weights.T @ weights, metric).astype(float, copy=False)
    scales = np.tile(scale, n_sources)
    matrix = matrix * np.outer(scales, scales) + np.diag(np.tile(2 * prior_sd**-2.0, n_sources))
    return cho_factor(matrix, overwrite_a=True, check_finite=False)


def _rescaling(design: Design, drawn: Rows, pull: Floats) -> tuple[Floats, float]:
    """Half steps on the log scale of each source, and on the log variance of the whole model."""
    n_rows, dof = len(drawn.weights), design.noise.dof
    if design.positive_sources:  # the softplus has a scale of its own
        return np.zeros(len(pull)), 0.0
    weights = drawn.weights / np.sqrt(drawn.variances)[:, None]
    power = -(weights * design.weight_prior(weights)[1]).sum(axis=0)
    stretch = (power + pull - n_rows) / (2 * np.maximum(n_rows, -pull))
    overall = (dof + (design.offset_variance > 0)) / np.mean(
        (dof + drawn.offsets**2) / drawn.variances
    )
    return np.clip(stretch, -_LARGEST_STEP, _LARGEST_STEP) / 2, math.log(overall) / 2


def _noise_step(design: Design, noise: Floats, squares: Floats) -> Floats:
    """Newton's step on the noise, given each column's sum of squared, scaled residuals."""
    variances, n_rows = design.column_variances(noise), len(design.rows)
    gradient = (squares / variances - n_rows) / 2 * (1 - FLOOR / variances)
    curvature = np.maximum(squares / variances, n_rows) / 2
    sd = design.noise.column_sd
    by_column, diagonal = sd * gradient - (noise[1:] if sd else 0), sd**2 * curvature + 1
    coupling = LEVEL_SD * sd * curvature
    level = LEVEL_SD * gradient.sum() - noise[0] - coupling @ (by_column / diagonal)
    level /= LEVEL_SD**2 * curvature.sum() + 1 - coupling @ (coupling / diagonal)
    return (
        noise + np.concatenate([[level], (by_column - coupling * level) / diagonal])[: len(noise)]
    )


def _spread_step(spread: Floats, mean_penalty: float, n_delays: int) -> Floats:
    slope = spread_slope(spread)
    gradient = slope * n_delays * (DELAY_SHAPE * mean_penalty - 1) - spread
    step = _OVERSHOOT * gradient / (slope**2 * DELAY_SHAPE * n_delays + _OVERSHOOT)
    return spread + np.clip(step, -_LARGEST_STEP, _LARGEST_STEP)
