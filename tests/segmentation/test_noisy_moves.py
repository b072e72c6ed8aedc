"""Streams on which a wrong account of the noise, or a wrong mode, loses the moves."""

import pytest
from scipy.signal import butter, filtfilt

import bayesmotion as bm


def f1(values, truth):
    result = bm.segment(bm.as_trials(values, rate=120), random_seed=0, progressbar=False)
    return bm.score_boundaries(result, truth)["f1"].item()


@pytest.mark.parametrize("seed", [0, 1])
def test_brisk_moves_behind_a_gentle_filter_are_found(seed):
    stream = bm.simulate.minimum_jerk(12, 6, duration=(0.5, 1.5), noise=0.03, random_seed=seed)
    filtered = filtfilt(*butter(2, 6, fs=120), stream.values[0], axis=0)
    assert f1(filtered, stream.attrs["boundaries"]) == 1


def test_symmetric_moves_are_found_under_heavy_noise():
    stream = bm.simulate.minimum_jerk(12, noise=0.06, cutoff=6, random_seed=1)
    assert f1(stream.values[0], stream.attrs["boundaries"]) == 1
