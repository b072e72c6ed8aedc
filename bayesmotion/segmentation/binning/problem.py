"""Bayesian binning on given recordings: its PyMC declaration, and the fast fit of that density."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.inference.problem import Inference, Mode, Problem
from bayesmotion.inference.supports import Point
from bayesmotion.segmentation.binning import groups, streams
from bayesmotion.segmentation.kernels.evidence import NEGLIGIBLE, Binning, weighted
from bayesmotion.segmentation.kernels.hyperparameters import MAX_ORDER, NOISE, SCALARS
from bayesmotion.segmentation.kernels.moments import mean_curve
from bayesmotion.segmentation.kernels.search import (
    Estimate,
    most_evident,
    polish,
    rough_start,
    search_all,
)
from bayesmotion.segmentation.kernels.segmentations import Segmentations
from bayesmotion.segmentation.kernels.stream import allowed_counts
from bayesmotion.trials.container import trial_name, with_trial_coords
from bayesmotion.trials.scaling import Scaling

if TYPE_CHECKING:
    import pymc as pm

    from bayesmotion.segmentation.binning.model import BayesianBinning

MOST_FULL_CHANNELS = 24  # beyond this a segment has too few frames for "auto" to try a full form
_MAX_SCORED_WITH_COUNTS = 50_000_000  # all are kept in memory: 400 MB
_CURVE_TOLERANCE = 100 * NEGLIGIBLE


class BinningProblem(Problem):
    """The free variables are the logarithms of the hyperparameters, for standardised channels."""

    def __init__(self, settings: "BayesianBinning", trials: xr.DataArray) -> None:
        super().__init__(trials)
        self.settings, self.scaling = settings, Scaling.fit(trials)
        durations = settings.min_duration, settings.max_duration
        data = streams.as_streams(trials, self.scaling.apply(trials), *durations)
        forms = [settings.covariance == "full"]
        if settings.covariance == "auto" and 2 <= self.scaling.kept.sum() <= MOST_FULL_CHANNELS:
            forms = [False, True] if streams.mostly_whole(data) else forms
        data, left_out = streams.whole_frames(data) if any(forms) else (data, [])
        self._notes = self.scaling.notes() + left_out + streams.partial_note(data)
        self.log_jacobian = self.scaling.log_jacobian([stream.values for stream in data])

        weights = None if settings.count_prior is None else np.array(settings.count_prior, float)
        if weights is not None:
            streams.check_unpruned(data, _MAX_SCORED_WITH_COUNTS)
            streams.check_unpruned(data, 10 * streams.MAX_SEGMENTS_SCORED // len(weights))
            for i, allowed in enumerate(map(allowed_counts, data)):
                if not weights[allowed.start - 1 : allowed.stop - 1].any():
                    raise ValueError(
                        f"{trial_name(trials, i)} can have {allowed[0]} to {allowed[-1]} segments, "
                        "and count_prior gives none of those any weight"
                    )
        elif not settings.prune:
            streams.check_unpruned(data)
        orders = range(MAX_ORDER + 1) if settings.order == "auto" else [settings.order]
        self.candidates = [
            Binning(data, order, full, settings.priors, weights, settings.prune)
            for full in forms
            for order in orders
        ]
        self._scalars = SCALARS[weights is not None :]  # a prior on the count has no odds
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
        import pymc as pm
        import pytensor.tensor as pt

        from bayesmotion.segmentation.binning.distribution import PolynomialSegments

        priors, scaling, kept = self.settings.priors, self.scaling, self.scaling.kept
        coords = {name: self.trials[name].values for name in ("trial", "time")}
        with pm.Model(coords=coords | {"channel": scaling.channel[kept]}) as model:
            logs = []
            for name in (*self._scalars, "noise"):
                median, sd = getattr(priors, name)
                dims = "channel" if name == "noise" else None
                logs.append(pm.Normal(f"log_{name}", np.log(median), sd, dims=dims))
            unused = np.zeros(len(SCALARS) - len(self._scalars))
            theta = pt.concatenate([unused, pt.stack(logs[:-1]), logs[-1]])
            units = scaling.centre[kept], scaling.scale[kept]
            PolynomialSegments("y", theta, self.binning, *units, dims=(*coords, "channel"))
        return model

    def _theta(self, point: Point) -> Floats:
        unused = np.log(self.settings.priors.boundary_odds[0])
        return np.hstack(
            [point.get(f"log_{name}", np.array(unused)) for name in (*SCALARS, "noise")]
        )

    def _point(self, theta: Floats) -> Point:
        scalars = {f"log_{name}": np.array(theta[SCALARS.index(name)]) for name in self._scalars}
        return scalars | {"log_noise": theta[NOISE]}

    def find_mode(self, rng: np.random.Generator, advance: Callable[[float], None]) -> Mode:
        start = self.estimates[self._chosen]
        advance(0.6)
        found = polish(self.binning, start, self.settings.max_iterations)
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
        variables = {n: (("chain", "draw"), np.exp(draws[f"log_{n}"])) for n in self._scalars}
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
        orders = groups.order_group(self.candidates, self.estimates, self.log_jacobian.sum())
        return found | {"orders": orders}

    def groups_at(
        self, theta: Floats, posteriors: list[Segmentations], rng: np.random.Generator
    ) -> dict[str, xr.Dataset]:
        """All that is exact once the hyperparameters are given."""
        trials, binning, settings = self.trials, self.binning, self.settings
        found = [groups.Found(p, len(s)) for p, s in zip(posteriors, binning.streams, strict=True)]
        prior = binning.segment_prior(theta)
        curves = [
            mean_curve(stream, prior, weighted(posterior, _CURVE_TOLERANCE))
            for stream, posterior in zip(binning.streams, posteriors, strict=True)
        ]
        record = {
            "order": binning.order,
            "covariance": groups.form_name(binning.full),
            "log_evidence": ("trial", [p.log_evidence for p in posteriors] + self.log_jacobian),
            "n_pruned": ("trial", [posterior.n_pruned for posterior in posteriors]),
        }
        options = {"exact_counts": settings.exact_counts, "typical": False}
        return groups.segmentation_groups(
            trials, found, settings.n_segmentations, rng, **options
        ) | {
            "curve": groups.curve_group(trials, self.scaling, curves),
            "method": with_trial_coords(xr.Dataset(record), trials).assign_attrs(
                notes="\n".join(self._notes)
            ),
        }

    def notes(self, mode: Mode) -> list[str]:
        assert self._at_mode is not None
        count = sum(posterior.probability.sum() for posterior in self._at_mode.posteriors)
        form = groups.form_name(self.binning.full)
        found = f"Order {self.binning.order}, {form} covariance: {count:,.1f} segments on average."
        return [found, *self._notes]
