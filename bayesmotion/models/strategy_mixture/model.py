"""`StrategyMixture`: strategies with continuous variation, as a PyMC model of trial profiles."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import xarray as xr
from scipy.linalg import qr
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from bayesmotion.inference.model import Model, check_count
from bayesmotion.inference.problem import Inference, Mode, Problem
from bayesmotion.inference.supports import Point, Positive, Simplex
from bayesmotion.models.strategy_mixture.profiles import N_FRAMES
from bayesmotion.models.strategy_mixture.split import (
    MAX_ITERATIONS,
    Profiled,
    Split,
    divide,
    undivided,
)
from bayesmotion.models.strategy_mixture.study import Study, indivisible
from bayesmotion.numerics.compiled import Floats
from bayesmotion.numerics.factor_mixture import (
    LOADING_SD,
    MEAN_SD,
    Mixture,
    fit_mixture,
    start_mixture,
)
from bayesmotion.numerics.partitions import CONCENTRATION, RATE, SHAPE
from bayesmotion.trials.container import trial_coords, with_trial_coords
from bayesmotion.trials.prepare.place import remove_place

if TYPE_CHECKING:
    import pymc as pm

_TOLERANCE = 1e-13  # nats per value and step: EM creeps along the axes' scale


@dataclass(frozen=True)
class StrategyMixture(Model):
    """A given number of strategies, within which trials vary along shared continuous axes.

    Its data are the trials' profiles: their means in each channel and each state of an HMM in a
    GPDM's latent space, and each channel's extents. It observes the labels that the search of
    `find_strategies` gives, and its mode is the mixture that each node of a motion tree stores.
    `posterior` is this model's, while `strategies`, `support` and `gap` are the search's, whatever
    the method of inference.

    Parameters
    ----------
    n_strategies
        Number of strategies.
    n_latent
        Dimensions of the latent space in which trials are aligned. None aligns the channels.
    n_states
        States of the aligning HMM. By default, as many as the movement needs.
    max_iterations
        Most EM steps.
    remove_place
        Whether to remove each trial's place in the room first, where channels are positions.
    sum_labels
        Sum the labels out, so that the search gives only the start. The intervals then allow for
        uncertain memberships, but the mode can explain overlapping strategies by an axis.
    """

    n_strategies: int = 2
    n_latent: int | None = 3
    n_states: int | None = None
    max_iterations: int = MAX_ITERATIONS
    remove_place: bool = True
    sum_labels: bool = False

    kind: ClassVar[str] = "strategy_mixture"

    def __post_init__(self) -> None:
        check_count("n_strategies", self.n_strategies)
        check_count("max_iterations", self.max_iterations)
        for name in ("n_latent", "n_states"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if (self.n_states or 0) > N_FRAMES // 2:
            raise ValueError(f"n_states can be at most {N_FRAMES // 2}, not {self.n_states}")

    def bind(self, trials: xr.DataArray) -> "MixtureProblem":
        """The model on these trials, which have passed through `as_trials`."""
        return MixtureProblem(self, remove_place(trials) if self.remove_place else trials)


class MixtureProblem(Problem):
    """A `StrategyMixture` with its profiles. It observes neither outliers nor duplicates."""

    def __init__(self, spec: StrategyMixture, trials: xr.DataArray) -> None:
        super().__init__(trials)
        self.spec, self.study = spec, Study.of(trials, spec.n_strategies)
        self.profiled = Profiled.of(
            self.study.curves, spec.n_latent, spec.n_states, spec.n_strategies, self.study.subjects
        )
        self.observed = np.sort(self.profiled.typical)
        self.rows = self.profiled.rows[self.observed]
        self.supports = (
            {"share": Simplex(), "variance": Positive()}
            if spec.n_strategies > 1
            else {"variance": Positive()}
        )

        # Rotating the axes changes nothing. Zeros above the diagonal, in the rows of features
        # that tell the axes apart, leave only their signs free.
        n_axes = self.profiled.n_axes
        principal = np.linalg.svd(self.rows, full_matrices=False)[2][:n_axes]
        self._anchors = qr(principal, pivoting=True, mode="r")[1][:n_axes]
        self._free = np.ones((self.rows.shape[1], n_axes), dtype=bool)
        self._free[self._anchors] = np.tri(n_axes, dtype=bool)
        self.log_orbit = math.lgamma(spec.n_strategies + 1) + n_axes * math.log(2)

    def declare(self) -> "pm.Model":
        import pymc as pm
        import pytensor.tensor as pt

        def logp(value: Any, chances: Any, *parameters: Any) -> Any:
            each = Mixture(pt.ones(1), *(_core(p, 2) for p in parameters)).log_joint(value, pt)
            if self.spec.sum_labels:
                return pt.logsumexp(each + pt.log(chances), axis=1)
            return (each * chances).sum(axis=1)

        n_groups, (n_features, n_axes) = self.spec.n_strategies, self._free.shape
        coords = {
            "strategy": np.arange(n_groups),
            "feature": np.arange(n_features),
            "trial": self.trials["trial"].values[self.observed],
        }
        with pm.Model(coords=coords) as model:
            share = pt.ones(1)
            if n_groups > 1:
                share = pm.Dirichlet("share", np.full(n_groups, CONCENTRATION), dims="strategy")
            location = pm.Normal("location", 0, MEAN_SD, dims=("strategy", "feature"))
            variance = pm.InverseGamma("variance", SHAPE, RATE, dims=("strategy", "feature"))
            loading = pm.Normal("loading", 0, LOADING_SD, shape=int(self._free.sum()))
            loadings = pt.zeros((n_features, n_axes))[np.nonzero(self._free)].set(loading)
            chances: Any = share
            if not self.spec.sum_labels and n_groups > 1:
                labels = self.split.labels[self.observed]
                label = pm.Categorical("label", share, observed=labels, dims="trial")
                chances = pt.eye(n_groups)[label]
            pm.CustomDist(
                "profile",
                chances,
                location,
                variance,
                loadings,
                logp=logp,
                random=_simulate,
                signature="(k),(k,f),(k,f),(f,a)->(f)",
                observed=self.rows,
                dims=("trial", "feature"),
            )
        return model

    @cached_property
    def split(self) -> Split:
        """The search's best partition, as `find_strategies` finds it."""
        if self.spec.n_strategies == 1:
            return undivided(self.profiled)
        split = divide(self.profiled, self.spec.n_strategies, self.study.people, self.study.bundles)
        if split is None:
            raise indivisible(self.spec.n_strategies)
        return split

    def find_mode(self, rng: np.random.Generator, advance: Callable[[float], None]) -> Mode:
        labels, most = self.split.labels, self.spec.max_iterations
        advance(0.5)
        if self.spec.sum_labels:
            start = start_mixture(self.rows, labels[self.observed], self.profiled.n_axes)
            mixture, converged, n_iterations = fit_mixture(self.rows, start, _TOLERANCE, most)
        else:
            mixture, converged, n_iterations = self.profiled.mode(labels, most)
        advance(0.5)
        point = self.point_of(mixture)
        n_parameters = sum(value.size for value in point.values()) - ("share" in point)
        log_likelihood = float(self.pointwise(point)[self.observed].sum())
        return Mode(point, log_likelihood, n_parameters, len(self.rows), converged, n_iterations)

    def point_of(self, mixture: Mixture) -> Point:
        """A mixture as values of the PyMC model's variables, its axes turned to the anchors."""
        rotation, triangle = np.linalg.qr(mixture.loadings[self._anchors].T)
        loadings = mixture.loadings @ rotation * np.where(np.diag(triangle) < 0, -1, 1)
        point = {
            "location": mixture.means,
            "variance": mixture.variances,
            "loading": loadings[self._free],
        }
        if self.spec.n_strategies > 1:
            point["share"] = mixture.shares
        return point

    def log_density(self, point: Point) -> tuple[float, Point]:
        mixture = self._mixture(point)
        labels = None if self.spec.sum_labels else self.split.labels[self.observed]
        value, slope = mixture.log_posterior(self.rows, labels)
        gradient = {
            "share": slope.shares,
            "location": slope.means,
            "variance": slope.variances,
            "loading": slope.loadings[self._free],
        }
        value += mixture.log_prior_constant(len(point["loading"]))
        return value, {name: gradient[name] for name in point}

    def pointwise(self, point: Point) -> Floats:
        scaling = self.study.scaling
        units = self.profiled.profiler.log_scale(scaling.scale[scaling.kept])
        log_joint = self._mixture(point).log_joint(self.profiled.rows) - units
        if self.spec.sum_labels:
            return logsumexp(log_joint, axis=1)
        return log_joint[np.arange(len(log_joint)), self.split.labels]

    def align(self, draws: Point, mode: Mode) -> Point:
        draws = {name: values.copy() for name, values in draws.items()}
        for i in np.ndindex(draws["location"].shape[:2]):
            order = linear_sum_assignment(cdist(mode.point["location"], draws["location"][i]))[1]
            for name in draws.keys() - {"loading"}:
                draws[name][i] = draws[name][i][order]
        loadings = self._loadings(draws)
        agreement = (loadings * self._loadings(mode.point)).sum(axis=-2, keepdims=True)
        draws["loading"] = (loadings * np.where(agreement < 0, -1, 1))[..., self._free]
        return draws

    def posterior(self, draws: Point) -> xr.Dataset:
        scaling, profiler = self.study.scaling, self.profiled.profiler
        total = draws["variance"] + (self._loadings(draws) ** 2).sum(axis=-1)[:, :, None]
        spread = profiler.profiles(np.sqrt(total)) - profiler.centre
        dims = ("chain", "draw", "strategy", "state", "channel")
        return xr.Dataset(
            {
                "share": (dims[:3], draws.get("share", np.ones(total.shape[:3]))),
                "mean_curve": (dims, scaling.restore(profiler.profiles(draws["location"]))),
                "sd_curve": (dims, scaling.restore_spread(spread)),
            },
            {"strategy": np.arange(self.spec.n_strategies), **self._coords()},
        )

    def replicates(self, simulated: Point) -> xr.Dataset:
        return self._profiles(simulated["profile"], ("chain", "draw"))

    def observed_data(self) -> xr.Dataset:
        return self._profiles(self.rows, ())

    def groups(self, mode: Mode, inference: Inference) -> dict[str, xr.Dataset]:
        return {
            "strategies": with_trial_coords(
                self.study.memberships(self.split, self.profiled.outlier).assign(
                    phase=("state", self.profiled.profiler.phase)
                ),
                self.trials,
            ),
            "fit": xr.Dataset({"support": self.split.support, "gap": self.split.gap}),
            "scaling": self.study.scaling.to_dataset(),
        }

    def notes(self, mode: Mode) -> list[str]:
        n_left = max(0, len(self.study.originals) - len(self.rows))
        return self.study.notes() + [f"Outlying trials left out of the fit: {n_left}."] * bool(
            n_left
        )

    def _mixture(self, point: Point) -> Mixture:
        shares = point.get("share", np.ones(1))
        return Mixture(shares, point["location"], point["variance"], self._loadings(point))

    def _loadings(self, point: Point) -> Floats:
        loadings = np.zeros(point["loading"].shape[:-1] + self._free.shape)
        loadings[..., self._free] = point["loading"]
        return loadings

    def _coords(self) -> dict[str, Any]:
        phase = self.profiled.profiler.phase
        return {
            "state": np.arange(len(phase)),
            "channel": self.study.scaling.channel,
        }

    def _profiles(self, rows: Floats, leading: tuple[str, ...]) -> xr.Dataset:
        values = self.study.scaling.restore(self.profiled.profiler.profiles(rows))
        coords = trial_coords(self.trials.isel(trial=self.observed)) | self._coords()
        return xr.Dataset({"y": ((*leading, "trial", "state", "channel"), values)}, coords)


def _core(parameter: Any, ndim: int) -> Any:
    """A parameter without the leading axes of length 1 that PyMC adds to broadcast it."""
    return parameter[(0,) * (parameter.ndim - ndim)]


def _simulate(
    chances: Floats,
    means: Floats,
    variances: Floats,
    loadings: Floats,
    rng: np.random.Generator,
    size: Any,
) -> Floats:
    means, variances, loadings = (_core(p, 2) for p in (means, variances, loadings))
    groups = rng.multinomial(1, chances, size=size).argmax(axis=-1)
    scores = rng.standard_normal((*groups.shape, loadings.shape[1]))
    return rng.normal(means[groups] + scores @ loadings.T, np.sqrt(variances[groups]))
