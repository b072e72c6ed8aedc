"""Gibbs sampling of the strategy model at a given number of components."""

import numpy as np
from numpy.random import Generator

from bayesmotion.arrays import Integers
from bayesmotion.inference.threads import map_threads, stop_if_cancelled
from bayesmotion.strategies.kernels.people import draw_people, swap_within_people
from bayesmotion.strategies.kernels.state import Assignment, Observations, State
from bayesmotion.strategies.kernels.sweep import BATCH, Sweeper, threads_pay

_SWAP_EVERY = 4  # passes; a swap costs as much as the people's other updates together


def gibbs(
    data: Observations,
    start: State,
    n_draws: int,
    n_warmup: int,
    rngs: list[Generator],
    thinning: int = 1,
) -> tuple[State, Integers]:
    """The draws of one chain after another, and their `(draw, n)` labels.

    There is a chain for each of `rngs`, and a draw takes `thinning` passes. Label `K` is an
    outlier's.
    """
    first, n_components = start.packed(), len(start.share)
    draws = np.empty((len(rngs) * n_draws, len(first)))
    labels = np.empty((len(draws), len(data.scores)), dtype=np.int64)
    swaps = data.has_people and n_components > 1 and not len(data.labels)
    batch = 1 if data.has_people or thinning > 1 else BATCH

    def run(chain: int) -> None:
        packed, assignment = first.copy(), Assignment.of(data, start.labels, n_components)
        sweeper = Sweeper(data, start.views(packed), assignment, rngs[chain])
        sweeper.assign()
        for done in [*range(-n_warmup * thinning, 0, batch), *range(0, n_draws * thinning, batch)]:
            stop_if_cancelled()
            if swaps and done % _SWAP_EVERY == 0:
                swap_within_people(sweeper)
            if data.has_people:
                draw_people(sweeper)
            if done < 0:
                sweeper.run(min(batch, -done), 0.0, 0.0)
            else:
                draw = done // thinning  # a draw's later passes overwrite its earlier ones
                rows = slice(chain * n_draws + draw, chain * n_draws + min(draw + batch, n_draws))
                sweeper.record(packed, draws[rows], labels[rows])

    each = map_threads if threads_pay(len(data.scores), data.has_people) else map
    list(each(run, range(len(rngs))))
    return start.views(draws), labels


def add_memberships(data: Observations, draws: State) -> None:
    """Give the draws the memberships and log likelihoods that their parameters imply."""
    n_draws, n_components = draws.share.shape
    assignment = Assignment.of(data, np.zeros(len(data.scores), dtype=np.int64), n_components)
    for i in range(n_draws):
        Sweeper(data, draws.at(i), assignment, None).assign()
