"""A model bound to data: all that the inference methods ask of any model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.adjustment import adjust_by_half_sampling
from bayesmotion.inference.curvature import Curvature, dense_curvature
from bayesmotion.inference.laplace import (
    LaplaceApproximation,
    importance_statistics,
    laplace_approximation,
)
from bayesmotion.inference.supports import Coordinates, Point, Real
from bayesmotion.inference.threads import map_threads

if TYPE_CHECKING:
    import pymc as pm

_POINTS_PER_TASK = 25  # a thread's task is this many likelihoods, so that its overhead is small


@dataclass(frozen=True)
class Mode:
    """What a fast fitter found: a mode of the PyMC model's `logp(jacobian=False)`."""

    point: Point
    log_likelihood: float  # of the data in the user's units
    n_parameters: int
    n_observations: int  # BIC's sample size
    converged: bool
    n_iterations: int = 0
    restarts: Sequence[float] = ()  # the log density that each start reached


@dataclass(frozen=True)
class Inference:
    """Draws of the free variables, with leading `(chain, draw)` axes, and how far to trust them."""

    draws: Point
    statistics: dict[str, Any] = field(default_factory=dict)  # joins the `fit` group
    problems: list[str] = field(default_factory=list)  # each says what to do, and is warned about
    groups: dict[str, xr.Dataset] = field(default_factory=dict)
    pointwise: Floats | None = None  # `Problem.pointwise` at each draw, if already known


class WhiteForm(ABC):
    """A posterior in coordinates where it is nearly standard normal, for NUTS to sample."""

    size: int
    options: dict[str, Any]  # keywords for `nutpie.sample`
    n_modes = 1  # the number of modes that it covers

    @abstractmethod
    def log_density(self, white: Floats) -> tuple[float, Floats]:
        """The log density, up to a constant, and its gradient. It should release the GIL."""

    @abstractmethod
    def restore(self, white: Floats, rng: np.random.Generator) -> Point:
        """Turn `(chain, draw, size)` values into draws of the PyMC model's free variables."""

    def improved(self, draws: Point) -> "WhiteForm | None":
        """A form to try again with, after these draws mixed poorly."""
        return None


class Problem(ABC):
    """A model supplies the four abstract methods. The others have defaults that it can improve on.

    A *point* gives each free variable of the PyMC model a value, by name and in its own
    (constrained) space. *Draws* are points with two leading axes, `(chain, draw)`.
    """

    supports: Mapping[str, Real] = {}  # the constraint of each free variable that has one
    # If this is set, `posterior` holds only these variables and the others get their own group.
    # `az.summary` fails on a group in which only some variables have an extra coordinate.
    main_variables: tuple[str, ...] = ()
    log_orbit = 0.0  # the log of the number, or volume, of modes equivalent to the one found

    def __init__(self, trials: xr.DataArray) -> None:
        self.trials = trials  # as the model sees them, which may be at another rate
        self.recorded = trials  # as the user gave them

    @abstractmethod
    def declare(self) -> "pm.Model":
        """The PyMC model."""

    @abstractmethod
    def find_mode(self, rng: np.random.Generator, advance: Callable[[float], None]) -> Mode:
        """The fast fit. Its calls of `advance` move a progress bar, and sum to 1."""

    @abstractmethod
    def posterior(self, draws: Point) -> xr.Dataset:
        """Draws as the user sees them: named, labelled and in their units."""

    @abstractmethod
    def replicates(self, simulated: Point) -> xr.Dataset:
        """Draws of the PyMC model's observed variables, laid out like `observed_data`."""

    def observed_data(self) -> xr.Dataset:
        """The data as the result keeps it."""
        return self.recorded.to_dataset(name="y")

    def groups(self, mode: Mode, inference: Inference) -> dict[str, xr.Dataset]:
        """The model's own groups. A group named `fit` adds to the common one."""
        return {}

    def notes(self, mode: Mode) -> list[str]:
        """Sentences on what was done to the data or found in the fit, for `summary`."""
        return []

    def log_density(self, point: Point) -> tuple[float, Point]:
        """The PyMC model's `logp(jacobian=False)` and its gradient. The default compiles it."""
        value, *gradients = self._compiled_density(point)
        return float(value), dict(zip(self._free_names, gradients, strict=True))

    def pointwise(self, point: Point) -> Floats | None:
        """Each trial's log-likelihood with its own latents integrated out, if that can be done."""
        return None

    def log_prior(self, point: Point) -> float:
        """`log_density` less the likelihood. Only models with `pointwise` need it."""
        pointwise = self.pointwise(point)
        assert pointwise is not None
        return self.log_density(point)[0] - float(pointwise.sum())

    def curvature(self, coordinates: Coordinates, vector: Floats) -> Curvature:
        """The Hessian in unconstrained space. Large models use its structure here."""
        return dense_curvature(partial(self.unconstrained_density, coordinates), vector)

    def gaussian_near(self, coordinates: Coordinates, start: Floats) -> LaplaceApproximation | None:
        """The Gaussian at the unconstrained mode near `start`, unless its Hessian is indefinite."""
        density = partial(self.unconstrained_density, coordinates)
        return laplace_approximation(density, start, partial(self.curvature, coordinates))

    def laplace(self, mode: Mode, shape: tuple[int, int], rng: np.random.Generator) -> Inference:
        """Draws of shape `(chain, draw)` from Laplace's approximation, and the log evidence."""
        coordinates = Coordinates(mode.point, self.supports)
        gaussian = self.gaussian_near(coordinates, coordinates.unconstrain(mode.point))
        if gaussian is None:
            return mode_alone(mode, 'Use a smaller model, or method="nuts".')
        white = rng.standard_normal((math.prod(shape), coordinates.size))
        vectors = gaussian.draws(white)
        draws = coordinates.constrain(vectors.reshape(*shape, -1))
        points = each_draw(draws)
        if (pointwise := self.pointwise_at(points)) is None:
            densities = np.array([self.log_density(point)[0] for point in points])
        else:
            densities = pointwise.sum(axis=1) + [self.log_prior(point) for point in points]
        densities += [coordinates.log_jacobian(vector) for vector in vectors]
        log_weights = gaussian.log_weights(white, densities)
        statistics = evidence_statistics(gaussian.log_evidence, log_weights, self.log_orbit)
        inference = Inference(draws, statistics, pointwise=pointwise)
        return inference if gaussian.converged else short_of_mode(inference, 'Use method="nuts".')

    def exact_mode(self, mode: Mode) -> Mode:
        """The mode itself, where `find_mode` only comes near enough to start a sampler."""
        return mode

    def gibbs(self, mode: Mode, shape: tuple[int, int], rng: np.random.Generator) -> Inference:
        """Draws of shape `(chain, draw)` by the model's own Gibbs sampler, if it has one."""
        raise NotImplementedError

    def white_form(self, mode: Mode) -> WhiteForm | None:
        """A whitened density that NUTS can call uncompiled. Without one it uses `sampling_form`."""
        return None

    def nuts_options(self) -> dict[str, Any]:
        """Arguments of `pm.sample` that suit the model's geometry."""
        return {}

    def sampling_form(self, mode: Mode) -> tuple["pm.Model", Point, Callable[[Point], Point]]:
        """The model that NUTS samples, its start, and a map from its draws to `model`'s."""
        # The start is just off the mode, since nutpie refuses a gradient with an exact zero.
        coordinates = Coordinates(mode.point, self.supports)
        start = coordinates.unconstrain(mode.point) + 1e-5 * np.sin(1 + np.arange(coordinates.size))
        return self.model, coordinates.constrain(start), lambda draws: draws

    def posterior_predictive(self, draws: Point, rng: np.random.Generator) -> Point | None:
        """Draws of the observed variables, if they depend on the data beyond `draws`."""
        return None

    def align(self, draws: Point, mode: Mode) -> Point:
        """Move each draw, along the model's symmetries, to the copy nearest the mode."""
        return draws

    def identified(self, posterior: xr.Dataset) -> xr.Dataset:
        """The quantities on which convergence is judged."""
        return posterior

    def adjusted(
        self, mode: Mode, inference: Inference, rng: np.random.Generator
    ) -> tuple[Point, dict[str, Any]] | None:
        """The draws to report and a record of their adjustment, or None if they need none."""
        if type(self).refit is Problem.refit:
            return None
        refit, supports = partial(self.refit, mode), self.adjustment_supports()
        return adjust_by_half_sampling(
            inference.draws, mode.point, refit, supports, self.trials, rng
        )

    def refit(self, mode: Mode, kept: Integers) -> Point:
        """The estimate from the trials at the positions `kept`, to adjust intervals by.

        A model that has its own effects for the variation between trials does not define this.
        """
        raise NotImplementedError

    def adjustment_supports(self) -> Mapping[str, Real]:
        """The coordinates in which intervals are stretched."""
        return self.supports

    def unconstrained_density(
        self, coordinates: Coordinates, vector: Floats
    ) -> tuple[float, Floats]:
        """The log density with the Jacobian, and its gradient."""
        value, gradient = self.log_density(coordinates.constrain(vector))
        return value + coordinates.log_jacobian(vector), coordinates.pull_back(vector, gradient)

    def pointwise_at(self, points: list[Point]) -> Floats | None:
        """The `(point, trial)` log-likelihoods, if the model has them."""
        if self.pointwise(points[0]) is None:
            return None
        tasks = [points[i : i + _POINTS_PER_TASK] for i in range(0, len(points), _POINTS_PER_TASK)]
        return np.concatenate(map_threads(lambda t: np.array(list(map(self.pointwise, t))), tasks))

    @cached_property
    def model(self) -> "pm.Model":
        """The PyMC model, declared once."""
        return self.declare()

    @cached_property
    def _free_names(self) -> list[str]:
        return [variable.name for variable in self.model.free_RVs]

    @cached_property
    def _compiled_density(self) -> Callable[[Point], list[Floats]]:
        import pytensor
        from pymc.model.transform.conditioning import remove_value_transforms
        from pymc.pytensorf import rewrite_pregrad

        model = remove_value_transforms(self.model)
        values = [model.rvs_to_values[model[name]] for name in self._free_names]
        logp = rewrite_pregrad(model.logp())
        return model.compile_fn([logp, *pytensor.grad(logp, values)], inputs=values)


def each_draw(draws: Point) -> list[Point]:
    """The points of `draws`, chain after chain."""
    shape = next(iter(draws.values())).shape[:2]
    return [{name: values[i] for name, values in draws.items()} for i in np.ndindex(shape)]


def as_draws(point: Point) -> Point:
    """One point as a single draw of a single chain."""
    return {name: np.asarray(value)[None, None] for name, value in point.items()}


def evidence_statistics(log_evidence: float, log_weights: Floats, offset: float) -> dict[str, Any]:
    """The entries of the `fit` group for a Laplace approximation and its draws' importance weights.

    `offset` is added to the log evidence, for equivalent modes or a change of the data's units.
    """
    diagnostics = importance_statistics(log_weights + offset)
    return {"lap": log_evidence + offset, "valid": True, **diagnostics}


def mode_alone(mode: Mode, advice: str) -> Inference:
    """What Laplace's method returns where the Hessian is indefinite."""
    text = (
        "The Hessian is indefinite, so there is no Laplace approximation and the result holds "
        f"the mode alone. {advice}"
    )
    return Inference(as_draws(mode.point), {"lap": np.nan, "valid": False}, [text])


def short_of_mode(inference: Inference, advice: str) -> Inference:
    """`inference`, marked as expanded around a point that is not a mode."""
    text = f"Laplace did not reach the mode that it expands around. {advice}"
    return replace(
        inference, statistics=inference.statistics | {"converged": False}, problems=[text]
    )
