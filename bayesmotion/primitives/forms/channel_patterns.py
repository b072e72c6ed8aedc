"""Sources over channels, with a weight at each frame: synchronous PPCA and ICA, and NMF's base."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.fft import dct, idct
from scipy.ndimage import uniform_filter1d
from scipy.optimize import isotonic_regression
from scipy.special import expit

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.supports import Point
from bayesmotion.primitives.forms.base import (
    Evaluation,
    Factorisation,
    Labelled,
    VolumeTerm,
    check_sizes,
    simulated_rows,
)
from bayesmotion.primitives.forms.products import WEIGHT_POWER, ProductForm
from bayesmotion.primitives.kernels.curvature import BlockCurvature
from bayesmotion.primitives.kernels.densities import Normal, sparsest_rotation
from bayesmotion.primitives.kernels.likelihood import (
    Rows,
    fit_rows,
    regress_rows,
    source_information,
)
from bayesmotion.primitives.kernels.noise import Whitening, spectrum_ramps

MOST_FRAMES = 2048  # of each trial that the likelihood takes
_FRAMES_PER_RAMP = 8  # of the weights' spectrum: a frequency has only as many rows as trials
_LOG_BASELINE = (2.0, 2.0)  # mean and SD of the log of its excess over the slowest noise
_FRAMES_AVERAGED = 8  # about how many bursts and pauses one trial has


@dataclass(frozen=True, kw_only=True)
class ChannelPatterns(ProductForm):
    """Each cosine component of each trial is a row, so weights have a spectrum, as the noise has.

    Rows lie over `(component, trial)`. The first component is a trial's mean, less that of its set
    of trials. The last is the set's mean, whose noise is the channels' baseline.
    """

    spans_time = False

    def as_matrix(self, values: Floats) -> Floats:
        return values.mT

    @property
    def dof(self) -> int:
        """A row is a sum over frames, which averages their scales, so its tails are lighter."""
        return super().dof * _FRAMES_AVERAGED

    @property
    def sparse_weights(self) -> bool:
        return self.sparse

    def other_priors(self) -> dict[str, Normal]:
        steps = Normal(0.0, self.priors.spectrum_step_sd, (len(self._weight_ramps),))
        return {"weight_spectrum": steps, "log_baseline": Normal(*_LOG_BASELINE, (1,))}

    def check_order(self) -> None:
        n_trials, n_channels, n_frames = self.signals.recorded.shape
        check_sizes("n_sources", self.order, channels=n_channels, frames=n_trials * n_frames)

    @cached_property
    def _power(self) -> Floats:
        """Of the standardised channels, over `(frequency, channel)`, without their means."""
        return np.mean(dct(self.values, norm="ortho")[..., 1:] ** 2, axis=0).T

    @cached_property
    def _precision(self) -> Floats:
        """Of the channels. Each row takes from one channel what the others predict of it."""
        covariance = np.atleast_2d(np.cov(np.concatenate(self.values, axis=1)))
        return np.linalg.inv(covariance + 0.05 * np.eye(self.n_columns))

    @cached_property
    def shares(self) -> Floats:
        """What each frequency counts for. The sum is a trial's number of independent frames.

        A share is proportional to the frequency's power. All are lower if the noise is larger in
        some frames than in others, by Kish's design effect.
        """
        if self.signals.are_new:
            return np.ones(self.values.shape[2])
        power = isotonic_regression(self._power.mean(axis=1), increasing=False).x + 1e-12
        shares = np.clip(power * power.sum() / (power @ power), 1 / len(power), 1)
        residuals = self._precision @ (self.values - self.values.mean(axis=2, keepdims=True))
        by_frame = np.mean(residuals**2, axis=(0, 1)) + 1e-12
        return np.r_[shares[0], shares] * by_frame.mean() ** 2 / np.mean(by_frame**2)

    @property
    def noise_share(self) -> float:
        return float(self.shares.mean())

    @cached_property
    def _set_sizes(self) -> Floats:
        """For each trial, how many are in its set."""
        return np.bincount(self.trial_set)[self.trial_set].astype(float)

    @cached_property
    def _counts(self) -> Floats:
        """Of the rows. Centred channels have no mean to explain."""
        counts = np.outer(np.r_[self.shares, self.shares[0] * self.keeps_zero], self.signals.counts)
        counts[0] *= 1 - 1 / self._set_sizes
        counts[-1] /= self._set_sizes
        return counts

    @cached_property
    def _own_variances(self) -> Floats:
        """Each channel's smoothed spectrum. A trial's mean has a variance of 1."""
        means = np.full(self.n_columns, self.values.shape[2])
        return np.vstack([means, uniform_filter1d(self._power, 3, axis=0) + 1e-4])

    def _split(self, means: Floats) -> tuple[Floats, Floats]:
        """Each trial's difference from its set, stretched to a trial's variance; and the set's."""
        sizes = self._set_sizes[:, None]
        of_set = self.by_set(means)[self.trial_set] / sizes
        return (means - of_set) * np.sqrt(sizes / np.maximum(sizes - 1, 1)), of_set

    def _components(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """The rows; the log density of what they do not count for; and that density's slope.

        It is the density under each channel's own spectrum, which is the same at every order.
        """
        cosines = dct(values - self.zero, norm="ortho").transpose(2, 0, 1)
        variances, rest = self._own_variances[:, None], self.signals.counts - self._counts[:-1]
        rest[0] -= self._counts[-1]
        logs = (cosines**2 / variances + np.log(math.tau * variances)).sum(axis=2)
        differences, means = self._split(cosines[0] + self.zero.T * math.sqrt(len(cosines)))
        components = np.concatenate([[differences], cosines[1:], [means]])
        return (
            components,
            -(rest * logs).sum(axis=0) / 2,
            -rest[..., None] * cosines / variances,
        )

    @cached_property
    def _complete_components(self) -> tuple[Floats, Floats, Floats]:
        return self._components(self.values)

    @cached_property
    def _weight_ramps(self) -> Floats:
        return spectrum_ramps(self.values.shape[2], _FRAMES_PER_RAMP)

    def _weight_variances(self, point: Point) -> Floats:
        """In each component. Over the frequencies their mean is 1."""
        spectrum = np.exp(point["weight_spectrum"] @ self._weight_ramps)
        return np.r_[spectrum / spectrum.mean(), (WEIGHT_POWER - 1) * len(spectrum)]

    def _noise_variances(self, point: Point, noise: Whitening) -> Floats:
        """In each component."""
        spectrum = noise.spectrum.values
        return np.r_[spectrum, spectrum[0] * (1 + np.exp(point["log_baseline"]))]

    def spectra_back(
        self, point: Point, noise: Whitening, by_log_gains: Floats, by_log_noise: Floats | float = 0
    ) -> Point:
        """From gradients in the rows' log gains and the components' log noise, to the point's."""
        by_weights = by_log_gains.reshape(self._counts.shape).sum(axis=1)
        by_noise, by_weights = by_log_noise - by_weights, by_weights[:-1]
        noise.spectrum.by_log += by_noise[:-1]
        noise.spectrum.by_log[0] += by_noise[-1]
        by_weights = by_weights - self._weight_variances(point)[:-1] * by_weights.mean()
        return {
            "weight_spectrum": self._weight_ramps @ by_weights,
            "log_baseline": by_noise[-1] * expit(point["log_baseline"]),
        }

    def evaluate(self, point: Point, values: Floats | None = None) -> Evaluation:
        noise, factors = self.whitening(point), self.factors(point)
        values, counts = self.completed(point, values), self._counts
        is_plain = values is self.values
        components, by_trial, slopes = (
            self._complete_components if is_plain else self._components(values)
        )
        variances, by_channel = self._noise_variances(point, noise), noise.channels.inverse_sd
        scales = by_channel[self.trial_set] / np.sqrt(variances)[:, None, None]
        rows = Rows(
            (components * scales).reshape(-1, self.n_columns),
            factors.sources * by_channel[:, None],
            np.tile(self.trial_set, len(counts)),
            np.repeat(self._weight_variances(point) / variances, len(values)),
            counts.ravel(),
        )
        fit = fit_rows(rows, self.dof)
        logs = (
            fit.log_likelihood.reshape(counts.shape)
            - self.n_columns / 2 * np.log(variances)[:, None]
        )
        logs += np.log(by_channel).sum(axis=1)[self.trial_set]

        by_logs = -((fit.by_values * rows.values).reshape(scales.shape) + counts[..., None]) / 2
        noise.channels.by_log += self.by_set(by_logs.sum(axis=0))
        noise.channels.by_log -= (fit.by_sources * rows.sources).sum(axis=1) / 2
        gradient = self.sources_back(factors, fit.by_sources * by_channel[:, None])
        gradient |= self.spectra_back(point, noise, fit.by_log_gains, by_logs.sum(axis=(1, 2)))
        if "gaps" in point:
            by_rows = fit.by_values.reshape(scales.shape) * scales
            by_rows[0] = self._split(by_rows[0])[0] + self._split(by_rows[-1])[1]
            by_values = idct((by_rows[:-1] + slopes).transpose(1, 2, 0), norm="ortho")
            gradient["gaps"] = by_values[self.gaps]
        by_trial = by_trial + (counts * logs).sum(axis=0)
        return Evaluation(by_trial, gradient | noise.gradient(), noise, rows, fit)

    def simulate(self, point: Point, rng: np.random.Generator) -> Floats:
        at = self.evaluate(point)
        rows = simulated_rows(at.rows, self.dof, rng).reshape(*self._counts.shape, -1)
        rows *= np.sqrt(self._noise_variances(point, at.noise))[:, None, None]
        first = np.unique(self.trial_set, return_index=True)[1][self.trial_set]
        rows[0] += rows[-1, first] * self.keeps_zero - self._split(rows[0])[1]
        cosines = rows[:-1] / at.noise.channels.inverse_sd[self.trial_set]
        return idct(cosines.transpose(1, 2, 0), norm="ortho")

    @cached_property
    def _set_counts(self) -> Floats:
        """How many rows each `(set, component)` counts for."""
        return self.by_set(self._counts.T)

    def source_information(self, point: Point, at: Evaluation) -> Floats:
        gains, floored = at.rows.gains[:: len(self.values)], not self.nonnegative
        parts = zip(at.rows.sources, at.noise.channels.inverse_sd, self._set_counts, strict=True)
        informations = [
            source_information(sources, np.diag(scales), gains, counts, self.order, floored=floored)
            for sources, scales, counts in parts
        ]
        return self.chained_information(point, np.stack(informations))

    def _explained(self, at: Evaluation, sets: Any = slice(None)) -> tuple[Floats, Floats]:
        """The share of variance that sources explain: along their axes, and in each channel.

        Both lie over `(set, component, ...)`.
        """
        _, strengths, axes = np.linalg.svd(at.rows.sources[sets], full_matrices=False)
        ratios = at.rows.gains[:: len(self.values), None] * strengths[:, None] ** 2
        return ratios / (1 + ratios), ratios / (1 + ratios) @ axes**2

    def other_information(self, point: Point, at: Evaluation) -> list[Floats]:
        explained, ramps = self._explained(at)[0], self._weight_ramps
        by_component = np.einsum("sk,skj->k", self._set_counts, explained**2) / 2
        slopes = ramps - (ramps * self._weight_variances(point)[:-1]).mean(axis=1, keepdims=True)
        n_free = self._set_counts[:, -1] @ (self.n_columns - explained[:, -1].sum(axis=1))
        baseline = n_free / 2 * expit(point["log_baseline"]) ** 2
        return [slopes * by_component[:-1] @ slopes.T, baseline[None]]

    def noise_counts(self, at: Evaluation) -> Floats:
        return (self._set_counts[..., None] * (1 - self._explained(at)[1]) ** 2)[:, :-1].mT

    def gap_precision(self, at: Evaluation, trial: int, channel: int, frames: Integers) -> Floats:
        own, noise = self.trial_set[trial], at.noise
        left = (1 - self._explained(at, [own])[1][0, :, channel]) * at.fit.precisions[
            trial :: len(self.values)
        ]
        modelled = left[:-1] / (noise.spectrum.values * noise.channels.values[own, channel])
        precisions = self.shares * modelled + (1 - self.shares) / self._own_variances[:, channel]
        units = dct(np.equal.outer(frames, np.arange(len(precisions))), norm="ortho")
        return units * precisions @ units.T

    def volume_term(self, start: Point, curvature: BlockCurvature) -> VolumeTerm:
        return lambda point, at: (0.0, {})

    def of_one_person(self, point: Point, person: int | None) -> tuple["ChannelPatterns", Point]:
        """The form and the point by which a person's new trials are scored, or a new person's."""
        return self, point

    def factorise(
        self, values: Floats, rng: np.random.Generator, start: Point | None = None
    ) -> Factorisation:
        offset = values.mean(axis=(0, 2)) * (not self.keeps_zero)
        matrix = values.mT.reshape(-1, len(offset)) - offset
        sources, weights, converged = self.factorise_matrix(matrix, rng, start)
        weights = weights.reshape(len(values), values.shape[2], self.order)
        factors = {"sources": sources, "weights": weights, "offset": offset}
        return Factorisation(factors, (weights @ sources + offset).mT, converged)

    def explain(self, values: Floats, factors: Point) -> Factorisation:
        """The `sources` and the `offset` may have a first axis for the trials."""
        n_trials, n_channels, n_frames = values.shape
        sets, offsets = factors["sources"], factors["offset"][..., None, :]
        sets, rows = (
            sets if sets.ndim == 3 else sets[None],
            (values.mT - offsets).reshape(-1, n_channels),
        )
        source_set = np.arange(len(rows)) // n_frames % len(sets)
        weights = regress_rows(rows, sets, source_set, nonnegative=self.positive_weights)
        weights = weights.reshape(n_trials, n_frames, self.order)
        return Factorisation(factors | {"weights": weights}, (weights @ sets + offsets).mT)

    def start(self, rng: np.random.Generator) -> Point:
        """Channels are weighted by how well the others predict them, so noise takes no source."""
        scales = np.sqrt(np.diag(self._precision))[:, None]
        factors = self.factorise(self.values * scales, rng).factors
        sources = factors["sources"] / scales.T
        if self.sparse and self.order > 1 and not self.keeps_zero:
            weights = factors["weights"].reshape(-1, self.order)
            sizes = weights.std(axis=0) + 1e-12
            rotation = sparsest_rotation((weights / sizes).T, rng, self.n_restarts)
            sources = rotation @ (sources * sizes[:, None])
        return self.start_at(sources)

    def start_at(self, sources: Floats) -> Point:
        """A whole point, from sources over the modelled channels."""
        factors = {"sources": sources, "offset": np.zeros(self.n_columns)}
        factors, fitted, _ = self.explain(self.values, factors)
        residuals = self.values - fitted
        return self.start_near(factors, residuals - residuals.mean(axis=(0, 2), keepdims=True))

    def start_from(self, factors: Point) -> Point:
        weights = factors["weights"] - factors["weights"].mean(axis=(0, 1))
        point = self.start_with(factors["sources"], np.concatenate(weights))
        if self.order:
            scaled = weights / (weights.std(axis=(0, 1)) + 1e-12)
            point["weight_spectrum"] = self.log_spectrum(scaled.mT, self._weight_ramps)[1:]
        return point

    def labelled(self, factors: Point) -> Labelled:
        sizes = np.maximum(np.sqrt(np.mean(factors["sources"] ** 2, -1, keepdims=True)), 1e-300)
        return {
            "sources": (("source", "channel"), factors["sources"] / sizes),
            "weights": (("trial", "time", "source"), factors["weights"] * sizes.mT),
            "offset": (("trial", "channel")[-factors["offset"].ndim :], factors["offset"]),
        }

    def baselines(self, loadings: Floats, weights: Floats) -> Floats:
        """The mean of what the sources leave of each `(set, channel)`, in the user's units."""
        sums, seen = self._observed
        left = sums - np.vecdot(seen @ weights, loadings[self.trial_set].mT)
        means = self.by_set(left) / np.maximum(self.by_set(seen.sum(axis=2)), 1)
        return self.in_user_units(means) + self.channel_offsets()

    @cached_property
    def _observed(self) -> tuple[Floats, Floats]:
        """Each signal's sum over all of its frames, and 1 at the frames that are no gaps."""
        values = self.signals.values + self.zero
        return np.nansum(values, axis=2), np.isfinite(values).astype(float)

    def draw_weights(self, point: Point, rng: np.random.Generator | None) -> Floats:
        """`(trial, frame, source)` weights of each trial's loadings: a draw, or else the mode."""
        noise, factors = self.whitening(point), self.factors(point)
        sizes = factors.sizes * np.linalg.norm(factors.mixings, axis=1)[..., None]
        n_trials, n_channels, n_frames = self.signals.values.shape
        scales = noise.channels.inverse_sd[:, None] / math.sqrt(noise.spectrum.values.mean())
        rows = (self.signals.values + self.zero).mT * scales[self.trial_set]
        shape = n_trials * n_frames, self.order
        weights = regress_rows(
            rows.reshape(-1, n_channels),
            sizes * factors.loadings * scales,
            np.repeat(self.trial_set, n_frames),
            ridge=1 / WEIGHT_POWER if self.keeps_zero else 1,
            noise=None if rng is None else rng.standard_normal(shape),
            nonnegative=self.positive_weights,
        )
        return weights.reshape(n_trials, n_frames, self.order) * sizes[self.trial_set].mT

    def draw_factors(self, point: Point, rng: np.random.Generator | None) -> Labelled:
        loadings, weights = self.factors(point).loadings, self.draw_weights(point, rng)
        offset = self.baselines(loadings, weights)[0]
        factors = {"sources": self.in_user_units(loadings[0]), "weights": weights, "offset": offset}
        return self.labelled(factors) | self.noise_summary(self.whitening(point))

    def notes(self) -> list[str]:
        worth, n_frames = self.shares.sum(), len(self.shares)
        text = f"The movement is smooth, so a trial counts as {worth:.1f} independent frames."
        return [text] if worth < 0.8 * n_frames else []
