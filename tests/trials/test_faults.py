import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesmotion as bm
from bayesmotion.trials.faults import suspect_notes, without_glitches


def waves(n_trials=10, n_frames=80, cycles=1):
    time = np.linspace(0, cycles, n_frames)[:, None]
    noise = np.random.default_rng(0).normal(0, 0.02, (n_trials, n_frames, 3))
    return np.sin(2 * np.pi * time + np.arange(3)) + noise


def muscles():
    """Twenty envelopes. In the last eight, the first muscle is off in mid-movement."""
    rng, phase = np.random.default_rng(0), np.linspace(0, 1, 60)[:, None]
    values = 0.1 + np.sin(np.pi * phase) * rng.uniform(0.8, 1.2, (20, 1, 3))
    values += rng.normal(0, 0.02, values.shape)
    values[12:, 18:42, 0] = 0
    return values


def left_out(values, like=None, **labels):
    trials = bm.as_trials(values, **labels)
    given = trials.copy()
    kept, _ = without_glitches(trials, None if like is None else bm.as_trials(like))
    assert trials.identical(given)
    return np.argwhere(np.isnan(kept.values) & ~np.isnan(trials.values)).tolist()


def test_only_a_few_frames_that_come_back_are_a_spike():
    values = np.sin(np.linspace(0, 3, 80))[:, None] + np.zeros(6)
    values += np.random.default_rng(0).normal(0, 0.01, values.shape)
    values[[0, 30, 79], 0] += 2
    values[40:, 1] += 2  # a step
    values[40:46, 2] += 2  # a burst
    values[20:25, 3], values[25, 3], values[:, 4] = np.nan, 5, np.nan
    values[60:62, 5] -= 2
    expected = [[0, 0], [25, 3], [30, 0], [60, 5], [61, 5], [79, 0]]
    assert [place[1:] for place in left_out(values)] == expected


@pytest.mark.parametrize("frame", range(12))
def test_a_spike_is_found_at_any_frame(frame):
    values = np.linspace(0, 1, 12)[:, None]
    values[frame] += 20
    assert left_out(values) == [[0, frame, 0]]


def test_noise_and_short_series_have_no_spikes():
    assert not left_out(np.random.default_rng(0).normal(size=(10_000, 3)))
    assert not left_out(np.array([[0.0], [0], [9], [0]]))
    assert not left_out([np.ones((1, 2)), np.eye(2)])


@pytest.mark.parametrize("size", [90, 180, 358, -9999])
def test_a_spike_is_not_taken_for_a_wrap(size):
    values = np.linspace(0, 60, 50)[:, None] * [[[1, 0, np.nan]], [[-1, 0, np.nan]]]
    values[1, 20, 0] += size
    assert left_out(values, units="deg") == [[1, 20, 0]]


def test_an_angle_that_hovers_at_its_wrap_keeps_all_but_its_spike():
    values = np.random.default_rng(0).normal(179, 1, (3, 100, 1))
    values[2, 50] -= 60
    assert left_out((values + 180) % 360 - 180, units="deg") == [[2, 50, 0]]


def test_an_impact_that_recurs_in_some_trials_is_kept_and_a_glitch_of_its_size_is_not():
    values = waves(20)
    values[np.arange(8), [30, 31, 29, 30, 32, 30, 29, 31], 0] += np.linspace(4, 6, 8)
    values[15, 60, 0] += 5
    assert left_out(values) == [[15, 60, 0]]
    assert left_out(values[:1]) == [[0, 30, 0]]
    assert not left_out(values[:1], like=values[1:])


def test_an_impact_in_each_cycle_of_one_recording_is_kept():
    values = waves(1, 1001, cycles=10)
    values[0, 20::100, 0] += 4
    values[0, 575, 0] += 4
    assert left_out(values) == [[0, 575, 0]]


def test_a_burst_of_glitches_does_not_count_as_recurring():
    values = waves(1, 2000, cycles=1)
    values[0, 500:540:8, 0] += 4
    assert len(left_out(values)) == 5


def test_a_force_that_rises_within_its_first_frame_is_kept():
    force = 1.2 + np.sin(np.linspace(0, 4.6, 101))
    force[0] = 0.05
    assert not left_out(force)


def test_heel_strikes_of_a_real_foot_sensor_are_kept(data_dir):
    values = pd.read_csv(data_dir / "gait/imu_sample.csv", header=[0, 1], index_col=0).to_numpy()
    values = values.copy()
    values[2000, 6] += 20 * values[:, 6].std()
    assert left_out(values) == [[0, 2000, 6]]


def test_a_lost_or_frozen_channel_is_left_out():
    values, expected = waves(), np.zeros((10, 80, 3), dtype=bool)
    values[:7, :, 0], values[8, 30:55, 2] = 0, values[8, 30, 2]
    expected[:7, :, 0] = expected[8, 30:55, 2] = True
    assert left_out(values) == np.argwhere(expected).tolist()
    assert "8 of the trials: channel_0, channel_2." in without_glitches(bm.as_trials(values))[1][0]


@pytest.mark.parametrize(
    "sensor",
    [lambda x: np.maximum(x, 0), lambda x: x * (x**2 > 0.5), lambda x: x > 0, np.zeros_like],
    ids=["thresholded", "unloaded", "switch", "constant"],
)
def test_a_channel_that_rests_when_alive_may_rest_throughout(sensor):
    values = waves()
    values[:, :, 0] = sensor(values[:, :, 0])
    values[:5, :, 0] = 0
    assert not left_out(values)
    assert not bm.prepare.remove_dead_sensors(values).isnull().any()


def test_a_still_trial_and_a_slow_sensor_are_kept():
    values = waves(10, 400)
    values[3] = 0.5
    values[:, :, 1] = values[:, ::25, 1].repeat(25, axis=1)
    assert not left_out(values)


def test_a_sensor_that_often_holds_its_value_has_no_dropouts():
    values, rng = waves(), np.random.default_rng(1)
    for trial in values:
        updates = np.where(rng.uniform(size=80) < 0.3, np.arange(80), 0)
        trial[:, 0] = trial[np.maximum.accumulate(updates), 0]
    assert not left_out(values)


def test_a_lone_trial_is_judged_by_others():
    lone = waves()[:1]
    lone[:, :, 1] = 0
    assert not left_out(lone)
    assert left_out(lone, like=waves()) == np.argwhere(lone == 0).tolist()


@pytest.mark.parametrize("trials", [slice(None), slice(13)], ids=["eight", "one"])
def test_a_silent_muscle_is_kept_named_and_removed_on_request(trials):
    values = muscles()[trials]
    assert not left_out(values)
    (note,) = suspect_notes(bm.as_trials(values, channels=["VL", "RF", "TA"]))
    assert "VL in trial 12 at frames 18 to 41" in note and "RF" not in note
    removed = bm.prepare.remove_dead_sensors(values)
    np.testing.assert_array_equal(removed, np.where(values == 0, np.nan, values))
    assert "dead sensors, in channel_0." in removed.attrs["notes"]
    np.testing.assert_array_equal(
        bm.prepare.remove_dead_sensors(values, channels=["channel_1"]), values
    )


def test_a_joint_angle_that_drops_to_zero_is_no_silent_muscle():
    assert len(left_out(60 * muscles()[:13], units="deg")) == 24


def test_the_steps_of_prepare_list_and_remove_spikes():
    values = waves()
    values[4, 10, 1] += 9
    trials = bm.as_trials(values).assign_coords(trial=list("abcdefghij"))
    assert bm.prepare.suspect_stretches(trials).to_numpy().tolist() == [
        ["e", "channel_1", 10, 11, "spike"]
    ]
    assert np.argwhere(bm.prepare.remove_spikes(trials).isnull().values).tolist() == [[4, 10, 1]]
    with pytest.raises(ValueError, match="no channel knee"):
        bm.prepare.remove_spikes(trials, channels=["knee"])


@given(seed=st.integers(0, 999), scale=st.sampled_from([1e-6, 1, 1e4]))
def test_glitches_depend_on_neither_units_nor_order(seed, scale):
    rng, values = np.random.default_rng(seed), waves()
    values[rng.integers(10, size=3), rng.integers(80, size=3), [0, 1, 2]] += 8
    values[rng.integers(10), :, rng.integers(3)] = 0.3
    trials, channels = rng.permutation(10), rng.permutation(3)
    moved = left_out(scale * values[trials][:, :, channels])
    assert sorted([trials[i], t, channels[c]] for i, t, c in moved) == left_out(values) != []
