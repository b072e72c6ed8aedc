"""The strategy model at the root of the tree, as the problem that `Model.fit` solves."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy.optimize import minimize

from bayesmotion.arrays import Floats
from bayesmotion.inference.convergence import worst_mixing
from bayesmotion.inference.groups import numbered
from bayesmotion.inference.problem import Inference, Mode, Problem, as_draws
from bayesmotion.inference.supports import (
    Coordinates,
    Point,
    Positive,
    PositiveDefinite,
    Real,
    Simplex,
)
from bayesmotion.strategies.density import Standardised, log_density, top_level_priors
from bayesmotion.strategies.growth import Examined, grow_tree
from bayesmotion.strategies.kernels.gibbs import add_memberships
from bayesmotion.strategies.kernels.state import Observations, State
from bayesmotion.strategies.mixture import Mixture, MixtureSettings, Node, StrategyDivision
from bayesmotion.strategies.priors import StrategyPriors
from bayesmotion.strategies.results import COMPONENT, most_draws, result_groups

if TYPE_CHECKING:
    import pymc as pm

type Declaration = Callable[[Observations, StrategyPriors, int], "pm.Model"]

_SCALARS = ("person_spread", "interaction_sd", "flexibility", "drift_sd")
# Chains keep every pass, or run again and keep every fifth if those scalars have not mixed.
_THINNINGS = (1, 5)
_MAX_R_HAT = 1.1  # Gelman and Rubin's limit; well-mixed chains of 200 draws often exceed 1.01
_PILOT_DRAWS = 100  # by Gibbs sampling, which give NUTS its start and its first scales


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
        self._sampled: State | None = None  # the Gibbs draws, which come with their memberships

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

    def log_density(self, point: Point) -> tuple[float, Point]:
        state = self._states(point, ())
        return log_density(self.mixture.data, self.settings.priors, point, state)

    def white_form(self, mode: Mode) -> Standardised:
        coordinates = Coordinates(mode.point, self.supports)
        pilot = self._point(self.division.sample(_PILOT_DRAWS, self._rng.spawn(1)))
        return Standardised(partial(self.unconstrained_density, coordinates), coordinates, pilot)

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
        for thinning in _THINNINGS:
            self._sampled = self.division.sample(n_draws, rng.spawn(shape[0]), thinning)
            draws = self._draws(self._sampled, shape[0])
            identified = self.identified(self.posterior(draws))
            scales = identified[[name for name in _SCALARS if name in identified]]
            if not (scales and worst_mixing(scales)[0] > _MAX_R_HAT):
                break
        r_hat, ess = worst_mixing(identified)
        statistics = {"r_hat": r_hat, "ess_bulk": ess, "converged": not r_hat > _MAX_R_HAT}
        advice = f"The chains disagree (r-hat {r_hat:.2f}). Raise draws"
        advice += ", or ask for fewer strategies." if self.n_strategies else "."
        return Inference(
            draws, statistics | {"thinning": thinning}, [advice] * (r_hat > _MAX_R_HAT)
        )

    def identified(self, posterior: xr.Dataset) -> xr.Dataset:
        """A strategy's components can trade trials among themselves, so their means are judged."""
        grouping = self.division.grouping / self.division.grouping.sum(axis=0)
        if len(grouping) == 1 and "interaction_sd" in posterior:
            # A person's effect and their interaction with the only component show only as a sum.
            total = np.hypot(posterior["person_spread"], posterior["interaction_sd"])
            posterior = posterior.assign(person_spread=total).drop_vars("interaction_sd")
        return posterior.assign(
            location=(
                ("chain", "draw", "strategy", "axis"),
                grouping.T @ posterior["location"].values,
            ),
            spread=(("chain", "draw", "strategy"), posterior["spread"].values @ grouping),
        )

    def align(self, draws: Point, mode: Mode) -> Point:
        return self._draws(self.division.aligned(self._assigned(draws)), len(draws["spread"]))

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
        states = self._sampled or self._assigned(inference.draws)
        tree = grow_tree(Examined(self.mixture, self.division, states), self.max_depth)
        groups = result_groups(tree, self.posterior(inference.draws), self._rng)
        return groups | {"log_prior": self._log_prior(inference.draws)}

    def notes(self, mode: Mode) -> list[str]:
        return self.settings.study.notes()

    def _log_prior(self, draws: Point) -> xr.Dataset:
        """Of the top-level parameters, which are those that a sensitivity analysis should scale."""
        terms = top_level_priors(self.mixture.data, self.settings.priors, draws)
        shape = draws["spread"].shape[:2]
        sums = {name: term.reshape(*shape, -1).sum(axis=2) for name, (term, _) in terms.items()}
        return numbered(xr.Dataset({name: (("chain", "draw"), own) for name, own in sums.items()}))

    def _descriptions(self, rows: Floats, *leading: str) -> xr.Dataset:
        """Labelled, and with a row for each trial. A duplicate repeats its original's."""
        return xr.Dataset(
            {"description": ((*leading, "trial", "axis"), rows[..., self.mixture.node.row_of, :])},
            {"trial": self.trials["trial"].values, "axis": np.arange(rows.shape[-1])},
        )

    def _mode(self, point: Point, converged: bool, n_iterations: int) -> Mode:
        likelihoods = self._assigned(as_draws(point)).log_likelihoods[0]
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

    def _factors(self, state: State) -> dict[str, tuple[str, Floats]]:
        """The other variables, by field, each with the factor that takes it to that field."""
        data = self.mixture.data
        factors = {"precision": ("shape", 1 / data.covariance.divisor(state.spread))}
        if data.has_people:
            divisor = data.covariance.divisor(state.person_spread)
            factors["person_precision"] = "person_shape", 1 / divisor
            factors["interaction"] = "z_interaction", state.interaction_sd[..., None, None, None]
        if data.cosines.size:
            sds = state.drift_sd[..., None, None, None] * np.sqrt(data.variances)
            factors["drift"] = "z_drift", sds
        return factors

    def _point(self, state: State) -> Point:
        point = {name: getattr(state, field).copy() for field, name in self._fields.items()}
        factors = self._factors(state).items()
        return point | {name: getattr(state, field) / factor for field, (name, factor) in factors}

    def _draws(self, states: State, n_chains: int) -> Point:
        values = self._point(states).items()
        return {name: value.reshape(n_chains, -1, *value.shape[1:]) for name, value in values}

    def _states(self, point: Point, leading: tuple[int, ...]) -> State:
        """The inverse of `_point`. The memberships are still the variational fit's."""
        means = self.division.fit.state
        states = means.views(np.tile(means.packed(), (*leading, 1)))
        for field, name in self._fields.items():
            getattr(states, field)[...] = point[name]
        for field, (name, factor) in self._factors(states).items():
            getattr(states, field)[...] = point[name] * factor
        if not self.mixture.data.has_people:
            states.preference[..., 0, :] = states.share
        return states

    def _assigned(self, draws: Point) -> State:
        """The inverse of `_draws`, with the memberships and log likelihoods that they imply."""
        flat = {name: value.reshape(-1, *value.shape[2:]) for name, value in draws.items()}
        states = self._states(flat, flat["spread"].shape[:1])
        add_memberships(self.mixture.data, states)
        return states


def _supports(n_axes: int) -> dict[str, Real]:
    supports: dict[str, Real] = dict.fromkeys(("spread", *_SCALARS), Positive())
    supports |= dict.fromkeys(("shape", "person_shape"), PositiveDefinite(n_axes))
    return supports | dict.fromkeys(("component_share", "preference"), Simplex())
