"""The HMM's Hessian in unconstrained space, from its structure rather than a pass per parameter."""

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.hmm import parameters
from bayesmotion.hmm.kernels import emissions
from bayesmotion.hmm.kernels.em import Chain, Sequences
from bayesmotion.hmm.kernels.information import covariance_of_sums
from bayesmotion.hmm.priors import HMMPriors
from bayesmotion.inference.curvature import STEP
from bayesmotion.inference.supports import Coordinates


def negative_hessian(
    data: Sequences, priors: HMMPriors, coordinates: Coordinates, vector: Floats
) -> Floats:
    """The information with the states known, less the covariance of the gradient over states."""
    chain = parameters.to_chain(coordinates.constrain(vector))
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
        at = parameters.to_chain(coordinates.constrain(moved))
        held = expected._replace(sums=whole_sums + gap_sums(at))
        weights = emissions.emission_weights(
            *at[:2], emissions.inverted(at.precisions)[1], data.pairs
        )
        return coordinates.pull_back(moved, parameters.gradient(data, priors, at, held)), weights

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
    covariance = covariance_of_sums(data, chain)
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
