import numpy as np
import pytest

from bayesmotion.trials.spike_detection import find_spikes


def test_only_single_frames_that_come_back_are_spikes():
    values = np.sin(np.linspace(0, 3, 80))[:, None] + np.zeros(5)
    values += np.random.default_rng(0).normal(0, 0.01, values.shape)
    values[[0, 30, 79], 0] += 2
    values[40:, 1] += 2  # a step
    values[40:43, 2] += 2  # a short burst
    values[20:25, 3], values[25, 3], values[:, 4] = np.nan, 5, np.nan
    assert np.argwhere(find_spikes(values)).tolist() == [[0, 0], [25, 3], [30, 0], [79, 0]]


@pytest.mark.parametrize("frame", range(8))
def test_a_spike_is_found_at_any_frame(frame):
    values = np.linspace(0, 1, 8)[:, None]
    values[frame] += 20
    assert np.flatnonzero(find_spikes(values)).tolist() == [frame]


def test_noise_and_short_series_have_none():
    assert not find_spikes(np.random.default_rng(0).normal(size=(10_000, 3))).any()
    assert not find_spikes(np.array([[0.0], [0], [9], [0]])).any()
