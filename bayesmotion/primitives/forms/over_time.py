"""What the families whose sources span time share: noise that is whitened along each signal."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.supports import Point
from bayesmotion.primitives.forms.base import (
    Evaluation,
    Form,
    Labelled,
    VolumeTerm,
    by_source,
    simulated_rows,
)
from bayesmotion.primitives.kernels.curvature import BlockCurvature
from bayesmotion.primitives.kernels.densities import LogGamma, Normal
from bayesmotion.primitives.kernels.likelihood import RowFit, Rows, fit_rows
from bayesmotion.primitives.kernels.noise import OpenEndedWhitening, Whitening

_ENDS_SD = 3.0  # of the log odds of cosines: filters that reflect a trial's ends leave no sines
_GROWTH_SD = 3.0  # of the log of the noise's added variance, where the signal is one SD high
_MOST_FITTED = 0.8  # share of the signals: the rest must be left to show the noise


@dataclass(frozen=True, kw_only=True)
class OverTime(Form):
    """A subclass arranges the whitened signals in rows."""

    @abstractmethod
    def rows(self, point: Point, noise: Whitening, white: Floats) -> Rows:
        """Arrange the whitened `(trial, channel, frame)` values and their sources."""

    @abstractmethod
    def rows_back(
        self, point: Point, noise: Whitening, rows: Rows, fit: RowFit
    ) -> tuple[Floats, Point]:
        """Each trial's counted log density, and its gradient in the point."""

    def n_fitted_signals(self, point: Point) -> float:
        """How many whole signals the sources have the freedom to copy."""
        return 0.0

    @property
    def noise_grows(self) -> bool:
        """Whether a value's noise grows with the signal before it."""
        return self.nonnegative

    @cached_property
    def _log_powers(self) -> Floats:
        """Of the value before each one, as in ARCH. Later values would leave no proper density."""
        first = np.full_like(self.values[..., :1], np.sqrt(np.mean(self.values[..., 0] ** 2)))
        return 2 * np.log(np.maximum(np.concatenate([first, self.values[..., :-1]], 2), 1e-6))

    def scale_priors(self) -> dict[str, Normal]:
        frames = Normal(0.0, self.priors.noise_scale_sd, self.values.shape[2:])
        ends = Normal(0.0, _ENDS_SD, (1,))
        growth = {"noise_growth": Normal(0.0, _GROWTH_SD, (1,))} if self.noise_grows else {}
        return {"frame_noise": frames, **super().scale_priors(), "noise_ends": ends, **growth}

    def other_information(self, point: Point, at: Evaluation) -> list[Floats]:
        """About the noise's growth, less what its level could explain."""
        if "noise_growth" not in point:
            return []
        slopes = at.noise.growth.slope - at.noise.growth.slope.mean()
        return [np.full((1, 1), np.vdot(self.signal_counts, np.vecdot(slopes, slopes)) / 2)]

    def whitening(self, point: Point) -> Whitening:
        if "noise_ends" not in point:
            return super().whitening(point)
        noise = OpenEndedWhitening(point, self.ramps, self.values.shape[1])
        if "noise_growth" in point:
            noise.grow(self._log_powers)
        return noise

    def evaluate(self, point: Point, values: Floats | None = None) -> Evaluation:
        noise = self.whitening(point)
        scaled = self.completed(point, values) * (scales := noise.scales)
        rows = self.rows(point, noise, white := noise.in_time(scaled))
        fit = fit_rows(rows, self.dof)
        by_trial, gradient = self.rows_back(point, noise, rows, fit)
        by_scaled = noise.in_time_back(scaled, white, fit.by_values.reshape(white.shape))

        counts = self.signal_counts
        log_scales = np.log(scales).mean(axis=2) * white.shape[2] - noise.log_determinant / 2
        by_trial = by_trial + (counts * log_scales).sum(axis=1)
        noise.log_determinant_back(-counts.sum() / 2)
        noise.scales_back(scaled * by_scaled + counts[..., None])
        if "gaps" in point:
            gradient["gaps"] = (by_scaled * scales)[self.gaps]
        return Evaluation(by_trial, gradient | noise.gradient(), noise, rows, fit)

    def simulate(self, point: Point, rng: np.random.Generator) -> Floats:
        noise = self.whitening(point)
        rows = self.rows(point, noise, np.zeros_like(self.values))
        white = (simulated_rows(rows, self.dof, rng) - rows.values).reshape(self.values.shape)
        return noise.coloured(white) / noise.scales

    def noise_counts(self, at: Evaluation) -> Floats:
        return self.by_set(self.signal_counts)[..., None] * np.ones(self.values.shape[2])

    def gap_precision(self, at: Evaluation, trial: int, channel: int, frames: Integers) -> Floats:
        scales = np.broadcast_to(at.noise.scales, self.values.shape)[trial, channel]
        units = at.noise.in_time(np.diag(scales)[frames])
        return self.signal_precision(at, trial, channel, units)

    def signal_precision(self, at: Evaluation, trial: int, channel: int, units: Floats) -> Floats:
        """One signal's precision along whitened unit vectors, with its weights integrated out."""
        return units @ units.T * at.fit.precisions[trial]

    def volume_term(self, start: Point, curvature: BlockCurvature) -> VolumeTerm:
        """The volume grows with the noise, and in a log loading as that nears zero.

        Without the first, as in REML, each source would copy one of a few signals and leave it no
        noise. Without the second, non-negative sources would be raised off zero.
        """
        n_frames, priors = self.values.shape[2], self.source_priors(start["hyperparameters"])
        ratios = np.split(curvature.first.ratios, np.cumsum([start[n].size for n in priors]))
        positive = {
            name: own.reshape(start[name].shape)
            for name, own in zip(priors, ratios, strict=False)
            if isinstance(priors[name], LogGamma) and start[name].ndim > 1 and self.order
        }
        precisions = {name: own / _power_shares(start[name]) for name, own in positive.items()}
        # A loading that is near zero is decided by its prior, and copies nothing.
        decided = math.prod(np.mean(own / (1 + own)) for own in positive.values())
        n_fitted = decided * self.n_fitted_signals(start)
        half = min(n_fitted, _MOST_FITTED * self.signal_counts.sum()) / 2

        def term(point: Point, at: Evaluation) -> tuple[float, Point]:
            noise = at.noise
            noise.log_determinant_back(half)
            noise.channels.by_log += half * n_frames / noise.channels.values.size
            value = half * (noise.log_determinant + n_frames * np.log(noise.channels.values).mean())
            gradient = {n: part - at.gradient[n] for n, part in noise.gradient().items()}
            for name, precision in precisions.items():
                shares = _power_shares(point[name])
                kept = 1 / (1 + np.maximum(precision, 0) * shares)
                outside = 1 - len(kept) / kept[0].size  # the share of directions off the span
                value += outside * np.log(kept).sum() / 2
                gradient[name] = outside * (shares * by_source(1 - kept) - (1 - kept))
            return value, gradient

        return term

    def noise_summary(self, noise: Whitening, precisions: Floats | None = None) -> Labelled:
        profile = np.sqrt(noise.frames.values / noise.frames.values.mean())
        summary = super().noise_summary(noise, precisions)
        return summary | {"noise_profile": (("time",), self.on_all_frames(profile, 1))}


def _power_shares(log_loadings: Floats) -> Floats:
    """Each loading's share of its source's sum of squares."""
    squares = np.exp(2 * log_loadings)
    return squares / by_source(squares)
