"""Starts that get EM out of the many poor modes of a left-to-right HMM."""

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.hmm.kernels.em import Chain, Expectations, Sequences
from bayesmotion.hmm.priors import HMMPriors

_ROUGH = 1e-3  # nats per frame at which EM stops, for a chain that is only a start
_HALF_ITERATIONS = 5
_WALK_STEPS, _HEAT = 15, 3.5  # steps of this many posterior SDs cross what NUTS would cross


def merged_start(data: Sequences, fine: Chain | int, n_states: int, priors: HMMPriors) -> Chain:
    """Fit a chain with states to spare, then merge the neighbours that are most alike.

    This finds short states, which equal parts of a trial cannot.
    """
    chain = data.fit(fine, priors, tolerance=_ROUGH).chain
    _, sums, last = data.expect(chain)
    while len(sums) > n_states:
        apart = _costs(data, sums, priors)
        k = int(np.argmin(_costs(data, sums[:-1] + sums[1:], priors) - apart[:-1] - apart[1:]))
        starts = np.delete(np.arange(len(sums)), k + 1)
        sums, last = np.add.reduceat(sums, starts), np.add.reduceat(last, starts)
    return data.maximise(Expectations(np.empty(0), sums, last), None, priors)


def split_start(
    data: Sequences, chain: Chain, priors: HMMPriors, rng: np.random.Generator
) -> Chain:
    """Split a random half of the states in two, and merge back to as many as before."""
    n_states = len(chain.means)
    copies = 1 + (rng.permutation(n_states) < n_states / 2)
    source = np.repeat(np.arange(n_states), copies)
    leave = np.minimum(np.append(1 - chain.stay, 0.1) * copies, 0.7)[source]
    padded = np.pad(chain.means[source], ((1, 1), (0, 0)), mode="edge")
    means = (padded[:-2] + 4 * padded[1:-1] + padded[2:]) / 6  # each half leans to its neighbour
    return merged_start(
        data, Chain(means, chain.precisions[source] / 2, 1 - leave[:-1]), n_states, priors
    )


def subset_start(
    data: Sequences, chain: Chain, priors: HMMPriors, rng: np.random.Generator
) -> Chain:
    """Follow a random half of the trials for a few steps, which frees the others' alignments."""
    n_trials = len(data.bounds) - 1
    half = data.subset(rng.permutation(n_trials)[: (n_trials + 1) // 2])
    return half.fit(chain, priors, max_iterations=_HALF_ITERATIONS).chain


def heated_start(
    data: Sequences, chain: Chain, priors: HMMPriors, rng: np.random.Generator
) -> Chain:
    """EM with noise added to each step, which finds the better modes that are close by."""
    n_channels = chain.means.shape[1]
    for _ in range(_WALK_STEPS):
        expected = data.expect(chain)
        means, precisions, stay = data.maximise(expected, chain.precisions, priors)
        step = _HEAT / np.sqrt(expected.sums[:, 0, None, None] + _HEAT**2 * n_channels)
        factor = np.linalg.cholesky(precisions)
        shift = np.linalg.solve(factor.mT, step * rng.standard_normal((*means.shape, 1)))
        noise = np.tril(rng.standard_normal(factor.shape)) * step
        stretch = np.exp(noise / np.sqrt(2)) * np.eye(n_channels)
        factor = factor @ (stretch if data.diagonal else stretch + np.tril(noise, -1))
        chain = Chain(means + shift[..., 0], factor @ factor.mT, stay)
    return chain


def _costs(data: Sequences, sums: Floats, priors: HMMPriors) -> Floats:
    """Minus the log-likelihood of each state's frames under its own Gaussian, plus a constant."""
    chain = data.maximise(Expectations(np.empty(0), sums, np.zeros(len(sums))), None, priors)
    return -sums[:, 0] * np.linalg.slogdet(chain.precisions)[1] / 2
