"""Laplace's method: the Gaussian at the mode of a log density, and the evidence that it implies.

This module works on arrays. `Problem.laplace` applies it to a model's unconstrained density.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from bayesmotion.arrays import Floats
from bayesmotion.inference.curvature import Curvature, dense_curvature

type LogDensity = Callable[[Floats], tuple[float, Floats]]  # gives the value and its gradient

_AT_MODE = 1e-2  # the distance left to the mode, in posterior SDs, below which it counts as found
_ROUNDS = 4  # of optimising and taking the Hessian again
_ITERATIONS = 500
_EQUAL_WEIGHTS = 1e-2  # log weights within this range of each other have no tail to fit
_MIN_DRAWS_FOR_TAIL = 100  # fewer draws leave too few weights in the tail for a Pareto fit


def laplace_log_evidence(peak: float, log_determinant: float, size: int) -> float:
    """`log p(y, u) + size/2 log(2 pi) - 1/2 log det(-H)`, where `peak` is the first term."""
    return peak + (size * math.log(math.tau) - log_determinant) / 2


@dataclass(frozen=True)
class LaplaceApproximation:
    """The Gaussian that has the mode and the Hessian of a log density."""

    mode: Floats
    peak: float  # the log density at the mode
    curvature: Curvature
    converged: bool  # False if the optimiser stopped short of the mode

    @property
    def log_evidence(self) -> float:
        """The log integral of the density, if it were this Gaussian."""
        return laplace_log_evidence(self.peak, self.curvature.log_determinant, len(self.mode))

    def draws(self, white: Floats) -> Floats:
        """Turn standard normal values `(draw, size)` into draws from this Gaussian."""
        return self.mode + self.curvature.colour(white)

    def log_weights(self, white: Floats, log_densities: Floats) -> Floats:
        """The log importance weights of `draws(white)`, given the true log density at each."""
        return log_importance_weights(white, log_densities - self.curvature.log_determinant / 2)


def laplace_approximation(
    density: LogDensity,
    start: Floats,
    curvature_at: Callable[[Floats], Curvature] | None = None,
) -> LaplaceApproximation | None:
    """The Gaussian at the mode nearest to `start`, or None if the Hessian there is indefinite.

    `density` must be unconstrained, and include any Jacobian. `curvature_at` factorises its
    negative Hessian, which by default comes from central differences of the gradient. Each
    factorisation also preconditions the next round of optimisation.
    """
    vector = start
    for finished_rounds in range(_ROUNDS + 1):
        curvature = None
        with suppress(np.linalg.LinAlgError):
            curvature = curvature_at(vector) if curvature_at else dense_curvature(density, vector)
            peak, gradient = density(vector)
            if finished_rounds and np.linalg.norm(curvature.whiten_gradient(gradient)) < _AT_MODE:
                return LaplaceApproximation(vector, peak, curvature, converged=True)
        if finished_rounds < _ROUNDS:
            vector = nearest_mode(density, vector, curvature)
    if curvature is None:
        return None
    return LaplaceApproximation(vector, density(vector)[0], curvature, converged=False)


def nearest_mode(density: LogDensity, start: Floats, curvature: Curvature | None) -> Floats:
    """Maximise `density` from `start` by L-BFGS, in steps that `curvature` whitens."""

    def moved(step: Floats) -> Floats:
        return start + (curvature.colour(step) if curvature else step)

    def objective(step: Floats) -> tuple[float, Floats]:
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            value, gradient = density(moved(step))
            if np.isfinite(value) and np.isfinite(gradient).all():
                return -value, -(curvature.whiten_gradient(gradient) if curvature else gradient)
        # The line search shortens its step after a large finite value, but stops at infinity.
        return 1e10 - at_start, np.zeros_like(step)

    at_start = density(start)[0]
    options = {"maxiter": _ITERATIONS, "ftol": 1e-15, "gtol": 1e-5, "maxcor": 30}
    return moved(
        minimize(objective, np.zeros_like(start), jac=True, method="L-BFGS-B", options=options).x
    )


def log_importance_weights(white: Floats, log_densities: Floats) -> Floats:
    """The log weights of standard normal `(draw, size)` values, given a density's log at each."""
    proposal = -(np.vecdot(white, white) + white.shape[1] * math.log(math.tau)) / 2
    return np.nan_to_num(log_densities - proposal, nan=-np.inf)


def importance_statistics(log_weights: Floats) -> dict[str, float]:
    """The evidence that importance weights estimate, their effective number and their Pareto k."""
    from arviz_stats.base import array_stats

    relative = np.maximum(log_weights - log_weights.max(), math.log(np.finfo(float).tiny))
    if np.ptp(relative) < _EQUAL_WEIGHTS:
        pareto_k = 0.0
    elif len(relative) < _MIN_DRAWS_FOR_TAIL:
        pareto_k = np.nan
    else:
        with np.errstate(all="ignore"):
            pareto_k = float(array_stats.psislw(-relative)[1])  # psislw negates its argument
    return {
        "lap_importance": float(logsumexp(log_weights) - math.log(len(log_weights))),
        "importance_ess": float(np.exp(2 * logsumexp(relative) - logsumexp(2 * relative))),
        "pareto_k": pareto_k,
    }
