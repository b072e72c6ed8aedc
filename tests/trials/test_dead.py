import numpy as np
import pytest

import bayesmotion as bm
from bayesmotion.trials.dead import without_dead


def waves():
    time = np.linspace(0, 1, 80)[:, None]
    noise = np.random.default_rng(0).normal(0, 0.02, (10, 80, 3))
    return np.sin(2 * np.pi * time + np.arange(3)) + noise


def gaps(values, like=None):
    like = None if like is None else bm.as_trials(like)
    return np.isnan(without_dead(bm.as_trials(values), like)[0].values)


def test_flat_trials_and_held_stretches_become_gaps_and_are_named():
    values, expected = waves(), np.zeros((10, 80, 3), dtype=bool)
    values[:7, :, 0], values[8, 50:, 2] = 0, values[8, 50, 2]
    expected[:7, :, 0] = expected[8, 50:, 2] = True
    np.testing.assert_array_equal(gaps(values), expected)
    assert "8 of the trials: channel_0, channel_2." in without_dead(bm.as_trials(values))[1][0]


@pytest.mark.parametrize(
    "sensor",
    [lambda x: np.maximum(x, 0), lambda x: 1.0 * (x > 0), np.zeros_like],
    ids=["thresholded", "switch", "constant"],
)
def test_a_channel_that_rests_when_alive_may_rest_throughout(sensor):
    values = waves()
    values[:, :, 0] = sensor(values[:, :, 0])
    values[:5, :, 0] = 0
    assert not gaps(values).any()


def test_a_trial_in_which_nothing_moves_is_kept():
    values = waves()
    values[3] = 0.5
    assert not gaps(values).any()


def test_a_lone_trial_is_judged_by_others():
    lone = waves()[:1]
    lone[:, :, 1] = 0
    assert not gaps(lone).any()
    np.testing.assert_array_equal(gaps(lone, like=waves()), lone == 0)
