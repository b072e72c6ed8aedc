"""The gradient of the HMM's log-likelihood: the expected gradient with the states known."""

import numpy as np

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.hmm.kernels.emissions import inverted
from bayesmotion.hmm.kernels.recursion import smooth


@kernel
def gradients_from_sums(
    sums: Floats, last: Floats, means: Floats, precisions: Floats, stay: Floats, pairs: Integers
) -> tuple[Floats, Floats, Floats]:
    """Gradients in the means, precisions and `stay`, for each row of `sums`, `last` and `means`."""
    n_rows, n_states, n_channels = means.shape
    covariances = inverted(precisions)[0]
    by_mean = np.zeros((n_rows, n_states, n_channels))
    by_precision = np.zeros((n_rows, n_states, n_channels, n_channels))
    by_stay = np.empty((n_rows, n_states - 1))
    for r in range(n_rows):
        passed = 0.0  # the probability of getting beyond state k
        for k in range(n_states - 1, -1, -1):
            count, mean, total = sums[r, k, 0], means[r, k], sums[r, k, 1:]
            for i in range(n_channels):
                for j in range(n_channels):
                    by_mean[r, k, i] += precisions[k, i, j] * (total[j] - count * mean[j])
            for p in range(pairs.shape[1]):
                i, j = pairs[0, p], pairs[1, p]
                scatter = (
                    total[n_channels + p]
                    - total[i] * mean[j]
                    - mean[i] * (total[j] - count * mean[j])
                )
                by_precision[r, k, i, j] = (count * covariances[k, i, j] - scatter) / 2
                by_precision[r, k, j, i] = by_precision[r, k, i, j]
            if k < n_states - 1:
                by_stay[r, k] = (count - passed - last[r, k]) / stay[k] - passed / (1 - stay[k])
            passed += last[r, k]
    return by_mean, by_precision, by_stay


@kernel
def log_likelihood_and_gradients(
    means: Floats,
    precisions: Floats,
    stay: Floats,
    padded: Floats,
    observed: Floats,
    lengths: Integers,
    pairs: Integers,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Each trial's log-likelihood and its gradients, for data in any units.

    `means` is `(trial, state, channel)`. `padded` is `(trial, time, channel)`, and counts only
    where `observed` is true and within `lengths`.
    """
    n_trials, n_states, n_channels = means.shape
    if (
        padded.shape[0] != n_trials
        or padded.shape[2] != n_channels
        or precisions.shape != (n_states, n_channels, n_channels)
        or len(stay) != n_states - 1
        or observed.shape != padded.shape
    ):
        raise ValueError("the HMM's parameters and data differ in their shapes")
    bounds = np.zeros(n_trials + 1, dtype=np.int64)
    for i in range(n_trials):
        bounds[i + 1] = bounds[i] + lengths[i]
    # Products of features lose digits far from 0, so both sides are moved to the first state.
    frames, centred = np.empty((bounds[-1], n_channels)), np.empty((n_trials, n_states, n_channels))
    for i in range(n_trials):
        for c in range(n_channels):
            for k in range(n_states):
                centred[i, k, c] = means[i, k, c] - means[0, 0, c]
            for t in range(lengths[i]):
                frames[bounds[i] + t, c] = (
                    padded[i, t, c] - means[0, 0, c] if observed[i, t, c] else np.nan
                )
    precisions, stay, pairs = precisions.copy(), stay.copy(), pairs.copy()
    values, sums, last = smooth(frames, bounds, centred, precisions, stay, pairs, n_trials > 0)
    by_mean, by_precision, by_stay = gradients_from_sums(
        sums, last, centred, precisions, stay, pairs
    )
    return values, by_mean, by_precision, by_stay
