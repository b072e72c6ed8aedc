"""A model bound to data: all that the inference methods ask of any model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.curvature import Curvature, DenseCurvature, negative_hessian
from bayesmotion.inference.supports import Coordinates, Point, Real

if TYPE_CHECKING:
    import pymc as pm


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
    options: dict[str, Any]  # of `nutpie.sample`
    n_modes = 1  # that it covers

    @abstractmethod
    def log_density(self, white: Floats) -> tuple[float, Floats]:
        """Up to a constant, and its gradient. Chains run in parallel while this frees the GIL."""

    @abstractmethod
    def restore(self, white: Floats, rng: np.random.Generator) -> Point:
        """From `(chain, draw, size)` values to draws of the PyMC model's free variables."""

    def improved(self, draws: Point) -> "WhiteForm | None":
        """A form to try again with, after these draws mixed poorly."""
        return None


class Problem(ABC):
    """A model supplies the four abstract methods. The others have defaults that it can improve on.

    A *point* gives each free variable of the PyMC model a value, by name and in its own
    (constrained) space. *Draws* are points with two leading axes, `(chain, draw)`.
    """

    supports: Mapping[str, Real] = {}  # of the free variables that are constrained
    # Where the posterior must keep coordinates that only these variables have, the others go into a
    # group of their own, since `az.summary` fails on the mixture.
    main_variables: tuple[str, ...] = ()
    log_orbit = 0.0  # the log of the number, or volume, of modes equivalent to the one found

    def __init__(self, trials: xr.DataArray) -> None:
        self.trials = trials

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
        return self.trials.to_dataset(name="y")

    def groups(self, mode: Mode, inference: Inference) -> dict[str, xr.Dataset]:
        """The model's own groups. A group named `fit` adds to the common one."""
        return {}

    def notes(self, mode: Mode) -> list[str]:
        """Sentences on what was done to the data or found in the fit, for `summary`."""
        return []

    def log_density(self, point: Point) -> tuple[float, Point]:
        """The PyMC model's `logp(jacobian=False)` and its gradient. A kernel saves compiling."""
        value, *gradients = self._compiled_density(point)
        return float(value), dict(zip(self._free_names, gradients, strict=True))

    def pointwise(self, point: Point) -> Floats | None:
        """Each trial's log-likelihood with its own latents integrated out, if that can be done."""
        return None

    def log_prior(self, point: Point) -> float:
        """The rest of `log_density`. Used only where there is a `pointwise` likelihood."""
        pointwise = self.pointwise(point)
        assert pointwise is not None
        return self.log_density(point)[0] - float(pointwise.sum())

    def curvature(self, coordinates: Coordinates, vector: Floats) -> Curvature:
        """The Hessian in unconstrained space. Large models use its structure here."""
        return DenseCurvature(
            negative_hessian(lambda v: self.unconstrained_density(coordinates, v)[1], vector)
        )

    def laplace(self, mode: Mode, shape: tuple[int, int], rng: np.random.Generator) -> Inference:
        """Gaussian draws and `lap`. A model replaces this where it can integrate better."""
        from bayesmotion.inference.laplace import laplace

        return laplace(self, mode, shape, rng)

    def white_form(self, mode: Mode) -> WhiteForm | None:
        """What NUTS samples, with nothing to compile. Without one it takes `sampling_form`."""
        return None

    def nuts_options(self) -> dict[str, Any]:
        """Arguments of `pm.sample` that suit the model's geometry."""
        return {}

    def sampling_form(self, mode: Mode) -> tuple["pm.Model", Point, Callable[[Point], Point]]:
        """The model that NUTS samples, its start, and the way from its draws to `model`'s."""
        # Just off the mode, since nutpie refuses a start where any slope is exactly 0.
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
        from bayesmotion.inference.adjustment import adjust_draws

        return adjust_draws(self, mode, inference.draws, rng)

    def refit(self, mode: Mode, kept: Integers) -> Point | None:
        """The estimate from the trials at the positions `kept`, to adjust intervals by.

        None where the model has effects of its own for the variation between trials.
        """
        return None

    def adjustment_supports(self) -> Mapping[str, Real]:
        """The coordinates in which intervals are stretched."""
        return self.supports

    def unconstrained_density(
        self, coordinates: Coordinates, vector: Floats
    ) -> tuple[float, Floats]:
        """The log density with the Jacobian, and its gradient."""
        value, gradient = self.log_density(coordinates.constrain(vector))
        return value + coordinates.log_jacobian(vector), coordinates.pull_back(vector, gradient)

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
