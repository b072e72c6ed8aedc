"""Sources over both channels and time, with a weight in each trial.

These are time-varying synergies, and the products of a space-by-time model's modules.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.inference.supports import Point
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.primitives.forms.base import (
    Evaluation,
    Factorisation,
    Labelled,
    check_sizes,
    unit_rms,
)
from bayesmotion.primitives.forms.over_time import OverTime
from bayesmotion.primitives.kernels.bases import SplineBasis
from bayesmotion.primitives.kernels.densities import Normal
from bayesmotion.primitives.kernels.least_squares import descend
from bayesmotion.primitives.kernels.likelihood import RowFit, Rows, regress_rows
from bayesmotion.primitives.kernels.noise import Whitening

_LOG_WEIGHT_VARIANCE = (-1.0, 1.0)  # mean and SD. The weights' own mean is 1
_SCOUTING_SWEEPS = 12
_TOLERANCE = 1e-3  # share of the squared error gained in a sweep
_DELAY_GRID = np.linspace(-3, 3, 121)  # in prior SDs
_TINY = 1e-9


@dataclass(frozen=True, kw_only=True)
class WholeTrials(OverTime):
    """Each trial is a row. Its weights have a mean of 1, which sets the sources' scale."""

    positive_sources: bool = True
    positive_weights: bool = True

    @abstractmethod
    def factors(self, point: Point) -> Point:
        """The point's non-negative factors and any delays, but no weights."""

    @abstractmethod
    def patterns(self, factors: Point, n_frames: int) -> Floats:
        """`(1 or trial, source, channel, frame)`, at the modelled frames or at all of them."""

    @abstractmethod
    def patterns_back(self, factors: Point, by_patterns: Floats) -> Point:
        """From a gradient in `patterns` to that in the point."""

    @abstractmethod
    def random_factors(self, values: Floats, rng: np.random.Generator) -> Point:
        """A start for least squares."""

    @abstractmethod
    def improved(self, values: Floats, factors: Point) -> Point:
        """One sweep of least squares over the sources, given the weights."""

    @abstractmethod
    def scaled_to_user(self, factors: Point) -> Point:
        """The factors on the user's channels, and at every frame."""

    def other_priors(self) -> dict[str, Normal]:
        return {"log_weight_variance": Normal(*_LOG_WEIGHT_VARIANCE, (1,))}

    def other_information(self, point: Point, at: Evaluation) -> list[Floats]:
        ratios = at.rows.gains[0] * np.linalg.eigvalsh(at.rows.sources @ at.rows.sources.mT)
        own = np.sum(at.rows.counts[:, None] * (ratios / (1 + ratios)) ** 2) / 2
        return [*super().other_information(point, at), np.full((1, 1), own)]

    def rows(self, point: Point, noise: Whitening, white: Floats) -> Rows:
        patterns = self.patterns(self.factors(point), white.shape[2]) * noise.scales[:, None]
        sources = noise.in_time(patterns).reshape(*patterns.shape[:2], white[0].size)
        values = white.reshape(len(white), -1) - sources.sum(axis=1)
        gains = np.full(len(white), np.exp(point["log_weight_variance"][0]))
        return Rows(
            values, sources, np.arange(len(white)) % len(sources), gains, self.signals.counts
        )

    def rows_back(
        self, point: Point, noise: Whitening, rows: Rows, fit: RowFit
    ) -> tuple[Floats, Point]:
        factors, scales = self.factors(point), noise.scales[:, None]
        scaled = self.patterns(factors, self.values.shape[2]) * scales
        by_means = fit.by_values.reshape(-1, *rows.sources.shape[::2]).sum(axis=0)
        by_white = (fit.by_sources - by_means[:, None]).reshape(scaled.shape)
        by_scaled = noise.in_time_back(scaled, rows.sources.reshape(scaled.shape), by_white)
        noise.scales_back((scaled * by_scaled).sum(axis=1))
        gradient = self.patterns_back(factors, by_scaled * scales)
        gradient["log_weight_variance"] = fit.by_log_gains.sum(keepdims=True)
        return rows.counts * fit.log_likelihood, gradient

    def weight_covariances(self, at: Evaluation) -> Floats:
        """`(1 or trial, source, source)`: of a trial's weights, given its values."""
        sources = at.rows.sources
        return np.linalg.inv(sources @ sources.mT + np.eye(sources.shape[1]) / at.rows.gains[0])

    def about_logs(self, point: Point, information: Floats) -> Floats:
        """From information about the factors to that about the point, in place."""
        names = list(self.source_priors(None))
        logs = np.concatenate([np.full(point[n].size, n.startswith("log")) for n in names])
        slopes = np.exp(logs * np.concatenate([point[n].ravel() for n in names]))
        information *= slopes
        information *= slopes[:, None]
        return information[None]

    def explain(self, values: Floats, factors: Point) -> Factorisation:
        return self._regressed(values, factors)

    def _regressed(self, values: Floats, factors: Point) -> Factorisation:
        patterns = self.patterns(factors, values.shape[2])
        sets = patterns.reshape(*patterns.shape[:2], values[0].size)
        source_set = np.arange(len(values)) % len(sets)
        weights = regress_rows(values.reshape(len(values), -1), sets, source_set, nonnegative=True)
        return Factorisation(
            factors | {"weights": weights}, np.vecmat(weights, sets).reshape(values.shape)
        )

    def factorise(
        self, values: Floats, rng: np.random.Generator, start: Point | None = None
    ) -> Factorisation:
        def descended(factors: Point, n_sweeps: int) -> tuple[float, Factorisation]:
            found, error = self.explain(scaled, factors), np.inf
            for _ in range(n_sweeps * bool(found.factors["weights"].size)):
                stop_if_cancelled()
                found = self.explain(scaled, self.improved(scaled, found.factors))
                previous, error = error, float(np.sum((scaled - found.fitted) ** 2))
                if previous - error < _TOLERANCE * error + _TINY:
                    return error, found
            return error, found._replace(converged=not found.factors["weights"].size)

        size = np.sqrt(np.mean(values**2))
        scaled = values / size
        if start is None:
            starts = (self.random_factors(scaled, rng) for _ in range(self.n_restarts))
            start = min((descended(s, _SCOUTING_SWEEPS) for s in starts), key=lambda s: s[0])[
                1
            ].factors
        factors, fitted, converged = descended(start, self.max_iterations)[1]
        return Factorisation(
            factors | {"weights": size * factors["weights"]}, size * fitted, converged
        )

    def draw_factors(self, point: Point, rng: np.random.Generator | None) -> Labelled:
        at = self.evaluate(point)
        rows, noise = at.rows, np.zeros_like(at.fit.weights)
        if rng is not None:
            noise = rng.standard_normal(noise.shape) / np.sqrt(at.fit.precisions)[:, None]
        values = rows.values + rows.sources.sum(axis=1)
        weights = regress_rows(
            values, rows.sources, rows.source_set, noise=noise, ridge=1e-3, nonnegative=True
        )
        drawn = self.labelled(self.scaled_to_user(self.factors(point)) | {"weights": weights})
        return (
            drawn
            | self.noise_summary(at.noise)
            | {"offset": (("channel",), self.channel_offsets())}
        )


@dataclass(frozen=True, kw_only=True)
class DelayedPatterns(WholeTrials):
    """Each source is a spline in each channel, and is delayed as a whole in each trial."""

    splines: SplineBasis
    delay_sd: float

    def source_priors(self, hyperparameters: Any, xp: Any = np) -> dict[str, Normal]:
        n_trials, n_channels, _ = self.values.shape
        shape = self.order, n_channels, self.splines.size
        return {
            "log_sources": self.loading_prior(max(self.order, 1) ** -0.5, shape, over_time=True),
            "delays": Normal(0.0, self.delay_sd, (n_trials, self.order)),
        }

    def check_order(self) -> None:
        check_sizes("n_sources", self.order, trials=len(self.values))

    def n_fitted_signals(self, point: Point) -> float:
        _, n_channels, n_frames = self.values.shape
        return self.order * n_channels * min(self.splines.size / n_frames, 1)

    def _basis(self, delays: Floats, n_frames: int, *, derivative: bool = False) -> Floats:
        """`(..., coefficient, frame)` for each of the delays."""
        frames = np.arange(n_frames) if n_frames == self.signals.n_frames else self.signals.frames
        return self.splines.at(frames / self._duration - delays[..., None], derivative=derivative)

    @property
    def _duration(self) -> int:
        return self.signals.n_frames - (not self.splines.periodic)

    def factors(self, point: Point) -> Point:
        return {"coefficients": np.exp(point["log_sources"]), "delays": point["delays"]}

    def patterns(self, factors: Point, n_frames: int) -> Floats:
        return factors["coefficients"] @ self._basis(factors["delays"], n_frames)

    def patterns_back(self, factors: Point, by_patterns: Floats) -> Point:
        coefficients, delays, n_frames = (
            factors["coefficients"],
            factors["delays"],
            by_patterns.shape[3],
        )
        by_coefficients = (by_patterns @ self._basis(delays, n_frames).mT).sum(axis=0)
        slopes = coefficients @ self._basis(delays, n_frames, derivative=True)
        by_delays = -np.vecdot(by_patterns, slopes).sum(axis=2)
        return {"log_sources": by_coefficients * coefficients, "delays": by_delays}

    def source_information(self, point: Point, at: Evaluation) -> Floats:
        (n_trials, n_channels, n_frames), order = self.values.shape, self.order
        coefficients, delays = self.factors(point).values()
        weights, counted = 1 + at.fit.weights[..., None, None], at.fit.precisions * at.rows.counts
        scales = np.broadcast_to(at.noise.scales, self.values.shape)
        # What a delay, a weight and a coefficient each add to a whitened trial.
        slopes = coefficients @ self._basis(delays, n_frames, derivative=True)
        slopes = -weights * at.noise.in_time(slopes * scales[:, None])
        local = np.concatenate([slopes, at.rows.sources.reshape(slopes.shape)], axis=1)
        functions = (weights * self._basis(delays, n_frames)).reshape(n_trials, -1, n_frames)

        size = coefficients.size
        known = np.zeros((size + delays.size,) * 2)
        cross = np.zeros((n_trials, 2 * order, len(known)))
        for channel in range(n_channels):
            own = np.arange(size).reshape(coefficients.shape)[:, channel].ravel()
            white = at.noise.in_time(functions * scales[:, channel, None])
            stacked = np.concatenate(white.mT * np.sqrt(counted)[:, None, None])
            known[np.ix_(own, own)] = stacked.T @ stacked
            cross[..., own] = local[:, :, channel] @ white.mT
        local = local.reshape(n_trials, 2 * order, n_channels * n_frames)
        for trial, own in enumerate(size + np.arange(delays.size).reshape(delays.shape)):
            cross[trial][:, own] = local[trial] @ local[trial, :order].T
            known[own] = counted[trial] * cross[trial, :order]
            known[:size, own] = known[own, :size].T
        # What is left once each trial's weights are integrated out.
        roots = np.linalg.cholesky(self.weight_covariances(at)).mT
        passed_on = np.concatenate(np.sqrt(counted)[:, None, None] * roots @ cross[:, order:])
        known -= passed_on.T @ passed_on
        return self.about_logs(point, known)

    def random_factors(self, values: Floats, rng: np.random.Generator) -> Point:
        """Each source starts as a random part of a random trial."""
        basis = self._basis(np.zeros(()), values.shape[2])
        smoothed = (
            values[rng.choice(len(values), self.order, replace=self.order > len(values))] @ basis.T
        )
        smoothed = np.maximum(smoothed, 0) / (basis.sum(axis=1) + 0.1) + 0.01
        return {"coefficients": smoothed * rng.random((self.order, values.shape[1], 1))}

    def explain(self, values: Floats, factors: Point) -> Factorisation:
        """Each delay is searched over a grid in turn: once from given delays, else a few times."""
        grid, seen = self.delay_sd * _DELAY_GRID, ~np.isnan(values).reshape(len(values), -1)
        tables = factors["coefficients"][:, None] @ self._basis(grid, values.shape[2])
        flat = tables.reshape(self.order, len(grid), seen.shape[1])
        delays = factors.get("delays", np.zeros((len(values), self.order))).copy()
        for _ in range(1 if "delays" in factors else 4):
            found = self._regressed(values, factors | {"delays": delays})
            left = np.nan_to_num(values - found.fitted).reshape(seen.shape)
            noise = np.mean(left**2)
            patterns = self.patterns(found.factors, values.shape[2])
            for j, table in enumerate(flat):
                left += (
                    found.factors["weights"][:, j, None] * patterns[:, j].reshape(seen.shape) * seen
                )
                powers = np.vecdot(table, table)[None] if seen.all() else seen @ (table**2).T
                weights = np.maximum(left @ table.T, 0) / (powers + _TINY)
                best = (weights**2 * powers - noise * _DELAY_GRID**2).argmax(axis=1)
                delays[:, j] = grid[best]
                left -= weights[np.arange(len(best)), best, None] * table[best] * seen
        return self._regressed(values, factors | {"delays": delays})

    def improved(self, values: Floats, factors: Point) -> Point:
        weights, delays = factors["weights"] + _TINY, factors["delays"]
        delays = delays - np.average(delays, axis=0, weights=weights)
        functions = weights[..., None, None] * self._basis(delays, values.shape[2])
        design = functions.transpose(1, 2, 0, 3).reshape(self.order * self.splines.size, -1)
        coefficients = factors["coefficients"].mT.reshape(len(design), -1).copy()
        gram, linear = design @ design.T, design @ values.mT.reshape(design.shape[1], -1)
        for _ in range(4):
            descend(gram + 1e-6 * np.eye(len(gram)), linear, coefficients)
        by_source = coefficients.reshape(self.order, self.splines.size, -1).mT
        return {"coefficients": unit_rms(by_source)[0], "delays": delays}

    def start_from(self, factors: Point) -> Point:
        coefficients = factors["coefficients"] * factors["weights"].mean(axis=0)[:, None, None]
        return {"log_sources": np.log(coefficients + 0.02), "delays": factors["delays"]}

    def scaled_to_user(self, factors: Point) -> Point:
        return factors | {"coefficients": self.in_user_units(factors["coefficients"], 1)}

    def labelled(self, factors: Point) -> Labelled:
        """Sources are given at the mean of their delays."""
        middle = factors["delays"].mean(axis=0)
        sources, sizes = unit_rms(
            self.patterns(factors | {"delays": middle}, self.signals.n_frames).mT
        )
        return {
            "sources": (("source", "time", "channel"), sources),
            "weights": (("trial", "source"), factors["weights"] * sizes),
            "delays": (("trial", "source"), (factors["delays"] - middle) * self._duration),
        }

    @cached_property
    def undelayed_basis(self) -> Floats:
        """The splines at every frame."""
        return self._basis(np.zeros(()), self.signals.n_frames)


@dataclass(frozen=True, kw_only=True)
class ModuleProducts(WholeTrials):
    """Each source is the product of one of `order` temporal and one of `n_spatial` modules."""

    n_spatial: int

    @property
    def noise_grows(self) -> bool:
        """The noise's levels for frames and channels already have the form of these sources."""
        return False

    def source_priors(self, hyperparameters: Any, xp: Any = np) -> dict[str, Normal]:
        _, n_channels, n_frames = self.values.shape
        rms = max(self.order * self.n_spatial, 1) ** -0.25
        return {
            "log_temporal": self.loading_prior(rms, (self.order, n_frames), over_time=True),
            "log_spatial": self.loading_prior(rms, (self.n_spatial, n_channels), over_time=False),
        }

    def check_order(self) -> None:
        check_sizes("n_temporal", self.order, frames=self.values.shape[2])
        check_sizes("n_spatial", self.n_spatial, channels=self.signals.recorded.shape[1])

    def log_symmetries(self, point: Point) -> float:
        return math.lgamma(self.order + 1) + math.lgamma(self.n_spatial + 1)

    def factors(self, point: Point) -> Point:
        return {"temporal": np.exp(point["log_temporal"]), "spatial": np.exp(point["log_spatial"])}

    def patterns(self, factors: Point, n_frames: int) -> Floats:
        pairs = factors["temporal"][:, None, None] * factors["spatial"][..., None]
        return pairs.reshape(1, self.order * self.n_spatial, *pairs.shape[2:])

    def patterns_back(self, factors: Point, by_patterns: Floats) -> Point:
        temporal, spatial = factors.values()
        by_pairs = by_patterns.reshape(self.order, self.n_spatial, *by_patterns.shape[2:])
        return {
            "log_temporal": np.einsum("ijct,jc->it", by_pairs, spatial) * temporal,
            "log_spatial": np.einsum("ijct,it->jc", by_pairs, temporal) * spatial,
        }

    def source_information(self, point: Point, at: Evaluation) -> Floats:
        """Fisher's expected information.

        That at the estimated weights would claim to know how modules are rotated among themselves.
        """
        by_channel, size = at.noise.channels.inverse_sd[0], self.order * self.n_spatial
        temporal, spatial = self.factors(point).values()
        units, covariance = at.noise.in_time(np.eye(temporal.shape[1])), self.weight_covariances(at)
        temporal, spatial = temporal @ units, spatial * by_channel
        precision = np.average(at.fit.precisions, weights=at.rows.counts)
        moments = precision + at.rows.gains[0] * np.eye(size) - covariance[0]
        # These rows have the second moments of the weights, and stand in for the trials.
        root = np.linalg.cholesky(moments + _TINY * np.eye(size)).T
        weights = root.reshape(size, self.order, self.n_spatial)
        # What each temporal module multiplies in a whitened trial, and each spatial one.
        patterns, courses = weights @ spatial, weights.mT @ temporal
        by_time = np.kron((patterns @ patterns.mT).sum(axis=0), units @ units.T)
        by_space = np.kron((courses @ courses.mT).sum(axis=0), np.diag(by_channel**2))
        mixed = np.einsum("nic,njt->itjc", patterns * by_channel, courses @ units.T, optimize=True)
        mixed = mixed.reshape(len(by_time), len(by_space))
        known = np.block([[by_time, mixed], [mixed.T, by_space]])

        # overlaps[a, b] is the inner product of source b with what each factor adds to source a.
        eyes = np.eye(self.order), np.eye(self.n_spatial)
        in_time = np.einsum("pi,ql,kt->pqklit", eyes[0], spatial @ spatial.T, temporal @ units.T)
        in_space = np.einsum(
            "qj,pk,lc->pqkljc", eyes[1], temporal @ temporal.T, spatial * by_channel
        )
        overlaps = np.dstack(
            [in_time.reshape(size, size, len(by_time)), in_space.reshape(size, size, len(by_space))]
        )
        solved, flat = covariance @ overlaps, (size**2, len(known))
        weighted = solved.swapaxes(0, 1) - np.tensordot(moments, overlaps, 1)
        known += solved.reshape(flat).T @ weighted.reshape(flat)
        return self.about_logs(point, at.rows.counts.sum() * known)

    def random_factors(self, values: Floats, rng: np.random.Generator) -> Point:
        """Modules start as random signals and frames of the data."""
        signals, frames = np.concatenate(values), np.concatenate(values.mT)
        chosen = {"temporal": (signals, self.order), "spatial": (frames, self.n_spatial)}
        picks = {name: np.maximum(rng.choice(rows, n), 0) for name, (rows, n) in chosen.items()}
        return {name: rows + 0.3 * rng.random(rows.shape) for name, rows in picks.items()}

    def improved(self, values: Floats, factors: Point) -> Point:
        weights = factors["weights"].reshape(len(values), self.order, self.n_spatial)
        temporal, spatial = factors["temporal"].copy(), factors["spatial"].copy()
        for _ in range(2):
            _descend_on(temporal, weights @ spatial, values)
            _descend_on(spatial, weights.mT @ temporal, values.mT)
        return {"temporal": unit_rms(temporal)[0], "spatial": unit_rms(spatial)[0]}

    def start_from(self, factors: Point) -> Point:
        means = factors["weights"].mean(axis=0).reshape(self.order, self.n_spatial) + _TINY
        sizes = (
            {"temporal": means.mean(axis=1), "spatial": means.mean(axis=0)} if means.size else {}
        )
        return {
            f"log_{n}": np.log(factors[n] * np.sqrt(s)[:, None] + 0.02) for n, s in sizes.items()
        }

    def scaled_to_user(self, factors: Point) -> Point:
        temporal = np.maximum(self.on_all_frames(factors["temporal"]), 0)
        return {"temporal": temporal, "spatial": self.in_user_units(factors["spatial"])}

    def labelled(self, factors: Point) -> Labelled:
        (temporal, lengths), (spatial, widths) = (
            unit_rms(factors["temporal"]),
            unit_rms(factors["spatial"]),
        )
        pairs = self.patterns({"temporal": temporal, "spatial": spatial}, temporal.shape[1])
        return {
            "sources": (("source", "time", "channel"), pairs[0].mT),
            "weights": (("trial", "source"), factors["weights"] * np.kron(lengths, widths)),
            "temporal_modules": (("temporal", "time"), temporal),
            "spatial_modules": (("spatial", "channel"), spatial),
        }


def _descend_on(modules: Floats, others: Floats, values: Floats) -> None:
    """Improve `modules` in place, where `values[n] ~ others[n].T @ modules`."""
    gram = (others @ others.mT).sum(axis=0) + _TINY * np.eye(len(modules))
    descend(gram, (others @ values).sum(axis=0), modules)
