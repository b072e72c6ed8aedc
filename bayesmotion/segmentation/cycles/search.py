"""The search for the cycle's time scale and length.

EM finds the mode next to its start, and nothing says beforehand whether a cycle lasts 0.3 s or 30.
So rings are started on a ladder of clocks. Bayes factors on different clocks are of different data,
so the leading rings then meet on one clock, with fractions and multiples of the first, and the
evidence chooses. If that clock does not suit the winner, they meet again on one that does.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from bayesmotion.inference.threads import map_threads
from bayesmotion.segmentation.cycles.features import STEPS_PER_CYCLE
from bayesmotion.segmentation.cycles.priors import CyclePriors
from bayesmotion.segmentation.cycles.proposals import Clock, Excerpts, Proposal

_RUNG = 2**0.5  # the ratio of durations on the ladder
_SLACK = 1.1  # for the error in a ring's duration, when it is held against the limits
_N_LEADERS, _MOST_MEETINGS = 3, 3
_FIRST_ITERATIONS, _ITERATIONS = 4, 8
_SAME_CLOCK = 1.2  # a clock suits a ring whose duration is within this factor of its own


def search(clock: Clock, shortest: float, longest: float, priors: CyclePriors) -> Proposal | None:
    """The best ring whose duration is within the limits, or None if nothing repeats."""

    def possible(proposal: Proposal) -> bool:
        """Whether the priors allow it."""
        return (
            proposal.ring.n_turns > priors.least_turns
            and proposal.ring.moves
            and shortest <= proposal.duration * _SLACK
            and proposal.duration <= longest * _SLACK
        )

    def on_rung(duration: float) -> tuple[float, Proposal] | None:
        if (features := clock(duration)) is None:
            return None
        proposal = Excerpts(features, priors, _FIRST_ITERATIONS).propose_recurring(duration)
        return (proposal.log_bayes_factor, proposal) if proposal and possible(proposal) else None

    def meet(excerpts: Excerpts, rings: list[Proposal]) -> Proposal | None:
        """The best on one clock of these rings, and of fractions and multiples of the first."""
        duration, spacing = rings[0].duration, float(np.median(rings[0].spacings()))
        lengths = [duration / 3, duration / 2, spacing, 2 * spacing, 3 * spacing]
        jobs: list[Callable[[], Proposal | None]] = [
            *(partial(ring.moved_to, excerpts) for ring in rings),
            *(partial(excerpts.propose_recurring, length) for length in lengths),
        ]
        finalists = [own for own in map_threads(lambda job: job(), jobs) if own and possible(own)]
        return max(finalists, key=lambda proposal: proposal.ring.log_evidence, default=None)

    n_rungs = 1 + int(np.ceil(np.log(longest / shortest) / np.log(_RUNG)))
    rungs = map_threads(on_rung, np.geomspace(shortest, longest, n_rungs))
    leaders = [proposal for _, proposal in sorted(filter(None, rungs), key=lambda rung: -rung[0])]
    if not leaders:
        return None

    winner, leaders = leaders[0], leaders[:_N_LEADERS]
    duration = float(
        np.clip(np.median(winner.spacings()), winner.duration, _RUNG * winner.duration)
    )
    for number in range(_MOST_MEETINGS):
        features = clock(duration) or winner.excerpts.features
        rings = [winner, *(leader for leader in leaders if leader is not winner)]
        best = meet(Excerpts(features, priors, _ITERATIONS), rings)
        if best is None or (number and best.log_bayes_factor <= 0):
            break
        winner, duration = best, best.duration_of(best.movement_in(features))
        ratios = np.array([winner.duration, features.step * STEPS_PER_CYCLE]) / duration
        if np.abs(np.log(ratios)).max() <= np.log(_SAME_CLOCK):
            break
    return winner.with_brief_rest(clock)
