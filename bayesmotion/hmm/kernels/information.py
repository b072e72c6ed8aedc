"""How much not knowing the states takes from an HMM's Hessian (Louis, 1982).

The Hessian of the log-likelihood is the expected one with the states known, plus the posterior
covariance of the gradient. That gradient is linear in each state's sum of features, and only the
few frames around a change of state are in doubt, so the covariance is cheap.
"""

import numpy as np

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.hmm.kernels import emissions
from bayesmotion.hmm.kernels.em import Chain, Sequences

_CERTAIN = 1e-11  # covariances of state indicators below this are dropped
_BATCH = 8_000_000  # values of lagged sums that are held at once


def covariance_of_sums(data: Sequences, chain: Chain) -> Floats:
    """The posterior covariance `(state, feature, state, feature)` of the sums of features.

    One feature is appended to those of the emissions: whether the frame is its trial's last.
    """
    means, precisions, _ = chain
    n_states, n_channels = means.shape
    n_features = 2 + n_channels + data.pairs.shape[1]
    half = np.zeros((n_states, n_features, n_states, n_features))
    batch = max(_BATCH // (n_states * n_features), 1)
    pending: list[tuple[Integers, Floats, Floats]] = []

    def flush() -> None:
        states, own, lagged = (np.concatenate(parts) for parts in zip(*pending, strict=True))
        for k in np.unique(states):
            left, right = own[states == k], lagged[states == k]
            for j in np.flatnonzero(right[:, :, 0].any(axis=0)):
                half[k, :, j] += left.T @ right[:, j]
        pending.clear()

    trials = np.split(data.frames, data.bounds[1:-1])
    for frames, (entered, occupancy) in zip(trials, data.posteriors(chain), strict=True):
        states, times = np.nonzero((occupancy * (1 - occupancy) > _CERTAIN).T)
        rows = np.full(occupancy.shape, -1)
        rows[times, states] = np.arange(len(times))
        features = np.empty((len(times), n_features))
        features[:, -1] = times == len(frames) - 1
        for k in np.unique(states):
            own = frames[times[states == k]]
            features[states == k, :-1] = emissions.completed_features(
                own, means[k], precisions[k], data.pairs
            )[0]
        for start in range(0, len(times), batch):
            cells = slice(start, start + batch)
            lagged = _lagged_sums(
                times[cells].copy(), states[cells].copy(), entered, occupancy, rows, features
            )
            pending.append((states[cells], features[cells], lagged))
            if sum(len(part[0]) for part in pending) >= batch:
                flush()
    if pending:
        flush()
    return half + half.transpose(2, 3, 0, 1)


@kernel
def _lagged_sums(
    times: Integers,
    states: Integers,
    entered: Floats,
    occupancy: Floats,
    rows: Integers,
    features: Floats,
) -> Floats:
    """For each doubtful (frame, state), its indicator's covariance with the earlier feature sums.

    Its own frame counts half, so that adding the transpose counts every pair of frames once.
    """
    n_states = occupancy.shape[1]
    lagged = np.zeros((len(times), n_states, features.shape[1]))
    covariance = np.empty(n_states)
    for cell in range(len(times)):
        now, state = times[cell], states[cell]
        for j in range(n_states):
            covariance[j] = occupancy[now, state] * ((j == state) - occupancy[now, j])
        for t in range(now, -1, -1):
            largest, returning = 0.0, 0.0
            for j in range(n_states - 1, -1, -1):
                if rows[t, j] >= 0 and abs(covariance[j]) > _CERTAIN:
                    weight = covariance[j] / 2 if t == now else covariance[j]
                    for f in range(features.shape[1]):
                        lagged[cell, j, f] += weight * features[rows[t, j], f]
                leaving = covariance[j] * entered[t, j]
                covariance[j] += returning - leaving
                largest, returning = max(largest, abs(covariance[j])), leaving
            if largest < _CERTAIN:
                break
    return lagged
