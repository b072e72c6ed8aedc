"""The mode of a left-to-right HMM's posterior, by EM on standardised trials."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bayesmotion.arrays import Floats, Integers
from bayesmotion.hmm.kernels import emissions, recursion
from bayesmotion.hmm.kernels.density import gradients_from_sums, log_prior
from bayesmotion.hmm.priors import HMMPriors
from bayesmotion.inference.supports import Point
from bayesmotion.inference.threads import map_threads, stop_if_cancelled

MAX_CHANNELS = 500  # each state has a matrix of channel by channel, which every step inverts
_CHUNK = 6_000  # frames in a thread's task; fixed, so that sums do not depend on the threads
# Once an iteration gains fewer nats a frame than this, EM moves along a straight line, and SQUAREM
# extrapolates it. Extrapolating earlier would change which mode a start leads to.
_EXTRAPOLATE_BELOW = 1e-4
_LONGEST_EXTRAPOLATION = 32.0  # SQUAREM's step length, which covers up to twice as many EM steps


class Chain(NamedTuple):
    """The parameters of a left-to-right Markov chain and of its states' Gaussians."""

    means: Floats  # (state, channel)
    precisions: Floats  # (state, channel, channel)
    stay: Floats  # (state - 1,)

    @classmethod
    def from_point(cls, point: Point) -> "Chain":
        """The chain that the PyMC model's free variables describe."""
        precisions = point["z_precision"]
        if precisions.ndim == 2:
            precisions = precisions[:, :, None] * np.eye(precisions.shape[1])
        parts = (point["z_mean"], precisions, point.get("stay", np.empty(0)))
        return cls(*map(np.ascontiguousarray, parts))

    def to_point(self, diagonal: bool) -> Point:
        """The PyMC model's free variables."""
        precisions = np.einsum("kii->ki", self.precisions).copy() if diagonal else self.precisions
        point = {"z_mean": self.means, "z_precision": precisions}
        return point | {"stay": self.stay} if len(self.stay) else point


class ExpectedStatistics(NamedTuple):
    """What the E-step finds, summed over trials except for the log-likelihoods."""

    log_likelihoods: Floats
    sums: Floats  # (state, feature)
    last: Floats  # (state,) trials that end in it


class ChainFit(NamedTuple):
    """Where EM ended."""

    chain: Chain
    log_likelihoods: Floats
    log_density: float
    converged: bool
    n_iterations: int


class Sequences:
    """Standardised trials, packed end to end, with the steps of EM on them."""

    def __init__(self, sequences: list[Floats], *, diagonal: bool = False) -> None:
        self.frames, self.bounds = recursion.pack(sequences)
        self.diagonal = diagonal
        self.pairs = emissions.pairs_for(self.frames.shape[1], diagonal)
        starts = np.flatnonzero(np.diff(self.bounds[:-1] // _CHUNK, prepend=-1))
        self._chunks = [self.bounds[a : b + 1] for a, b in pairwise([*starts, len(sequences)])]

    def subset(self, positions: Integers) -> "Sequences":
        """The trials at these positions."""
        trials = [self.frames[self.bounds[i] : self.bounds[i + 1]] for i in positions]
        return Sequences(trials, diagonal=self.diagonal)

    def _forward_backward(self, chain: Chain, expectations: bool) -> list[Floats]:
        means, precisions, stay = (np.ascontiguousarray(part) for part in chain)

        def run(bounds: Integers) -> tuple[Floats, Floats, Floats]:
            return recursion.forward_backward(
                self.frames, bounds, means[None], precisions, stay, self.pairs, expectations
            )

        parts = [run(self.bounds)] if len(self._chunks) == 1 else map_threads(run, self._chunks)
        return [np.concatenate(part) for part in zip(*parts, strict=True)]

    def log_likelihoods(self, chain: Chain) -> Floats:
        """Each trial's log-likelihood."""
        return self._forward_backward(chain, False)[0]

    def log_prior(self, chain: Chain, priors: HMMPriors) -> float:
        """The log prior of a chain with this form of covariance."""
        means, precisions, stay = (np.ascontiguousarray(part) for part in chain)
        return log_prior(means, precisions, stay, priors.constants(), self.diagonal)[0]

    def emission_tables(self, chain: Chain) -> Iterator[Floats]:
        """Each trial's table of log densities."""
        means, precisions = (np.ascontiguousarray(part) for part in chain[:2])
        log_determinants = emissions.inverted(precisions)[1]
        weights = emissions.weight_table(means, precisions, log_determinants, self.pairs)
        for frames in np.split(self.frames, self.bounds[1:-1]):
            stop_if_cancelled()
            yield emissions.log_emissions(frames, means, precisions, weights, self.pairs)[0]

    def posteriors(self, chain: Chain) -> Iterator[tuple[Floats, Floats]]:
        """Each trial's `(time, state)` probabilities of just having entered, and of being in."""
        moves, last = recursion.log_transitions(chain.stay), np.empty(len(chain.means))
        for table in self.emission_tables(chain):
            recursion.forward(table, moves, last)
            entered = table[:, : len(last)].copy()
            recursion.backward(table, last)
            yield entered, table[:, : len(last)].copy()

    def occupancy(self, chain: Chain) -> list[Floats]:
        """Each trial's `(time, state)` posterior probabilities."""
        return [shares for _, shares in self.posteriors(chain)]

    def expect(self, chain: Chain) -> ExpectedStatistics:
        """The E-step."""
        values, sums, last = self._forward_backward(chain, True)
        return ExpectedStatistics(values, sums.sum(axis=0), last.sum(axis=0))

    def gradient(self, chain: Chain, expected: ExpectedStatistics, priors: HMMPriors) -> Point:
        """The gradient of the log posterior in the free variables, from the E-step at `chain`."""
        of_likelihood = gradients_from_sums(
            expected.sums[None], expected.last[None], chain.means[None], *chain[1:], self.pairs
        )
        of_prior = log_prior(*chain, priors.constants(), self.diagonal)[1:]
        total = (part[0] + prior for part, prior in zip(of_likelihood, of_prior, strict=True))
        return Chain(*total).to_point(self.diagonal)

    def initial_chain(
        self, n_states: int, priors: HMMPriors, shares: Floats | None = None
    ) -> Chain:
        """Cut each trial into a part for each state: equal ones, or of the given shares."""
        lengths = np.diff(self.bounds)
        phase = (
            np.arange(len(self.frames)) - np.repeat(self.bounds[:-1], lengths) + 0.5
        ) / np.repeat(lengths, lengths)
        shares = np.full(n_states, 1 / n_states) if shares is None else shares
        states = np.searchsorted(np.cumsum(shares)[:-1], phase)
        n_channels = self.frames.shape[1]
        sums = np.zeros((n_states, 1 + n_channels + self.pairs.shape[1]))
        for k in range(n_states):
            own = self.frames[states == k]
            seen = ~np.isnan(own)
            mean = np.nansum(own, axis=0) / np.maximum(seen.sum(axis=0), 1)
            own = np.where(seen, own, mean)
            products = own.T @ own + np.diag((~seen).sum(axis=0) * priors.variance)
            sums[k] = np.concatenate([[len(own)], own.sum(axis=0), products[*self.pairs]])
        last = np.zeros(n_states)
        last[-1] = len(lengths)
        return self.maximise(ExpectedStatistics(np.empty(0), sums, last), None, priors)

    def maximise(
        self,
        expected: ExpectedStatistics,
        precisions: Floats | None,
        priors: HMMPriors,
        floor: float = 0.0,
    ) -> Chain:
        """The M-step: the means given `precisions` (or the prior's), then the rest given those."""
        n_states, n_channels = len(expected.sums), self.frames.shape[1]
        identity = np.eye(n_channels)
        precisions = identity / priors.variance if precisions is None else precisions
        counts, totals = expected.sums[:, 0, None, None], expected.sums[:, 1 : 1 + n_channels, None]
        means = np.linalg.solve(
            counts * precisions + identity / priors.mean_sd**2, precisions @ totals
        )
        products = np.zeros((n_states, n_channels, n_channels))
        products[:, *self.pairs] = products[:, *self.pairs[::-1]] = expected.sums[
            :, 1 + n_channels :
        ]
        scatter = products - means @ totals.mT - totals @ means.mT + counts * (means @ means.mT)
        if self.diagonal:
            scatter *= identity
        weight = priors.variance_weight
        covariances = (scatter + priors.variance * weight * identity) / (counts + weight)
        if floor > 0:  # the constrained optimum raises the eigenvalues that are below the floor
            variances, axes = np.linalg.eigh(covariances)
            covariances = axes * np.maximum(variances, floor)[:, None, :] @ axes.mT
        reached = np.cumsum(expected.last[::-1])[::-1]
        stays = np.maximum(expected.sums[:, 0] - reached, 0)[:-1] + priors.stay - 1
        stay = stays / (stays + reached[1:] + priors.leave - 1)
        return Chain(means[..., 0], emissions.inverted(covariances)[0], stay)

    def fit(
        self,
        start: Chain | int,
        priors: HMMPriors | None = None,
        *,
        floor: float = 0.0,
        tolerance: float = 1e-8,
        max_iterations: int = 1000,
    ) -> ChainFit:
        """Run EM from a chain, or from that many equal parts.

        It stops when an iteration gains less than `tolerance` nats a frame. `floor` is the least
        variance of a state in any direction. An extrapolation is kept only if the EM step from it
        raises the density, so the result always comes from an M-step and respects the floor.
        """
        priors = priors or HMMPriors()
        chain = start if isinstance(start, Chain) else self.initial_chain(start, priors)

        def step(
            chain: Chain, expected: ExpectedStatistics
        ) -> tuple[Chain, ExpectedStatistics, float]:
            chain = self.maximise(expected, chain.precisions, priors, floor)
            expected = self.expect(chain)
            return chain, expected, expected.log_likelihoods.sum() + self.log_prior(chain, priors)

        expected, density, gain, iteration = self.expect(chain), -np.inf, np.inf, 0
        recent: list[Chain] = []
        while not gain < tolerance and iteration < max_iterations:
            stop_if_cancelled()
            if len(recent) == 3:
                proposal = _extrapolated(*recent)
                if np.isfinite(self.log_prior(proposal, priors)):  # the proposal is a valid chain
                    stepped = step(proposal, self.expect(proposal))
                    if stepped[2] > density:
                        chain, expected, density = stepped
                recent = [chain]
            previous, (chain, expected, density) = density, step(chain, expected)
            gain, iteration = (density - previous) / len(self.frames), iteration + 1
            recent = [*recent, chain] if gain < _EXTRAPOLATE_BELOW else []
        return ChainFit(chain, expected.log_likelihoods, density, bool(gain < tolerance), iteration)


def _extrapolated(first: Chain, second: Chain, third: Chain) -> Chain:
    """The SQUAREM extrapolation of three successive iterates of EM."""
    moves = [b - a for a, b in zip(first, second, strict=True)]
    bends = [c - b - move for b, c, move in zip(second, third, moves, strict=True)]
    with np.errstate(all="ignore"):  # only the means set the length, since units differ
        length = np.clip(
            np.linalg.norm(moves[0]) / np.linalg.norm(bends[0]), 1, _LONGEST_EXTRAPOLATION
        )
    parts = zip(first, moves, bends, strict=True)
    return Chain(*(part + 2 * length * move + length**2 * bend for part, move, bend in parts))
