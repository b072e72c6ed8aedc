"""The mode of a form's posterior, the Gaussian around it, and the evidence."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import approx_fprime, minimize

from bayesmotion.arrays import Floats
from bayesmotion.inference.laplace import laplace_log_evidence
from bayesmotion.inference.lbfgs import maximise
from bayesmotion.inference.supports import Point
from bayesmotion.primitives.forms.base import Evaluation, Form
from bayesmotion.primitives.forms.delayed import DelayedCourses
from bayesmotion.primitives.kernels.curvature import BlockCurvature
from bayesmotion.primitives.kernels.densities import log_prior

_TOLERANCE = 0.2  # nats, gained in ten iterations or by new hyperparameters
# Iterations, after which the tolerance has doubled. Surplus sources drift on for hundreds more.
_PATIENCE = 40
_ROUND = 14  # iterations, after which the curvature and the hyperparameters are renewed


class Evidence(NamedTuple):
    """The three terms of the log evidence, as in the chapter's eq. 7."""

    log_likelihood: float = math.nan
    log_prior: float = math.nan
    log_volume: float = math.nan  # of the posterior, with its symmetric copies

    @property
    def lap(self) -> float:
        """Their sum. It is NaN where there is no valid approximation."""
        return self.log_likelihood + self.log_prior + self.log_volume


@dataclass(frozen=True)
class Solution:
    """A mode and its evidence. It is small, and can be sent between processes."""

    point: Point
    evidence: Evidence
    hyperparameter_covariance: Floats
    n_informed: float  # how many of the sources' parameters the data decide, and not the prior
    converged: bool = True
    n_iterations: int = 0


class Packing:
    """Between points and vectors of the variables in `shapes`."""

    def __init__(self, shapes: dict[str, tuple[int, ...]]) -> None:
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
        self.shapes, self.size = shapes, int(ends[-1])
        self.slices = dict(zip(shapes, map(slice, [0, *ends], ends), strict=False))

    @classmethod
    def of(cls, form: Form) -> "Packing":
        """For the variables of the form's curvature."""
        priors = form.all_priors(np.zeros(form.n_hyperparameters))
        return cls({name: prior.shape for name, prior in priors.items()})

    @classmethod
    def of_points(cls, form: Form) -> "Packing":
        """For all variables of the PyMC model."""
        shapes = cls.of(form).shapes
        if form.n_hyperparameters:
            shapes["hyperparameters"] = (form.n_hyperparameters,)
        if isinstance(form, DelayedCourses):
            shapes["delays"] = (*form.values.shape[:2], form.order)
        return cls(shapes)

    def summed(self, gradients: list[Point]) -> Floats:
        """The sum of gradients, as a vector."""
        return np.sum([self.vector(gradient) for gradient in gradients], axis=0)

    def vector(self, point: Point) -> Floats:
        """Variables that the point lacks are 0, as in a gradient."""
        vector = np.zeros(self.size)
        for name in self.slices.keys() & point.keys():
            vector[self.slices[name]] = point[name].ravel()
        return vector

    def point(self, vector: Floats) -> Point:
        """Leading axes are kept."""
        leading = vector.shape[:-1]
        return {n: vector[..., s].reshape(leading + self.shapes[n]) for n, s in self.slices.items()}


def log_likelihood(
    form: Form, point: Point, values: Floats | None = None
) -> tuple[float, list[Point], Evaluation]:
    """All of the joint density that involves the data, and the parts of its gradient."""
    at, (value, gradient) = form.evaluate(point, values), form.weights_log_density(point)
    gradients = [at.gradient, gradient]
    if "gaps" in point:  # so that a gap's volume counts only as much as the rest of its trial
        volume, gradient = form.gap_log_sd(point, form.signals.counts - 1)
        value, gradients = value + volume, [*gradients, gradient]
    return value + float(at.by_trial.sum()), gradients, at


def find_mode(form: Form, start: Point, behind: float = 0.0) -> Solution:
    """Maximise the posterior, and the evidence in the hyperparameters, in turn.

    The sources are at their mode. The noise is at its own, with sources and gaps integrated out.
    In a hierarchy the density goes on rising as people's deviations shrink, while the evidence
    falls. So there, as in variational Laplace, a round is kept only if it raises the evidence.
    A model that is known to be many nats `behind` another is searched less closely.
    """
    point, n_iterations = start, 0
    kept: Solution | None = None
    reach, step = 1.0, np.zeros(form.n_hyperparameters)
    curvature = form.curvature(point, form.evaluate(point))
    while True:
        tolerance = max(_TOLERANCE, behind / 5) * (1 + (n_iterations / _PATIENCE) ** 2)
        limit = min(_ROUND, form.max_iterations - n_iterations)
        point, n_more, converged = _maximised(form, point, curvature, limit, tolerance)
        at, n_iterations = form.evaluate(point), n_iterations + max(n_more, 1)
        curvature = form.curvature(point, at)
        hyperparameters = integrate_hyperparameters(form, point, curvature.first.variances)
        converged = converged and hyperparameters.gain < tolerance
        is_over = converged or n_iterations >= form.max_iterations
        if is_over or "deviations" in point:
            value = float(at.by_trial.sum())
            reached = solution_at(
                form, point, value, curvature, hyperparameters, converged, n_iterations
            )
            if kept is not None and reached.evidence.lap < kept.evidence.lap:
                return replace(kept, converged=True)
            if is_over:
                return reached
            kept = reached
        if hyperparameters.gain > tolerance / 10:
            # A full step can overshoot and swing back for ever, so each reversal halves the reach.
            wanted = hyperparameters.mode - point["hyperparameters"]
            if wanted @ step < 0:
                reach /= 2
            step = np.clip(wanted, -reach, reach)
            point = point | {"hyperparameters": point["hyperparameters"] + step}


def _maximised(
    form: Form, start: Point, curvature: BlockCurvature, max_iterations: int, tolerance: float
) -> tuple[Point, int, bool]:
    packing, priors = Packing.of(form), form.all_priors(start["hyperparameters"])
    volume = form.volume_term(start, curvature)

    def objective(vector: Floats) -> tuple[float, Floats]:
        point = start | packing.point(vector)
        value, gradients, at = log_likelihood(form, point)
        terms = [log_prior(priors, point), volume(point, at)]
        if "gaps" in point:  # without their volume, gaps would count as values that have no noise
            terms.append(form.gap_log_sd(point, np.ones(len(form.values))))
        value += sum(term for term, _ in terms)
        gradient = packing.summed(gradients + [gradient for _, gradient in terms])
        return value if np.isfinite(value) else -np.inf, gradient

    with np.errstate(all="ignore"):
        found = maximise(
            objective,
            packing.vector(start),
            lambda _: curvature.solve,
            max_iterations=max_iterations,
            tolerance=tolerance,
        )
    return start | packing.point(found.point), found.n_iterations, found.converged


class Hyperparameters(NamedTuple):
    """Their posterior, with the sources integrated out."""

    mode: Floats
    covariance: Floats
    gain: float  # in log density, from the point's values to the mode
    n_informed: float


def integrate_hyperparameters(
    form: Form, point: Point, posterior_variances: Callable[[], Floats]
) -> Hyperparameters:
    """Each parameter of the sources counts as a Gaussian measurement, of what its prior leaves.

    That has the exact gradient of Laplace's evidence at the point's own hyperparameters.
    """
    current = point["hyperparameters"]
    if not len(current):
        size = sum(math.prod(prior.shape) for prior in form.source_priors(current).values())
        return Hyperparameters(current, np.empty((0, 0)), 0.0, size)

    def prior_variances(hyperparameters: Floats) -> Floats:
        priors = form.source_priors(hyperparameters).values()
        return np.concatenate([np.full(p.shape, np.square(p.sd)).ravel() for p in priors])

    priors, variances = form.source_priors(current), posterior_variances()
    scores = np.concatenate([(point[n] - p.mean).ravel() for n, p in priors.items()]) / variances
    precisions = np.maximum(1 / variances - 1 / prior_variances(current), 0)

    def cost(hyperparameters: Floats) -> float:
        spreads = prior_variances(hyperparameters)
        shrunk = spreads / (1 + spreads * precisions)
        terms = np.log1p(spreads * precisions) - scores**2 * (shrunk - variances)
        return float(terms.sum() + hyperparameters @ hyperparameters) / 2

    # The measurements are made under the present prior, so they hold only near it.
    found = minimize(cost, current, bounds=[(value - 1, value + 1) for value in current], tol=1e-5)
    hessian = approx_fprime(found.x, lambda h: approx_fprime(h, cost, 0.02), -0.02)
    hessian = np.atleast_2d(hessian)
    sizes, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    covariance = (axes / np.maximum(sizes, 1)) @ axes.T  # never wider than the prior
    n_informed = float(precisions @ variances)
    return Hyperparameters(found.x, covariance, cost(current) - found.fun, n_informed)


def solution_at(
    form: Form,
    point: Point,
    value: float,
    curvature: BlockCurvature,
    hyperparameters: Hyperparameters,
    converged: bool,
    n_iterations: int,
) -> Solution:
    """Add the priors and the volumes to the log-likelihood `value` of the standardised data."""
    values, covariance = point["hyperparameters"], hyperparameters.covariance
    priors = form.all_priors(values)
    priors.pop("gaps", None)
    prior = log_prior(priors, point)[0] + form.weights_log_density(point)[0]
    prior -= (float(values @ values) + len(values) * math.log(math.tau)) / 2

    size = Packing.of(form).size - int(form.gaps.sum())
    of_noise, of_gaps = np.split(curvature.log_diagonal, [size - curvature.first.size])
    log_determinant = curvature.first.log_determinant + of_noise.sum()
    log_determinant -= np.linalg.slogdet(covariance)[1]
    volume = laplace_log_evidence(0.0, log_determinant, size + len(values))
    volume += form.log_symmetries(point)
    by_trial = gap_log_volumes(form, of_gaps) + form.signals.log_jacobian
    value += float(form.signals.counts @ by_trial)
    evidence = Evidence(float(value), float(prior), float(volume))
    return Solution(
        form.canonical(point),
        evidence,
        covariance,
        hyperparameters.n_informed,
        converged,
        n_iterations,
    )


def gap_log_volumes(form: Form, log_precisions: Floats) -> Floats:
    """What integrating over its gaps adds to each trial's log-likelihood.

    `log_precisions` are those of each missing value, given the ones after it.
    """
    trials = np.nonzero(form.gaps)[0]
    volumes = (np.log(math.tau * form.signals.counts[trials]) - log_precisions) / 2
    return np.bincount(trials, volumes, len(form.values))


def draw_points(
    form: Form, solution: Solution, curvature: BlockCurvature, count: int, rng: np.random.Generator
) -> list[Point]:
    """Draws from Laplace's Gaussian."""
    mode, packing = solution.point, Packing.of(form)
    vectors = packing.vector(mode) + curvature.colour(rng.standard_normal((count, packing.size)))
    root = np.linalg.cholesky(solution.hyperparameter_covariance)
    hyperparameters = mode["hyperparameters"] + rng.standard_normal((count, len(root))) @ root.T
    return [
        form.straightened(mode | packing.point(vector) | {"hyperparameters": own}, mode)
        for vector, own in zip(vectors, hyperparameters, strict=True)
    ]
