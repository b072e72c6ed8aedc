"""The PyMC model's density and gradient from the kernels, so that no graph has to be compiled."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import digamma, gammaln

from bayesmotion.arrays import Floats
from bayesmotion.inference.problem import WhiteForm
from bayesmotion.inference.supports import Coordinates, Point
from bayesmotion.strategies.kernels.conditionals import without_drift
from bayesmotion.strategies.kernels.state import (
    SCALE_UNCERTAINTY,
    Assignment,
    Observations,
    State,
)
from bayesmotion.strategies.kernels.sweep import Sweeper
from bayesmotion.strategies.priors import StrategyPriors

_LOG_TAU = math.log(2 * math.pi)


def top_level_priors(
    data: Observations, priors: StrategyPriors, point: Point
) -> dict[str, tuple[Floats, Floats]]:
    """The log priors of the variables that have no parent, with their gradients.

    Each keeps its variable's shape, so `point` may have leading axes.
    """
    location, variances = point["location"], data.location_variances
    density = -(location**2 / variances + np.log(variances) + _LOG_TAU) / 2
    terms = {"location": (density, -location / variances)}
    for name, median, sd in (
        ("spread", priors.spread, priors.spread_uncertainty),
        ("person_spread", priors.spread, priors.spread_uncertainty),
        ("interaction_sd", priors.interaction, SCALE_UNCERTAINTY),
        ("flexibility", priors.flexibility, SCALE_UNCERTAINTY),
        ("drift_sd", priors.drift, SCALE_UNCERTAINTY),
    ):
        if (value := point.get(name)) is not None:
            score = np.log(value / median) / sd
            terms[name] = -(score**2 + _LOG_TAU) / 2 - np.log(sd * value), -(score / sd + 1) / value
    if (share := point.get("component_share")) is not None:
        terms["component_share"] = _dirichlet(np.full(share.shape[-1], priors.concentration), share)
    return terms


def log_density(
    data: Observations, priors: StrategyPriors, point: Point, state: State
) -> tuple[float, Point]:
    """At `point`, whose parameters `state` holds in the kernels' form.

    The likelihood's gradient is that with the labels and weights known, in expectation.
    """
    assignment = Assignment.of(data, np.zeros(len(data.scores), dtype=np.int64), len(state.share))
    Sweeper(data, state, assignment, None).assign()
    terms = top_level_priors(data, priors, point)
    value = state.log_likelihoods.sum() + sum(term.sum() for term, _ in terms.values())
    gradient = {name: slope for name, (_, slope) in terms.items()}

    def wishart(prefix: str, scatter: Floats, count: Floats) -> float:
        """Add the gradients that `count` rows and the shape's prior give. Returns that prior."""
        prior, spread, shape = data.covariance, point[f"{prefix}spread"], point[f"{prefix}shape"]
        n_axes, scaled = shape.shape[-1], scatter / prior.divisor(spread)
        slope = (count + prior.weight)[..., None, None] * np.linalg.inv(shape) - scaled
        gradient[f"{prefix}shape"] = (slope - np.eye(n_axes)) / 2
        excess = (scaled * shape).sum(axis=(-2, -1)) - n_axes * count
        gradient[f"{prefix}spread"] += excess * spread / (prior.least_spread**2 + spread**2)
        density = prior.weight * np.linalg.slogdet(shape)[1] - np.einsum("...aa->...", shape)
        halves = (prior.freedom - np.arange(n_axes)) / 2
        constant = prior.freedom * n_axes * math.log(2) + 2 * gammaln(halves).sum()
        constant += n_axes * (n_axes - 1) / 2 * math.log(math.pi)
        return float(np.sum(density - constant) / 2)

    def standard(name: str, scale: str, units: Floats | float, slope: Floats) -> float:
        """The same for effects that are a standard normal variable times `scale` and `units`."""
        gradient[name] = slope * point[scale] * units - point[name]
        gradient[scale] += np.vdot(slope * units, point[name])
        return -float(np.sum(point[name] ** 2 + _LOG_TAU)) / 2

    cells = state.location + state.person[:, None] + state.interaction
    residuals = without_drift(data.scores, data.person, data.cosines, state.drift).T
    residuals = residuals - cells[data.person].transpose(1, 0, 2)
    weighted, counts = assignment.weights[..., None] * residuals, assignment.counts
    pulls, by_person = weighted @ state.precision, np.eye(len(counts))[:, data.person]
    value += wishart("", weighted.mT @ residuals, counts.sum(axis=0))
    gradient["location"] += pulls.sum(axis=1)
    if len(state.drift):
        slopes = data.cosines.T[:, None] * by_person @ pulls.sum(axis=0)
        value += standard("z_drift", "drift_sd", np.sqrt(data.variances), slopes)
    if data.has_people:
        slopes, scatter = (by_person @ pulls).transpose(1, 0, 2), state.person.T @ state.person
        value += standard("z_interaction", "interaction_sd", 1.0, slopes)
        value += wishart("person_", scatter, np.array(len(counts)))
        value += len(counts) * np.linalg.slogdet(state.person_precision / (2 * np.pi))[1] / 2
        value -= np.vdot(scatter, state.person_precision) / 2
        gradient["person_effect"] = slopes.sum(axis=1) - state.person @ state.person_precision
    if "preference" in point:
        weight = state.flexibility * state.share
        density, slope = _dirichlet(weight, state.preference)
        value, gradient["preference"] = value + density.sum(), slope + counts / state.preference
        slope = (np.log(state.preference) + digamma(weight.sum()) - digamma(weight)).sum(axis=0)
        gradient["flexibility"] += slope @ state.share
        gradient["component_share"] += slope * state.flexibility
    elif "component_share" in point:
        gradient["component_share"] += counts[0] / state.share
    return float(value), gradient


def _dirichlet(concentration: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Terms that sum to the log density along the last axis, and their gradient."""
    constant = gammaln(concentration.sum()) / len(concentration) - gammaln(concentration)
    return (concentration - 1) * np.log(shares) + constant, (concentration - 1) / shares


class Standardised(WhiteForm):
    """The unconstrained posterior, in units of the means and SDs of some draws."""

    def __init__(
        self,
        density: Callable[[Floats], tuple[float, Floats]],
        coordinates: Coordinates,
        draws: Point,
    ) -> None:
        vectors = coordinates.unconstrain(draws).reshape(-1, coordinates.size)
        self._density, self._coordinates = density, coordinates
        self._centre, self._sds = vectors.mean(axis=0), vectors.std(axis=0)
        # The density holds Python's lock, so further threads would only wait for it.
        self.size, self.options = coordinates.size, {"tune": 400, "cores": 1}

    def log_density(self, white: Floats) -> tuple[float, Floats]:
        try:
            value, gradient = self._density(self._centre + self._sds * white)
        except np.linalg.LinAlgError:  # a step far into the tails, which NUTS rejects
            return -math.inf, np.zeros(self.size)
        return value, gradient * self._sds

    def restore(self, white: Floats, rng: np.random.Generator) -> Point:
        return self._coordinates.constrain(self._centre + self._sds * white)
