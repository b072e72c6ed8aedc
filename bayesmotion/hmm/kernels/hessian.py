"""The HMM's Hessian by Louis' identity (1982), in one pass over the data.

The Hessian of the log-likelihood is the expected Hessian with the states known, plus the posterior
covariance of the gradient. That gradient is linear in each state's sum of features. Only the few
frames around a change of state have an uncertain state, so the covariance is cheap to compute.
"""

import numpy as np

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.hmm.kernels import emissions
from bayesmotion.hmm.kernels.em import Chain, Sequences
from bayesmotion.hmm.priors import HMMPriors
from bayesmotion.inference.curvature import STEP
from bayesmotion.inference.supports import Coordinates

_CERTAIN = 1e-11  # covariances of state indicators below this are dropped
_BATCH = 8_000_000  # values of lagged sums that are held at once


def observed_information(
    data: Sequences, priors: HMMPriors, coordinates: Coordinates, vector: Floats
) -> Floats:
    """The negative Hessian of the log posterior at the unconstrained `vector`."""
    chain = Chain.from_point(coordinates.constrain(vector))
    n_states = len(chain.means)
    index = np.arange(coordinates.size)
    emission = np.hstack(
        [
            index[coordinates.slices[name]].reshape(n_states, -1)
            for name in ("z_mean", "z_precision")
        ]
    )
    stay = index[emission.size :]
    expected = data.expect(chain)
    gaps = np.isnan(data.frames).any(axis=1)
    gap_frames = data.frames[gaps]
    gap_shares = np.concatenate(data.occupancy(chain))[gaps]

    def gap_sums(at: Chain) -> Floats:
        sums = np.zeros_like(expected.sums)
        for k in np.flatnonzero(gap_shares.any(axis=0)):
            own = gap_shares[:, k] > 0
            features = emissions.completed_features(
                gap_frames[own], at.means[k], at.precisions[k], data.pairs
            )[0]
            sums[k] = gap_shares[own, k] @ features
        return sums

    whole_sums = expected.sums - gap_sums(chain)

    def with_states_known(moved: Floats) -> tuple[Floats, Floats]:
        at = Chain.from_point(coordinates.constrain(moved))
        held = expected._replace(sums=whole_sums + gap_sums(at))
        weights = emissions.emission_weights(
            *at[:2], emissions.inverted(at.precisions)[1], data.pairs
        )
        return coordinates.pull_back(moved, data.gradient(at, held, priors)), weights

    # With the states known no two states interact, so one step moves a parameter of every state.
    matrix = np.zeros((coordinates.size, coordinates.size))
    n_features = expected.sums.shape[1] + 1
    by_emission = np.zeros((n_states, n_features, emission.shape[1]))
    for column, moving in enumerate(emission.T):
        step = np.zeros(coordinates.size)
        step[moving] = step[stay] = STEP
        up, down = with_states_known(vector + step), with_states_known(vector - step)
        change = (down[0] - up[0]) / (2 * STEP)
        matrix[emission, moving[:, None]], matrix[stay, stay] = change[emission], change[stay]
        by_emission[:, :-1, column] = (up[1] - down[1]) / (2 * STEP)

    # In its log odds, the gradient of staying in k is (1 - p) * (frames in k but the trial's last)
    # less the trials that end beyond k.
    by_stay = np.zeros((n_states, n_features, n_states - 1))
    for k, probability in enumerate(chain.stay):
        by_stay[k, 0, k], by_stay[k, -1, k] = 1 - probability, probability - 1
        by_stay[k + 1 :, -1, k] = -1
    covariance = _covariance_of_sums(data, chain)
    with_stay = np.tensordot(covariance, by_stay, axes=2)
    matrix[np.ix_(stay, stay)] -= np.tensordot(by_stay, with_stay, axes=((0, 1), (0, 1)))
    for k, rows in enumerate(emission):
        cross = by_emission[k].T @ with_stay[k]
        matrix[np.ix_(rows, stay)] -= cross
        matrix[np.ix_(stay, rows)] -= cross.T
        for j in np.flatnonzero(covariance[k, 0, :, 0]):
            matrix[np.ix_(rows, emission[j])] -= (
                by_emission[k].T @ covariance[k, :, j] @ by_emission[j]
            )
    return matrix


def _covariance_of_sums(data: Sequences, chain: Chain) -> Floats:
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
    """The covariance of each uncertain (frame, state) indicator with the earlier feature sums.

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
