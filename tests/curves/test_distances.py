import numpy as np
import pytest

from bayesmotion.curves.distances import N_STATES, StateCovariances

BLOCKS = [np.array([0, 1]), np.array([2]), np.array([3, 4, 5, 6]), np.array([], dtype=int)]


@pytest.mark.parametrize("n_trials", [2, 20], ids=["fewer frames than channels", "more"])
def test_distances_are_those_of_deleting_rows_and_columns(n_trials):
    rng = np.random.default_rng(0)
    states = StateCovariances.of(rng.normal(size=(n_trials, 2 * N_STATES, 7)).cumsum(axis=2))
    difference = rng.normal(size=(2 * N_STATES, 7))
    covariances = np.repeat(np.diag(states.diagonal) + states.factors.mT @ states.factors, 2, 0)

    def distance(kept):
        own, matrices = difference[:, kept, None], covariances[:, kept[:, None], kept]
        return (own.mT @ np.linalg.solve(matrices, own)).mean() / 2

    others = [np.setdiff1d(range(7), block) for block in BLOCKS]
    expected = [distance(kept) for kept in (*BLOCKS, *others, np.arange(7))]
    np.testing.assert_allclose(states.distances(difference[None], BLOCKS)[0], expected, atol=1e-9)
    bounds = states.least_distances(difference, BLOCKS)
    assert (bounds <= np.add(expected, 1e-9)).all() and bounds[1] == pytest.approx(expected[1])
