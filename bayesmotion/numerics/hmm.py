"""The left-to-right hidden Markov chain with Gaussian emissions: likelihood, states and gradient.

A Gaussian's log density is linear in the features `(1, y_i, y_i y_j)`. So the emissions of all
states are one matrix product, and the expected features, which are all that EM and the gradient
need, are another. Between them runs a two-term recursion in log space.

Trials lie end to end in `frames` `(frame, channel)`, trial `i` at `bounds[i]:bounds[i + 1]`. NaN
marks a missing value, which is integrated out. `stay` holds each state's probability of staying,
except that of the last, which absorbs. A trial starts in state 0, and may end in any state.
"""

import math

import numpy as np

from bayesmotion.numerics.compiled import Flags, Floats, Integers, kernel

_LOG_TAU = math.log(math.tau)
_BLOCK = 256  # frames whose features are held at once
_UNREACHED = -1e300  # a finite log of 0, whose differences are not NaN
_LARGEST_FACTOR = 50.0
_DECIDED = 40.0  # nats beyond which the smaller of two terms is below rounding error
_NEVER = 1e-30  # probabilities are flushed to 0 here, since subnormal numbers slow BLAS down


def pack(sequences: list[Floats]) -> tuple[Floats, Integers]:
    """`frames` and `bounds` from a list of trials."""
    bounds = np.cumsum([0, *map(len, sequences)], dtype=np.int64)
    return np.ascontiguousarray(np.concatenate(sequences), dtype=float), bounds


def pairs_for(n_channels: int, diagonal: bool) -> Integers:
    """The `(2, pair)` channels whose products are features."""
    same = np.arange(n_channels)
    return np.array((same, same) if diagonal else np.tril_indices(n_channels), dtype=np.int64)


@kernel
def sweep(matrix: Floats, which: Flags) -> float:
    """Sweep a positive definite matrix in place on the indices `m`, and return `log det A_mm`.

    The `mm` block becomes `-A_mm^-1`, the `mo` block `A_mm^-1 A_mo`, and the rest its Schur
    complement. An indefinite matrix gives NaN.
    """
    size, log_determinant = len(which), 0.0
    for p in range(size):
        if which[p]:
            pivot = matrix[p, p]
            log_determinant += math.log(pivot) if pivot > 0 else math.nan
            for i in range(size):
                ratio = matrix[i, p] / pivot
                if i != p and ratio != 0:
                    for j in range(size):
                        matrix[i, j] -= ratio * matrix[p, j]
                    matrix[i, p] = ratio
            for j in range(size):
                matrix[p, j] /= pivot
            matrix[p, p] = -1 / pivot
    return log_determinant


@kernel
def inverted(precisions: Floats) -> tuple[Floats, Floats]:
    """Each state's covariance, and the log determinant of its precision."""
    covariances, log_determinants = precisions.copy(), np.empty(len(precisions))
    everything = np.full(precisions.shape[1], True)
    for k in range(len(precisions)):
        log_determinants[k] = sweep(covariances[k], everything)
        for i in range(len(everything)):
            for j in range(len(everything)):
                covariances[k, i, j] *= -1
    return covariances, log_determinants


@kernel
def emission_weights(
    means: Floats, precisions: Floats, log_determinants: Floats, pairs: Integers
) -> Floats:
    """`(state, feature)` weights, whose product with a frame's features is its log density."""
    n_states, n_channels = means.shape
    weights = np.empty((n_states, 1 + n_channels + pairs.shape[1]))
    for k in range(n_states):
        weights[k, 0] = (log_determinants[k] - n_channels * _LOG_TAU) / 2
        for i in range(n_channels):
            linear = 0.0
            for j in range(n_channels):
                linear += precisions[k, i, j] * means[k, j]
            weights[k, 1 + i] = linear
            weights[k, 0] -= linear * means[k, i] / 2
        for p in range(pairs.shape[1]):
            i, j = pairs[0, p], pairs[1, p]
            weights[k, 1 + n_channels + p] = -precisions[k, i, j] * (0.5 if i == j else 1.0)
    return weights


@kernel
def _features(frames: Floats, pairs: Integers) -> Floats:
    """`(feature, frame)`, and all zero for a frame with a gap."""
    n_frames, n_channels = frames.shape
    features = np.empty((1 + n_channels + pairs.shape[1], n_frames))
    for t in range(n_frames):
        total = 0.0
        for i in range(n_channels):
            total += frames[t, i]
        whole = not math.isnan(total)
        features[0, t] = whole
        for i in range(n_channels):
            features[1 + i, t] = frames[t, i] if whole else 0.0
    for p in range(pairs.shape[1]):
        left, right = features[1 + pairs[0, p]], features[1 + pairs[1, p]]
        product = features[1 + n_channels + p]
        for t in range(n_frames):
            product[t] = left[t] * right[t]
    return features


@kernel
def completed_features(
    frames: Floats, mean: Floats, precision: Floats, pairs: Integers
) -> tuple[Floats, Floats]:
    """Each frame's expected `(frame, feature)` in one state, and the entropy of its gaps.

    The log density of what was observed is the expected log density plus that entropy.
    """
    n_frames, n_channels = frames.shape
    features, entropy = np.empty((n_frames, 1 + n_channels + pairs.shape[1])), np.zeros(n_frames)
    missing, swept, gap_entropy = np.full(n_channels, False), precision, 0.0
    for t in range(n_frames):
        changed, n_missing = False, 0
        for i in range(n_channels):
            changed |= missing[i] != math.isnan(frames[t, i])
            missing[i] = math.isnan(frames[t, i])
            n_missing += missing[i]
        if changed:
            swept = precision.copy()
            gap_entropy = (n_missing * (_LOG_TAU + 1) - sweep(swept, missing)) / 2
        entropy[t], features[t, 0] = gap_entropy, 1.0
        for i in range(n_channels):
            value = frames[t, i]
            if missing[i]:
                value = mean[i]
                for j in range(n_channels):
                    if not missing[j]:
                        value -= swept[i, j] * (frames[t, j] - mean[j])
            features[t, 1 + i] = value
        for p in range(pairs.shape[1]):
            i, j = pairs[0, p], pairs[1, p]
            spread = -swept[i, j] if missing[i] and missing[j] else 0.0
            features[t, 1 + n_channels + p] = features[t, 1 + i] * features[t, 1 + j] + spread
    return features, entropy


@kernel
def _has_gaps(features: Floats) -> bool:
    complete = 0.0
    for t in range(features.shape[1]):
        complete += features[0, t]
    return complete < features.shape[1]


@kernel
def log_emissions(
    frames: Floats, means: Floats, precisions: Floats, weights: Floats, pairs: Integers
) -> tuple[Floats, Floats]:
    """One trial's `(frame, state)` log densities, and the features of its last block of frames."""
    densities, features = np.empty((len(frames), len(means))), np.empty((0, 0))
    for start in range(0, len(frames), _BLOCK):
        block = frames[start : start + _BLOCK]
        features = _features(block, pairs)
        np.dot(features.T, weights.T, densities[start : start + _BLOCK])
        if _has_gaps(features):
            for k in range(len(means)):
                completed, entropy = completed_features(block, means[k], precisions[k], pairs)
                for t in range(len(block)):
                    for f in range(weights.shape[1]):
                        entropy[t] += weights[k, f] * completed[t, f]
                    densities[start + t, k] = entropy[t]
    return densities, features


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
def accumulate(
    frames: Floats,
    features: Floats,
    occupancy: Floats,
    means: Floats,
    precisions: Floats,
    pairs: Integers,
    sums: Floats,
) -> None:
    """Add a block's expected features, weighted by `occupancy`, to `sums` `(state, feature)`."""
    whole = np.dot(occupancy.T, features.T)
    gaps = _has_gaps(features)
    for k in range(len(means)):
        for f in range(sums.shape[1]):
            sums[k, f] += whole[k, f]
        if gaps:
            completed, _ = completed_features(frames, means[k], precisions[k], pairs)
            for t in range(len(frames)):
                if features[0, t] == 0:
                    for f in range(sums.shape[1]):
                        sums[k, f] += occupancy[t, k] * completed[t, f]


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
