"""Gaussian emissions of an HMM's states, with missing values integrated out.

A Gaussian's log density is linear in the features `(1, y_i, y_i y_j)`. So the emissions of all
states are one matrix product, and the expected features, which are all that EM and the gradient
need, are another. NaN marks a missing value.

A *table* is a padded matrix from `inference.lanes`, with a column for each state.
"""

import math

import numpy as np

from bayesmotion.arrays import Flags, Floats, Integers, kernel
from bayesmotion.inference.lanes import add_product, new_table

_LOG_TAU = math.log(math.tau)
_BLOCK = 248  # frames whose features are held at once; rows of 256 would collide in the cache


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
def weight_table(
    means: Floats, precisions: Floats, log_determinants: Floats, pairs: Integers
) -> Floats:
    """`emission_weights` as a table with a row for each feature."""
    weights = emission_weights(means, precisions, log_determinants, pairs)
    table = new_table(weights.shape[1], len(weights))
    for k in range(len(weights)):
        for f in range(len(table)):
            table[f, k] = weights[k, f]
    return table


@kernel
def log_emissions(
    frames: Floats, means: Floats, precisions: Floats, weights: Floats, pairs: Integers
) -> tuple[Floats, Floats]:
    """The table of one trial's log densities, and the features of its last block of frames."""
    densities, features = new_table(len(frames), len(means)), np.empty((0, 0))
    for start in range(0, len(frames), _BLOCK):
        block = frames[start : start + _BLOCK]
        features = _features(block, pairs)
        if not _has_gaps(features):
            add_product(features.T, weights, densities[start:])
            continue
        own = np.empty(len(weights))
        for k in range(len(means)):
            completed, entropy = completed_features(block, means[k], precisions[k], pairs)
            for f in range(len(own)):
                own[f] = weights[f, k]
            for t in range(len(block)):
                total = entropy[t]
                for f in range(len(own)):
                    total += own[f] * completed[t, f]
                densities[start + t, k] = total
    return densities, features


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
    """Add one trial's expected features, weighted by `occupancy`, to the table `sums`.

    `features` are those that `log_emissions` returned.
    """
    for start in range(0, len(frames), _BLOCK):
        block, shares = frames[start : start + _BLOCK], occupancy[start:]
        if len(frames) > _BLOCK:
            features = _features(block, pairs)
        add_product(features, shares, sums)
        for k in range(len(means) if _has_gaps(features) else 0):
            completed, _ = completed_features(block, means[k], precisions[k], pairs)
            for t in range(len(block)):
                if features[0, t] == 0 and shares[t, k] > 0:
                    for f in range(len(sums)):
                        sums[f, k] += shares[t, k] * completed[t, f]
