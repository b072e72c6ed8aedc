"""The posterior of the variances at many points at once, with the effects integrated out.

Newton's method finds its mode. A random term's variance is far from log-normal when the levels are
few or hardly differ, so each is then integrated by quadrature, with the others at the mode.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import digamma, softmax

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.curves import kernels
from bayesmotion.curves.outcomes import Outcome
from bayesmotion.curves.strata import dof_of_log_variance, is_weak

_STEP = 0.02  # of finite differences in a log variance
_TOLERANCE = 1e-4  # nats that Newton's next step would gain
_MAX_ITERATIONS, _MAX_HALVINGS = 40, 5
_LONGEST_MOVE = 2.0  # in a log variance, in one iteration
_LEAST_CURVATURE = 0.05  # in a log variance
_LEAST_HELD = 0.01  # by a random term, of the mean square in which it shows most
_NODES = np.linspace(-3.3, 2.4, 16)  # of the trapezoid rule; their sinh is in Laplace's SDs


@dataclass(frozen=True)
class VariancePosterior:
    """Of `(point, source)` log variances."""

    outcome: Outcome
    grams: Floats
    counts: Floats
    prior_dof: Floats  # (point, stratum)
    prior_centre: Floats  # (point, stratum)

    def evaluate(self, log_v: Floats, points: Integers | None = None) -> tuple[Floats, Floats]:
        """The log density up to a constant, and the corners that hold the fixed effects."""
        points, priors = np.arange(len(log_v)) if points is None else points, self.outcome.priors
        data = self.outcome.equations, float(priors.effect_sd) ** 2, self.grams, self.counts
        values, corners = kernels.marginal_likelihoods(*data, points, np.ascontiguousarray(log_v))
        squares = self.mean_squares(log_v)
        logs = np.log(squares)
        pooling = -self.prior_dof[points] / 2 * (logs + self.prior_centre[points] / squares)
        return values + (pooling + self.outcome.share_power * (log_v - logs)).sum(axis=1), corners

    def mean_squares(self, log_v: Floats) -> Floats:
        """Those that the variances imply in each stratum."""
        return np.exp(log_v) @ self.outcome.strata.expectation.T

    def effects(self, log_v: Floats) -> tuple[Floats, Floats]:
        """The fixed effects' mean and a square root of their covariance, given the variances."""
        corners = self.evaluate(log_v)[1]
        identity = np.exp(log_v[:, -1, None, None] / 2) * np.eye(corners.shape[2])
        return _means(corners), kernels.solve_corners(corners, identity)

    def maximise(self, start: Floats) -> tuple[Floats, Floats, Flags]:
        """The mode, the inverse of the curvature there, and where the search did not end."""
        mode, spread = start.copy(), np.zeros((*start.shape, start.shape[1]))
        active, peaks = np.arange(len(start)), self.evaluate(start)[0]
        for _ in range(_MAX_ITERATIONS):
            slope, spread[active] = self._slope_and_spread(mode[active], active, peaks[active])
            move = np.matvec(spread[active], slope)
            going = np.vecdot(move, slope) / 2 > _TOLERANCE
            active, move = active[going], move[going]
            move /= np.maximum(np.abs(move).max(axis=1, keepdims=True) / _LONGEST_MOVE, 1)
            waiting = np.arange(len(active))
            for halvings in range(_MAX_HALVINGS):
                points = active[waiting]
                tried = mode[points] + move[waiting] / 2**halvings
                values = self.evaluate(tried, points)[0]
                better = values > peaks[points]
                mode[points[better]], peaks[points[better]] = tried[better], values[better]
                if not len(waiting := waiting[~better]):
                    break
            # Where no move gains, the mode is within the error of the finite differences.
            if not len(active := np.delete(active, waiting)):
                break
        return mode, spread, np.isin(np.arange(len(start)), active)

    def _slope_and_spread(
        self, log_v: Floats, points: Integers, peak: Floats
    ) -> tuple[Floats, Floats]:
        steps = _STEP * np.eye(log_v.shape[1])
        ahead, behind = (
            np.array([self.evaluate(log_v + step, points)[0] for step in sign * steps]).T
            for sign in (1, -1)
        )
        curvature = (2 * peak[:, None] - ahead - behind)[:, None] * np.eye(len(steps))
        for r, s in combinations(range(len(steps)), 2):
            both = self.evaluate(log_v + steps[r] + steps[s], points)[0]
            curvature[:, r, s] = curvature[:, s, r] = ahead[:, r] + ahead[:, s] - both - peak
        eigenvalues, axes = np.linalg.eigh(np.nan_to_num(curvature / _STEP**2))
        spread = axes / np.maximum(np.abs(eigenvalues), _LEAST_CURVATURE)[:, None] @ axes.mT
        return (ahead - behind) / (2 * _STEP), spread

    def integrate(self, mode: Floats, spread: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Match each mean square with a scaled inverse chi-square, by the moments of its log.

        Returns the log variances at those scales, the degrees of freedom, the fixed effects' mean,
        and the covariance that the variances' uncertainty gives to that mean.
        """
        at_mode, expectation = _means(self.evaluate(mode)[1]), self.outcome.strata.expectation
        centre, dof, mean = mode.copy(), 2 / np.einsum("mrr->mr", spread), at_mode.copy()
        scatter = np.zeros((*mean.shape, mean.shape[1]))
        for r in range(mode.shape[1] - 1):
            nodes = np.repeat(mode[None], len(_NODES), axis=0)
            nodes[..., r] += np.outer(np.sinh(_NODES), np.sqrt(spread[:, r, r])).clip(-60, 20)
            values, corners = zip(*map(self.evaluate, nodes), strict=True)
            weights = softmax(
                np.nan_to_num(values, nan=-1e300) + np.log(np.cosh(_NODES))[:, None], axis=0
            )

            shifts = np.nan_to_num([_means(own) - at_mode for own in corners])
            shift = np.einsum("nm,nma->ma", weights, shifts)
            mean += shift
            scatter += np.einsum("nm,nma,nmb->mab", weights, shifts - shift, shifts - shift)

            logs = np.log(self.mean_squares(nodes)[..., r])
            average = (weights * logs).sum(axis=0)
            dof[:, r] = dof_of_log_variance((weights * (logs - average) ** 2).sum(axis=0))
            scale = np.exp(average + digamma(dof[:, r] / 2)) / (dof[:, r] / 2)
            lower = np.exp(mode[:, r + 1 :]) @ expectation[r, r + 1 :]
            squares = np.c_[self.mean_squares(mode)[:, :r], scale]
            least = _LEAST_HELD / (expectation[: r + 1, r] / squares).max(axis=1)
            centre[:, r] = np.log(np.maximum((scale - lower) / expectation[r, r], least))
            if not is_weak(expectation)[r]:  # the part that the residual holds is uncertain too
                held = np.minimum(np.exp(mode[:, -1]) / scale, 1)
                dof[:, r] = 1 / (1 / dof[:, r] + held**2 / dof[:, -1])
        return centre, dof, mean, scatter


def variance_posterior(outcome: Outcome, points: Integers) -> VariancePosterior:
    """At these of the outcome's points."""
    y, weights, *prior = (values[points] for values in outcome.by_point)
    return VariancePosterior(
        outcome, *kernels.cross_products(outcome.equations, y, weights), *prior
    )


def _means(corners: Floats) -> Floats:
    return kernels.solve_corners(corners, np.ascontiguousarray(corners[:, -1, :, None]))[..., 0]
