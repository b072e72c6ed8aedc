"""The forward-backward recursion of a left-to-right chain, in log space.

Trials lie end to end in `frames` `(frame, channel)`, trial `i` at `bounds[i]:bounds[i + 1]`. `stay`
holds each state's probability of staying, except that of the last, which absorbs. A trial starts in
state 0, and may end in any state.
"""

import math

import numpy as np

from bayesmotion.numerics.compiled import Floats, Integers, kernel
from bayesmotion.numerics.hmm.emissions import (
    _BLOCK,
    _features,
    accumulate,
    emission_weights,
    inverted,
    log_emissions,
)

_UNREACHED = -1e300  # a finite log of 0, whose differences are not NaN
_LARGEST_FACTOR = 50.0
_DECIDED = 40.0  # nats beyond which the smaller of two terms is below rounding error
_NEVER = 1e-30  # probabilities are flushed to 0 here, since subnormal numbers slow BLAS down


def pack(sequences: list[Floats]) -> tuple[Floats, Integers]:
    """`frames` and `bounds` from a list of trials."""
    bounds = np.cumsum([0, *map(len, sequences)], dtype=np.int64)
    return np.ascontiguousarray(np.concatenate(sequences), dtype=float), bounds


@kernel
def _decay(x: float) -> float:
    """`exp(-x)` up to `_DECIDED`, within 1e-13, as the 64th power of a series that is inlined."""
    z = x * (-1 / 64)
    square = z * z
    high = (1 / 24 + z * (1 / 120)) + square * (1 / 720 + z * (1 / 5040))
    value = (1 + z) + square * ((1 / 2 + z * (1 / 6)) + square * high)
    for _ in range(6):
        value *= value
    return value


@kernel
def forward(table: Floats, stay: Floats, last: Floats) -> float:
    """One trial's log-likelihood, from its log emissions in `table`.

    Overwrites `table[t, k]` with the probability that a path in state `k` at frame `t` has just
    entered it, and fills `last` with the state probabilities at the last frame.
    """
    n_frames, n_states = table.shape
    log_stay, log_enter = np.zeros(n_states), np.zeros(n_states)
    for k in range(n_states - 1):
        log_stay[k], log_enter[k + 1] = math.log(stay[k]), math.log1p(-stay[k])
    # The forward variable is exp(level) * factor, so that adding two terms takes no logarithm.
    level, factor = np.full(n_states, _UNREACHED), np.ones(n_states)
    level[0] = table[0, 0]
    for t in range(1, n_frames):
        for k in range(n_states - 1, 0, -1):
            stayed, entered = level[k] + log_stay[k], level[k - 1] + log_enter[k]
            lead = entered - stayed
            lesser = _decay(abs(lead)) if abs(lead) < _DECIDED else 0.0
            entering = factor[k - 1] * (1.0 if lead > 0 else lesser)
            total = factor[k] * (lesser if lead > 0 else 1.0) + entering
            level[k], factor[k] = max(stayed, entered) + table[t, k], total
            table[t, k] = entering / total
            if total > _LARGEST_FACTOR:
                level[k], factor[k] = level[k] + math.log(total), 1.0
        level[0], table[t, 0] = level[0] + log_stay[0] + table[t, 0], 0.0
    peak, total = level[0], 0.0
    for k in range(n_states):
        peak = max(peak, level[k])
    for k in range(n_states):
        last[k] = math.exp(level[k] - peak) * factor[k]
        total += last[k]
    for k in range(n_states):
        last[k] /= total
    return peak + math.log(total)


@kernel
def backward(entered: Floats, last: Floats, occupancy: Floats) -> None:
    """Fill `(frame, state)` with the state posteriors, from what `forward` left."""
    n_frames, n_states = entered.shape
    for k in range(n_states):
        occupancy[n_frames - 1, k] = last[k] if last[k] > _NEVER else 0.0
    for t in range(n_frames - 1, 0, -1):
        returning = 0.0
        for k in range(n_states - 1, -1, -1):
            leaving = occupancy[t, k] * entered[t, k]
            share = occupancy[t, k] - leaving + returning
            occupancy[t - 1, k], returning = share if share > _NEVER else 0.0, leaving


@kernel
def smooth(
    frames: Floats,
    bounds: Integers,
    means: Floats,
    precisions: Floats,
    stay: Floats,
    pairs: Integers,
    expectations: bool,
) -> tuple[Floats, Floats, Floats, Floats]:
    """The forward-backward algorithm. `means` is `(1, state, channel)`, or has a row per trial.

    Returns each trial's log-likelihood and the `(trial, state)` probabilities of its last frame.
    With `expectations`, also the `(frame, state)` posteriors and the `(trial, state, feature)`
    expected sums of features.
    """
    n_trials, n_states = len(bounds) - 1, len(precisions)
    log_determinants = inverted(precisions)[1]
    weights = emission_weights(means[0], precisions, log_determinants, pairs)
    values, last = np.empty(n_trials), np.empty((n_trials, n_states))
    occupancy = np.empty((bounds[-1] - bounds[0] if expectations else 0, n_states))
    sums = np.zeros((n_trials if expectations else 0, n_states, weights.shape[1]))
    for i in range(n_trials):
        trial, own = frames[bounds[i] : bounds[i + 1]], means[min(i, len(means) - 1)]
        if len(means) > 1:
            weights = emission_weights(own, precisions, log_determinants, pairs)
        table, features = log_emissions(trial, own, precisions, weights, pairs)
        values[i] = forward(table, stay, last[i])
        if expectations:
            shares = occupancy[bounds[i] - bounds[0] : bounds[i + 1] - bounds[0]]
            backward(table, last[i], shares)
            for start in range(0, len(trial), _BLOCK):
                block = trial[start : start + _BLOCK]
                if len(trial) > _BLOCK:
                    features = _features(block, pairs)
                accumulate(
                    block, features, shares[start : start + _BLOCK], own, precisions, pairs, sums[i]
                )
    return values, last, occupancy, sums
