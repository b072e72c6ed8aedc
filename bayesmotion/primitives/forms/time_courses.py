"""Sources over time, with a weight in each signal: PPCA, ICA, SIM and temporal NMF."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.inference.supports import Point
from bayesmotion.primitives.forms.base import (
    Evaluation,
    Factorisation,
    Labelled,
    check_sizes,
    unit_rms,
)
from bayesmotion.primitives.forms.over_time import OverTime
from bayesmotion.primitives.forms.products import ProductForm
from bayesmotion.primitives.kernels.bases import FourierBasis
from bayesmotion.primitives.kernels.densities import (
    SPARSE_INFORMATION,
    Normal,
    Sparse,
    sparsest_rotation,
)
from bayesmotion.primitives.kernels.likelihood import (
    RowFit,
    Rows,
    regress_rows,
    source_information,
)
from bayesmotion.primitives.kernels.noise import Whitening

SLOWEST_CUTOFF = 0.5  # cycles a trial
SLOPES = (4.0, 16.0)  # of the sources' spectrum past the cutoff: Butterworth orders 2 to 8
_LOG_OFFSET_SD = (-1.0, 1.5)  # mean and SD of the log SD of the signals' offsets
# Sources that are free at each frame infer their size, or else a size that is a little off would
# count as evidence for heavy tails.
_SIZES = (0.6, 1.5)
_SMOOTH_LOG_SOURCES = (-1.5, 1.5)  # mean and SD of the log of a smooth non-negative source
_DETECTED = 8.0  # rows times a source's squared signal-to-noise ratio: a gain of two nats
_LOG_ODDS_SD = 1.5  # makes a bounded hyperparameter nearly log-uniform between its bounds


def bounded(free: Any, bounds: tuple[float, float], xp: Any = np) -> Any:
    """A standard normal as a number between `bounds`."""
    return bounds[0] * (bounds[1] / bounds[0]) ** (1 / (1 + xp.exp(-_LOG_ODDS_SD * free)))


def unbounded(value: float, bounds: tuple[float, float]) -> float:
    """The inverse of `bounded`, kept just inside the bounds."""
    share = np.clip(math.log(value / bounds[0]) / math.log(bounds[1] / bounds[0]), 0.01, 0.99)
    return float(np.log(share / (1 - share))) / _LOG_ODDS_SD


def _row_scales(noise: Whitening) -> Floats:
    """The noise's `scales`, over `(1 or row, 1, 1 or frame)`."""
    return np.concatenate(noise.growth.inverse_sd)[:, None]


@dataclass(frozen=True, kw_only=True)
class TimeCourses(ProductForm, OverTime):
    """Each channel of each trial is a row. Its offset is the weight of a further, flat source."""

    spans_time = True

    fourier: FourierBasis | None = None  # of smooth sources
    cutoff: float | None = None  # of smooth sources, in cycles a trial; inferred if None

    def as_matrix(self, values: Floats) -> Floats:
        return values

    @cached_property
    def basis(self) -> Floats:
        if self.fourier is None:
            return np.eye(self.n_columns)
        return self.fourier.at(self.signals.frames / self.signals.n_frames)

    @cached_property
    def signal_counts(self) -> Floats:
        return self.signals.counts[:, None] * ~np.isnan(self.signals.modelled).all(axis=2)

    @property
    def n_hyperparameters(self) -> int:
        return int(not self.positive_sources) if self.fourier is None else 2

    def smoothness(self, hyperparameters: Any, xp: Any = np) -> tuple[Any, Any]:
        """The cutoff and the slope. The cutoff ends at half of Nyquist's: SIM is never PPCA."""
        cutoff = bounded(hyperparameters[0], (SLOWEST_CUTOFF, self.n_columns / 4), xp)
        return self.cutoff or cutoff, bounded(hyperparameters[1], SLOPES, xp)

    def source_priors(self, hyperparameters: Any, xp: Any = np) -> dict[str, Normal]:
        priors = super().source_priors(hyperparameters, xp)
        prior = priors[self.source_name]
        if self.fourier is not None:
            cutoff, slope = self.smoothness(hyperparameters, xp)
            power = 1 / (1 + (np.maximum(self.fourier.cycles, 1e-9) / cutoff) ** slope) + 1e-9
            mean, sd = _SMOOTH_LOG_SOURCES if self.positive_sources else (0.0, prior.sd)
            sd = sd * xp.sqrt(power / power.sum())
            prior = Normal(mean * (self.fourier.cycles == 0), sd, prior.shape)
        elif not self.positive_sources:
            sd = prior.sd * bounded(hyperparameters[0], _SIZES, xp)
            prior = (Sparse if self.sparse else Normal)(0.0, sd, prior.shape)
        return priors | {self.source_name: prior}

    def scale_priors(self) -> dict[str, Normal]:
        """Each row has its own scale, so channels need none."""
        return {n: prior for n, prior in super().scale_priors().items() if n != "channel_noise"}

    def other_priors(self) -> dict[str, Normal]:
        return {"log_offset_sd": Normal(*_LOG_OFFSET_SD, (1,))}

    def other_information(self, point: Point, at: Evaluation) -> list[Floats]:
        flat = at.rows.sources[0, -1]
        offsets = 2 * at.rows.counts.sum() * (flat @ flat / (1 + flat @ flat)) ** 2
        return [*super().other_information(point, at), np.full((1, 1), offsets)]

    def check_order(self) -> None:
        n_signals = int(np.count_nonzero(self.signal_counts))
        check_sizes("n_sources", self.order, frames=self.n_columns, signals=n_signals)

    def sources_by_set(self, point: Point) -> Floats:
        """`(set, source, frame)`, where all signals share one set or each has its own."""
        return self.factors(point).sources

    def sets_back(self, point: Point, by_sources: Floats) -> Point:
        """From a gradient in `sources_by_set` to that in the point."""
        return self.sources_back(self.factors(point), by_sources)

    def _with_offset(self, point: Point) -> Floats:
        sources = self.sources_by_set(point)
        flat = np.full((len(sources), 1, self.n_columns), math.exp(point["log_offset_sd"][0]))
        return np.concatenate([sources, flat], axis=1)

    def rows(self, point: Point, noise: Whitening, white: Floats) -> Rows:
        values, sources = white.reshape(-1, self.n_columns), self._scaled(point, noise)
        source_set, counts = np.arange(len(values)) % len(sources), self.signal_counts.ravel()
        return Rows(values, noise.in_time(sources), source_set, np.ones(len(values)), counts)

    def _scaled(self, point: Point, noise: Whitening) -> Floats:
        return self._with_offset(point) * _row_scales(noise)

    def rows_back(
        self, point: Point, noise: Whitening, rows: Rows, fit: RowFit
    ) -> tuple[Floats, Point]:
        sources = self._scaled(point, noise)
        by_sources = by_scaled = noise.in_time_back(sources, rows.sources, fit.by_sources)
        if "noise_growth" in point:
            noise.scales_back((sources * by_scaled).sum(axis=1).reshape(self.values.shape))
            by_sources = (by_scaled * _row_scales(noise)).sum(axis=0, keepdims=True)
        gradient = self.sets_back(point, by_sources[:, :-1])
        gradient["log_offset_sd"] = np.array([np.vdot(by_scaled[:, -1], sources[:, -1])])
        by_trial = (rows.counts * fit.log_likelihood).reshape(len(self.values), -1).sum(axis=1)
        return by_trial, gradient

    def source_information(self, point: Point, at: Evaluation) -> Floats:
        is_linear = not (self.keeps_zero and self.order)
        tangents = at.noise.in_time(self.basis if is_linear else np.eye(self.n_columns))
        count, sources = at.rows.counts.sum(keepdims=True), at.rows.sources[0]
        if "noise_growth" not in point or is_linear:
            matrix = source_information(sources, tangents, np.ones(1), count, self.order)
            return matrix[None] if is_linear else self.chained_information(point, matrix[None])
        # Within the span, that of a typical row. Outside it, each has its own weights and noise.
        scales, sources = _row_scales(at.noise), at.rows.sources.mean(axis=0)
        inside = scales.mean(axis=0).T * tangents @ np.linalg.pinv(sources) @ sources
        matrix = source_information(sources, inside, np.ones(1), count, self.order)
        weights = at.fit.weights[:, :-1] * np.sqrt(at.rows.counts * at.fit.precisions)[:, None]
        moves = weights[..., None] * scales
        spanned = np.linalg.qr(at.rows.sources.mT)[0].mT @ tangents.T
        spanned = (moves[:, None] * spanned[:, :, None]).reshape(-1, len(matrix))
        moves = moves.reshape(-1, len(matrix))
        matrix += moves.T @ moves * np.tile(tangents @ tangents.T, (self.order, self.order))
        return self.chained_information(point, (matrix - spanned.T @ spanned)[None])

    def n_fitted_signals(self, point: Point) -> float:
        if self.fourier is None:
            return self.order
        sd = self.source_priors(point["hyperparameters"])[self.source_name].sd
        functions = self.whitening(point).in_time(self.basis)
        ratios = self.signal_counts.sum() * sd**2 * np.vecdot(functions, functions)
        return self.order * min(float(np.sum(ratios / (1 + ratios))) / self.n_columns, 1)

    def signal_precision(self, at: Evaluation, trial: int, channel: int, units: Floats) -> Floats:
        row = trial * self.values.shape[1] + channel
        sources = at.rows.sources[at.rows.source_set[row]]
        overlaps, gram = sources @ units.T, np.eye(len(sources)) + sources @ sources.T
        explained = overlaps.T @ np.linalg.solve(gram, overlaps)
        return (units @ units.T - explained) * at.fit.precisions[row]

    def straightened(self, draw: Point, mode: Point) -> Point:
        return draw if self.fourier else super().straightened(draw, mode)

    def log_symmetries(self, point: Point) -> float:
        if self.rotates or self.keeps_zero:
            return super().log_symmetries(point)
        # A source that the data cannot tell from zero is its own mirror image, and has no copies.
        white = self.whitening(point).in_time(point["sources"] @ self.basis)
        count = int(np.sum(self.signal_counts.sum() * np.vecdot(white, white) ** 2 > _DETECTED))
        # Along a rotation only the excess of a sparse prior over a Gaussian one has curvature.
        per_pair = self.sparse * math.log(SPARSE_INFORMATION / (SPARSE_INFORMATION - 1)) / 2
        return math.log(2**count * math.perm(self.order, count)) + math.comb(count, 2) * per_pair

    def factorise(
        self, values: Floats, rng: np.random.Generator, start: Point | None = None
    ) -> Factorisation:
        offset = values.mean(axis=2) * (not self.keeps_zero)
        matrix = (values - offset[..., None]).reshape(-1, values.shape[2])
        sources, weights, converged = self.factorise_matrix(matrix, rng, start)
        weights = weights.reshape(*offset.shape, self.order)
        factors = {"sources": sources, "weights": weights, "offset": offset}
        return Factorisation(factors, weights @ sources + offset[..., None], converged)

    def explain(self, values: Floats, factors: Point) -> Factorisation:
        return self.regressed(values, factors, factors["sources"][None])

    def regressed(self, values: Floats, factors: Point, sets: Floats) -> Factorisation:
        """As `explain`, given one set of sources or a set for each signal."""
        has_offsets = not self.keeps_zero or bool(np.any(factors.get("has_baselines")))
        sets = np.concatenate([sets, np.full((len(sets), 1, sets.shape[2]), 1.0 * has_offsets)], 1)
        rows = values.reshape(-1, values.shape[2])
        source_set = np.arange(len(rows)) % len(sets)
        weights = regress_rows(rows, sets, source_set, nonnegative=self.positive_weights)
        fitted = np.vecmat(weights, sets).reshape(values.shape)
        weights = weights.reshape(*values.shape[:2], -1)
        own = {"weights": weights[..., :-1], "offset": weights[..., -1]}
        return Factorisation(factors | own, fitted)

    def start_from(self, factors: Point) -> Point:
        weights = factors["weights"].reshape(self.signal_counts.size, self.order)
        point = self.start_with(factors["sources"], weights)
        if self.sparse and self.order > 1 and not self.keeps_zero:
            rotation = sparsest_rotation(
                point["sources"], np.random.default_rng(0), self.n_restarts
            )
            point["sources"] = rotation @ point["sources"]
        return point

    def labelled(self, factors: Point) -> Labelled:
        sources, sizes = unit_rms(factors["sources"])
        return {
            "sources": (("source", "time"), sources),
            "weights": (("trial", "channel", "source"), factors["weights"] * sizes),
            "offset": (("trial", "channel"), factors["offset"]),
        }

    def draw_factors(self, point: Point, rng: np.random.Generator | None) -> Labelled:
        at, loadings = self.evaluate(point), self.factors(point).loadings
        rows, sets, shape = at.rows, at.rows.sources, self.signal_counts.shape
        if self.positive_weights:  # of the loadings, and not of their mixtures
            scaled = loadings * _row_scales(at.noise)
            sets = np.concatenate([at.noise.in_time(scaled), sets[:, -1:]], axis=1)
        noise = None
        if rng is not None:
            noise = rng.standard_normal(at.fit.weights.shape) / np.sqrt(at.fit.precisions)[:, None]
        weights = regress_rows(
            rows.values,
            sets,
            rows.source_set,
            ridge=1.0,
            noise=noise,
            nonnegative=self.positive_weights,
        ).reshape(*shape, -1)
        offsets = weights[..., -1] * math.exp(point["log_offset_sd"][0])
        factors = {
            "sources": self._sources_at_all_frames(point, loadings[0], weights[..., :-1], rng),
            "weights": self.in_user_units(weights[..., :-1], 1),
            "offset": self.in_user_units(offsets) + self.channel_offsets(),
        }
        drawn = self.labelled(factors) | self.noise_summary(
            at.noise, at.fit.precisions.reshape(shape)
        )
        if self.fourier is not None:
            cutoff, slope = self.smoothness(point["hyperparameters"])
            drawn["spectral_slope"] = (), slope
            if self.cutoff is None:
                drawn["cutoff"] = (), cutoff
        return drawn

    def _sources_at_all_frames(
        self, point: Point, loadings: Floats, weights: Floats, rng: np.random.Generator | None
    ) -> Floats:
        """Free sources are interpolated, and corrected by regressing what that misses."""
        if self.fourier is not None:
            sources = point[self.source_name] @ self.full_basis
            return np.exp(sources) if self.positive_sources else sources
        sources = self.on_all_frames(loadings)
        if self.signals.stride > 1 and self.order:
            rows = weights.reshape(-1, self.order)
            projector = np.linalg.solve(rows.T @ rows + np.eye(self.order), rows.T)
            correction = projector @ self._missed
            errors = 0 if rng is None else rng.standard_normal(len(rows))
            sources = sources + correction + projector * errors @ (self._missed - rows @ correction)
        return np.maximum(sources, 0) if self.positive_sources else sources

    @cached_property
    def _missed(self) -> Floats:
        """What interpolation between the modelled frames misses of each signal."""
        missed = self.signals.values + self.zero - self.on_all_frames(self.values)
        return np.nan_to_num(missed).reshape(-1, self.signals.n_frames)

    @cached_property
    def full_basis(self) -> Floats:
        """The Fourier basis at every frame."""
        assert self.fourier is not None
        return self.fourier.at(np.arange(self.signals.n_frames) / self.signals.n_frames)

    def notes(self) -> list[str]:
        if self.fourier is None:
            return []
        kind = "periodic" if self.fourier.period == 1 else "not periodic"
        cycles = self.fourier.cycles.max()
        return [f"Sources are taken as {kind}, with up to {cycles:.0f} cycles a trial."]
