"""Sources over channels, with a weight at each frame: NMF, and synchronous PPCA and ICA."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.special import softmax

from bayesmotion.arrays import Floats
from bayesmotion.inference.supports import Point
from bayesmotion.primitives.forms.base import (
    Evaluation,
    Factorisation,
    Labelled,
    Prior,
    check_sizes,
    unit_rms,
)
from bayesmotion.primitives.forms.products import ProductForm
from bayesmotion.primitives.kernels.densities import sparsest_rotation
from bayesmotion.primitives.kernels.likelihood import (
    RowFit,
    Rows,
    regress_rows,
    source_information,
)
from bayesmotion.primitives.kernels.noise import Whitening, spectrum_ramps

MOST_FRAMES = 2048  # of each trial that the likelihood takes
_FRAMES_PER_RAMP = 8  # of the weights' spectrum: a frequency has only as many rows as trials
_FRAMES_AVERAGED = 8  # about how many bursts and pauses one trial has
_MEAN_WEIGHT_VARIANCE = 4.0  # a non-negative weight's mean is typically twice its SD
_LOG_BASELINE = (0.0, 2.0)  # mean and SD of the log of the baselines' excess over the noise
_BETWEEN_PEOPLE_LOG_SD = 0.75  # differences between people lie within about fourfold of the median


@dataclass(frozen=True, kw_only=True)
class ChannelPatterns(ProductForm):
    """Each cosine component of each trial is a row, so weights have a spectrum, as the noise has.

    Where values keep their zero, each person's mean is a row too. Its noise is their baseline.
    """

    sources_span_time: ClassVar[bool] = False

    pooled: bool = False

    def as_matrix(self, values: Floats) -> Floats:
        return values.mT

    @cached_property
    def hierarchical(self) -> bool:  # type: ignore[override]
        people = self.signals.people
        return self.nonnegative and not self.pooled and people is not None and bool(people.any())

    @property
    def dof(self) -> int:
        """A row is a sum over frames, which averages their scales, so its tails are lighter."""
        return super().dof * _FRAMES_AVERAGED

    @property
    def sparse_weights(self) -> bool:
        return self.sparse

    @property
    def n_hyperparameters(self) -> int:
        return 2 * self.hierarchical

    def between_people(self, hyperparameters: Any, xp: Any = np) -> Any:
        """The SDs of people's deviations: in the log loadings, and in the mixing."""
        return self.priors.between_people * xp.exp(_BETWEEN_PEOPLE_LOG_SD * hyperparameters)

    def source_priors(self, hyperparameters: Any, xp: Any = np) -> dict[str, Prior]:
        priors = super().source_priors(hyperparameters, xp)
        if self.hierarchical:
            kind = np.repeat([0, 1], [math.prod(prior.shape) for prior in priors.values()])
            sd = self.between_people(hyperparameters, xp)[kind]
            priors["deviations"] = Prior(0.0, sd, (self.n_people, len(kind)))
        return priors

    def other_priors(self) -> dict[str, Prior]:
        priors = {
            "weight_spectrum": Prior(0.0, self.priors.spectrum_step_sd, (len(self._weight_ramps),))
        }
        return priors | ({"log_baseline": Prior(*_LOG_BASELINE, (1,))} if self._has_means else {})

    def check_order(self) -> None:
        n_trials, n_channels, n_frames = self.signals.recorded.shape
        check_sizes("n_sources", self.order, channels=n_channels, frames=n_trials * n_frames)

    @property
    def _has_means(self) -> bool:
        return self.positive_sources or self.positive_weights

    @cached_property
    def _sizes(self) -> Floats:
        """Each person's number of trials."""
        return np.bincount(self.person).astype(float)

    @cached_property
    def _stretch(self) -> Floats:
        """What gives a trial's difference from its person's mean the variance of a trial."""
        return np.sqrt(self._sizes / np.maximum(self._sizes - 1, 1))[self.person, None]

    @cached_property
    def _counts(self) -> Floats:
        """Of the rows: by frequency and trial, and then by person."""
        counts = np.tile(self.signals.counts, (self.values.shape[2], 1))
        if not self._has_means:
            return counts.ravel()
        counts[0] *= 1 - 1 / self._sizes[self.person]
        return np.r_[counts.ravel(), self.by_person(self.signals.counts) / self._sizes]

    @cached_property
    def _weight_ramps(self) -> Floats:
        return spectrum_ramps(self.values.shape[2], _FRAMES_PER_RAMP)

    def _weight_spectrum(self, point: Point) -> Floats:
        """The weights' variance at each frequency. Its mean is 1."""
        return self.values.shape[2] * softmax(point["weight_spectrum"] @ self._weight_ramps)

    def rows(self, point: Point, noise: Whitening, white: Floats) -> Rows:
        (n_trials, n_channels, n_frames), (loadings, mixings) = white.shape, self.factors(point)
        sources = mixings @ loadings * noise.channels.inverse_sd[:, None]
        values = white.transpose(2, 0, 1).copy().reshape(-1, n_channels)
        person = np.tile(self.person, n_frames)
        gains = np.repeat(self._weight_spectrum(point) / noise.spectrum.values, n_trials)
        if self._has_means:
            means, baseline = self._means(values[:n_trials]), self._baseline(point)
            values[:n_trials] = (values[:n_trials] - means[self.person]) * self._stretch
            values = np.vstack([values, means / math.sqrt(baseline)])
            gain = _MEAN_WEIGHT_VARIANCE * n_frames / (noise.spectrum.values[0] * baseline)
            person, gains = np.r_[person, : self.n_people], np.r_[gains, [gain] * self.n_people]
        return Rows(values, sources, person, gains, self._counts)

    def _baseline(self, point: Point) -> float:
        """The baselines' variance, over that of the noise in a trial's mean."""
        return self.values.shape[2] * (1 + math.exp(point["log_baseline"][0]))

    def _means(self, by_trial: Floats) -> Floats:
        return self.by_person(by_trial) / self._sizes[:, None]

    def rows_back(
        self, point: Point, noise: Whitening, rows: Rows, fit: RowFit
    ) -> tuple[Floats, Floats, Point]:
        n_trials, n_channels, n_frames = self.values.shape
        end, counted = n_frames * n_trials, rows.counts * fit.log_likelihood
        gradient = self.sources_back(point, fit.by_sources * noise.channels.inverse_sd[:, None])
        noise.channels.by_log -= (fit.by_sources * rows.sources).sum(axis=1) / 2
        by_log_gains = fit.by_log_gains[:end].reshape(n_frames, -1).sum(axis=1)
        noise.spectrum.by_log -= by_log_gains
        shares = self._weight_spectrum(point) / n_frames
        gradient["weight_spectrum"] = self._weight_ramps @ (
            by_log_gains - shares * by_log_gains.sum()
        )
        by_trial = counted[:end].reshape(n_frames, -1).sum(axis=0)
        by_white = fit.by_values[:end].reshape(n_frames, n_trials, n_channels).copy()
        if self._has_means:
            baseline, by_gain = self._baseline(point), fit.by_log_gains[end:].sum()
            halves = rows.counts[end:] * n_channels / 2
            means = counted[end:] - halves * np.log(self._sizes * baseline)
            by_trial += (means / self._sizes)[self.person]
            by_means = fit.by_values[end:] / math.sqrt(baseline) / self._sizes[:, None]
            by_white[0] *= self._stretch
            by_white[0] += (by_means - self._means(by_white[0]))[self.person]
            noise.spectrum.by_log[0] -= by_gain
            by_log = -np.vdot(fit.by_values[end:], rows.values[end:]) / 2 - halves.sum() - by_gain
            gradient["log_baseline"] = np.array([by_log * (1 - n_frames / baseline)])
        return by_trial, by_white.transpose(1, 2, 0), gradient

    def white_from(self, point: Point, rows: Rows) -> Floats:
        n_trials, n_channels, n_frames = self.values.shape
        white = rows.values[: n_frames * n_trials].reshape(n_frames, n_trials, n_channels)
        if self._has_means:
            means = rows.values[n_frames * n_trials :] * math.sqrt(self._baseline(point))
            white[0] += (means - self._means(white[0]))[self.person]
        return white.transpose(1, 2, 0)

    def source_information(self, point: Point, at: Evaluation) -> Floats:
        rows, informations = at.rows, []
        for person, sources in enumerate(rows.sources):
            own, tangents = rows.source_set == person, np.diag(at.noise.channels.inverse_sd[person])
            informations.append(
                source_information(sources, tangents, rows.gains[own], rows.counts[own], self.order)
            )
        if not self.order:
            return np.stack(informations)
        return self.chained_information(point, at, np.stack(informations))

    def _explained(self, at: Evaluation, people: Any = slice(None)) -> tuple[Floats, Floats]:
        """The share of variance that sources explain: along their axes, and in each channel.

        Both lie over `(person, frequency, ...)`.
        """
        sources, n_trials = at.rows.sources[people], len(self.values)
        _, strengths, axes = np.linalg.svd(sources, full_matrices=False)
        gains = at.rows.gains[: n_trials * self.values.shape[2] : n_trials]
        ratios = gains[:, None] * strengths[:, None] ** 2
        return ratios / (1 + ratios), ratios / (1 + ratios) @ axes**2

    def other_information(self, point: Point, at: Evaluation) -> list[Floats]:
        by_frequency = (
            self.by_person(self.signals.counts) @ (self._explained(at)[0] ** 2).sum(2) / 2
        )
        slopes = self._weight_ramps - (self._weight_ramps * self._weight_spectrum(point)).mean(
            1, keepdims=True
        )
        means = at.rows.counts[-self.n_people :].sum() * max(self.n_columns - self.order, 0) / 2
        means *= (1 - self.values.shape[2] / self._baseline(point)) ** 2 if self._has_means else 0
        return [(slopes * by_frequency) @ slopes.T] + [np.full((1, 1), means)] * self._has_means

    def noise_signals(self, at: Evaluation) -> Floats:
        return super().noise_signals(at) * ((1 - self._explained(at)[1]) ** 2).mean(axis=1)

    def signal_precision(self, at: Evaluation, trial: int, channel: int, units: Floats) -> Floats:
        left = 1 - self._explained(at, self.person[[trial]])[1][0, :, channel]
        precisions = at.fit.precisions[trial :: len(self.values)][: len(left)]
        return (units * left * precisions) @ units.T

    def of_one_person(self, point: Point, person: int | None) -> Point:
        """A hierarchical point as a pooled one: a person's, or without one the population's."""
        pooled = {name: values for name, values in point.items() if name != "deviations"}
        if "channel_noise" in point:
            own = point["channel_noise"] if person is None else point["channel_noise"][[person]]
            pooled["channel_noise"] = own.mean(axis=0, keepdims=True)
        if person is not None:
            sources, mixing = np.split(point["deviations"][person], [point["log_sources"].size])
            pooled["log_sources"] = point["log_sources"] + sources.reshape(
                self.order, self.n_columns
            )
            pooled["mixing"] = point["mixing"] + mixing
        return pooled

    def factorise(
        self, values: Floats, rng: np.random.Generator, start: Point | None = None
    ) -> Factorisation:
        offset = values.mean(axis=(0, 2)) * (not self._has_means)
        matrix = values.mT.reshape(-1, len(offset)) - offset
        sources, weights, converged = self.factorise_matrix(matrix, rng, start)
        weights = weights.reshape(len(values), values.shape[2], self.order)
        factors = {"sources": sources, "weights": weights, "offset": offset}
        return Factorisation(factors, (weights @ sources + offset).mT, converged)

    def explain(self, values: Floats, factors: Point) -> Factorisation:
        """`trial_sources`, if the factors have them, are each trial's own."""
        n_trials, n_channels, n_frames = values.shape
        sets = factors.get("trial_sources", factors["sources"][None])
        rows = values.mT.reshape(-1, n_channels) - factors["offset"]
        source_set = np.arange(len(rows)) // n_frames % len(sets)
        weights = regress_rows(rows, sets, source_set, nonnegative=self.positive_weights)
        weights = weights.reshape(n_trials, n_frames, self.order)
        return Factorisation(
            factors | {"weights": weights}, (weights @ sets + factors["offset"]).mT
        )

    def start(self, rng: np.random.Generator) -> Point:
        """Channels are weighted by how well the others predict them, so noise takes no source."""
        frames = self.values.mT.reshape(-1, self.n_columns)
        covariance = np.atleast_2d(np.cov(frames.T)) + 0.05 * np.eye(self.n_columns)
        scales = np.sqrt(np.diag(np.linalg.inv(covariance)))[:, None]
        factors, fitted, _ = self.factorise(self.values * scales, rng)
        factors["sources"] = factors["sources"] / scales.T
        if self.sparse and self.order > 1 and not self._has_means:
            weights = factors["weights"].reshape(-1, self.order)
            sizes = weights.std(axis=0) + 1e-12
            rotation = sparsest_rotation((weights / sizes).T, rng, self.n_restarts)
            factors["sources"] = rotation @ (factors["sources"] * sizes[:, None])
            factors["weights"] = factors["weights"] / sizes @ rotation.T
        residuals = self.values - fitted / scales
        return self.start_near(factors, residuals - residuals.mean(axis=(0, 2), keepdims=True))

    def start_from(self, factors: Point) -> Point:
        weights = factors["weights"] - factors["weights"].mean(axis=(0, 1))
        point = self.start_with(factors["sources"], np.concatenate(weights))
        if self.order:
            scaled = weights / (weights.std(axis=(0, 1)) + 1e-12)
            point["weight_spectrum"] = self.log_spectrum(scaled.mT, self._weight_ramps)[1:]
        return point

    def labelled(self, factors: Point) -> Labelled:
        sources, sizes = unit_rms(factors["sources"])
        return {
            "sources": (("source", "channel"), sources),
            "weights": (("trial", "time", "source"), factors["weights"] * sizes),
            "offset": (("channel",), factors["offset"]),
        }

    def draw_factors(self, point: Point, rng: np.random.Generator | None) -> Labelled:
        noise, loadings = self.whitening(point), self.factors(point)[0]
        n_trials, _, n_frames = self.signals.values.shape
        scales = noise.channels.inverse_sd[:, None] / math.sqrt(noise.spectrum.values.mean())
        rows = ((self.signals.values + self.zero).mT * scales[self.person]).reshape(
            -1, self.n_columns
        )
        weights = regress_rows(
            rows,
            loadings * scales,
            np.repeat(self.person, n_frames),
            ridge=1 / (1 + _MEAN_WEIGHT_VARIANCE * self._has_means),
            noise=None if rng is None else rng.standard_normal((len(rows), self.order)),
            nonnegative=self.positive_weights,
        ).reshape(n_trials, n_frames, self.order)
        own = self.in_user_units(loadings)
        factors = {"sources": own[0], "weights": weights, "offset": self.channel_offsets()}
        drawn = self.labelled(factors) | self.noise_summary(noise)
        if self.hierarchical:
            sizes = np.sqrt(np.mean(own**2, axis=2))
            drawn |= {
                "sources": (
                    ("source", "channel"),
                    unit_rms(self.in_user_units(np.exp(point["log_sources"])))[0],
                ),
                "weights": (drawn["weights"][0], weights * sizes[self.person, None]),
                "person_sources": (("person", "source", "channel"), own / sizes[..., None]),
                "between_people_sd": ((), self.between_people(point["hyperparameters"])[0]),
            }
        return drawn
