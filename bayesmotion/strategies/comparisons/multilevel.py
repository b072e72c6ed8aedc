"""A regression whose coefficients vary between people and groups, by nested Laplace approximations.

The joint mode of such a model sends its SDs to zero or infinity. So the coefficients and their
deviations are integrated out for each of many values of the few SDs, and those values are weighed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.linalg import helmert
from scipy.sparse import bsr_array, csr_array
from scipy.sparse.linalg import SuperLU, splu
from scipy.special import softmax
from scipy.stats import qmc

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.threads import stop_if_cancelled

# Priors, in log odds between any two strategies or in SDs of a latent variable.
COEFFICIENT_SD = 2.5  # odds ratios up to about 100 are plausible, and separation stays finite
# Of the half-normal priors on SDs.
HABIT_SD = 2.0  # some people nearly always make the same choice
SLOPE_SD = 1.0  # people differ less in their response than in their habit
NOISE_SD = 1.0  # the outcome is standardised

_POINTS = 128  # values of the scales
_SCALE_RANGE = 1e-4, 10 * HABIT_SD  # outside it, a scale has no posterior mass to speak of
_SWEEPS, _FIRST_STEP, _GRID = 3, 0.5, 200  # of the search along the logarithm of each scale
_TAIL_DROP = 6.0  # nats below the peak, where that search ends
_TEMPERING = 0.75  # widens the proposal, since a marginal is wider than a conditional
_PROBES = 16  # pairs of opposite draws, that move each Gaussian from the mode to the mean
_SHIFTS = 2  # such moves
_NEWTON_STEPS, _TOLERANCE = 100, 1e-6
_LARGEST = 300  # log odds, whose exponential is still finite


@dataclass(frozen=True)
class Choice:
    """A strategy that is chosen by a softmax, and is seen only through the trial's movement."""

    evidence: Floats  # (trial, strategy): the likelihood of the movement, up to a factor

    @property
    def n_contrasts(self) -> int:
        return self.evidence.shape[1] - 1

    @cached_property
    def basis(self) -> Floats:
        """`(contrast, strategy)`, such that every pair of strategies has the same prior."""
        return helmert(self.evidence.shape[1]) / np.sqrt(2)

    def shares(self, predictor: Floats) -> Floats:
        """The probability of choosing each strategy."""
        odds = np.exp(np.clip(predictor @ self.basis, -_LARGEST, _LARGEST))
        return odds / np.einsum("...k->...", odds)[..., None]

    def density(self, predictor: Floats, noise: float) -> tuple[Floats, Floats]:
        """Each trial's log-likelihood of a `(..., trial, contrast)` predictor, and its gradient."""
        shares = self.shares(predictor)
        joint = shares * self.evidence
        total = np.maximum(np.einsum("...k->...", joint)[..., None], 1e-300)
        return np.log(total[..., 0]), (joint / total - shares) @ self.basis.T

    def information(self, predictor: Floats, noise: float) -> tuple[Floats, Floats]:
        """Each trial's negative Hessian, and a stand-in for it that is never indefinite."""
        squares = np.einsum("ak,bk->kab", self.basis, self.basis)

        def covariance(weights: Floats) -> Floats:
            mean = weights @ self.basis.T
            return np.tensordot(weights, squares, 1) - mean[..., None, :] * mean[..., None]

        shares = self.shares(predictor)
        joint, if_seen = shares * self.evidence, covariance(shares)
        return if_seen - covariance(joint / np.einsum("...k->...", joint)[..., None]), if_seen


@dataclass(frozen=True)
class Score:
    """A normal outcome that is measured with a known error. Its methods are those of `Choice`."""

    value: Floats
    error: Floats
    n_contrasts: int = 1

    def density(self, predictor: Floats, noise: float) -> tuple[Floats, Floats]:
        variance, residual = noise**2 + self.error**2, self.value - predictor[..., 0]
        log_density = -(np.log(2 * np.pi * variance) + residual**2 / variance) / 2
        return log_density, (residual / variance)[..., None]

    def information(self, predictor: Floats, noise: float) -> tuple[Floats, Floats]:
        precision = np.ones_like(predictor)[..., None] / (noise**2 + self.error[:, None, None] ** 2)
        return precision, precision


@dataclass(frozen=True)
class Grouping:
    """Coefficients that vary between the levels of a factor, all with one SD."""

    kind: str  # of that SD, such as `slope_sd`
    prior_sd: float
    level: Integers  # (trial,)
    columns: Integers  # of the design
    condition: str = ""  # that those columns code, if the factor has slopes for several

    @property
    def name(self) -> str:
        """Of the SD in the PyMC model."""
        return f"{self.kind}[{self.condition}]" if self.condition else self.kind


@dataclass(frozen=True)
class Multilevel:
    """The model, whose *state* is `(..., effect, contrast)` and standard normal a priori.

    The effects are each grouping's deviations, then the coefficients. The *scales* are each
    grouping's SD, then that of a score's noise. Groupings with more levels should come first,
    which keeps the precision's factor sparse.
    """

    design: Floats  # (trial, column)
    groupings: list[Grouping]
    outcome: Choice | Score

    @cached_property
    def prior_sds(self) -> dict[str, float]:
        """Of each scale, by name."""
        noise = {"noise_sd": NOISE_SD} if isinstance(self.outcome, Score) else {}
        return {own.name: own.prior_sd for own in self.groupings} | noise

    @cached_property
    def sizes(self) -> list[int]:
        """The number of effects in each grouping, and of coefficients."""
        return [int(level.max() + 1) * len(columns) for level, columns in self._blocks]

    @property
    def shape(self) -> tuple[int, int]:
        """Of a state."""
        return sum(self.sizes), self.outcome.n_contrasts

    @cached_property
    def _blocks(self) -> list[tuple[Integers, Integers]]:
        """Each grouping's levels and columns. The coefficients have one level and every column."""
        shared = np.zeros(len(self.design), dtype=np.int64), np.arange(self.design.shape[1])
        return [(own.level, own.columns) for own in self.groupings] + [shared]

    @cached_property
    def _entries(self) -> tuple[Integers, Floats]:
        """`(trial, entry)`: the effects that reach each trial, and what they are multiplied by."""
        starts = np.cumsum([0, *self.sizes[:-1]])
        effects = [
            start + level[:, None] * len(columns) + np.arange(len(columns))
            for start, (level, columns) in zip(starts, self._blocks, strict=True)
        ]
        return np.hstack(effects), np.hstack([self.design[:, own] for _, own in self._blocks])

    @cached_property
    def matrix(self) -> csr_array:
        """`(trial, effect)`."""
        return _sparse_rows(*self._entries)

    def sds(self, scales: Floats) -> Floats:
        """`(effect, 1)`: what turns a state into effects."""
        return np.repeat([*scales[: len(self.groupings)], COEFFICIENT_SD], self.sizes)[:, None]

    def predictor(self, effects: Floats) -> Floats:
        """`(draw, trial, contrast)` from `(draw, effect, contrast)`."""
        return _times(self.matrix, effects)

    def noise(self, scales: Floats) -> float:
        """The outcome's own scale, if it has one."""
        return float(scales[len(self.groupings) :].sum())

    def log_density(self, states: Floats, scales: Floats) -> tuple[Floats, Floats]:
        """Of each of several states given the scales, up to a constant, and its gradient."""
        sds = self.sds(scales)
        values, slopes = self.outcome.density(self.predictor(sds * states), self.noise(scales))
        gradient = sds * _times(self.matrix.T, slopes) - states
        return values.sum(axis=1) - (states**2).sum(axis=(1, 2)) / 2, gradient

    def log_prior(self, scales: Floats) -> float:
        """Of the scales, up to a constant."""
        return -float(((scales / list(self.prior_sds.values())) ** 2).sum()) / 2

    def conditional(self, scales: Floats, start: Floats) -> "Gaussian":
        """The Laplace approximation given the scales, by Newton's method."""
        state = start
        (value,), (gradient,) = self.log_density(state[None], scales)
        for _ in range(_NEWTON_STEPS):
            predictor = self.predictor(self.sds(scales) * state[None])[0]
            exact, stand_in = self.outcome.information(predictor, self.noise(scales))
            try:
                gaussian = self._gaussian(state, value, exact, scales)
            except np.linalg.LinAlgError:  # far from the mode, with uncertain memberships
                gaussian = self._gaussian(state, -np.inf, stand_in, scales)
            step = gaussian.solve(gradient)
            if (step * gradient).sum() < _TOLERANCE:
                break
            while (trial := self.log_density((state + step)[None], scales))[0][0] < value - 1e-9:
                step = step / 2
            state, ((value,), (gradient,)) = state + step, trial
        return gaussian

    def sample(
        self, n_draws: int, rng: np.random.Generator, advance: Callable[[float], None]
    ) -> tuple[Floats, Floats, float]:
        """Draws of the state and of the scales, and the effective number of the scales' values."""
        latest = self.conditional(np.ones(len(self.prior_sds)), np.zeros(self.shape))

        def marginal(log_scales: Floats) -> float:
            nonlocal latest
            stop_if_cancelled()
            scales = np.exp(log_scales)
            latest = self.conditional(scales, latest.mode)
            return latest.log_volume + self.log_prior(scales) + log_scales.sum()

        points, log_weights = _proposals(marginal, len(self.prior_sds), rng)
        gaussians = []
        for i, point in enumerate(points):
            log_weights[i] += marginal(point)
            gaussians.append(latest)
            advance(1 / len(points))
        weights = softmax(log_weights)
        chosen = np.searchsorted(weights.cumsum(), (np.arange(n_draws) + 0.5) / n_draws)
        states = []
        for i, count in zip(*np.unique(chosen, return_counts=True), strict=True):
            gaussian = self._matched(gaussians[i], np.exp(points[i]), rng)
            states.append(gaussian.mode + gaussian.deviations(count, rng))
        order = rng.permutation(n_draws)
        return np.concatenate(states)[order], np.exp(points[chosen])[order], 1 / (weights @ weights)

    def _matched(
        self, gaussian: "Gaussian", scales: Floats, rng: np.random.Generator
    ) -> "Gaussian":
        """Move from the mode of a skewed density toward its mean and covariance.

        Over the density itself, the gradient averages zero and the Hessian the precision.
        """
        for _ in range(_SHIFTS):
            probes = gaussian.deviations(_PROBES, rng)
            probes = np.concatenate([probes, -probes])
            gradients = self.log_density(gaussian.mode + probes, scales)[1]
            mean = gaussian.mode + gaussian.solve(gradients.mean(axis=0))
            predictors = self.predictor(self.sds(scales) * (mean + probes))
            weight = self.outcome.information(predictors, self.noise(scales))[0].mean(axis=0)
            try:
                gaussian = self._gaussian(mean, np.nan, weight, scales)
            except np.linalg.LinAlgError:  # the mode's curvature stands
                gaussian = replace(gaussian, mode=mean)
        return gaussian

    @cached_property
    def _pairs(self) -> tuple[Integers, Integers, csr_array]:
        """The pairs of effects that share a trial, and their `(pair, trial)` products."""
        (effects, values), n = self._entries, len(self.design)
        codes = (effects[:, :, None] * self.shape[0] + effects[:, None]).reshape(n, -1)
        pairs, pair = np.unique(codes, return_inverse=True)
        products = _sparse_rows(pair, (values[:, :, None] * values[:, None]).reshape(n, -1))
        return *np.divmod(pairs, self.shape[0]), products.T.tocsr()

    def _gaussian(self, state: Floats, value: float, weight: Floats, scales: Floats) -> "Gaussian":
        (first, second, products), sds = self._pairs, self.sds(scales)
        blocks = sds[first] * sds[second] * (products @ weight.reshape(len(weight), -1))
        blocks = blocks.reshape(-1, *weight.shape[1:])
        blocks[first == second] += np.eye(weight.shape[1])
        starts = np.searchsorted(first, np.arange(len(sds) + 1))
        precision = bsr_array((blocks, second, starts)).tocsc()
        factor = splu(precision, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
        if not ((pivots := factor.U.diagonal()) > 0).all():
            raise np.linalg.LinAlgError("the precision is not positive definite")
        return Gaussian(state, value - np.log(pivots).sum() / 2, factor, pivots)


def _sparse_rows(columns: Integers, values: Floats) -> csr_array:
    starts = np.arange(len(values) + 1) * values.shape[1]
    return csr_array((values.ravel(), columns.ravel(), starts))


def _times(matrix: csr_array, values: Floats) -> Floats:
    """A sparse matrix times each of `(draw, row, contrast)` values."""
    product = matrix @ values.transpose(1, 0, 2).reshape(values.shape[1], -1)
    return product.reshape(-1, len(values), values.shape[2]).transpose(1, 0, 2)


@dataclass(frozen=True)
class Gaussian:
    """A Gaussian over states, whose sparse precision is `L diag(pivots) L'`."""

    mode: Floats
    log_volume: float
    factor: SuperLU
    pivots: Floats

    def deviations(self, n_draws: int, rng: np.random.Generator) -> Floats:
        """Draws around zero."""
        white = rng.standard_normal((n_draws, self.mode.size)) * np.sqrt(self.pivots)
        return self.factor.solve(self.factor.L @ white.T).T.reshape(n_draws, *self.mode.shape)

    def solve(self, gradient: Floats) -> Floats:
        """The covariance times a gradient."""
        return self.factor.solve(gradient.ravel()).reshape(gradient.shape)


def _proposals(
    log_density: Callable[[Floats], float], size: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Evenly spread points from a product of a density's conditionals, and minus their log density.

    The logarithm of an SD that may be zero has a long left tail. A symmetric proposal would lose a
    share of its points to each such SD.
    """
    if size == 0:
        return np.zeros((1, 0)), np.zeros(1)
    centre, step = np.full(size, np.log(SLOPE_SD)), np.full(size, _FIRST_STEP)
    grids, masses = np.empty((2, size, _GRID))
    for _, i in product(range(_SWEEPS), range(size)):
        grids[i], values = _profile(log_density, centre, i, step[i])
        masses[i] = softmax(_TEMPERING * values)
        centre[i] = masses[i] @ grids[i]
        step[i] = np.sqrt(masses[i] @ (grids[i] - centre[i]) ** 2) + np.ptp(grids[i]) / _GRID
    uniform = qmc.Sobol(size, rng=rng).random(_POINTS)
    cells = (uniform[..., None] > masses.cumsum(axis=1)[:, :-1]).sum(axis=2)
    return grids[range(size), cells], -np.log(masses[range(size), cells]).sum(axis=1)


def _profile(
    log_density: Callable[[Floats], float], centre: Floats, axis: int, step: float
) -> tuple[Floats, Floats]:
    """A grid along one axis through `centre`, out to the tails, and the log density on it."""
    point, known = centre.copy(), {centre[axis]: log_density(centre)}
    for end in np.log(_SCALE_RANGE):
        reach, point[axis] = step, centre[axis]
        while point[axis] != end and known[point[axis]] > max(known.values()) - _TAIL_DROP:
            point[axis] = np.clip(end, centre[axis] - reach, centre[axis] + reach)
            known[point[axis]], reach = log_density(point), 2 * reach
    nodes = sorted(known)
    grid = np.linspace(nodes[0], nodes[-1], _GRID)
    return grid, PchipInterpolator(nodes, [known[node] for node in nodes])(grid)
