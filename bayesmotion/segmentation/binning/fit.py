"""Bayesian binning on given recordings: the fast fit, and the result's groups."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np
import xarray as xr
from scipy.special import softmax

from bayesmotion.arrays import Floats
from bayesmotion.inference.problem import Inference, Mode, Problem
from bayesmotion.inference.supports import Point
from bayesmotion.segmentation import recordings, results
from bayesmotion.segmentation.binning.kernels.evidence import NEGLIGIBLE, Binning, weighted
from bayesmotion.segmentation.binning.kernels.moments import mean_curve
from bayesmotion.segmentation.binning.kernels.search import (
    Estimate,
    most_evident,
    refine_mode,
    rough_start,
    search_all,
)
from bayesmotion.segmentation.binning.priors import SCALARS, BinningPriors
from bayesmotion.segmentation.kernels.segmentations import Segmentations
from bayesmotion.segmentation.kernels.stream import allowed_counts
from bayesmotion.segmentation.settings import MAX_ORDER, Covariance, Order
from bayesmotion.trials.container import trial_name, with_trial_coords
from bayesmotion.trials.scaling import Scaling

if TYPE_CHECKING:
    import pymc as pm

MOST_FULL_CHANNELS = 24  # beyond this a segment has too few frames for "auto" to try a full form
_MAX_SCORED_WITH_COUNTS = 50_000_000  # all are kept in memory: 400 MB
_CURVE_TOLERANCE = 100 * NEGLIGIBLE


class BinningSettings(Protocol):
    """What the fit reads of `BayesianBinning`."""

    @property
    def order(self) -> Order: ...
    @property
    def covariance(self) -> Covariance: ...
    @property
    def min_duration(self) -> float | None: ...
    @property
    def max_duration(self) -> float | None: ...
    @property
    def count_prior(self) -> Sequence[float] | None: ...
    @property
    def priors(self) -> BinningPriors: ...
    @property
    def prune(self) -> bool: ...
    @property
    def exact_counts(self) -> bool: ...
    @property
    def n_segmentations(self) -> int: ...
    @property
    def max_iterations(self) -> int: ...
    def declare(self, problem: "BinningProblem") -> "pm.Model": ...


class BinningProblem(Problem):
    """The free variables are the logarithms of the hyperparameters, for standardised channels."""

    def __init__(self, settings: BinningSettings, trials: xr.DataArray) -> None:
        super().__init__(trials)
        self.settings, self.scaling = settings, Scaling.fit(trials)
        durations = settings.min_duration, settings.max_duration
        data = recordings.as_streams(trials, self.scaling.apply(trials), *durations)
        forms = [settings.covariance == "full"]
        if settings.covariance == "auto" and 2 <= self.scaling.kept.sum() <= MOST_FULL_CHANNELS:
            forms = [False, True] if recordings.mostly_whole(data) else forms
        data, left_out = recordings.whole_frames(data) if any(forms) else (data, [])
        self._notes = self.scaling.notes() + left_out + recordings.partial_note(data)
        self.log_jacobian = self.scaling.log_jacobian([stream.values for stream in data])

        weights = None if settings.count_prior is None else np.array(settings.count_prior, float)
        if weights is not None:
            recordings.check_unpruned(data, _MAX_SCORED_WITH_COUNTS)
            recordings.check_unpruned(data, 10 * recordings.MAX_SEGMENTS_SCORED // len(weights))
            for i, allowed in enumerate(map(allowed_counts, data)):
                if not weights[allowed.start - 1 : allowed.stop - 1].any():
                    raise ValueError(
                        f"{trial_name(trials, i)} can have {allowed[0]} to {allowed[-1]} segments, "
                        "and count_prior gives none of those any weight"
                    )
        elif not settings.prune:
            recordings.check_unpruned(data)
        orders = range(MAX_ORDER + 1) if settings.order == "auto" else [settings.order]
        self.candidates = [
            Binning(data, order, full, settings.priors, weights, settings.prune)
            for full in forms
            for order in orders
        ]
        self.scalars = SCALARS[weights is not None :]  # a prior on the count has no odds
        self._rng = np.random.default_rng()
        self._at_mode: Estimate | None = None

    @cached_property
    def estimates(self) -> list[Estimate]:
        """Each candidate's evidence, near its own mode."""
        return search_all(self.candidates, rough_start(self.candidates[0]))

    @cached_property
    def _chosen(self) -> int:
        return 0 if len(self.candidates) == 1 else most_evident(self.estimates)

    @property
    def binning(self) -> Binning:
        """The order and form with the highest evidence."""
        return self.candidates[self._chosen]

    def declare(self) -> "pm.Model":
        return self.settings.declare(self)

    def _theta(self, point: Point) -> Floats:
        unused = np.log(self.settings.priors.boundary_odds[0])
        return np.hstack(
            [point.get(f"log_{name}", np.array(unused)) for name in (*SCALARS, "noise")]
        )

    def _point(self, theta: Floats) -> Point:
        scalars = {f"log_{name}": np.array(theta[SCALARS.index(name)]) for name in self.scalars}
        return scalars | {"log_noise": theta[len(SCALARS) :]}

    def find_mode(self, rng: np.random.Generator, advance: Callable[[float], None]) -> Mode:
        start = self.estimates[self._chosen]
        advance(0.6)
        found = refine_mode(self.binning, start, self.settings.max_iterations)
        advance(0.4)
        self._rng, self._at_mode, point = rng, found, self._point(found.theta)
        return Mode(
            point,
            sum(p.log_evidence for p in found.posteriors) + float(self.log_jacobian.sum()),
            n_parameters=sum(value.size for value in point.values()),
            n_observations=sum(int(s.blocks[0].seen[-1]) for s in self.binning.streams),
            converged=found.converged,
            n_iterations=start.n_iterations + found.n_iterations,
        )

    def log_density(self, point: Point) -> tuple[float, Point]:
        theta = self._theta(point)
        evidence, gradients = self.binning.log_likelihood(theta)
        value = float((evidence + self.log_jacobian).sum()) + self.log_prior(point)
        return value, self._point(gradients.sum(axis=0) + self.binning.log_prior(theta)[1])

    def log_prior(self, point: Point) -> float:
        return self.binning.log_prior(self._theta(point))[0]

    def pointwise(self, point: Point) -> Floats:
        posteriors = self.binning.posteriors(self._theta(point), tolerance=1.0)
        return np.array([posterior.log_evidence for posterior in posteriors]) + self.log_jacobian

    def posterior(self, draws: Point) -> xr.Dataset:
        variables = {n: (("chain", "draw"), np.exp(draws[f"log_{n}"])) for n in self.scalars}
        noise = np.hypot(np.exp(draws["log_noise"]), self.settings.priors.noise_floor)
        by_channel = {"noise": (("chain", "draw", "channel"), self.scaling.restore_spread(noise))}
        return xr.Dataset(variables | by_channel, self.scaling.coords())

    def identified(self, posterior: xr.Dataset) -> xr.Dataset:
        return posterior.sel(channel=self.scaling.kept)

    def replicates(self, simulated: Point) -> xr.Dataset:
        scaling, kept = self.scaling, self.scaling.kept
        values = scaling.restore((simulated["y"] - scaling.centre[kept]) / scaling.scale[kept])
        values[:, :, np.isnan(self.trials.values)] = np.nan
        return xr.Dataset({"y": (("chain", "draw", *self.trials.dims), values)}, self.trials.coords)

    def groups(self, mode: Mode, inference: Inference) -> dict[str, xr.Dataset]:
        assert self._at_mode is not None
        found = self.groups_at(self._at_mode.theta, self._at_mode.posteriors, self._rng)
        orders = order_group(self.candidates, self.estimates, self.log_jacobian.sum())
        return found | {"orders": orders}

    def groups_at(
        self, theta: Floats, posteriors: list[Segmentations], rng: np.random.Generator
    ) -> dict[str, xr.Dataset]:
        """All that is exact once the hyperparameters are given."""
        trials, binning, settings = self.trials, self.binning, self.settings
        found = [results.Found(p, len(s)) for p, s in zip(posteriors, binning.streams, strict=True)]
        prior = binning.segment_prior(theta)
        curves = [
            mean_curve(stream, prior, weighted(posterior, _CURVE_TOLERANCE))
            for stream, posterior in zip(binning.streams, posteriors, strict=True)
        ]
        record = {
            "order": binning.order,
            "covariance": results.form_name(binning.full),
            "log_evidence": ("trial", [p.log_evidence for p in posteriors] + self.log_jacobian),
            "n_pruned": ("trial", [posterior.n_pruned for posterior in posteriors]),
        }
        options = {"exact_counts": settings.exact_counts, "typical": False}
        return results.segmentation_groups(
            trials, found, settings.n_segmentations, rng, **options
        ) | {
            "curve": results.curve_group(trials, self.scaling, curves),
            "method": with_trial_coords(xr.Dataset(record), trials).assign_attrs(
                notes="\n".join(self._notes)
            ),
        }

    def notes(self, mode: Mode) -> list[str]:
        assert self._at_mode is not None
        count = sum(posterior.probability.sum() for posterior in self._at_mode.posteriors)
        form = results.form_name(self.binning.full)
        found = f"Order {self.binning.order}, {form} covariance: {count:,.1f} segments on average."
        return [found, *self._notes]


def order_group(candidates: list[Binning], estimates: list[Estimate], offset: float) -> xr.Dataset:
    """The posterior over orders and forms, all equally probable beforehand. NaN was not tried."""
    orders = sorted({candidate.order for candidate in candidates})
    forms = sorted({candidate.full for candidate in candidates})
    evidence = np.full((len(orders), len(forms)), np.nan)
    for candidate, estimate in zip(candidates, estimates, strict=True):
        place = orders.index(candidate.order), forms.index(candidate.full)
        evidence[place] = estimate.log_evidence + offset
    dims = ("order", "covariance")
    probability = softmax(np.nan_to_num(evidence, nan=-np.inf))
    return xr.Dataset(
        {"log_evidence": (dims, evidence), "probability": (dims, probability)},
        {"order": orders, "covariance": list(map(results.form_name, forms))},
    )
