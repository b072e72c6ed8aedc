"""The search for the mode of Bayesian binning's hyperparameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq, minimize

from bayesmotion.arrays import Floats
from bayesmotion.inference.laplace import laplace_log_evidence
from bayesmotion.inference.threads import map_threads
from bayesmotion.segmentation.binning.kernels.evidence import Binning, prior_count
from bayesmotion.segmentation.binning.kernels.moments import Expectations, Weighted, expectations
from bayesmotion.segmentation.binning.priors import DAMPING, DECAY, ODDS, SIGNAL
from bayesmotion.segmentation.kernels.segmentations import Segmentations

_SEARCH_TOLERANCE = 1e-6  # less probable segments matter to neither the best path nor the count
_SETTLED = 1.0  # nats of gain below which the search for a start ends
_AT_MODE = 3e-3  # the distance left to the mode, in posterior SDs
_FARTHEST = 10.0  # that a logarithm may move from where the search left it, so that none overflows
_SYMMETRIC = 0.1  # an asymmetry below this has already reached the mode of symmetric moves
_CATCHING_UP = 3  # passes in which to reach a rival; each gains far less than the one before
_MAX_ROUNDS, _INNER_STEPS, _NEWTON_STEPS = 10, 4, 50


@dataclass(frozen=True)
class Estimate:
    """Where a search for the hyperparameters ended."""

    theta: Floats
    log_density: float
    log_evidence: float  # with the hyperparameters integrated out, by a Gaussian
    curvature: Floats  # of that Gaussian
    posteriors: list[Segmentations]
    n_iterations: int
    converged: bool = False


def rough_start(binning: Binning) -> Floats:
    """Hyperparameters from differences of the data: rough, but in the right decade."""
    theta = binning.priors.normal(binning.streams[0].values.shape[1])[0]
    spaced = [stream.values[:: max(round(1 / stream.weight), 1)] for stream in binning.streams]
    steps = np.concatenate([np.diff(values, 2, axis=0) for values in spaced])
    for channel, column in enumerate(np.abs(steps.T)):
        if len(observed := column[~np.isnan(column)]):
            noise = np.median(observed) / (0.6745 * math.sqrt(6))  # of white noise
            theta[binning.noise][channel] = math.log(max(noise, binning.priors.noise_floor, 1e-8))
    theta[SIGNAL] = -np.median(theta[binning.noise])
    if binning.strokes:  # free polynomials that span several moves are a mode that is hard to leave
        theta[DAMPING] = math.log(binning.priors.asymmetry_floor / 3)
    return theta


def search(
    binning: Binning, theta: Floats, rival: float = -np.inf, settled: float = _SETTLED
) -> Estimate:
    """Get near the mode in a few passes, by fitting the best segmentation between them.

    It stops once a pass gains less than `settled` nats, or so little that a few more like it would
    not reach the log density `rival`.
    """
    best = None
    for n_passes in range(1, _MAX_ROUNDS + 1):
        posteriors = binning.posteriors(theta, _SEARCH_TOLERANCE)
        density = _log_density(binning, theta, posteriors)
        segments = [Weighted.of(posterior.best()) for posterior in posteriors]
        moved, curvature = _maximise(binning, theta, segments)
        gain = density - best.log_density if best else np.inf
        if gain > 0 or best is None:
            # The information in a count of boundaries is about the count.
            curvature[ODDS, ODDS] += sum(len(part.start) - 1 for part in segments)
            best = _estimate(binning, theta, posteriors, curvature, n_passes)
        if not gain > max(settled, (rival - density) / _CATCHING_UP):
            break
        for _ in range(_INNER_STEPS):
            theta, moved = moved, _maximise(binning, moved, segments)[0]
            if np.abs(moved - theta).max() < 0.02:
                break
        theta = np.append(_best_odds(binning, posteriors), moved[1:])
    assert best is not None
    return best


def search_from_symmetric(binning: Binning, theta: Floats) -> Estimate:
    """Also search from symmetric moves, a narrow mode that noise hides from any other start."""
    found = search(binning, theta)
    if not binning.damped.any() or found.theta[DAMPING] < math.log(_SYMMETRIC):
        return found
    symmetric = found.theta.copy()
    symmetric[[DECAY, DAMPING]] = np.log([binning.priors.decay[0], binning.priors.asymmetry_floor])
    return max(found, search(binning, symmetric), key=lambda estimate: estimate.log_evidence)


def search_from_uncut(binning: Binning, estimate: Estimate) -> Estimate:
    """Also search from no boundary at all, which is a mode that other starts can miss."""
    if all(len(posterior.best()) == 2 for posterior in estimate.posteriors):
        return estimate
    whole = [replace(s, shortest=len(s)) if s.longest is None else s for s in binning.streams]
    uncut = search(binning, search(replace(binning, streams=whole), estimate.theta).theta)
    return max(estimate, uncut, key=lambda found: found.log_evidence)


def search_all(candidates: Sequence[Binning], start: Floats) -> list[Estimate]:
    """Search every candidate, each covariance form from its highest order down."""

    def chain(full: bool) -> dict[int, Estimate]:
        theta = start
        found: dict[int, Estimate] = {}
        for i in sorted(range(len(candidates)), key=lambda i: -candidates[i].order):
            if candidates[i].full == full:
                found[i] = (search if found else search_from_symmetric)(candidates[i], theta)
                theta = found[i].theta
        return found

    diagonal, full = map_threads(chain, [False, True])
    return [(diagonal | full)[i] for i in range(len(candidates))]


def most_evident(estimates: Sequence[Estimate]) -> int:
    """The position of the estimate with the highest evidence."""
    return int(np.argmax([estimate.log_evidence for estimate in estimates]))


def refine_mode(binning: Binning, near: Estimate, max_iterations: int) -> Estimate:
    """The mode itself, by L-BFGS in units of the posterior SDs that EM's curvature implies."""
    colour = np.linalg.inv(np.linalg.cholesky(near.curvature)).T

    def objective(step: Floats) -> tuple[float, Floats]:
        theta = near.theta + colour @ step
        evidence, gradients = binning.log_likelihood(theta)
        log_prior, gradient = binning.log_prior(theta)
        return -evidence.sum() - log_prior, -(gradients.sum(axis=0) + gradient) @ colour

    found = minimize(
        objective,
        np.zeros(len(colour)),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-limit, limit) for limit in _FARTHEST / np.abs(colour).max(axis=0)],
        options={"maxiter": max_iterations, "gtol": _AT_MODE, "ftol": 0.0},
    )
    theta, converged = near.theta + colour @ found.x, np.abs(found.jac).max() < 10 * _AT_MODE
    estimate = _estimate(binning, theta, binning.posteriors(theta), near.curvature, found.nit)
    return replace(estimate, converged=bool(converged))


def _maximise(binning: Binning, theta: Floats, segments: list[Weighted]) -> tuple[Floats, Floats]:
    """An EM step for all but the odds. Also gives the curvature."""
    prior = binning.segment_prior(theta)
    parts = [expectations(s, prior, w) for s, w in zip(binning.streams, segments, strict=True)]
    expected = Expectations._make(map(sum, zip(*parts, strict=True)))
    mean, sd = binning.priors.normal(len(theta[binning.noise]))
    prior_curvature = np.diag(sd**-2)
    for _ in range(_NEWTON_STEPS):
        gradient, curvature = binning.derivatives(theta, expected)
        step = np.linalg.solve(curvature + prior_curvature, gradient - (theta - mean) / sd**2)
        step[ODDS] = 0.0
        theta = theta + step / max(1.0, np.abs(step).max())
        if np.abs(step).max() < 5e-3:
            break
    return theta, curvature + prior_curvature


def _best_odds(binning: Binning, posteriors: list[Segmentations]) -> float:
    """An EM step for the odds: the prior's mean count meets the posterior's."""
    mean, sd = math.log(binning.priors.boundary_odds[0]), binning.priors.boundary_odds[1]
    if binning.count_weights is not None:
        return mean
    count = sum(posterior.probability.sum() for posterior in posteriors)

    def slope(odds: float) -> float:
        return count - sum(prior_count(s, odds) for s in binning.streams) - (odds - mean) / sd**2

    reach = 1.0
    while slope(mean - reach) * slope(mean + reach) > 0:
        reach *= 4
    return float(brentq(slope, mean - reach, mean + reach, xtol=1e-3))


def _log_density(binning: Binning, theta: Floats, posteriors: list[Segmentations]) -> float:
    return sum(posterior.log_evidence for posterior in posteriors) + binning.log_prior(theta)[0]


def _estimate(
    binning: Binning,
    theta: Floats,
    posteriors: list[Segmentations],
    curvature: Floats,
    n_iterations: int,
) -> Estimate:
    density = _log_density(binning, theta, posteriors)
    free = curvature[binning.free, binning.free]
    evidence = laplace_log_evidence(density, np.linalg.slogdet(free)[1], len(free))
    return Estimate(theta, density, evidence, curvature, posteriors, n_iterations)
