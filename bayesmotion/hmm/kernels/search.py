"""The search for an HMM's highest mode: several starts of EM, then perturbations of the best."""

from collections.abc import Callable
from operator import attrgetter

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.hmm.kernels import starts
from bayesmotion.hmm.kernels.em import Chain, ChainFit, Sequences
from bayesmotion.hmm.priors import HMMPriors
from bayesmotion.inference.threads import map_threads

_START_CONCENTRATION = 4.0  # of a random start's shares of time, which then vary by about half
_ROUNDS_PER_RESTART = 4  # of two perturbations of the best mode so far
# Perturbing pays where single trials can trap EM. Beyond this many multiplications in an iteration
# (about 60 trials of 3 channels) the rounds are cut in proportion, so their time stays the same.
_FULL_SEARCH_WORK, _RECURSION_WORK = 4e6, 60
_BOLD_SHARE = 0.55  # of the rounds go far; the last ones stay near
# EM stops at this gain in nats per frame: to see where a start leads, to rank it, and for good.
GLANCE, SCREEN, _POLISH = 1e-4, 1e-6, 1e-10
_NEAR = 2.0  # nats below the best mode within which a glance is followed up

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
    """The best fit, and the log density that each start reached, the best after its perturbations.

    `run_em` takes a start and a tolerance. The calls of `advance` sum to at most 1.
    """
    n_restarts = n_restarts if n_states > 1 else 1
    work = len(data.frames) * n_states * (data.pairs.shape[1] + _RECURSION_WORK)
    n_rounds = round(_ROUNDS_PER_RESTART * (n_restarts - 1) * min(1, _FULL_SEARCH_WORK / work))
    shares = rng.dirichlet(np.full(n_states, _START_CONCENTRATION), n_restarts)

    def from_start(i: int) -> ChainFit:
        if i in (1, 2):
            start = starts.merged_start(data, (i + 1) * n_states, n_states, priors)
        else:
            start = data.initial_chain(n_states, priors, shares[i] if i else None)
        fit = run_em(start, SCREEN)
        advance(1 / (n_restarts + n_rounds))
        return fit

    def from_best(task: tuple[Callable[..., Chain], np.random.Generator]) -> ChainFit:
        fit = run_em(task[0](data, best.chain, priors, task[1]), GLANCE)
        return run_em(fit.chain, SCREEN) if fit.log_density > best.log_density - _NEAR else fit

    fits = map_threads(from_start, range(n_restarts))
    best = screened = max(fits, key=_log_density)
    bold, near = (starts.split_start, starts.subset_start), (starts.heated_start,) * 2
    for i in range(n_rounds if best.converged else 0):
        tasks = zip(bold if i < _BOLD_SHARE * n_rounds else near, rng.spawn(2), strict=True)
        best = max(best, *map_threads(from_best, tasks), key=_log_density)
        advance(1 / (n_restarts + n_rounds))
    if best.converged:
        polished = run_em(best.chain, _POLISH)
        best = polished._replace(n_iterations=best.n_iterations + polished.n_iterations)
    return best, np.array([(best if fit is screened else fit).log_density for fit in fits])
