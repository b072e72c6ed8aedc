"""The Laplace approximation, in unconstrained space and with the Jacobian."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from bayesmotion.arrays import Floats
from bayesmotion.inference.curvature import Curvature
from bayesmotion.inference.problem import Inference, Mode, Problem, as_draws, each_draw
from bayesmotion.inference.supports import Coordinates, Point
from bayesmotion.inference.threads import map_threads

_AT_MODE = 1e-2  # the distance left to the mode, in posterior SDs, below which it counts as found
_ROUNDS = 4  # of optimising and taking the Hessian again
_ITERATIONS = 500
_MIN_DRAWS_FOR_TAIL = 100  # fewer leave too few weights in the tail for a Pareto fit


def laplace(
    problem: Problem, mode: Mode, shape: tuple[int, int], rng: np.random.Generator
) -> Inference:
    """Draws of shape `(chain, draw)` from the Gaussian at the mode, and the log evidence.

    `lap = log p(y, u) + dim/2 log(2 pi) - 1/2 log det(-H) + log_orbit` at the mode `u` of the
    unconstrained density. The importance weights of the draws say how good that Gaussian is.
    """
    coordinates = Coordinates(mode.point, problem.supports)
    vector, curvature, found = climb(problem, coordinates, coordinates.unconstrain(mode.point))
    if curvature is None:
        return mode_alone(mode, 'Use a smaller model, or method="nuts".')

    peak = problem.unconstrained_density(coordinates, vector)[0]
    volume = (coordinates.size * math.log(math.tau) - curvature.log_determinant) / 2
    volume += problem.log_orbit
    white = rng.standard_normal((math.prod(shape), coordinates.size))
    vectors = vector + curvature.colour(white)
    draws = coordinates.constrain(vectors.reshape(*shape, -1))
    densities, pointwise = densities_at(problem, draws)
    densities += [coordinates.log_jacobian(v) for v in vectors]
    log_weights = np.nan_to_num(densities + (white**2).sum(axis=1) / 2, nan=-np.inf) + volume
    statistics = {"lap": peak + volume, "valid": True, **importance_statistics(log_weights)}
    inference = Inference(draws, statistics, pointwise=pointwise)
    return inference if found else short_of_mode(inference, 'Use method="nuts".')


def mode_alone(mode: Mode, advice: str) -> Inference:
    """The result where the Hessian is indefinite."""
    text = (
        "The Hessian is indefinite, so there is no Laplace approximation and the result holds "
        f"the mode alone. {advice}"
    )
    return Inference(as_draws(mode.point), {"lap": np.nan, "valid": False}, [text])


def short_of_mode(inference: Inference, advice: str) -> Inference:
    """`inference`, marked as expanded around a point that is no mode."""
    text = f"Laplace did not reach the mode that it expands around. {advice}"
    return replace(
        inference, statistics=inference.statistics | {"converged": False}, problems=[text]
    )


def importance_statistics(log_weights: Floats) -> dict[str, float]:
    """The evidence that importance weights estimate, their effective number and their Pareto k."""
    from arviz_stats.base import array_stats

    relative = np.maximum(log_weights - log_weights.max(), math.log(np.finfo(float).tiny))
    if np.ptp(relative) < _AT_MODE:  # the posterior is Gaussian, and the weights have no tail
        pareto_k = 0.0
    elif len(relative) < _MIN_DRAWS_FOR_TAIL:
        pareto_k = np.nan
    else:
        with np.errstate(all="ignore"):
            pareto_k = float(array_stats.psislw(-relative)[1])  # it negates what it is given
    return {
        "lap_importance": float(logsumexp(log_weights) - math.log(len(log_weights))),
        "importance_ess": float(np.exp(2 * logsumexp(relative) - logsumexp(2 * relative))),
        "pareto_k": pareto_k,
    }


def densities_at(problem: Problem, draws: Point) -> tuple[Floats, Floats | None]:
    """Each draw's log density, and the pointwise log-likelihoods in it if the model has them."""
    points = each_draw(draws)
    pointwise = pointwise_at(problem, points)
    if pointwise is None:
        return np.array([problem.log_density(point)[0] for point in points]), None
    return pointwise.sum(axis=1) + [problem.log_prior(point) for point in points], pointwise


def pointwise_at(problem: Problem, points: list[Point]) -> Floats | None:
    """`(point, trial)` log-likelihoods, if the model has them."""
    if problem.pointwise(points[0]) is None:
        return None
    batches = [points[start : start + 25] for start in range(0, len(points), 25)]
    return np.concatenate(map_threads(lambda b: np.array(list(map(problem.pointwise, b))), batches))


def climb(
    problem: Problem, coordinates: Coordinates, vector: Floats
) -> tuple[Floats, Curvature | None, bool]:
    """Move from the fast fit to the mode with the Jacobian, preconditioned by the Hessian."""
    for remaining in range(_ROUNDS, -1, -1):
        curvature = None
        with suppress(np.linalg.LinAlgError):
            curvature = problem.curvature(coordinates, vector)
            gradient = problem.unconstrained_density(coordinates, vector)[1]
            if (
                np.linalg.norm(curvature.whiten_gradient(gradient)) < _AT_MODE
                and remaining < _ROUNDS
            ):
                return vector, curvature, True
        if remaining:
            vector = optimise(problem, coordinates, vector, curvature)
    return vector, curvature, False


def optimise(
    problem: Problem, coordinates: Coordinates, start: Floats, curvature: Curvature | None
) -> Floats:
    """The nearest mode of the unconstrained density, by L-BFGS in whitened steps."""

    def moved(step: Floats) -> Floats:
        return start + (curvature.colour(step) if curvature else step)

    def objective(step: Floats) -> tuple[float, Floats]:
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            value, gradient = problem.unconstrained_density(coordinates, moved(step))
            if np.isfinite(value) and np.isfinite(gradient).all():
                return -value, -(curvature.whiten_gradient(gradient) if curvature else gradient)
        return 1e10 - peak, np.zeros_like(step)  # the line search backs off from a finite wall

    peak = problem.unconstrained_density(coordinates, start)[0]
    options = {"maxiter": _ITERATIONS, "ftol": 1e-15, "gtol": 1e-5, "maxcor": 30}
    return moved(
        minimize(objective, np.zeros_like(start), jac=True, method="L-BFGS-B", options=options).x
    )
