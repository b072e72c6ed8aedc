"""Viterbi paths and random trials of a left-to-right HMM, and the distance between two HMMs."""

import math

import numpy as np

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.hmm.kernels import emissions
from bayesmotion.hmm.kernels.em import Chain, Sequences


def viterbi(data: Sequences, chain: Chain) -> list[Integers]:
    """Each trial's most probable sequence of states."""
    return [_best_path(table, chain.stay) for table in data.emission_tables(chain)]


@kernel
def _best_path(table: Floats, stay: Floats) -> Integers:
    n_frames, n_states = len(table), len(stay) + 1
    best = np.full(n_states, -math.inf)
    best[0] = table[0, 0]
    log_stay, log_enter = np.zeros(n_states), np.full(n_states, -math.inf)
    for k in range(n_states - 1):
        log_stay[k], log_enter[k + 1] = math.log(stay[k]), math.log1p(-stay[k])
    for t in range(1, n_frames):
        for k in range(n_states - 1, -1, -1):
            stayed, entered = best[k] + log_stay[k], best[k - 1] + log_enter[k]
            best[k], table[t, k] = max(stayed, entered) + table[t, k], entered > stayed
    path, state = np.zeros(n_frames, dtype=np.int64), 0
    for k in range(n_states):
        if best[k] > best[state]:
            state = k
    for t in range(n_frames - 1, 0, -1):
        path[t] = state
        state -= int(table[t, state])
    return path


def sample(chain: Chain, n_trials: int, n_frames: int, rng: np.random.Generator) -> Floats:
    """Random `(trial, time, channel)` data. The means may have a leading axis of trials."""
    n_states, n_channels = chain.means.shape[-2:]
    durations = rng.geometric(np.maximum(1 - chain.stay, 1e-12), (n_trials, n_states - 1))
    states = (np.arange(n_frames)[:, None] >= durations.cumsum(axis=1)[:, None, :]).sum(axis=2)
    means = np.broadcast_to(chain.means, (n_trials, n_states, n_channels))
    values = rng.standard_normal((n_trials, n_frames, n_channels))
    for k, factor in enumerate(np.linalg.cholesky(chain.precisions)):
        values[states == k] = values[states == k] @ np.linalg.inv(factor)
    return values + means[np.arange(n_trials)[:, None], states]


def marginal(chain: Chain, channels: Integers) -> Chain:
    """The chain with all other channels integrated out."""
    covariances = emissions.inverted(chain.precisions)[0][:, channels][:, :, channels]
    precisions = emissions.inverted(np.ascontiguousarray(covariances))[0]
    return Chain(np.ascontiguousarray(chain.means[:, channels]), precisions, chain.stay)


def symmetric_distance(
    chains: tuple[Chain, Chain], lengths: tuple[Integers, Integers], rng: np.random.Generator
) -> tuple[float, float]:
    """`(D(a, b) + D(b, a)) / 2` and its Monte Carlo standard error, in nats per frame.

    `D(a, b)` is the mean of `[log p(y | b) - log p(y | a)] / T` over trials `y` drawn from `b`,
    one for each of its `lengths`.
    """
    means, variances = [], []
    for own, other, sizes in zip(chains, chains[::-1], lengths, strict=True):
        drawn = sample(own, len(sizes), int(sizes.max()), rng)
        data = Sequences([values[:size] for values, size in zip(drawn, sizes, strict=True)])
        ratios = (data.log_likelihoods(own) - data.log_likelihoods(other)) / sizes
        means.append(ratios.mean())
        variances.append(ratios.var(ddof=1) / len(sizes))
    return float(np.mean(means)), math.sqrt(sum(variances)) / 2
