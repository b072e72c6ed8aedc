"""Each block of the cyclic HMM's parameters, given the path and the other blocks.

EM takes each conditional's mode and Occam factor, and the Gibbs sampler draws from it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesmotion.arrays import Floats
from bayesmotion.segmentation.cycles.chain import ADVANCES, PACE, RingChain, RingParameters
from bayesmotion.segmentation.cycles.kernels import Tables

type Generator = np.random.Generator | None  # None asks for the mode

ROTATION_SD = 0.002  # cycles: how closely the prior ties the ring's zero to the landmark
_LEAST_ROOT = -0.5  # a negative root describes sensor noise on top of a slow movement
_INSIDE = 1e-4  # keeps a coefficient with a uniform prior off the ends of its range


class RingHyperparameters(NamedTuple):
    """The priors' parameters, for axes of given SDs."""

    harmonic_sd: Floats  # (term, axis)
    shape: float  # of every precision's gamma prior
    rate: Floats  # (regime, axis)
    least_precision: Floats  # (regime, 1)
    advance: Floats  # Dirichlet concentrations
    roots: Floats  # (root, lower and upper, regime, 1): the ranges of uniform priors
    onset: tuple[float, float]
    stop: tuple[float, float]
    switch: Floats  # Dirichlet concentrations


def hyperparameters(chain: RingChain, spread: Floats) -> RingHyperparameters:
    """What `CyclePriors` means for this chain and these axes."""
    priors = chain.priors
    decay = np.maximum(chain.harmonic_numbers, 1.0) ** -priors.smoothness
    amplitudes = priors.amplitude * spread
    amplitudes[1:] *= priors.loose_amplitude if chain.form == "loose" else 1.0
    noise = np.outer([priors.cycle_noise, priors.still_noise, priors.free_noise], spread)
    rates = priors.noise_weight * (noise**2 + priors.resolution**2)
    pace = np.exp(-0.5 * (np.log(ADVANCES / PACE) / priors.pace_sd) ** 2) / ADVANCES
    momentum = [0.0 if chain.form == "rhythm" else 1.0, 0.0, 1.0]
    roots = np.array([[np.zeros(3), np.ones(3)], [np.full(3, _LEAST_ROOT), momentum]])
    return RingHyperparameters(
        np.outer(decay, amplitudes),
        priors.noise_weight,
        rates,
        np.array([[0.0], [priors.most_still_noise**-2], [0.0]]),
        1.1 + priors.pace_weight * pace / pace.sum(),
        roots[..., None],
        (0.0, priors.most_onset),
        (priors.rest if chain.form == "repetitions" else 0.0, 1.0),
        1 + priors.switch_weight * np.array([priors.switch, 1 - priors.switch]),
    )


def rotation_weights(chain: RingChain, harmonics: Floats) -> Floats:
    """Weights whose inner product with nearby harmonics is their rotation from these, in cycles."""
    tangent = np.zeros_like(harmonics)
    tangent[1::2], tangent[2::2] = harmonics[2::2], -harmonics[1::2]
    tangent *= 2 * np.pi * chain.harmonic_numbers[:, None]
    return tangent / np.sum(tangent**2)


class PathSums(NamedTuple):
    """The sufficient statistics of one path, or their posterior expectations."""

    transitions: Floats  # (edge,)
    counts: Floats  # (emission,)
    moments: Floats  # (emission, axis, 4, 4): of `lagged`, weighted by the Student-t multipliers


def squared_innovations(tables: Tables, moments: Floats) -> Floats:
    """The weighted sums `(emission, axis)` of the squared innovation and squared resolution."""
    filters = tables.filters.transpose(2, 0, 1)
    squares = (filters[..., None, :] @ moments @ filters[..., None])[..., 0, 0]
    return squares + tables.resolution**2 * moments[..., 0, 0]


def update(
    chain: RingChain,
    hyper: RingHyperparameters,
    old: RingParameters,
    sums: PathSums,
    rng: Generator = None,
    rotation: Floats | None = None,
) -> tuple[RingParameters, float]:
    """New parameters, one block after another, and the log of Occam's factor.

    That factor is the integral of exp(Q - Q at the mode) over the prior, where Q is the
    complete-data log-likelihood. Draws need `rng`, and the mode's `rotation_weights`.
    """
    moments = sums.moments * chain.terms(old)[-1][..., None, None]
    harmonics, mean_occam = _mean_cycle(chain, hyper, old.roots[:, 0], moments[:-2], rng, rotation)
    if rng and not chain.moves(harmonics, old.precision):
        harmonics = old.harmonics  # a Metropolis step rejects what the prior excludes
    intercept, roots, roots_occam = _autoregressions(
        chain, hyper, harmonics, old.roots, moments, rng
    )
    new = old._replace(harmonics=harmonics, intercept=intercept, roots=roots)

    squares, shape = squared_innovations(chain.tables(new), sums.moments), hyper.shape
    precision, noise_occam = _gamma(
        shape,
        hyper.rate,
        np.bincount(chain.regime, sums.counts)[:, None],
        np.vstack([old.sector_precision[chain.sector] @ squares[:-2], squares[-2:]]),
        hyper.least_precision,
        rng,
    )
    if rng and not chain.moves(harmonics, precision):
        precision[0] = old.precision[0]
    sector, sector_occam = _gamma(
        shape,
        shape,
        precision.shape[1] * np.bincount(chain.sector, sums.counts[:-2]),
        np.bincount(chain.sector, squares[:-2] @ precision[0]),
        0.0,
        rng,
    )
    advances, onsets, stops, switches = chain.factor_counts(sums.transitions)
    advance, pace_occam = _dirichlet(hyper.advance, advances, rng)
    onset, onset_occam = _binomial(onsets, *hyper.onset, rng)
    stop, stop_occam = _binomial(stops, *hyper.stop, rng)
    switch, switch_occam = _dirichlet(hyper.switch, switches, rng)
    emissions = mean_occam + roots_occam + noise_occam + sector_occam
    return (
        RingParameters(
            harmonics, intercept, roots, precision, sector, advance, onset, stop, switch
        ),
        emissions + pace_occam + onset_occam + stop_occam + switch_occam,
    )


def _mean_cycle(
    chain: RingChain,
    hyper: RingHyperparameters,
    roots: Floats,
    moments: Floats,
    rng: Generator,
    rotation: Floats | None,
) -> tuple[Floats, float]:
    """A ridge regression for each axis. The ring's `moments` include the precisions."""
    lags = np.array([np.ones(roots.shape[1]), -roots.sum(axis=0), roots.prod(axis=0)]).T
    design = np.tensordot(lags, chain.basis[chain.visited], 1) * hyper.harmonic_sd.T[:, None]
    transposed = design.transpose(0, 2, 1)  # (axis, term, emission), in units of the prior SD
    curvature = transposed * moments[..., 0, 0].T[:, None] @ design + np.eye(design.shape[2])
    response = np.sum(moments[..., 0, 1:] * lags, axis=-1).T
    white = np.linalg.solve(curvature, transposed @ response[..., None])[..., 0]
    log_occam = -0.5 * (np.sum(white**2) + np.linalg.slogdet(curvature)[1].sum())
    if rng and rotation is not None:
        noise = rng.standard_normal((*white.shape, 1))
        white += np.linalg.solve(np.linalg.cholesky(curvature).mT, noise)[..., 0]
        # Matheron's rule conditions the draw on the prior for its rotation.
        weights = (rotation * hyper.harmonic_sd).T
        gain = np.linalg.solve(curvature, weights[..., None])[..., 0]
        error = rng.normal(0, ROTATION_SD) - np.sum(weights * white)
        white += gain * error / (np.sum(weights * gain) + ROTATION_SD**2)
    return white.T * hyper.harmonic_sd, log_occam


def _autoregressions(
    chain: RingChain,
    hyper: RingHyperparameters,
    harmonics: Floats,
    roots: Floats,
    moments: Floats,
    rng: Generator,
) -> tuple[Floats, Floats, float]:
    """Each root given the other, with the N(0, 1) intercepts integrated out, and then those."""
    mean = (chain.basis @ harmonics)[chain.visited].transpose(2, 1, 0)  # (axis, emission, lag)
    ring = moments[:-2].transpose(1, 0, 2, 3)
    cross = mean.transpose(0, 2, 1) @ (ring[..., 0, 1:] - mean * ring[..., 0, :1] / 2)
    deviations = ring[..., 1:, 1:].sum(axis=1) - cross - cross.transpose(0, 2, 1)
    total, sums = moments[-2:, :, 0, :1] + 1, moments[-2:, :, 0, 1:]
    between = moments[-2:, :, 1:, 1:] - sums[..., None] * (sums / total)[..., None, :]
    scatter, roots, log_occam = np.concatenate([deviations[None], between]), roots.copy(), 0.0
    for own, bounds in enumerate(hyper.roots):
        other = roots[1 - own]
        product = (
            scatter[..., 0, 1]
            - other * (scatter[..., 0, 2] + scatter[..., 1, 1])
            + other**2 * scatter[..., 1, 2]
        )
        square = scatter[..., 1, 1] - 2 * other * scatter[..., 1, 2] + other**2 * scatter[..., 2, 2]
        roots[own], uniform_occam = _uniform(product, square, bounds[0], bounds[1], rng)
        log_occam += uniform_occam
    first, second = roots[:, 1:]
    intercept = sums[..., 0] - (first + second) * sums[..., 1] + first * second * sums[..., 2]
    intercept /= total[..., 0]
    log_occam -= 0.5 * float(np.sum(intercept**2 + np.log(total[..., 0])))
    return rng.normal(intercept, total[..., 0] ** -0.5) if rng else intercept, roots, log_occam


def _binomial(counts: Floats, low: float, high: float, rng: Generator) -> tuple[float, float]:
    """A probability with a uniform prior, given these successes and failures."""
    mode = float(np.clip((counts[0] + 1e-9) / (counts.sum() + 2e-9), low + _INSIDE, high - _INSIDE))
    grid = low + (high - low) * (np.arange(200) + 0.5) / 200
    ratios = np.exp(np.log([grid / mode, (1 - grid) / (1 - mode)]).T @ counts)
    quantile = partial(special.betaincinv, *counts + 1)
    value = (
        _truncated(mode, special.betainc(*counts + 1, [low, high]), quantile, rng) if rng else mode
    )
    return float(value), float(np.log(max(ratios.mean(), 1 / 200)))


def _uniform(
    product: Floats, square: Floats, low: Any, high: Any, rng: Generator
) -> tuple[Floats, float]:
    """An x with a uniform prior and Q = product x - square x^2 / 2."""
    square = np.maximum(square, 1e-9)
    centre, root = product / square, np.sqrt(square)
    value = np.clip(centre, low + _INSIDE, high - _INSIDE)
    mass = special.ndtr((high - value) * root) - special.ndtr((low - value) * root)
    if rng:
        root *= np.where(centre < low, -1, 1)  # the lower tail keeps its digits
        ends = special.ndtr([(low - centre) * root, (high - centre) * root])
        value = _truncated(value, ends, lambda p: centre + special.ndtri(p) / root, rng)
    return value, float(np.log(mass * np.sqrt(2 * np.pi / square) / (high - low)).sum())


def _gamma(
    shape: float, rate: Any, count: Any, squares: Floats, least: Any, rng: Generator
) -> tuple[Floats, float]:
    """A precision of at least `least`, with Q = (count log x - squares x) / 2."""
    new_shape, new_rate = shape + count / 2, rate + squares / 2
    mode = (new_shape - 1) / new_rate
    integral = shape * np.log(rate) - special.gammaln(shape) + special.gammaln(new_shape)
    integral = integral - new_shape * np.log(new_rate)
    value = np.maximum(mode, least)
    if rng:
        ends = np.array([0 * mode, special.gammaincc(new_shape, least * new_rate)])
        value = _truncated(
            value, ends, lambda p: special.gammainccinv(new_shape, p) / new_rate, rng
        )
    return value, float(np.sum(integral - (count * np.log(mode) - squares * mode) / 2))


def _dirichlet(concentration: Floats, counts: Floats, rng: Generator) -> tuple[Floats, float]:
    """Probabilities with Q = counts @ log x."""
    new = concentration + counts
    mode = (new - 1) / (new - 1).sum()
    integral = np.sum(special.gammaln(new) - special.gammaln(concentration))
    integral += special.gammaln(concentration.sum()) - special.gammaln(new.sum())
    return rng.dirichlet(new) if rng else mode, float(integral - counts @ np.log(mode))


def _truncated(
    mode: Any, ends: Floats, quantile: Callable[[Floats], Floats], rng: np.random.Generator
) -> Floats:
    """A draw between two cumulative probabilities. If they coincide, it is the mode."""
    probability = ends[0] + (ends[1] - ends[0]) * rng.random(np.shape(mode))
    return np.where(abs(ends[1] - ends[0]) > 1e-12 * ends.max(axis=0), quantile(probability), mode)
