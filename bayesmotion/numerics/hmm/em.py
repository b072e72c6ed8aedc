"""The mode of a left-to-right HMM's posterior, by EM on standardised trials."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln, multigammaln

from bayesmotion.numerics.compiled import Floats, Integers
from bayesmotion.numerics.hmm import emissions, recursion
from bayesmotion.numerics.parallel import map_threads, stop_if_cancelled

_CHUNK = 6_000  # frames in a thread's task; fixed, so that sums do not depend on the threads


class Chain(NamedTuple):
    """An HMM's parameters."""

    means: Floats  # (state, channel)
    precisions: Floats  # (state, channel, channel)
    stay: Floats  # (state - 1,)


class Expectations(NamedTuple):
    """What the E-step finds, summed over trials except for the log-likelihoods."""

    log_likelihoods: Floats
    sums: Floats  # (state, feature)
    last: Floats  # (state,) trials that end in it


@dataclass(frozen=True)
class HMMPriors:
    """The HMM's priors, on channels standardised to mean 0 and SD 1.

    Parameters
    ----------
    mean_sd
        SD of the normal prior on state means: wide enough for any pose in the data.
    variance
        Prior mean of a state's variance in each channel. A state covers a small part of the
        movement, and a small value disturbs sharp states least.
    variance_weight
        How many frames that guess is worth. The precision is Wishart with
        `channels + 1 + variance_weight` degrees of freedom, so covariances are proper on any data.
    stay, leave
        The beta prior on the probability of staying. Above 1, its mode is inside (0, 1).
    """

    mean_sd: float = 2.0
    variance: float = 0.05
    variance_weight: int = 1
    stay: float = 2.0
    leave: float = 1.5

    def __post_init__(self) -> None:
        if not (self.mean_sd > 0 and self.variance > 0 and self.stay > 1 and self.leave > 1):
            raise ValueError("mean_sd and variance must exceed 0, and stay and leave must exceed 1")
        if self.variance_weight < 1 or self.variance_weight % 1:
            raise ValueError("variance_weight must be a whole number of frames, at least 1")

    def wishart(self, size: int) -> tuple[int, float]:
        """Degrees of freedom and inverse scale for a block of `size` channels."""
        return size + 1 + int(self.variance_weight), self.variance * self.variance_weight

    def log_density(self, chain: Chain, diagonal: bool) -> float:
        """The log prior of the means, the precisions and the probabilities of staying."""
        means, precisions, stay = chain
        n_states, n_channels = means.shape
        size = 1 if diagonal else n_channels
        freedom, scatter = self.wishart(size)
        normaliser = gammaln(freedom / 2) if diagonal else multigammaln(freedom / 2, size)
        normaliser += freedom * size / 2 * np.log(2 / scatter)
        return float(
            -(
                np.sum((means / self.mean_sd) ** 2)
                + means.size * np.log(2 * np.pi * self.mean_sd**2)
            )
            / 2
            + self.variance_weight / 2 * emissions.inverted(precisions)[1].sum()
            - scatter / 2 * np.einsum("kii->", precisions)
            - n_states * n_channels / size * normaliser
            + np.sum((self.stay - 1) * np.log(stay) + (self.leave - 1) * np.log1p(-stay))
            - len(stay) * betaln(self.stay, self.leave)
        )

    def gradient(self, chain: Chain) -> Chain:
        """The gradient of `log_density`."""
        means, precisions, stay = chain
        pull = emissions.inverted(precisions)[0] - self.variance * np.eye(means.shape[1])
        return Chain(
            -means / self.mean_sd**2,
            self.variance_weight / 2 * pull,
            (self.stay - 1) / stay - (self.leave - 1) / (1 - stay),
        )


class ChainFit(NamedTuple):
    """Where EM ended."""

    chain: Chain
    log_likelihoods: Floats
    log_density: float
    converged: bool
    n_iterations: int


class Sequences:
    """Trials packed for the kernel, and what a chain says of them."""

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

    def _smooth[R](self, chain: Chain, expectations: bool, keep: Callable[..., R]) -> list[R]:
        means, precisions, stay = (np.ascontiguousarray(part) for part in chain)

        def run(bounds: Integers) -> R:
            return keep(
                *recursion.smooth(
                    self.frames, bounds, means[None], precisions, stay, self.pairs, expectations
                )
            )

        return map_threads(run, self._chunks)

    def log_likelihoods(self, chain: Chain) -> Floats:
        """Each trial's log-likelihood."""
        return np.concatenate(self._smooth(chain, False, lambda values, *_: values))

    def occupancy(self, chain: Chain) -> list[Floats]:
        """Each trial's `(time, state)` posterior probabilities."""
        shares = self._smooth(chain, True, lambda _values, _last, shares, _sums: shares)
        return np.split(np.concatenate(shares), self.bounds[1:-1])

    def expect(self, chain: Chain) -> Expectations:
        """The E-step."""
        parts = self._smooth(chain, True, lambda v, last, _, sums: (v, sums.sum(0), last.sum(0)))
        values, sums, last = zip(*parts, strict=True)
        return Expectations(np.concatenate(values), np.sum(sums, axis=0), np.sum(last, axis=0))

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
        return self.maximise(Expectations(np.empty(0), sums, last), None, priors)

    def maximise(
        self,
        expected: Expectations,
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
        variance of a state in any direction.
        """
        priors = priors or HMMPriors()
        chain = start if isinstance(start, Chain) else self.initial_chain(start, priors)
        expected, previous, converged, iteration = self.expect(chain), -np.inf, False, 0
        while not converged and iteration < max_iterations:
            stop_if_cancelled()
            chain = self.maximise(expected, chain.precisions, priors, floor)
            expected = self.expect(chain)
            density = expected.log_likelihoods.sum() + priors.log_density(chain, self.diagonal)
            converged = bool(density - previous < tolerance * len(self.frames))
            previous, iteration = density, iteration + 1
        return ChainFit(chain, expected.log_likelihoods, previous, converged, iteration)
