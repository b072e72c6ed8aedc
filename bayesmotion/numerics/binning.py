"""Bayesian binning as a function of its hyperparameters: density, gradient and mode.

The hyperparameters are one vector of logarithms: the odds of a boundary per unit of time, the
signal-to-noise ratio, the decay of coefficients with their degree, the asymmetry of moves,
and each channel's noise scale.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize import brentq, minimize

from bayesmotion.numerics.compiled import Floats, Integers
from bayesmotion.numerics.parallel import map_threads
from bayesmotion.numerics.segment_moments import (
    Expectations,
    Weighted,
    expectations,
    legendre_basis,
)
from bayesmotion.numerics.segment_prior import bernoulli_normaliser
from bayesmotion.numerics.segment_scores import SegmentPrior, Stream
from bayesmotion.numerics.segmentations import Segmentations
from bayesmotion.numerics.sum_product import ROUNDING, under_bernoulli, under_count_prior

ODDS, SIGNAL, DECAY, ASYMMETRY = range(4)
SHAPE, NOISE = slice(1, 4), slice(4, None)
MAX_ORDER = 7
NEGLIGIBLE = 1e-11  # segments less probable than this are left out of expectations
SYMMETRIC = 0.1  # an asymmetry below this takes clean, stereotyped moves; recordings have about 1
_SEARCH_TOLERANCE = 1e-6  # the same, where only the best segmentation and the count are wanted
_LEAST_SIGNAL = 2.0  # or segments too alike to tell apart would be as many as the prior likes
_LEAST_ASYMMETRY = 0.03  # a symmetric move looks this lopsided when its ends are a frame or two off
_SETTLED = 1.0  # nats of gain below which the search for a start ends
_AT_MODE = 3e-3  # the distance left to the mode, in posterior SDs
_FARTHEST = 10.0  # that a logarithm may move from where the search left it, so that none overflows
_MAX_ROUNDS, _INNER_STEPS, _NEWTON_STEPS = 10, 4, 50


@dataclass(frozen=True)
class BinningPriors:
    """Priors of Bayesian binning. Each pair is a log-normal's median and the SD of its logarithm.

    Channels are standardised, and time is in frames (at the commonest rate). An SD of 2 spans
    a factor of fifty either way, so that the data decide.

    Parameters
    ----------
    boundary_odds
        That a segment starts at a frame.
    signal_to_noise
        The SD of a segment's mean pose, in noise SDs.
    decay
        How many times smaller each degree's coefficient is than the last. Smooth moves have 2 to 3,
        and a narrow prior keeps a high order from mimicking a low one.
    asymmetry
        A factor on the even degrees between the first and the last. A move with a symmetric speed
        profile has none of them, and learning that sharpens its boundaries.
    noise
        The scale of each channel's noise, around which segments' own noise SDs vary.
    noise_freedom
        Degrees of freedom of a variance's prior. Four is the fewest whole number with a mean and
        room to spare, so quiet and vigorous segments can differ widely.
    noise_floor
        Added in quadrature to `noise`, so that flat and noiseless data have finite evidence.
    """

    boundary_odds: tuple[float, float] = (0.01, 2.0)
    signal_to_noise: tuple[float, float] = (20.0, 2.0)
    decay: tuple[float, float] = (2.5, 0.3)
    asymmetry: tuple[float, float] = (0.5, 1.0)
    noise: tuple[float, float] = (0.05, 2.0)
    noise_freedom: float = 4.0
    noise_floor: float = 1e-3

    def __post_init__(self) -> None:
        for name in ("boundary_odds", "signal_to_noise", "decay", "asymmetry", "noise"):
            pair = np.asarray(getattr(self, name), dtype=float)
            if pair.shape != (2,) or not (np.isfinite(pair) & (pair > 0)).all():
                raise ValueError(f"{name} must be a positive (median, SD of the log), not {pair}")
        if not (self.noise_freedom > 2 and self.noise_floor >= 0):
            raise ValueError("noise_freedom must be above 2, and noise_floor 0 or more")

    def normal(self, n_channels: int) -> tuple[Floats, Floats]:
        """The mean and SD of the vector of logarithms."""
        pairs = [self.boundary_odds, self.signal_to_noise, self.decay, self.asymmetry]
        median, sd = np.transpose(pairs + [self.noise] * n_channels)
        return np.log(median), sd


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


@dataclass(frozen=True)
class Binning:
    """One order and covariance form on some streams."""

    streams: Sequence[Stream]
    order: int
    full: bool
    priors: BinningPriors = field(default_factory=BinningPriors)
    count_weights: Floats | None = None  # of 1, 2, ... segments, in place of the odds
    prune: bool = True

    def _gains(self, theta: Floats) -> tuple[Floats, Floats]:
        """Each coefficient's variance over the noise's, and its log SD's Jacobian in `SHAPE`."""
        degree = np.arange(self.order + 1)
        is_inner_even = (degree % 2 == 0) & (degree > 0) & (degree < self.order)
        asymmetry = math.exp(2 * theta[ASYMMETRY])
        floored = asymmetry + _LEAST_ASYMMETRY**2
        signal = math.exp(2 * theta[SIGNAL])
        pose = signal + _LEAST_SIGNAL**2
        gain = pose * np.exp(-2 * degree * theta[DECAY]) * floored**is_inner_even
        slopes = np.full(len(degree), signal / pose), -degree, is_inner_even * asymmetry / floored
        return gain, np.array(slopes)

    def segment_prior(self, theta: Floats) -> SegmentPrior:
        """The prior of one segment."""
        variance = np.exp(2 * theta[NOISE]) + self.priors.noise_floor**2
        freedom = float(self.priors.noise_freedom)
        return SegmentPrior(self._gains(theta)[0], freedom * variance, freedom, self.full)

    def posteriors(
        self,
        theta: Floats,
        tolerance: float = ROUNDING,
        advance: Callable[[float], None] = lambda n_frames: None,
    ) -> list[Segmentations]:
        """Each stream's posterior over segmentations, with its evidence."""
        prior = self.segment_prior(theta)

        def posterior(stream: Stream) -> Segmentations:
            if self.count_weights is not None:
                return under_count_prior(stream, prior, self.count_weights, tolerance=tolerance)
            log_odds = float(theta[ODDS]) + math.log(stream.spacing)
            return under_bernoulli(
                stream, prior, log_odds, prune=self.prune, tolerance=tolerance, advance=advance
            )

        return map_threads(posterior, self.streams)

    def log_prior(self, theta: Floats) -> tuple[float, Floats]:
        """The hyperparameters' log density and its gradient."""
        mean, sd = self.priors.normal(len(theta[NOISE]))
        z, used = (theta - mean) / sd, slice(self.count_weights is not None, None)
        return float(-np.sum((z**2 / 2 + np.log(sd * math.sqrt(math.tau)))[used])), -z / sd

    def log_likelihood(self, theta: Floats) -> tuple[Floats, Floats]:
        """Each stream's evidence, and its gradient: the expected gradient of the log prior."""
        posteriors, gradients = self.posteriors(theta, NEGLIGIBLE), []
        for stream, posterior in zip(self.streams, posteriors, strict=True):
            expected = expectations(stream, self.segment_prior(theta), weighted(posterior))
            gradients.append(self._derivatives(theta, expected)[0])
            if self.count_weights is None:
                gradients[-1][ODDS] = posterior.probability.sum() - _count(stream, theta[ODDS])
        return np.array([posterior.log_evidence for posterior in posteriors]), np.array(gradients)

    def _derivatives(self, theta: Floats, expected: Expectations) -> tuple[Floats, Floats]:
        """The gradient of the expected log prior of the segments, and a positive curvature."""
        prior, gradient = self.segment_prior(theta), np.zeros(len(theta))
        curvature = np.zeros((len(theta), len(theta)))
        design, energy = self._gains(theta)[1], expected.energy / prior.gain
        gradient[SHAPE] = design @ (energy - expected.n_coefficients)
        curvature[SHAPE, SHAPE] = design * (expected.n_coefficients + energy) @ design.T
        above_floor = prior.freedom * np.exp(2 * theta[NOISE]) / prior.scatter
        spent = prior.scatter * expected.precision
        gradient[NOISE] = above_floor * (expected.n_noises - spent)
        curvature[NOISE, NOISE] = np.diag(above_floor * (expected.n_noises + spent))
        return gradient, curvature

    def _maximise(self, theta: Floats, segments: list[Weighted]) -> tuple[Floats, Floats]:
        """An EM step for all but the odds. Also gives the curvature."""
        prior = self.segment_prior(theta)
        parts = [expectations(s, prior, w) for s, w in zip(self.streams, segments, strict=True)]
        expected = Expectations._make(map(sum, zip(*parts, strict=True)))
        prior_curvature = np.diag(self.priors.normal(len(theta[NOISE]))[1] ** -2)
        for _ in range(_NEWTON_STEPS):
            gradient, curvature = self._derivatives(theta, expected)
            step = np.linalg.solve(curvature + prior_curvature, gradient + self.log_prior(theta)[1])
            step[ODDS] = 0.0
            theta = theta + step / max(1.0, np.abs(step).max())
            if np.abs(step).max() < 1e-5:
                break
        return theta, curvature + prior_curvature

    def _best_odds(self, posteriors: list[Segmentations]) -> float:
        """An EM step for the odds: the prior's mean count meets the posterior's."""
        mean, sd = math.log(self.priors.boundary_odds[0]), self.priors.boundary_odds[1]
        if self.count_weights is not None:
            return mean
        count = sum(posterior.probability.sum() for posterior in posteriors)

        def slope(odds: float) -> float:
            return count - sum(_count(s, odds) for s in self.streams) - (odds - mean) / sd**2

        reach = 1.0
        while slope(mean - reach) * slope(mean + reach) > 0:
            reach *= 4
        return float(brentq(slope, mean - reach, mean + reach, xtol=1e-6))

    def start(self) -> Floats:
        """Hyperparameters from differences of the data: rough, but in the right decade."""
        theta = self.priors.normal(self.streams[0].values.shape[1])[0]
        steps = np.concatenate([np.diff(s.values, 2, axis=0) for s in self.streams])
        for channel, column in enumerate(np.abs(steps.T)):
            if len(observed := column[~np.isnan(column)]):
                noise = np.median(observed) / (0.6745 * math.sqrt(6))  # of white noise
                theta[NOISE][channel] = math.log(max(noise, self.priors.noise_floor, 1e-8))
        theta[SIGNAL] = -np.median(theta[NOISE])
        return theta

    def search(self, theta: Floats) -> Estimate:
        """Get near the mode in a few passes, by fitting the best segmentation between them."""
        best = None
        for n_passes in range(1, _MAX_ROUNDS + 1):
            posteriors = self.posteriors(theta, _SEARCH_TOLERANCE)
            density = self._log_density(theta, posteriors)
            segments = [Weighted.of(posterior.best()) for posterior in posteriors]
            moved, curvature = self._maximise(theta, segments)
            gain = density - best.log_density if best else np.inf
            if gain > 0 or best is None:
                # The information in a count of boundaries is about the count.
                curvature[ODDS, ODDS] += sum(len(part.start) - 1 for part in segments)
                best = self._estimate(theta, posteriors, curvature, n_passes)
            if not gain > _SETTLED:
                break
            for _ in range(_INNER_STEPS):
                theta, moved = moved, self._maximise(moved, segments)[0]
                if np.abs(moved - theta).max() < 0.02:
                    break
            theta = np.append(self._best_odds(posteriors), moved[1:])
        assert best is not None
        return best

    def search_both(self, theta: Floats) -> Estimate:
        """Also search from symmetric moves, a narrow mode that noise hides from any other start."""
        found = self.search(theta)
        if self.order < 3 or found.theta[ASYMMETRY] < math.log(SYMMETRIC):
            return found
        symmetric = found.theta.copy()
        symmetric[[DECAY, ASYMMETRY]] = np.log([self.priors.decay[0], _LEAST_ASYMMETRY])
        return max(found, self.search(symmetric), key=lambda estimate: estimate.log_evidence)

    def polish(self, near: Estimate, max_iterations: int) -> Estimate:
        """The mode itself, by L-BFGS in units of the posterior SDs that EM's curvature implies."""
        colour = np.linalg.inv(np.linalg.cholesky(near.curvature)).T

        def objective(step: Floats) -> tuple[float, Floats]:
            theta = near.theta + colour @ step
            evidence, gradients = self.log_likelihood(theta)
            log_prior, gradient = self.log_prior(theta)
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
        estimate = self._estimate(theta, self.posteriors(theta), near.curvature, found.nit)
        return replace(estimate, converged=bool(converged))

    def _log_density(self, theta: Floats, posteriors: list[Segmentations]) -> float:
        return sum(posterior.log_evidence for posterior in posteriors) + self.log_prior(theta)[0]

    def _estimate(
        self, theta: Floats, posteriors: list[Segmentations], curvature: Floats, n_iterations: int
    ) -> Estimate:
        density = self._log_density(theta, posteriors)
        used = slice(self.count_weights is not None, None)
        volume = -np.linalg.slogdet(curvature[used, used] / math.tau)[1] / 2
        return Estimate(theta, density, density + volume, curvature, posteriors, n_iterations)


def _count(stream: Stream, log_odds: float) -> float:
    return bernoulli_normaliser(stream, float(log_odds) + math.log(stream.spacing))[1]


def weighted(posterior: Segmentations, tolerance: float = NEGLIGIBLE) -> Weighted:
    """The segments that matter to an expectation."""
    kept = posterior.probability > tolerance
    return Weighted(posterior.start[kept], posterior.stop[kept], posterior.probability[kept])


def compare(candidates: Sequence[Binning], start: Floats) -> list[Estimate]:
    """Search every candidate, each covariance form from its highest order down."""

    def chain(full: bool) -> dict[int, Estimate]:
        theta = start
        found: dict[int, Estimate] = {}
        for i in sorted(range(len(candidates)), key=lambda i: -candidates[i].order):
            if candidates[i].full == full:
                found[i] = (candidates[i].search if found else candidates[i].search_both)(theta)
                theta = found[i].theta
        return found

    diagonal, full = map_threads(chain, [False, True])
    return [(diagonal | full)[i] for i in range(len(candidates))]


def simulate(prior: SegmentPrior, edges: Integers, rng: np.random.Generator) -> Floats:
    """`(time, channel)` values from the prior of each segment, given the segmentation."""
    n_channels, values = len(prior.scatter), []
    freedom = prior.freedom + prior.full * np.arange(n_channels)[::-1]
    for n_frames in np.diff(edges):
        bartlett = np.diag(np.sqrt(rng.chisquare(freedom)))
        if prior.full:
            bartlett += np.tril(rng.standard_normal((n_channels, n_channels)), -1)
        root = np.linalg.inv(bartlett) * np.sqrt(prior.scatter)
        basis = np.linalg.qr(legendre_basis(n_frames, len(prior.gain) - 1))[0]
        basis = basis * np.sqrt(n_frames * prior.gain[:n_frames])
        signal = basis @ rng.standard_normal((basis.shape[1], n_channels))
        values.append((signal + rng.standard_normal((n_frames, n_channels))) @ root)
    return np.concatenate(values)
