import numpy as np
import pytest
from scipy.signal import butter, filtfilt

import bayesmotion as bm

T = np.arange(400) / 100


def wave(hz, t=T):
    return np.sin(2 * np.pi * hz * t)


def test_smoothing_has_no_delay_and_matches_a_plain_butterworth():
    noisy = wave(1) + 0.5 * wave(30)
    smoothed = bm.prepare.smooth(bm.as_trials(noisy, rate=100, subject="a"), 6)
    np.testing.assert_allclose(smoothed[0, 50:-50, 0], wave(1)[50:-50], atol=2e-3)
    np.testing.assert_allclose(
        smoothed[0, 80:-80, 0], filtfilt(*butter(2, 6, fs=100), noisy)[80:-80], atol=1e-6
    )
    assert smoothed["subject"].item() == "a" and "6 Hz" in smoothed.attrs["notes"]


def test_filters_do_not_widen_gaps_or_ring_at_a_wrap():
    angle = 175 + 20 * wave(0.5)
    values = np.column_stack([(angle + 180) % 360 - 180, wave(1)])
    values[:5, 0] = values[100:110, 0] = values[111:120, 0] = values[-3:, 1] = np.nan
    smoothed = bm.prepare.smooth(bm.as_trials(values, rate=100))[0].values
    np.testing.assert_array_equal(np.isnan(smoothed), np.isnan(values))
    assert np.nanmax(abs(smoothed[:, 0] - angle)) < 0.2


@pytest.mark.parametrize("rate", [30, 100, 250])
def test_resampling_keeps_seconds_and_gaps_and_does_not_alias(rate):
    values = wave(1) + (rate < 100) * wave(29)
    values[200:220] = np.nan
    moved = bm.prepare.resample(bm.as_trials(values, rate=100), rate)
    t = moved["time"].values / rate
    assert moved["rate"].item() == rate and T[-1] - 1 / rate < t[-1] <= T[-1]
    np.testing.assert_array_equal(np.isnan(moved[0, :, 0]), (t > 1.99) & (t < 2.2))
    inner = (abs(t - 1) < 0.5) | (abs(t - 3.1) < 0.4)
    np.testing.assert_allclose(moved[0, inner, 0], wave(1, t[inner]), atol=0.01)


def test_normalised_trials_keep_their_ends_and_durations():
    trials = bm.as_trials([np.linspace(0, 1, n) ** 2 for n in (31, 300)], rate=100)
    normalised = bm.prepare.normalise_time(trials, 51)
    np.testing.assert_allclose(normalised[..., 0], [np.linspace(0, 1, 51) ** 2] * 2, atol=1e-3)
    np.testing.assert_allclose(50 / normalised["rate"], [0.3, 2.99])
    assert bm.HMM(2).fit(normalised)["observed_data"].sizes["time"] == 51


def test_an_hmm_compares_trials_at_different_rates_in_seconds():
    def reach(rate):
        return np.tanh(5 * (np.arange(2 * rate) / rate - 1))

    fit = bm.HMM(3).fit(bm.as_trials([reach(50), reach(200)], rate=[50, 200]), random_seed=0)
    slow, fast = fit["states"]["duration"].values
    np.testing.assert_allclose(fast, slow, atol=0.1)
    np.testing.assert_allclose(
        bm.hmm.decode(fit, bm.as_trials(reach(120), rate=120))["duration"][0], slow, atol=0.1
    )
    assert "Resampled to 50 Hz" in bm.summary(fit)


def test_only_short_inner_gaps_are_filled():
    values = wave(0.5)
    values[:2] = values[20:30] = values[100:111] = np.nan
    filled = bm.prepare.fill_gaps(bm.as_trials(values, rate=100), 0.1)[0, :, 0].values
    np.testing.assert_allclose(filled[20:30], wave(0.5)[20:30], atol=5e-3)  # a line is 1e-2 off
    assert list(np.flatnonzero(np.isnan(filled))) == [0, 1, *range(100, 111)]


def test_an_envelope_follows_the_amplitude():
    t = np.arange(4000) / 1000
    amplitude = 1 + 0.8 * wave(0.5, t)
    raw = bm.as_trials(3 + wave(1, t) + amplitude * wave(137, t), rate=1000)
    np.testing.assert_allclose(
        bm.prepare.emg_envelope(raw)[0, :, 0], 2 / np.pi * amplitude, atol=0.06
    )
    assert bm.prepare.emg_envelope(raw, normalise=True).max() == 1


def test_mirroring_exchanges_sides_and_undoes_itself():
    names = [
        "LASI_y",
        "RASI_y",
        "knee_angle_l",
        "knee_angle_r",
        "Left foot",
        "Right foot",
        "lumbar",
    ]
    trials = bm.as_trials(np.tile(np.arange(1.0, 8), (2, 3, 1)), channels=names)
    options = {"negate": ["*_y", "lumbar"], "where": [True, False]}
    mirrored = bm.prepare.mirror(trials, **options)
    np.testing.assert_array_equal(mirrored[:, 0], [[-2, -1, 4, 3, 6, 5, -7], np.arange(1, 8)])
    back = bm.prepare.mirror(mirrored, **options)
    assert (back == trials).all() and not back["mirrored"].any()


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="needs the frame rate"):
        bm.prepare.smooth(T)
    with pytest.raises(ValueError, match="half the rate, 5 Hz"):
        bm.prepare.smooth(bm.as_trials(T, rate=10), 6)
    with pytest.raises(ValueError, match="exceed the limit"):
        bm.prepare.resample(bm.as_trials(T, rate=10), 1e9)


def test_mirrored_events_change_sides():
    events = '[["Left Foot Strike", 0.1], ["RTO", 0.2], ["Lift", 0.3], ["Upright", 0.4]]'
    trials = bm.as_trials(np.ones((2, 5, 2)), channels=["l_hip", "r_hip"], events=events)
    mirrored, kept = bm.events_of(bm.prepare.mirror(trials, negate=[], where=[True, False]))
    assert [label for label, _ in mirrored] == ["Right Foot Strike", "LTO", "Lift", "Upright"]
    assert kept == bm.events_of(trials)[1]
