"""The posterior mode of the cyclic HMM by EM, and the model's evidence."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, ndtr

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.segmentation.cycles import kernels
from bayesmotion.segmentation.cycles.chain import (
    ADVANCES,
    PACE,
    RingChain,
    RingParameters,
    fourier_basis,
    make_tables,
)
from bayesmotion.segmentation.cycles.features import UnbrokenStretch

_LEAST_ROOT = -0.5  # a negative root describes sensor noise on top of a slow movement
_INSIDE = 1e-4  # keeps a coefficient with a uniform prior off the ends of its range


class RingHyperparameters(NamedTuple):
    """The priors' parameters, for axes of given SDs."""

    harmonic_sd: Floats  # (term, axis)
    shape: float  # of every precision's gamma prior
    rate: Floats  # (regime, axis)
    advance: Floats  # Dirichlet concentrations
    roots: Floats  # (root, lower and upper, regime, 1): the ranges of uniform priors
    onset: tuple[float, float]
    stop: tuple[float, float]


def hyperparameters(chain: RingChain, spread: Floats) -> RingHyperparameters:
    """What `CyclePriors` means for this chain and these axes."""
    priors = chain.priors
    decay = np.maximum(chain.harmonic_numbers, 1.0) ** -priors.smoothness
    noise = np.outer([priors.cycle_noise, priors.still_noise, priors.free_noise], spread)
    rates = priors.noise_weight * (noise**2 + priors.resolution**2)
    pace = np.exp(-0.5 * (np.log(ADVANCES / PACE) / priors.pace_sd) ** 2) / ADVANCES
    momentum = [0.0 if chain.form == "rhythm" else 1.0, 0.0, 1.0]
    roots = np.array([[np.zeros(3), np.ones(3)], [np.full(3, _LEAST_ROOT), momentum]])
    return RingHyperparameters(
        priors.amplitude * np.outer(decay, spread),
        priors.noise_weight,
        rates,
        1.1 + priors.pace_weight * pace / pace.sum(),
        roots[..., None],
        (0.0, priors.most_onset),
        (priors.rest if chain.form == "repetitions" else 0.0, 1.0),
    )


class RingExpectations(NamedTuple):
    """The E step."""

    log_likelihood: float
    transitions: Floats  # (edge,)
    counts: Floats  # (emission,)
    moments: Floats  # (emission, axis, 4, 4)
    states: list[Floats]  # each stretch's (step, state) posterior


def expectations(tables: kernels.Tables, stretches: list[UnbrokenStretch]) -> RingExpectations:
    """Run the forward-backward algorithm over every stretch."""
    n_axes, n_emissions = tables.precision.shape
    transitions, counts = np.zeros(len(tables.source)), np.zeros(n_emissions)
    moments, log_likelihood, states = np.zeros((n_emissions, n_axes * 16)), 0.0, []
    for _, _, lagged, seen in stretches:
        filtered, factors = kernels.filter_states(tables, lagged, seen)
        kernels.add_expectations(
            tables, lagged, seen, filtered, factors, transitions, counts, moments
        )
        log_likelihood += float(np.log(factors).sum())
        states.append(filtered)
    return RingExpectations(
        log_likelihood, transitions, counts, moments.reshape(-1, n_axes, 4, 4), states
    )


def squared_innovations(tables: kernels.Tables, moments: Floats) -> Floats:
    """The weighted sums `(emission, axis)` of the squared innovation and squared resolution."""
    filters = tables.filters.transpose(2, 0, 1)
    squares = (filters[..., None, :] @ moments @ filters[..., None])[..., 0, 0]
    return squares + tables.resolution**2 * moments[..., 0, 0]


def likelihood_with_gradients(*arrays: Any) -> tuple[Floats, ...]:
    """The log-likelihood and its gradients in a chain's `terms`, which the E step gives.

    `arrays` are the five terms, the stretches' `lagged`, `seen` and bounds, and the `structure`.
    """
    tables, (lagged, seen, bounds) = make_tables(arrays[:5], arrays[8:]), arrays[5:8]
    stretches = [UnbrokenStretch(0, 0, lagged, seen).part(*ends) for ends in pairwise(bounds)]
    log_likelihood, transitions, counts, moments, _ = expectations(tables, stretches)
    precision, filters = tables.precision.T, tables.filters.transpose(2, 0, 1)
    slopes = precision[..., None] * (moments @ filters[..., None])[..., 0]
    gradients = (
        transitions / tables.probability,
        *(slopes[..., column] for column in (0, 2, 3)),
        (counts[:, None] / precision - squared_innovations(tables, moments)) / 2,
    )
    return np.array([log_likelihood]), *(gradient[None] for gradient in gradients)


@dataclass(frozen=True)
class RingFit:
    """A mode, with the E step there."""

    chain: RingChain
    parameters: RingParameters
    expected: RingExpectations
    log_evidence: float
    converged: bool

    @property
    def tables(self) -> kernels.Tables:
        """For the kernels."""
        return self.chain.tables(self.parameters)

    @property
    def mean_cycle(self) -> Floats:
        """`(phase, axis)`."""
        return self.chain.basis @ self.parameters.harmonics

    @property
    def moves(self) -> bool:
        """Whether the mean cycle is as large as its prior requires."""
        mean_square = np.sum(self.parameters.harmonics[1:] ** 2) / 2
        return bool(mean_square >= self.chain.priors.least_amplitude**2)

    @property
    def n_turns(self) -> float:
        """The expected number of times round the ring, with parts of a turn added up."""
        advances = self.chain.factor_counts(self.expected.transitions)[0]
        return float(advances @ ADVANCES) / self.chain.n_phases

    @property
    def period(self) -> float:
        """The mean steps to a turn, without holds."""
        return self.chain.n_phases / float(self.parameters.advance @ ADVANCES)


def starting_point(chain: RingChain, spread: Floats, cycle: Floats) -> RingParameters:
    """Parameters whose mean cycle follows `cycle` `(step, axis)`, with the rest from the priors."""
    hyper, n_axes = hyperparameters(chain, spread), len(spread)
    basis = fourier_basis((np.arange(len(cycle)) + 0.5) / len(cycle), chain.basis.shape[1] // 2)
    ridge = np.diag((chain.priors.cycle_noise / hyper.harmonic_sd[:, 0]) ** 2)
    return RingParameters(
        np.linalg.solve(basis.T @ basis + ridge, basis.T @ cycle),
        np.zeros((2, n_axes)),
        np.array([[0.5, 0.99, 0.7], [-0.01, -0.01, 0.2]])[:, :, None] * np.ones(n_axes),
        hyper.shape / hyper.rate,
        np.ones(chain.n_sectors),
        hyper.advance / hyper.advance.sum(),
        np.mean(hyper.onset),
        np.mean(hyper.stop),
    )


def maximise(
    chain: RingChain,
    stretches: list[UnbrokenStretch],
    spread: Floats,
    start: RingParameters,
    max_iterations: int,
    tolerance: float,
) -> RingFit:
    """Iterate until the log-likelihood changes by less than `tolerance` nats a step."""
    hyper, parameters, previous = hyperparameters(chain, spread), start, -np.inf
    n_steps = sum(len(stretch.seen) for stretch in stretches)
    for iteration in range(max_iterations + 1):
        stop_if_cancelled()
        expected = expectations(chain.tables(parameters), stretches)
        converged = abs(expected.log_likelihood - previous) < tolerance * n_steps
        updated, log_occam = _update(chain, hyper, parameters, expected)
        if converged or iteration == max_iterations:
            break
        parameters, previous = updated, expected.log_likelihood
    return RingFit(chain, parameters, expected, expected.log_likelihood + log_occam, converged)


def _update(
    chain: RingChain, hyper: RingHyperparameters, old: RingParameters, expected: RingExpectations
) -> tuple[RingParameters, float]:
    """The M step, one block of parameters after another, and the log of Occam's factor.

    That factor is the integral of exp(Q - Q at the mode) over the prior, where Q is the expected
    complete-data log-likelihood. It is taken block by block, in closed form.
    """
    tables = chain.tables(old)
    moments = expected.moments * tables.precision.T[..., None, None]
    harmonics, ring_occam = _update_mean_cycle(chain, hyper, old.roots[:, 0], moments[:-2])
    intercept, roots, roots_occam = _update_autoregressions(
        chain, hyper, harmonics, old.roots, moments
    )
    new = old._replace(harmonics=harmonics, intercept=intercept, roots=roots)

    squares = squared_innovations(chain.tables(new), expected.moments)
    counts, shape = expected.counts, hyper.shape
    precision, noise_occam = _gamma_mode(
        shape,
        hyper.rate,
        np.bincount(chain.regime, counts)[:, None],
        np.vstack([old.sector_precision[chain.sector] @ squares[:-2], squares[-2:]]),
    )
    precision[1] = np.maximum(precision[1], chain.priors.most_still_noise**-2)
    sector, sector_occam = _gamma_mode(
        shape,
        shape,
        precision.shape[1] * np.bincount(chain.sector, counts[:-2]),
        np.bincount(chain.sector, squares[:-2] @ precision[0]),
    )
    advances, onsets, stops = chain.factor_counts(expected.transitions)
    advance, pace_occam = _dirichlet_mode(hyper.advance, advances)
    onset, onset_occam = _binomial_mode(onsets, *hyper.onset)
    stop, stop_occam = _binomial_mode(stops, *hyper.stop)
    new = new._replace(
        precision=precision, sector_precision=sector, advance=advance, onset=onset, stop=stop
    )
    return (
        new,
        ring_occam
        + roots_occam
        + noise_occam
        + sector_occam
        + pace_occam
        + onset_occam
        + stop_occam,
    )


def _update_mean_cycle(
    chain: RingChain, hyper: RingHyperparameters, roots: Floats, moments: Floats
) -> tuple[Floats, float]:
    """A ridge regression for each axis. The ring's `moments` include the precisions."""
    lags = np.array([np.ones(roots.shape[1]), -roots.sum(axis=0), roots.prod(axis=0)]).T
    design = np.tensordot(lags, chain.basis[chain.visited], 1) * hyper.harmonic_sd.T[:, None]
    transposed = design.transpose(0, 2, 1)  # (axis, term, emission), in units of the prior SD
    curvature = transposed * moments[..., 0, 0].T[:, None] @ design + np.eye(design.shape[2])
    response = np.sum(moments[..., 0, 1:] * lags, axis=-1).T
    white = np.linalg.solve(curvature, transposed @ response[..., None])[..., 0]
    log_occam = -0.5 * (np.sum(white**2) + np.linalg.slogdet(curvature)[1].sum())
    return white.T * hyper.harmonic_sd, log_occam


def _update_autoregressions(
    chain: RingChain, hyper: RingHyperparameters, harmonics: Floats, roots: Floats, moments: Floats
) -> tuple[Floats, Floats, float]:
    """Each root given the other, with the intercepts, whose prior is N(0, 1), at their best."""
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
        roots[own], uniform_occam = _uniform_mode(product, square, *bounds)
        log_occam += uniform_occam
    first, second = roots[:, 1:]
    intercept = sums[..., 0] - (first + second) * sums[..., 1] + first * second * sums[..., 2]
    intercept /= total[..., 0]
    return intercept, roots, log_occam - 0.5 * float(np.sum(intercept**2 + np.log(total[..., 0])))


def _binomial_mode(counts: Floats, low: float, high: float) -> tuple[float, float]:
    """For a uniform probability with these successes and failures: the mode, and Occam's factor."""
    mode = float(np.clip((counts[0] + 1e-9) / (counts.sum() + 2e-9), low + _INSIDE, high - _INSIDE))
    grid = low + (high - low) * (np.arange(200) + 0.5) / 200
    ratios = np.exp(np.log([grid / mode, (1 - grid) / (1 - mode)]).T @ counts)
    return mode, float(np.log(max(ratios.mean(), 1 / 200)))


def _uniform_mode(product: Floats, square: Floats, low: float, high: float) -> tuple[Floats, float]:
    """For a uniform x with Q = product x - square x^2 / 2: the mode, and Occam's factor."""
    square = np.maximum(square, 1e-9)
    mode, root = np.clip(product / square, low + _INSIDE, high - _INSIDE), np.sqrt(square)
    mass = ndtr((high - mode) * root) - ndtr((low - mode) * root)
    return mode, float(np.log(mass * np.sqrt(2 * np.pi) / root / (high - low)).sum())


def _gamma_mode(
    shape: float, rate: Floats | float, count: Floats | float, squares: Floats
) -> tuple[Floats, float]:
    """For a precision with Q = (count log x - squares x) / 2: the mode, and Occam's factor."""
    new_shape, new_rate = shape + count / 2, rate + squares / 2
    mode = (new_shape - 1) / new_rate
    integral = shape * np.log(rate) - gammaln(shape) + gammaln(new_shape)
    integral = integral - new_shape * np.log(new_rate)
    return mode, float(np.sum(integral - (count * np.log(mode) - squares * mode) / 2))


def _dirichlet_mode(concentration: Floats, counts: Floats) -> tuple[Floats, float]:
    """For probabilities with Q = counts @ log x: the mode, and Occam's factor."""
    new = concentration + counts
    mode = (new - 1) / (new - 1).sum()
    integral = np.sum(gammaln(new) - gammaln(concentration))
    integral += gammaln(concentration.sum()) - gammaln(new.sum())
    return mode, float(integral - counts @ np.log(mode))
