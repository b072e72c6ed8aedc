"""Bayesian binning as a function of its hyperparameters: evidence, gradient and curvature."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bayesmotion.arrays import Flags, Floats
from bayesmotion.inference.threads import map_threads
from bayesmotion.segmentation.binning.kernels.moments import Expectations, Weighted, expectations
from bayesmotion.segmentation.binning.kernels.polynomials import SegmentPrior
from bayesmotion.segmentation.binning.kernels.segmentation_prior import bernoulli_normaliser
from bayesmotion.segmentation.binning.kernels.strokes import LOWEST_ORDER
from bayesmotion.segmentation.binning.kernels.sum_product import (
    ROUNDING,
    under_bernoulli,
    under_count_prior,
)
from bayesmotion.segmentation.binning.priors import (
    DAMPING,
    ODDS,
    SIGNAL,
    BinningPriors,
    StrokePriors,
)
from bayesmotion.segmentation.kernels.segmentations import Segmentations
from bayesmotion.segmentation.kernels.stream import Stream

NEGLIGIBLE = 1e-11  # segments less probable than this are left out of expectations


@dataclass(frozen=True)
class Binning:
    """One order and covariance form on some streams."""

    streams: Sequence[Stream]
    order: int
    full: bool
    priors: BinningPriors = field(default_factory=BinningPriors)
    count_weights: Floats | None = None  # of 1, 2, ... segments, in place of the odds
    prune: bool = True

    @property
    def strokes(self) -> bool:
        """Whether segments are moves from rest to rest, where the order allows."""
        return isinstance(self.priors, StrokePriors)

    @cached_property
    def noise(self) -> slice:
        """The hyperparameters that are the channels' noise scales."""
        return slice(len(self.priors.scalars), None)

    @property
    def free(self) -> slice:
        """The hyperparameters that it has: a prior on the count takes the place of the odds."""
        return slice(self.count_weights is not None, None)

    @cached_property
    def damped(self) -> Flags:
        """The degrees whose coefficients the asymmetry or the departure scales.

        Beside a stroke, these are all but the pose. Otherwise they are those that a symmetric
        speed profile lacks.
        """
        degree = np.arange(self.order + 1)
        if self.strokes:
            return (degree > 0) & (self.order >= LOWEST_ORDER)
        return (degree % 2 == 0) & (degree > 0) & (degree < self.order)

    @cached_property
    def _exponents(self) -> Floats:
        """`(scale, term + 2)` powers of the signal, decay, damping and bend in each term's SD.

        The stroke and its bend come last. The stroke's SD is that of an undamped straight line.
        """
        degree, damped = np.append(np.arange(self.order + 1), [1, 1]), np.pad(self.damped, (0, 2))
        bent = np.arange(len(degree)) == len(degree) - 1
        return np.array([np.ones(len(degree)), -degree, damped, bent][: self.noise.start - 1])

    def _gains(self, theta: Floats) -> tuple[Floats, Floats]:
        """Each coefficient's variance over the noise's, and each scale's share above its floor."""
        floors = np.zeros(self.noise.start)
        floors[SIGNAL], floors[DAMPING] = self.priors.signal_floor, self.priors.asymmetry_floor
        squares = np.exp(2 * theta[SIGNAL : self.noise.start])
        floored = squares + floors[SIGNAL:] ** 2
        return np.exp(np.log(floored) @ self._exponents), squares / floored

    def segment_prior(self, theta: Floats) -> SegmentPrior:
        """The prior of one segment."""
        variance = np.exp(2 * theta[self.noise]) + self.priors.noise_floor**2
        gain, freedom = self._gains(theta)[0], float(self.priors.noise_freedom)
        of_stroke = gain[-2:] * (self.strokes and self.order >= LOWEST_ORDER)
        return SegmentPrior(gain[:-2], freedom * variance, freedom, self.full, *of_stroke)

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
        mean, sd = self.priors.normal(len(theta[self.noise]))
        z = (theta - mean) / sd
        return float(-np.sum((z**2 / 2 + np.log(sd * math.sqrt(math.tau)))[self.free])), -z / sd

    def log_likelihood(self, theta: Floats) -> tuple[Floats, Floats]:
        """Each stream's evidence, and its gradient: the expected gradient of the log prior."""
        posteriors, gradients = self.posteriors(theta, NEGLIGIBLE), []
        for stream, posterior in zip(self.streams, posteriors, strict=True):
            expected = expectations(stream, self.segment_prior(theta), weighted(posterior))
            gradients.append(self.derivatives(theta, expected)[0])
            if self.count_weights is None:
                gradients[-1][ODDS] = posterior.probability.sum() - prior_count(stream, theta[ODDS])
        return np.array([posterior.log_evidence for posterior in posteriors]), np.array(gradients)

    def derivatives(self, theta: Floats, expected: Expectations) -> tuple[Floats, Floats]:
        """The gradient of the expected log prior of the segments, and a positive curvature."""
        gradient, curvature = np.zeros(len(theta)), np.zeros((len(theta), len(theta)))
        shape, noise = slice(SIGNAL, self.noise.start), self.noise
        gain, share = self._gains(theta)
        design = share[:, None] * self._exponents
        energy, free = expected.energy / gain, np.exp(2 * theta[self.noise])
        gradient[shape] = design @ (energy - expected.n_determined)
        curvature[shape, shape] = design * (expected.n_determined + energy) @ design.T
        # A scale that is pushed towards its floor is held there. Without this, steps overshoot.
        curvature[shape, shape] += np.diag(2 * (1 - share) * np.maximum(-gradient[shape], 0))
        variance = free + self.priors.noise_floor**2
        above_floor = free / variance
        spent = self.priors.noise_freedom * variance * expected.precision
        gradient[noise] = above_floor * (expected.n_noises - spent)
        curvature[noise, noise] = np.diag(above_floor * (expected.n_noises + spent))
        return gradient, curvature


def prior_count(stream: Stream, log_odds: float) -> float:
    """The prior's mean number of segments, at log odds per unit of time."""
    return bernoulli_normaliser(stream, float(log_odds) + math.log(stream.spacing))[1]


def weighted(posterior: Segmentations, tolerance: float = NEGLIGIBLE) -> Weighted:
    """The segments that matter to an expectation."""
    kept = posterior.probability > tolerance
    return Weighted(posterior.start[kept], posterior.stop[kept], posterior.probability[kept])
