"""The forward-backward recursion of a left-to-right chain, in log space.

Trials lie end to end in `frames` `(frame, channel)`, trial `i` at `bounds[i]:bounds[i + 1]`. `stay`
holds each state's probability of staying, except that of the last, which absorbs. A trial starts in
state 0, and may end in any state. Each state has one lane of a SIMD vector.
"""

import math

import numpy as np

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.hmm.kernels.emissions import (
    accumulate,
    inverted,
    log_emissions,
    weight_table,
)
from bayesmotion.inference.lanes import (
    WIDTH,
    exp,
    if_positive,
    lane,
    load,
    log,
    new_table,
    shift_down,
    shift_up,
    store,
)

_UNREACHED = -1e300  # stands for log(0), since the difference of two infinities is NaN
_RESCALING = 64  # frames between logarithms, in which a factor grows to 2**64 at most
_NEGLIGIBLE_LAG = 100.0  # a term that is this many nats below another is lost in rounding
_NEVER = 1e-30  # probabilities are flushed to 0 here, since subnormal numbers are slow


def pack(sequences: list[Floats]) -> tuple[Floats, Integers]:
    """`frames` and `bounds` from a list of trials."""
    bounds = np.cumsum([0, *map(len, sequences)], dtype=np.int64)
    return np.ascontiguousarray(np.concatenate(sequences), dtype=float), bounds


@kernel
def log_transitions(stay: Floats) -> Floats:
    """A table of two rows: the log probabilities of staying in each state, and of entering it."""
    moves = new_table(2, len(stay) + 1)
    for k in range(moves.shape[1]):
        moves[1, k] = _UNREACHED
    for k in range(len(stay)):
        moves[0, k], moves[1, k + 1] = math.log(stay[k]), math.log1p(-stay[k])
    return moves


@kernel
def forward(table: Floats, moves: Floats, last: Floats) -> float:
    """One trial's log-likelihood, from its log emissions in `table` and the `log_transitions`.

    Overwrites `table[t, k]` with the probability that a path in state `k` at frame `t` has just
    entered it, and fills `last` with the state probabilities at the last frame.
    """
    n_frames, step = len(table), table.shape[1] // WIDTH
    # The forward variable is exp(level) * factor, so that adding two terms takes no logarithm.
    ends = new_table(2, table.shape[1])
    for k in range(table.shape[1]):
        ends[0, k], ends[1, k] = _UNREACHED if k else table[0, 0], 1.0
    # These hold, for each frame, the level and factor of the state just before the current vector.
    levels, factors = np.full(n_frames, _UNREACHED), np.ones(n_frames)
    for v in range(step):
        log_stay, log_enter = load(moves, v), load(moves, step + v)
        level, factor = load(ends, v), load(ends, step + v)
        for t in range(1, n_frames):
            stayed, entered = level + log_stay, shift_up(level, levels[t]) + log_enter
            before = shift_up(factor, factors[t])
            levels[t], factors[t] = lane(level, WIDTH - 1), lane(factor, WIDTH - 1)
            lead = entered - stayed
            lag = if_positive(lead, stayed - entered, lead)
            lesser = exp(if_positive(lag + _NEGLIGIBLE_LAG, lag, 0.0))
            lesser = if_positive(lag + _NEGLIGIBLE_LAG, lesser, 0.0)
            entering = before * if_positive(lead, 1.0, lesser)
            factor = factor * if_positive(lead, lesser, 1.0) + entering
            level = if_positive(lead, entered, stayed) + load(table, t * step + v)
            store(table, t * step + v, entering / factor)
            if t % _RESCALING == 0:
                level, factor = level + log(factor), factor / factor
        store(ends, v, level)
        store(ends, step + v, factor)
    peak, total = ends[0, 0], 0.0
    for k in range(len(last)):
        peak = max(peak, ends[0, k])
    for k in range(len(last)):
        last[k] = math.exp(ends[0, k] - peak) * ends[1, k]
        total += last[k]
    for k in range(len(last)):
        last[k] /= total
    return peak + math.log(total)


@kernel
def backward(table: Floats, last: Floats) -> None:
    """Overwrite what `forward` left in `table` with the states' posterior probabilities."""
    n_frames, step = len(table), table.shape[1] // WIDTH
    final = new_table(1, len(last))
    for k in range(len(last)):
        final[0, k] = last[k]
    returning = np.zeros(n_frames)  # the share that moves back from the next vector's first state
    for v in range(step - 1, -1, -1):
        share = load(final, v)
        for t in range(n_frames - 1, 0, -1):
            share = if_positive(share - _NEVER, share, 0.0)
            leaving = share * load(table, t * step + v)
            store(table, t * step + v, share)
            share = share - leaving + shift_down(leaving, returning[t])
            returning[t] = lane(leaving, 0)
        store(table, v, if_positive(share - _NEVER, share, 0.0))


@kernel
def forward_backward(
    frames: Floats,
    bounds: Integers,
    means: Floats,
    precisions: Floats,
    stay: Floats,
    pairs: Integers,
    expectations: bool,
) -> tuple[Floats, Floats, Floats]:
    """The forward-backward algorithm. `means` is `(1, state, channel)`, or has a row per trial.

    Returns each trial's log-likelihood. With `expectations`, also the expected `(row, state,
    feature)` sums and `(row, state)` endings of the trials that each row of `means` serves.
    """
    n_rows, n_states, n_channels = means.shape
    n_features, served = 1 + n_channels + pairs.shape[1], (len(bounds) - 1) // n_rows
    log_determinants, moves = inverted(precisions)[1], log_transitions(stay)
    values, last = np.empty(len(bounds) - 1), np.empty(n_states)
    sums, endings = np.empty((n_rows, n_states, n_features)), np.zeros((n_rows, n_states))
    for r in range(n_rows):
        own, totals = means[r], new_table(n_features, n_states)
        weights = weight_table(own, precisions, log_determinants, pairs)
        for i in range(r * served, (r + 1) * served):
            trial = frames[bounds[i] : bounds[i + 1]]
            table, features = log_emissions(trial, own, precisions, weights, pairs)
            values[i] = forward(table, moves, last)
            if expectations:
                backward(table, last)
                accumulate(trial, features, table, own, precisions, pairs, totals)
                for k in range(n_states):
                    endings[r, k] += last[k]
        for k in range(n_states):
            for f in range(n_features):
                sums[r, k, f] = totals[f, k]
    return values, sums, endings
