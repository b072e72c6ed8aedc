"""The search for an HMM's highest mode.

The posterior has many modes, which align the trials with the states differently. EM runs from
several starts, and then from perturbations of the best fit so far.
"""

from collections.abc import Callable
from operator import attrgetter

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.hmm.kernels.em import Chain, ChainFit, ExpectedStatistics, Sequences
from bayesmotion.hmm.priors import HMMPriors
from bayesmotion.inference.threads import map_threads

# EM stops when an iteration gains fewer nats a frame than a tolerance. It is tighter where the fit
# matters more: for a chain that is only a start, a first look, a comparison, and the final answer.
_START_TOLERANCE, COARSE_TOLERANCE, TOLERANCE, _FINAL_TOLERANCE = 1e-3, 1e-4, 1e-6, 1e-10
_PROMISING = 2.0  # a coarse fit within this many nats of the best mode is run further

_START_CONCENTRATION = 4.0  # Dirichlet parameter of a random start's shares of time
_ROUNDS_PER_RESTART = 4  # each round tries two perturbations of the best mode so far
# Perturbations help where single trials can trap EM, which is on small data. Beyond this many
# multiplications in an iteration (about 60 trials of 3 channels), there are fewer rounds in
# proportion, so that their time stays the same.
_FULL_SEARCH_WORK = 4e6
_RECURSION_WORK = 60  # the cost of the recursion for one frame and state, in multiplications
_LARGE_SHARE = 0.55  # this share of the rounds makes large perturbations, and the rest small ones
_SUBSET_ITERATIONS = 5
_NOISY_STEPS, _NOISE_SDS = 15, 3.5  # noise of this many posterior SDs reaches the adjacent modes

_log_density = attrgetter("log_density")


def highest_mode(
    data: Sequences,
    n_states: int,
    priors: HMMPriors,
    n_restarts: int,
    run_em: Callable[[Chain, float], ChainFit],
    rng: np.random.Generator,
    advance: Callable[[float], None],
) -> tuple[ChainFit, Floats]:
    """The best fit, and the log density that each start reached.

    The best start is credited with what its perturbations gained.
    `run_em` takes a start and a tolerance. The calls of `advance` sum to at most 1.
    """
    n_restarts = n_restarts if n_states > 1 else 1
    work = len(data.frames) * n_states * (data.pairs.shape[1] + _RECURSION_WORK)
    n_rounds = round(_ROUNDS_PER_RESTART * (n_restarts - 1) * min(1, _FULL_SEARCH_WORK / work))
    shares = rng.dirichlet(np.full(n_states, _START_CONCENTRATION), n_restarts)

    def from_start(i: int) -> ChainFit:
        if i in (1, 2):
            start = _merged_start(data, (i + 1) * n_states, n_states, priors)
        else:
            start = data.initial_chain(n_states, priors, shares[i] if i else None)
        fit = run_em(start, TOLERANCE)
        advance(1 / (n_restarts + n_rounds))
        return fit

    def from_best(task: tuple[Callable[..., Chain], np.random.Generator]) -> ChainFit:
        perturb, own_rng = task
        fit = run_em(perturb(data, best.chain, priors, own_rng), COARSE_TOLERANCE)
        return (
            run_em(fit.chain, TOLERANCE) if fit.log_density > best.log_density - _PROMISING else fit
        )

    fits = map_threads(from_start, range(n_restarts))
    best = best_start = max(fits, key=_log_density)
    large, small = (_split_start, _subset_start), (_noisy_start,) * 2
    for i in range(n_rounds if best.converged else 0):
        tasks = zip(large if i < _LARGE_SHARE * n_rounds else small, rng.spawn(2), strict=True)
        best = max(best, *map_threads(from_best, tasks), key=_log_density)
        advance(1 / (n_restarts + n_rounds))
    if best.converged:
        final = run_em(best.chain, _FINAL_TOLERANCE)
        best = final._replace(n_iterations=best.n_iterations + final.n_iterations)
    return best, np.array([(best if fit is best_start else fit).log_density for fit in fits])


def _merged_start(data: Sequences, fine: Chain | int, n_states: int, priors: HMMPriors) -> Chain:
    """Fit a chain with states to spare, then merge the neighbours that are most alike.

    This finds short states, which equal parts of a trial cannot.
    """
    chain = data.fit(fine, priors, tolerance=_START_TOLERANCE).chain
    _, sums, last = data.expect(chain)
    while len(sums) > n_states:
        apart = _costs(data, sums, priors)
        k = int(np.argmin(_costs(data, sums[:-1] + sums[1:], priors) - apart[:-1] - apart[1:]))
        starts = np.delete(np.arange(len(sums)), k + 1)
        sums, last = np.add.reduceat(sums, starts), np.add.reduceat(last, starts)
    return data.maximise(ExpectedStatistics(np.empty(0), sums, last), None, priors)


def _split_start(
    data: Sequences, chain: Chain, priors: HMMPriors, rng: np.random.Generator
) -> Chain:
    """Split a random half of the states in two, and merge back to as many as before."""
    n_states = len(chain.means)
    copies = 1 + (rng.permutation(n_states) < n_states / 2)
    source = np.repeat(np.arange(n_states), copies)
    leave = np.minimum(np.append(1 - chain.stay, 0.1) * copies, 0.7)[source]
    padded = np.pad(chain.means[source], ((1, 1), (0, 0)), mode="edge")
    means = (padded[:-2] + 4 * padded[1:-1] + padded[2:]) / 6  # each half leans to its neighbour
    return _merged_start(
        data, Chain(means, chain.precisions[source] / 2, 1 - leave[:-1]), n_states, priors
    )


def _subset_start(
    data: Sequences, chain: Chain, priors: HMMPriors, rng: np.random.Generator
) -> Chain:
    """Run a few EM steps on a random half of the trials, so that the others can realign."""
    n_trials = len(data.bounds) - 1
    half = data.subset(rng.permutation(n_trials)[: (n_trials + 1) // 2])
    return half.fit(chain, priors, max_iterations=_SUBSET_ITERATIONS).chain


def _noisy_start(
    data: Sequences, chain: Chain, priors: HMMPriors, rng: np.random.Generator
) -> Chain:
    """Run EM with noise added to each step, to find better modes that are close by."""
    n_channels = chain.means.shape[1]
    for _ in range(_NOISY_STEPS):
        expected = data.expect(chain)
        means, precisions, stay = data.maximise(expected, chain.precisions, priors)
        step = _NOISE_SDS / np.sqrt(expected.sums[:, 0, None, None] + _NOISE_SDS**2 * n_channels)
        factor = np.linalg.cholesky(precisions)
        shift = np.linalg.solve(factor.mT, step * rng.standard_normal((*means.shape, 1)))
        noise = np.tril(rng.standard_normal(factor.shape)) * step
        stretch = np.exp(noise / np.sqrt(2)) * np.eye(n_channels)
        factor = factor @ (stretch if data.diagonal else stretch + np.tril(noise, -1))
        chain = Chain(means + shift[..., 0], factor @ factor.mT, stay)
    return chain


def _costs(data: Sequences, sums: Floats, priors: HMMPriors) -> Floats:
    """Minus the log-likelihood of each state's frames under its own Gaussian, plus a constant."""
    chain = data.maximise(ExpectedStatistics(np.empty(0), sums, np.zeros(len(sums))), None, priors)
    return -sums[:, 0] * np.linalg.slogdet(chain.precisions)[1] / 2
