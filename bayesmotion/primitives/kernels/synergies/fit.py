"""Ascent over the factors of a non-negative model, to its mode or to a variational posterior.

Both sweep over the factors with the same Gaussian terms. For the mode, each block moves to its
non-negative maximum. For the posterior, it becomes that Gaussian restricted to the orthant.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.primitives.kernels import orthant
from bayesmotion.primitives.kernels.synergies import location
from bayesmotion.primitives.kernels.synergies.noise import NoiseState
from bayesmotion.primitives.kernels.synergies.structures import Squares, Structure

TINY = 1e-10  # stands for zero, from which a primitive could never grow back
WINDOW = 10  # sweeps over which progress is judged
INNER_SWEEPS = 2
_SCAN_EVERY = 4  # sweeps between searches over all delays
_LOG_TWO_PI = math.log(2 * math.pi)


@dataclass(frozen=True)
class State:
    """The factors and the noise. A posterior also has covariances, bounds' sites and entropies."""

    means: dict[str, Floats]
    noise: NoiseState
    locations: Floats  # of the weights' prior, by column
    covariances: dict[str, Floats] = field(default_factory=dict)
    sites: dict[str, Floats] = field(default_factory=dict)
    entropies: dict[str, Floats] = field(default_factory=dict)  # of each block
    log_likelihood: Any = -math.inf  # of each trial
    objective: float = -math.inf
    n_iterations: int = 0
    converged: bool = False


@dataclass(frozen=True)
class Ascent:
    """What is climbed: a structure on signals `(trial, time, channel)` with NaN at gaps."""

    structure: Structure
    signals: Floats
    integrate: bool = False  # a posterior, in place of the mode
    learn_noise: bool = True
    weights_only: bool = False  # hold what trials share: the primitives and the columns' noise
    prior_strength: float = 1.0

    @cached_property
    def seen(self) -> Floats:
        return 1.0 - np.isnan(self.signals)

    @cached_property
    def values(self) -> Floats:
        return np.nan_to_num(self.signals)

    @cached_property
    def complete(self) -> bool:
        return bool(self.seen.all())

    @cached_property
    def _counts(self) -> Floats:
        return self.seen.sum((1, 2), keepdims=True)

    @cached_property
    def sds(self) -> dict[str, float]:
        """The prior SD of each factor that is free."""
        sds = self.structure.prior_sds
        if self.weights_only:
            sds = {"weights": sds["weights"] / math.sqrt(self.prior_strength)}
        return sds | ({"delays": self.structure.delay_sd} if self.structure.delay_sd else {})

    @property
    def relocates(self) -> bool:
        """Whether the locations of the weights' prior are learnt. A mode holds them."""
        return self.integrate and not self.weights_only and self.structure.located

    def precision(self, noise: NoiseState) -> Any:
        """The noise's precision, 0 at gaps."""
        precision = noise.precision
        is_full = np.shape(precision) in ((), self.signals.shape)
        return precision if self.complete and is_full else precision * self.seen

    def filled(self, state: State) -> Floats:
        """The signals, with the fit at their gaps."""
        return np.where(self.seen, self.values, self.structure.combine(state.means))

    def share(self, name: str, noise: NoiseState) -> float:
        """What each of a factor's blocks counts for: that of a frame, as much as the frame."""
        return noise.share if name == self.structure.timed else 1.0

    def curvature(self, name: str, state: State, precision: Any) -> Floats:
        """Of the log posterior in each block of a factor."""
        gram = self.structure.gram(name, Squares(state.means, state.covariances), precision)
        gram *= state.noise.share / self.share(name, state.noise)
        diagonal = np.einsum("bii->bi", gram)
        diagonal += self.sds[name] ** -2
        return np.ascontiguousarray(gram)

    def run(self, state: State, tolerance: float, max_iterations: int) -> State:
        """Sweep, with momentum, until ten sweeps gain less than `tolerance` nats a value."""
        state = replace(state, objective=-math.inf, sites={}, entropies={})
        previous, streak, history = state, 0, []
        enough = tolerance * self.seen.sum() * state.noise.share
        for iteration in range(max_iterations):
            stop_if_cancelled()
            scan = not self.integrate and iteration % _SCAN_EVERY == 0
            momentum = max(streak - 1, 0) / (streak + 2)
            new = self.sweep(_extrapolated(state, previous, momentum), scan)
            if momentum and not new.objective >= state.objective:
                new, streak = self.sweep(state, scan), 0
            previous, state, streak = state, new, streak + 1
            if not np.isfinite(state.objective):
                raise FloatingPointError("the fit of the synergies reached no finite value")
            history.append(state.objective)
            if len(history) > WINDOW and history[-1] - history[-1 - WINDOW] < enough:
                return replace(state, n_iterations=iteration + 1, converged=True)
        return replace(state, n_iterations=max_iterations, converged=False)

    def sweep(self, state: State, scan: bool = False) -> State:
        """Update each factor in turn, then the balance of their scales and the noise."""
        noise = state.noise
        copies = dict(state.covariances), dict(state.sites)
        state = State(dict(state.means), noise, state.locations.copy(), *copies)
        precision = self.precision(noise)
        weighted = precision * self.values
        for name in self.sds:
            if name == "delays":
                self._update_delays(state, precision, scan)
            else:
                self._update(name, state, precision, weighted)
        if not self.weights_only:
            self.rebalance(state, self.integrate, relocate=self.relocates)
        errors, counts = self._errors(state)
        if self.learn_noise:
            noise = noise.with_rows(errors, counts)
            noise = noise if self.weights_only else noise.with_columns(errors, counts)
        state = replace(state, noise=noise, log_likelihood=noise.log_likelihood(errors, counts))
        log_prior, entropy = self.trial_terms(state)
        shared_prior, shared_volume = (0, 0) if self.weights_only else self.shared_terms(state)
        objective = np.sum(state.log_likelihood + log_prior) + shared_prior
        if self.integrate:
            objective += np.sum(entropy) + shared_volume
        return replace(state, objective=float(objective))

    def _errors(self, state: State) -> tuple[Floats, Floats]:
        """Expected squared errors and their counts, summed by trial if the noise is constant."""
        errors = self.structure.combine(state.means)
        if self.integrate:
            doubt = self.structure.mean_square(Squares(state.means, state.covariances)) - errors**2
        errors -= self.values
        errors *= errors
        if self.integrate:
            errors += doubt
        if not self.complete:
            errors *= self.seen
        if state.noise.prior.column_sd:
            return errors, self.seen
        return errors.sum((1, 2), keepdims=True), self._counts

    def _update(self, name: str, state: State, precision: Any, weighted: Floats) -> None:
        curvature = self.curvature(name, state, precision)
        linear = np.ascontiguousarray(self.structure.project(name, state.means, weighted))
        linear *= state.noise.share / self.share(name, state.noise)
        if name == "weights":
            linear += state.locations / self.sds[name]
        if not self.integrate:
            moved = orthant.climb(curvature, linear, state.means[name], INNER_SWEEPS)
            state.means[name] = np.maximum(moved, TINY, out=moved)
            return
        sites = state.sites.setdefault(name, np.zeros((*linear.shape, 2)))
        mean, covariance, entropy = orthant.propagate(curvature, linear, sites, INNER_SWEEPS)
        state.means[name], state.covariances[name] = np.maximum(mean, TINY), covariance
        state.entropies[name] = entropy

    def _update_delays(self, state: State, precision: Any, scan: bool) -> None:
        tempered = precision * state.noise.share
        state.means["delays"] = self.structure.retime(state.means, self.values, tempered, scan)
        if self.integrate:  # Laplace's volume, with the delays' share of it outside the likelihood
            curvature = self.curvature("delays", state, precision)
            state.entropies["delays"] = -0.5 * np.linalg.slogdet(curvature / (2 * np.pi))[1]

    def _mean_squares(self, name: str, state: State) -> Floats:
        squares = state.means[name] ** 2
        if name in state.covariances:
            squares += np.einsum("bii->bi", state.covariances[name])
        return squares

    def rebalance(self, state: State, with_volume: bool, relocate: bool = False) -> None:
        """Trade scale between primitives and weights, in place, as the priors would have it."""
        for scale in self.structure.scales:
            sides = (scale.factor, scale.columns), ("weights", scale.weight_columns)
            costs, counts = [], []
            for name, columns in sides:
                share, squares = self.share(name, state.noise), self._mean_squares(name, state)
                costs.append(
                    share * np.bincount(columns, np.einsum("bi->i", squares)) / self.sds[name] ** 2
                )
                counts.append(share * np.bincount(columns) * len(squares) * with_volume)
            surplus = counts[0] - counts[1]
            if relocate:
                totals = share * state.means["weights"].sum(axis=0) / self.sds["weights"]
                state.locations[:], gain = location.step(
                    state.locations,
                    counts[1][0],
                    totals,
                    surplus + costs[1] - costs[0],
                    2 * costs[0],
                )
            else:
                root = np.sqrt(surplus**2 + 4 * costs[0] * costs[1]) + np.abs(surplus)
                gain = np.sqrt(np.where(surplus > 0, root / (2 * costs[0]), 2 * costs[1] / root))
            for (name, columns), gains in zip(sides, (gain, 1 / gain), strict=True):
                _rescale(state, name, gains[columns])

    def _block_terms(self, name: str, state: State) -> tuple[Floats, Floats]:
        """Each block's expected log prior and its entropy."""
        sd, squares = self.sds[name], self._mean_squares(name, state)
        constant = math.log((1 if name == "delays" else 2) / sd) - 0.5 * _LOG_TWO_PI
        log_prior = squares.shape[1] * constant - squares @ np.full(squares.shape[1], 0.5 / sd**2)
        if name == "weights" and state.locations.any():
            log_prior += location.log_prior_gain(state.locations, state.means[name] / sd)
        share = self.share(name, state.noise)
        return share * log_prior, share * state.entropies.get(name, np.zeros(len(squares)))

    def trial_terms(self, state: State) -> tuple[Floats, Floats]:
        """The log prior and the log volume of each trial's own parameters."""
        log_prior, volume = state.noise.row_terms()
        for name in ("weights", "delays"):
            if name in self.sds:
                terms = self._block_terms(name, state)
                own, entropy = (term.reshape(len(self.signals), -1).sum(axis=1) for term in terms)
                log_prior, volume = log_prior + own, volume + entropy
        return log_prior, volume

    def shared_terms(self, state: State) -> tuple[float, float]:
        """The log prior and the log volume of what the trials share."""
        log_prior, volume = state.noise.column_terms()
        for scale in self.structure.scales:
            own, entropy = self._block_terms(scale.factor, state)
            log_prior, volume = log_prior + own.sum(), volume + entropy.sum()
        if self.relocates:
            sd = location.LOCATION_SD
            log_prior -= 0.5 * np.sum((state.locations / sd) ** 2 + math.log(2 * math.pi * sd**2))
            volume += 0.5 * np.log(2 * np.pi * self.location_variances(state)).sum()
        return log_prior, volume

    def location_variances(self, state: State) -> Floats:
        """Of the posterior of the weights' locations."""
        name, order = self.structure.scales[0].factor, len(state.locations)
        count = self.share("weights", state.noise) * len(state.means["weights"])
        stiffness = 2 * self.share(name, state.noise) * state.means[name].size / order
        return location.variances(state.locations, count, np.full(order, stiffness))


def _rescale(state: State, name: str, gains: Floats) -> None:
    state.means[name] = state.means[name] * gains
    if name in state.covariances:
        state.covariances[name] *= np.outer(gains, gains)
        state.sites[name] /= np.stack([gains**2, gains], axis=1)
        state.entropies[name] += np.log(gains).sum()


def _extrapolated(state: State, previous: State, momentum: float) -> State:
    if not momentum:
        return state
    means = {}
    for name, mean in state.means.items():
        ahead = mean + momentum * (mean - previous.means[name])
        means[name] = ahead if name == "delays" else np.maximum(ahead, TINY, out=ahead)
    locations = state.locations + momentum * (state.locations - previous.locations)
    return replace(state, means=means, locations=locations)
