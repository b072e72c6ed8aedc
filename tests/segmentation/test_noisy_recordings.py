"""Recordings on which a wrong account of the noise, or a wrong mode, loses the segments."""

from itertools import pairwise

import numpy as np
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


@pytest.mark.parametrize(("n_channels", "noise"), [(1, 0.02), (2, 0.05), (3, 0.1)])
def test_moves_on_few_channels_are_found_under_filtered_noise(n_channels, noise):
    stream = bm.simulate.minimum_jerk(8, n_channels, noise=noise, cutoff=6, random_seed=0)
    assert f1(stream.values[0], stream.attrs["boundaries"]) >= 0.85


def test_curved_moves_are_not_cut_at_their_turns():
    stream = bm.simulate.minimum_jerk(8, 3, rate=60, noise=0.02, random_seed=0)
    truth, rng = stream.attrs["boundaries"], np.random.default_rng(0)
    for move in np.split(stream.values[0], truth):
        move += np.sin(np.linspace(0, np.pi, len(move)))[:, None] ** 3 * rng.normal(0, 0.5, 3)
    table = bm.segment(stream, random_seed=0, progressbar=False)["segments"]
    np.testing.assert_allclose(table["start"][1:], truth, atol=8)


@pytest.mark.parametrize("cutoff", [None, 6])
def test_a_recording_may_start_and_stop_in_the_middle_of_a_move(cutoff):
    stream = bm.simulate.minimum_jerk(5, cutoff=cutoff, random_seed=0)
    truth = stream.attrs["boundaries"]
    first, stop = truth[0] // 2, (truth[-1] + stream.sizes["time"]) // 2
    table = bm.segment(stream.values[0, first:stop], random_seed=0, progressbar=False)["segments"]
    np.testing.assert_allclose(table["start"][1:], truth - first, atol=3)
    assert (table["start_lower"][1:] <= truth - first).all()
    assert (table["start_upper"][1:] >= truth - first).all()


def test_orders_that_the_data_cannot_tell_apart_are_averaged():
    stream = bm.simulate.minimum_jerk(3, 1, rate=30, noise=0.2, random_seed=0)
    options = {"draws": 10, "random_seed": 0, "progressbar": False, "temper": False}
    result = bm.segment(stream, **options)
    weights = result["orders/probability"].values[:, 0]
    assert weights.max() < 0.6
    each = [bm.segment(stream, order=order, **options) for order in range(8)]
    each = np.array([one["boundaries/probability"][0] for one in each])
    errors = np.abs(
        [weights @ each, each[weights.argmax()]] - result["boundaries/probability"].values
    )
    assert errors[0].max() < min(0.02, errors[1].max() / 2)


def test_a_lift_seen_by_many_markers_is_not_noise(data_dir):
    lift = bm.read(data_dir / "formats" / "stoop_lift.c3d")
    result = bm.segment(lift, random_seed=0, progressbar=False)
    assert result["segments"].sizes["segment"] > 1
    assert bm.compress(result)["variance_explained"] > 0.95


def test_a_gap_in_one_of_many_channels_adds_no_activity(data_dir):
    whole = bm.read(data_dir / "cmu" / "86_01.amc", rate=120)
    occluded = whole.copy()
    occluded[0, 1000:1400, 20] = np.nan
    before, after = (
        bm.segment(trials, "activity", random_seed=0, progressbar=False)
        for trials in (whole, occluded)
    )
    assert "completed from their other channels" in bm.summary(after)
    assert bm.score_boundaries(after, before["segments"]["start"].values, 1.0)["f1"] == 1


def test_a_boundarys_probability_is_that_of_at_least_one_near_it():
    values = np.random.default_rng(0).normal(size=(60, 1)) + np.arange(60)[:, None] // 12 % 2 * 3
    binning = bm.BayesianBinning(0, covariance="diagonal", n_segmentations=20_000)
    result = binning.given(values, noise=1.0, boundary_odds=0.2, signal_to_noise=1, random_seed=0)
    table, draws = result["segments"], result["segmentations"].to_dataset().to_dataframe()
    limits = (table["start"].values + table["stop"].values + 1) // 2
    shares = [
        draws["draw"][draws["start"].between(low, high - 1)].nunique() / 20_000
        for low, high in pairwise(limits)
    ]
    assert len(shares) > 2
    np.testing.assert_allclose(table["probability"][1:], shares, atol=0.012)


def test_a_filtered_recording_among_raw_ones_has_its_own_correlation_time():
    stream = bm.simulate.minimum_jerk(5, 4, rate=100, random_seed=0)
    filtered = filtfilt(*butter(2, 6, fs=100), stream.values[0], axis=0)
    result = bm.segment([stream.values[0], filtered], order=5, random_seed=0, progressbar=False)
    truth = np.append(0, stream.attrs["boundaries"])
    np.testing.assert_allclose(result["segments/start"], np.tile(truth, 2), atol=5)
    raw, smooth = result["method/correlation_time"].values
    assert raw < 2 and 5 < smooth < 12  # about the rate over twice the cutoff


def test_empty_frames_between_samples_do_not_hide_the_noise():
    stream = bm.simulate.minimum_jerk(6, 6, rate=100, cutoff=6, random_seed=0)
    stream.values[0, 1::2] = np.nan
    result = bm.segment(stream, order=5, random_seed=0, progressbar=False)
    assert bm.score_boundaries(result, stream.attrs["boundaries"])["f1"] == 1
    assert 5 < result["method/correlation_time"].item() < 12
