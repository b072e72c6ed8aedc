import numpy as np
import pytest
from scipy.signal import butter, filtfilt, lfilter

from bayesmotion.segmentation.kernels.time_scales import (
    movement_time,
    noise_time,
    residual_time,
)
from bayesmotion.simulate.moves import minimum_jerk


@pytest.mark.parametrize("memory", [0.0, 0.5, 0.9])
def test_an_autoregression_has_its_closed_form_time(memory):
    rng = np.random.default_rng(0)
    values = lfilter([1], [1, -memory], rng.normal(size=(20_000, 4)), axis=0) * [1, 10, 100, 1000]
    values[rng.random(values.shape) < 0.2] = np.nan
    assert residual_time([values]) == pytest.approx((1 + memory) / (1 - memory), rel=0.15)


def test_noise_is_seen_beneath_moves():
    assert noise_time([minimum_jerk(random_seed=0).values[0]]) == 1
    assert 8 <= noise_time([minimum_jerk(cutoff=6, random_seed=0).values[0]]) <= 16
    assert noise_time([minimum_jerk(noise=0, random_seed=0).values[0]]) is None


@pytest.mark.parametrize("period", [30, 300])
def test_movement_time_follows_the_cycle_through_noise_and_drift(period):
    time = np.arange(20 * period)[:, None] / period
    noise = np.random.default_rng(0).normal(0, 0.2, (len(time), 2))
    values = np.sin(2 * np.pi * time + [0, 1]) + noise + time / 10
    assert movement_time([values]) == pytest.approx(0.37 * period, rel=0.15)


@pytest.mark.parametrize(("noise", "cutoff"), [(0.01, 6), (0.05, 6), (0.15, 3)])
def test_a_run_of_moves_is_not_taken_for_noise(noise, cutoff):
    gentle = butter(2, cutoff, fs=120)  # its noise has not levelled off when the moves take over
    for seed in range(8):
        moves = minimum_jerk(12, 6, duration=(0.5, 1.5), noise=noise, random_seed=seed)
        found = noise_time([filtfilt(*gentle, moves.values[0], axis=0)])
        assert found is None or found < 2 * 60 / cutoff + 2
