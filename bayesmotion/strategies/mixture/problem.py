"""`StrategyMixture` on given trials: its PyMC declaration, and the fast fit of that density."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy.linalg import qr
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from bayesmotion.arrays import Floats
from bayesmotion.inference.problem import Inference, Mode, Problem
from bayesmotion.inference.supports import Point, Positive, Simplex
from bayesmotion.strategies.kernels.factor_mixture import (
    LOADING_SD,
    MEAN_SD,
    Mixture,
    fit_mixture,
    start_mixture,
)
from bayesmotion.strategies.kernels.partitions import CONCENTRATION, RATE, SHAPE
from bayesmotion.strategies.mixture.profiled import Profiled
from bayesmotion.strategies.mixture.split import Split, divide, undivided
from bayesmotion.strategies.mixture.study import Study, indivisible
from bayesmotion.trials.container import trial_coords, with_trial_coords

if TYPE_CHECKING:
    import pymc as pm

    from bayesmotion.strategies.mixture.model import StrategyMixture


_TOLERANCE = 1e-13  # nats per value and step: EM creeps along the axes' scale


class MixtureProblem(Problem):
    """A `StrategyMixture` with its profiles. It observes neither outliers nor duplicates."""

    def __init__(self, spec: "StrategyMixture", trials: xr.DataArray) -> None:
        self.spec, self.study = spec, Study.of(trials, spec.n_strategies, spec.remove_place)
        super().__init__(self.study.trials)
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
        self.log_orbit = n_axes * math.log(2)
        if spec.sum_labels:  # observed labels tell the strategies apart
            self.log_orbit += math.lgamma(spec.n_strategies + 1)

    def declare(self) -> "pm.Model":
        import pymc as pm
        import pytensor.tensor as pt

        from bayesmotion.strategies.mixture.distribution import Profiles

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
            labelled = not self.spec.sum_labels and n_groups > 1
            if labelled:
                labels = self.split.labels[self.observed]
                label = pm.Categorical("label", share, observed=labels, dims="trial")
            chances = pt.eye(n_groups)[label] if labelled else share
            mixture = Mixture(chances, location, variance, loadings)
            dims = ("trial", "feature")
            Profiles("profile", mixture, labelled=labelled, observed=self.rows, dims=dims)
        return model

    @cached_property
    def split(self) -> Split:
        """The search's best partition, as `find_strategies` finds it."""
        if self.spec.n_strategies == 1:
            return undivided(self.profiled)
        split = divide(self.profiled, self.spec.n_strategies, self.study.performers)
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
        for i in np.ndindex(draws["location"].shape[:2]) if self.spec.sum_labels else ():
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
        left_out = [f"Outlying trials left out of the fit: {n_left}."] if n_left else []
        return self.study.notes() + left_out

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
