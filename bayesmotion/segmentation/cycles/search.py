"""The search for the cycle's time scale and length.

EM finds the mode next to its start, and nothing says beforehand whether a cycle lasts 0.3 s or 30.
So rings are started on a ladder of clocks. Bayes factors on different clocks are of different data,
so the leading rings then meet on one clock, with fractions and multiples of the first, and the
evidence chooses.
"""

from collections.abc import Callable

import numpy as np

from bayesmotion.inference.threads import map_threads
from bayesmotion.segmentation.cycles.features import STEPS_PER_CYCLE, Features
from bayesmotion.segmentation.cycles.priors import CyclePriors
from bayesmotion.segmentation.cycles.proposals import Excerpts, Proposal

type Clock = Callable[[float], Features | None]  # the features that suit a cycle of that duration

_RUNG = 2**0.5  # the ratio of durations on the ladder
_SLACK = 1.1  # for the error in a ring's duration, when it is held against the limits
_N_LEADERS = 3
_LEAST_TURNS = 1.2  # a ring that is gone round less often has found nothing that repeats
_FIRST_ITERATIONS, _ITERATIONS = 4, 8
_SAME_CLOCK = 1.2  # the winner gets a clock of its own if its duration is off by more than this
# A rest is part of the cycle, as foot-flat is of a stride, if the time from cycle to cycle is at
# most this many times the movement's, and its interquartile range at most this share of itself.
_BRIEF_REST, _REGULAR = 1.8, 0.15


def search(clock: Clock, shortest: float, longest: float, priors: CyclePriors) -> Proposal | None:
    """The best ring whose duration is within the limits, or None if nothing repeats."""

    def possible(proposal: Proposal | None) -> bool:
        return (
            proposal is not None
            and proposal.ring.n_turns > _LEAST_TURNS
            and proposal.ring.moves
            and shortest <= proposal.duration * _SLACK
            and proposal.duration <= longest * _SLACK
        )

    def on_rung(duration: float) -> Proposal | None:
        if (features := clock(duration)) is None:
            return None
        return Excerpts(features, priors, _FIRST_ITERATIONS).propose_recurring(duration)

    def excerpts_for(duration: float, otherwise: Proposal) -> Excerpts:
        return Excerpts(clock(duration) or otherwise.excerpts.features, priors, _ITERATIONS)

    n_rungs = 1 + int(np.ceil(np.log(longest / shortest) / np.log(_RUNG)))
    rungs = map_threads(on_rung, np.geomspace(shortest, longest, n_rungs))
    leaders = sorted((p for p in rungs if p and possible(p)), key=lambda p: -p.log_bayes_factor)
    if not leaders:
        return None

    duration, spacing = leaders[0].duration, float(np.median(leaders[0].spacings()))
    excerpts = excerpts_for(np.clip(spacing, duration, _RUNG * duration), leaders[0])
    lengths = [duration / 3, duration / 2, spacing, 2 * spacing, 3 * spacing]
    rivals = [
        *map_threads(lambda leader: leader.moved_to(excerpts), leaders[:_N_LEADERS]),
        *map_threads(excerpts.propose_recurring, lengths),
    ]
    if not (finalists := [p for p in rivals if p and possible(p)]):
        return None
    winner = max(finalists, key=lambda proposal: proposal.ring.log_evidence)
    duration = winner.duration_of(winner.movement_in(excerpts.features))
    ratios = np.array([winner.duration, excerpts.features.step * STEPS_PER_CYCLE]) / duration
    if np.abs(np.log(ratios)).max() > np.log(_SAME_CLOCK):
        moved = winner.moved_to(excerpts_for(duration, winner))
        winner = moved if possible(moved) and moved.log_bayes_factor > 0 else winner
    return _with_regular_rest(winner)


def _with_regular_rest(proposal: Proposal) -> Proposal:
    spacings = proposal.spacings()
    if proposal.landmark.kind != "pause" or len(spacings) < max(proposal.ring.n_turns / 2, 2):
        return proposal
    lower, spacing, upper = np.quantile(spacings, [0.25, 0.5, 0.75])
    brief = spacing <= _BRIEF_REST * proposal.duration
    if brief and upper - lower <= _REGULAR * spacing:
        return proposal.with_rest(spacing)
    return proposal
