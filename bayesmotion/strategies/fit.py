"""The strategy model at the root of the tree, as the problem that `Model.fit` solves."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy.optimize import minimize

from bayesmotion.arrays import Floats
from bayesmotion.inference.problem import Inference, Mode, Problem, each_draw
from bayesmotion.inference.supports import (
    Coordinates,
    Point,
    Positive,
    PositiveDefinite,
    Real,
    Simplex,
)
from bayesmotion.strategies.growth import grow_tree
from bayesmotion.strategies.kernels.conditionals import CovariancePrior, Observations
from bayesmotion.strategies.kernels.gibbs import with_memberships
from bayesmotion.strategies.kernels.variational import State
from bayesmotion.strategies.mixture import Mixture, MixtureSettings, Node, StrategyDivision
from bayesmotion.strategies.priors import StrategyPriors
from bayesmotion.strategies.results import COMPONENT, most_draws, result_groups

if TYPE_CHECKING:
    import pymc as pm

type Declaration = Callable[[Observations, StrategyPriors, int], "pm.Model"]

_SCALARS = ("person_spread", "interaction_sd", "flexibility", "drift_sd")


class StrategyProblem(Problem):
    """`StrategyMixture` on given trials, at the given or the most probable number of components."""

    def __init__(
        self,
        settings: MixtureSettings,
        declaration: Declaration,
        n_strategies: int | None,
        max_depth: int | None,
    ) -> None:
        super().__init__(settings.study.trials)
        self.settings, self._declaration = settings, declaration
        self.n_strategies, self.max_depth = n_strategies, max_depth
        self._rng = np.random.default_rng(0)

    @cached_property
    def mixture(self) -> Mixture:
        """The model on all trials."""
        return Mixture(Node(self.settings, np.arange(len(self.trials))))

    @cached_property
    def division(self) -> StrategyDivision:
        """The components that the posterior is conditional on, and their strategies."""
        return self.mixture.division(self.n_strategies)

    def declare(self) -> "pm.Model":
        return self._declaration(self.mixture.data, self.settings.priors, len(self.division.joined))

    def find_mode(self, rng: np.random.Generator, advance: Callable[[float], None]) -> Mode:
        """The variational fit's means, which lie near the mode. `exact_mode` goes on from them."""
        fit, self._rng = self.division.fit, rng
        self.supports = _supports(len(fit.data.variances))
        self.log_orbit = math.lgamma(len(self.division.joined) + 1)
        advance(1)
        return self._mode(self._point(fit.state), True, fit.n_iterations)

    def exact_mode(self, mode: Mode) -> Mode:
        coordinates = Coordinates(mode.point, self.supports)

        def loss(vector: Floats) -> tuple[float, Floats]:
            value, gradient = self.log_density(coordinates.constrain(vector))
            # `pull_back` includes the Jacobian, which is no part of this mode.
            zero = {name: np.zeros_like(slope) for name, slope in gradient.items()}
            slope = coordinates.pull_back(vector, gradient) - coordinates.pull_back(vector, zero)
            return -value, -slope

        start = coordinates.unconstrain(mode.point)
        found = minimize(loss, start, jac=True, method="L-BFGS-B", tol=1e-12)
        return self._mode(coordinates.constrain(found.x), found.status != 1, found.nit)

    def gibbs(self, mode: Mode, shape: tuple[int, int], rng: np.random.Generator) -> Inference:
        n_draws = most_draws(self.division, *shape)
        chains = [
            [self._point(state) for state in self.division.sample(n_draws, own)]
            for own in rng.spawn(shape[0])
        ]
        return Inference(
            {name: np.array([[point[name] for point in c] for c in chains]) for name in mode.point}
        )

    def align(self, draws: Point, mode: Mode) -> Point:
        points = [self._point(self.division.aligned(self._state(p)[0])) for p in each_draw(draws)]
        return {
            name: np.reshape([point[name] for point in points], values.shape)
            for name, values in draws.items()
        }

    def posterior(self, draws: Point) -> xr.Dataset:
        shares = draws.get("component_share", np.ones_like(draws["spread"]))
        dims, grouping = ("chain", "draw"), self.division.grouping
        variables: dict[str, Any] = {
            "share": ((*dims, "strategy"), shares @ grouping),
            "location": ((*dims, COMPONENT, "axis"), draws["location"]),
            "spread": ((*dims, COMPONENT), draws["spread"]),
            **{name: (dims, draws[name]) for name in _SCALARS if name in draws},
        }
        posterior = xr.Dataset(variables)
        return posterior.assign_coords({dim: np.arange(n) for dim, n in posterior.sizes.items()})

    def observed_data(self) -> xr.Dataset:
        scores = self._descriptions(self.mixture.data.scores)
        taken = {"trials", "description", "axis"} & set(self.recorded.coords)
        recorded = self.recorded.rename({name: f"given_{name}" for name in taken})
        return recorded.to_dataset(name="trials").assign(scores)

    def replicates(self, simulated: Point) -> xr.Dataset:
        """A replicated trial is the recorded one, moved linearly to its new description."""
        study, node, rows = self.settings.study, self.mixture.node, simulated["description"]
        scores, scaling, lengths = (
            node.described.scores,
            study.scaling,
            self.trials["n_frames"].values,
        )
        slopes = np.tensordot(np.linalg.pinv(scores), study.curves[node.rows], 1)
        slopes = slopes[..., scaling.source] * scaling.scale
        trials = np.tile(self.recorded.values, (*rows.shape[:2], 1, 1, 1))
        for i, (row, length) in enumerate(zip(node.row_of, lengths, strict=True)):
            parts = np.arange(length) * slopes.shape[1] // length
            trials[:, :, i, :length] += np.tensordot(
                rows[:, :, row] - scores[row], slopes[:, parts], 1
            )
        replicated = self._descriptions(rows, "chain", "draw")
        coords = {dim: self.recorded[dim].values for dim in ("time", "channel")}
        dims = ("chain", "draw", *self.recorded.dims)
        return replicated.assign(trials=(dims, trials)).assign_coords(coords)

    def groups(self, mode: Mode, inference: Inference) -> dict[str, xr.Dataset]:
        states, likelihoods = zip(*map(self._state, each_draw(inference.draws)), strict=True)
        tree = grow_tree(self.mixture, self.division, states, self.max_depth)
        posterior = self.posterior(inference.draws)
        return result_groups(tree, posterior, np.array(likelihoods), self._rng)

    def notes(self, mode: Mode) -> list[str]:
        return self.settings.study.notes()

    def _descriptions(self, rows: Floats, *leading: str) -> xr.Dataset:
        """Labelled, and with a row for each trial. A duplicate repeats its original's."""
        return xr.Dataset(
            {"description": ((*leading, "trial", "axis"), rows[..., self.mixture.node.row_of, :])},
            {"trial": self.trials["trial"].values, "axis": np.arange(rows.shape[-1])},
        )

    def _mode(self, point: Point, converged: bool, n_iterations: int) -> Mode:
        likelihoods = self._state(point)[1]
        size = Coordinates(point, self.supports).size
        return Mode(point, likelihoods.sum(), size, len(likelihoods), converged, n_iterations)

    @cached_property
    def _fields(self) -> dict[str, str]:
        """The names of the PyMC model's variables that are fields of a `State`, by field."""
        data, fields = self.mixture.data, {"location": "location", "spread": "spread"}
        if data.has_people:
            fields |= {name: name for name in ("person_spread", "interaction_sd")}
            fields["person"] = "person_effect"
        if len(self.division.joined) > 1:
            fields["share"] = "component_share"
            if data.has_people:
                fields |= {"flexibility": "flexibility", "preference": "preference"}
        return fields | ({"drift_sd": "drift_sd"} if data.cosines.size else {})

    @cached_property
    def _covariance_priors(self) -> tuple[CovariancePrior, CovariancePrior]:
        data, priors = self.mixture.data, self.settings.priors
        return CovariancePrior.within(data, priors), CovariancePrior.between(data, priors)

    def _point(self, state: State) -> Point:
        data, (within, between) = self.mixture.data, self._covariance_priors
        point = {name: np.asarray(getattr(state, field)) for field, name in self._fields.items()}
        point["shape"] = state.precision * within.divisor(state.spread)
        if data.has_people:
            point["person_shape"] = state.person_precision * between.divisor(
                np.asarray(state.person_spread)
            )
            point["z_interaction"] = state.interaction / state.interaction_sd
        if data.cosines.size:
            point["z_drift"] = state.drift / (state.drift_sd * np.sqrt(data.variances))
        return point

    def _state(self, point: Point) -> tuple[State, Floats]:
        """The inverse of `_point`, with the memberships that it implies and the log likelihoods."""
        data, (within, between) = self.mixture.data, self._covariance_priors
        given: dict[str, Any] = {field: point[name] for field, name in self._fields.items()}
        state = replace(self.division.fit.state, **given)
        state.precision = point["shape"] / within.divisor(state.spread)
        if data.has_people:
            state.person_precision = point["person_shape"] / between.divisor(
                np.asarray(state.person_spread)
            )
            state.interaction = point["z_interaction"] * state.interaction_sd
        else:
            state.preference = state.share[None]
        if data.cosines.size:
            state.drift = point["z_drift"] * state.drift_sd * np.sqrt(data.variances)
        return with_memberships(data, self.settings.priors, state)


def _supports(n_axes: int) -> dict[str, Real]:
    supports: dict[str, Real] = dict.fromkeys(("spread", *_SCALARS), Positive())
    supports |= dict.fromkeys(("shape", "person_shape"), PositiveDefinite(n_axes))
    return supports | dict.fromkeys(("component_share", "preference"), Simplex())
