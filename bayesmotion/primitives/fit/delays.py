"""The anechoic mixture's likelihood and evidence, with each signal's delays integrated out."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from bayesmotion.arrays import Floats
from bayesmotion.inference.supports import Point
from bayesmotion.primitives.fit.laplace import (
    Hyperparameters,
    Solution,
    integrate_hyperparameters,
    solution_at,
)
from bayesmotion.primitives.forms.delayed import DelayedCourses
from bayesmotion.primitives.kernels.curvature import BlockCurvature
from bayesmotion.primitives.kernels.delays import VECTOR_LENGTH, sample_delays
from bayesmotion.primitives.kernels.densities import DELAY_SHAPE, delay_log_density
from bayesmotion.primitives.kernels.likelihood import Rows, fit_rows, regress_rows

_REACH = 1.6  # of the grid, in spreads: the prior has 1 part in 10,000 beyond
_GRID_STEP = 1.6  # posterior SDs of a typical delay: the sum over a Gaussian is then off by 0.1%
_SIMULATED_ROWS = 400  # at least, to estimate Fisher's information from
_HEAT_FRAMES = 100  # added noise is as strong at each frequency as it would be on this many frames


class Effort(NamedTuple):
    """How finely to integrate a signal's delays."""

    most_grid_points: int
    n_particles: int
    n_draws: int = 1


FINE = Effort(128, 32)


class DelayDraws(NamedTuple):
    """Draws of each signal's delays, and its log-likelihood with them integrated out."""

    delays: Floats  # (row, draw, source)
    log_likelihood: Floats  # (row,), of the whitened signal
    scores: Floats  # (row, source, coefficient): its gradient, if that was asked for
    precisions: Floats  # (row,): the posterior mean of 1 / scale


@dataclass(frozen=True)
class BandLimited:
    """The whitened signals within the span of the sources' basis, which no delay leaves."""

    form: DelayedCourses
    functions: Floats  # (coefficient, axis of the span)
    offset: Floats  # the flat source
    rows: Floats  # (row, axis of the span)
    outside: Floats  # (row,): the sum of squares outside the span
    log_determinant: float  # of the noise's covariance

    @classmethod
    def of(cls, form: DelayedCourses, point: Point) -> "BandLimited":
        """Under the noise at `point`."""
        noise = form.whitening(point)
        white = noise.in_time(form.completed(point)).reshape(-1, form.n_columns)
        axes, functions = np.linalg.qr(noise.in_time(form.basis).T)
        rows, offset = white @ axes, functions[:, 0] * math.exp(point["log_offset_sd"][0])
        outside = np.maximum(np.vecdot(white, white) - np.vecdot(rows, rows), 0)
        return cls(form, functions.T, offset, rows, outside, noise.log_determinant)

    @property
    def n_outside(self) -> int:
        """The dimensions outside the span."""
        return self.form.n_columns - self.rows.shape[1]

    def heated(self, heat: float, rng: np.random.Generator) -> "BandLimited":
        """With white noise of `heat` times each signal's variance added, and whitened again."""
        added = heat * (np.vecdot(self.rows, self.rows) + self.outside) / _HEAT_FRAMES
        rows = self.rows + np.sqrt(added)[:, None] * rng.standard_normal(self.rows.shape)
        shrink = (1 + added.mean()) ** -0.5
        outside = (self.outside + added * self.n_outside) * shrink**2
        scaled = self.functions * shrink, self.offset * shrink, rows * shrink
        return BandLimited(self.form, *scaled, outside, self.log_determinant)

    def grid(self, point: Point, most: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Delays and their probabilities. A random offset evens out the grid's error."""
        spread = self.form.spread(point["hyperparameters"])
        slopes = self.form.fourier.slope(point["sources"]) @ self.functions
        wanted = 2 * _REACH * spread * np.linalg.norm(slopes, axis=1).max() / _GRID_STEP
        size = VECTOR_LENGTH * max(1, round(min(wanted, most) / VECTOR_LENGTH))
        grid = _REACH * spread * (2 * (np.arange(size) + rng.random()) / size - 1)
        prior = np.exp(delay_log_density(grid, spread))
        return grid, prior / prior.sum()

    def draw(
        self, point: Point, effort: Effort, rng: np.random.Generator, *, scores: bool = False
    ) -> DelayDraws:
        """One run of sequential Monte Carlo."""
        fourier, dof, (n_rows, size) = self.form.fourier, self.form.dof, self.rows.shape
        grid, prior = self.grid(point, effort.most_grid_points, rng)
        shifted = fourier.delayed(point["sources"][:, None], grid) @ self.functions
        picks, log_likelihood = sample_delays(
            self.rows,
            (self.outside, self.n_outside),
            shifted,
            self.offset,
            prior,
            dof,
            n_particles=effort.n_particles,
            n_draws=effort.n_draws,
            rng=rng,
        )
        if not scores:
            return DelayDraws(grid[picks], log_likelihood, np.empty(0), np.empty(0))
        flat, order = picks.reshape(n_rows * effort.n_draws, -1), len(shifted)
        sets = np.empty((len(flat), order + 1, size))
        sets[:, :-1], sets[:, -1], ones = (
            shifted[np.arange(order), flat],
            self.offset,
            np.ones(len(flat)),
        )
        rows = Rows(self.rows.repeat(effort.n_draws, 0), sets, np.arange(len(flat)), ones, ones)
        fit = fit_rows(rows, dof, (self.outside.repeat(effort.n_draws), self.n_outside))
        phases = np.outer(grid, fourier.frequencies)
        delayed = (fit.by_sources[:, :-1].reshape(-1, size) @ self.functions.T).reshape(
            *picks.shape, -1
        )
        gradients = fourier.turned(delayed, np.cos(phases)[picks], -np.sin(phases)[picks])
        precisions = fit.precisions.reshape(n_rows, -1).mean(axis=1)
        return DelayDraws(grid[picks], log_likelihood, gradients.mean(axis=1), precisions)

    def simulated(self, point: Point, n_rows: int, rng: np.random.Generator) -> "BandLimited":
        """With rows that are drawn from the model."""
        (grid, prior), form = self.grid(point, 1024, rng), self.form
        delays = rng.choice(grid, (n_rows, form.order), p=prior)
        sources = form.fourier.delayed(point["sources"], delays) @ self.functions
        rows = np.vecmat(rng.standard_normal(delays.shape), sources)
        rows += rng.standard_normal((n_rows, 1)) * self.offset + rng.standard_normal(rows.shape)
        precisions = rng.gamma(form.dof / 2, 2 / form.dof, n_rows)
        outside = rng.gamma(self.n_outside / 2, 2, n_rows) / precisions
        return replace(self, rows=rows / np.sqrt(precisions)[:, None], outside=outside)


def integrate_delays(
    form: DelayedCourses, point: Point, rng: np.random.Generator, n_runs: int, effort: Effort = FINE
) -> tuple[Point, Floats]:
    """The point with a draw of the delays, and each trial's counted log-likelihood without them."""
    if not form.order:
        return point, form.evaluate(point).by_trial
    band = BandLimited.of(form, point)
    runs = [band.draw(point, effort, rng) for _ in range(n_runs)]
    estimates = np.array([run.log_likelihood for run in runs])
    chosen = (estimates + rng.gumbel(size=estimates.shape)).argmax(axis=0)
    delays = np.array([run.delays[:, 0] for run in runs])[chosen, np.arange(len(chosen))]
    by_signal = logsumexp(estimates, axis=0) - math.log(n_runs) - band.log_determinant / 2
    by_trial = np.vecdot(form.signal_counts, by_signal.reshape(form.signal_counts.shape))
    return point | {"delays": delays.reshape(*form.signal_counts.shape, -1)}, by_trial


def nearest_delays(form: DelayedCourses, point: Point) -> Point:
    """Move the point's delays to each signal's nearest mode, by damped Gauss-Newton steps."""
    band, delays = BandLimited.of(form, point), np.concatenate(point["delays"])
    reach, own = form.spread(point["hyperparameters"]) / 4, np.arange(len(delays))
    offsets = np.broadcast_to(band.offset, (len(delays), 1, len(band.offset)))
    for _ in range(4):
        delayed = form.fourier.delayed(point["sources"], delays)
        sets = np.concatenate([offsets, delayed @ band.functions], axis=1)
        weights = regress_rows(band.rows, sets, own, ridge=1.0)[:, 1:, None]
        slopes = reach * weights * form.fourier.slope(delayed) @ band.functions
        steps = regress_rows(band.rows, np.concatenate([slopes, sets], axis=1), own, ridge=1.0)
        delays = delays + reach * np.clip(steps[:, : form.order], -0.5, 0.5)
    return point | {"delays": delays.reshape(point["delays"].shape)}


def delayed_curvature(
    form: DelayedCourses, point: Point, rng: np.random.Generator
) -> BlockCurvature:
    """With Fisher's information about the sources from the scores of simulated signals."""
    band, count = BandLimited.of(form, point), form.signal_counts.sum()
    simulated = band.simulated(point, max(_SIMULATED_ROWS, 4 * point["sources"].size), rng)
    scores = simulated.draw(point, Effort(48, 12, 6), rng, scores=True).scores
    scores = scores.reshape(len(scores), -1)
    # As in `source_information`, no source has less than one that is just detectable.
    strengths = np.sum((point["sources"] @ band.functions) ** 2, axis=1)
    lacking = np.maximum(math.sqrt(2 * count) - count * strengths / (1 + strengths), 0)
    information = np.kron(np.diag(lacking), band.functions @ band.functions.T)
    information += count / len(scores) * scores.T @ scores
    return form.curvature(point, form.evaluate(point), information[None])


def delayed_solution(
    form: DelayedCourses, point: Point, rng: np.random.Generator, n_runs: int
) -> Solution:
    """The evidence around a mode. More runs lessen the Monte Carlo error of the likelihood."""
    point, by_trial = integrate_delays(form, point, rng, n_runs)
    curvature = delayed_curvature(form, point, rng)
    smoothness = smoothness_posterior(form, point, curvature.first.variances())
    # The data see about half of what the delays themselves would say about their spread.
    information = (
        DELAY_SHAPE / 2 * form.order * form.signal_counts.sum() * log_spread_slope(form, point) ** 2
    )
    smoothness.covariance[2, 2] = 1 / (1 + information)
    point = nearest_delays(form, point)
    return solution_at(form, point, float(by_trial.sum()), curvature, smoothness, True, 0)


def smoothness_posterior(form: DelayedCourses, point: Point, variances: Floats) -> Hyperparameters:
    """As `integrate_hyperparameters`, with the delays' spread held."""
    held = point["hyperparameters"]
    found = integrate_hyperparameters(
        form, point | {"hyperparameters": held * [1, 1, 0]}, lambda: variances
    )
    return found._replace(mode=np.r_[found.mode[:2], held[2]])


def log_spread_slope(form: DelayedCourses, point: Point) -> float:
    """The derivative of the delays' log spread in its hyperparameter."""
    ends = [form.spread(point["hyperparameters"] + step) for step in (-0.01, 0.01)]
    return math.log(ends[1] / ends[0]) / 0.02
