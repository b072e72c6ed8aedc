import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesmotion as bm


def trials_at(times, values, name="time"):
    return bm.as_trials(pd.DataFrame({name: times, "knee": values}))


@given(st.integers(0, 999))
def test_uneven_steps_are_resampled_and_a_dropout_stays_a_gap(seed):
    times = np.cumsum(np.random.default_rng(seed).uniform(0.004, 0.016, 400))
    times = times[(times < 1) | (times > 1.5)]
    trials = trials_at(times, np.sin(times))
    grid, values = times[0] + trials.time.values / trials.rate.item(), trials.values.ravel()
    gap = (grid > times[times < 1][-1]) & (grid < times[times > 1.5][0])
    np.testing.assert_array_equal(np.isnan(values), gap)
    np.testing.assert_allclose(values[~gap], np.interp(grid, times, np.sin(times))[~gap])
    assert trials.rate == pytest.approx(100, rel=0.15) and "resampled" in trials.attrs["notes"]


def test_packets_that_arrive_in_bursts_leave_no_gaps():
    times = (np.arange(50)[:, None] * 0.04 + np.arange(4) * 0.0013).ravel()
    trials = trials_at(times, times)
    assert trials.notnull().all() and trials.rate == 100


def test_resampling_does_not_pass_through_the_cut_of_an_angle():
    times = np.cumsum(np.random.default_rng(0).uniform(0.004, 0.016, 400))
    trials = trials_at(times, (180 + 20 * np.sin(9 * times) + 180) % 360 - 180)
    assert np.abs(trials).min() > 159


@pytest.mark.parametrize(("name", "step"), [("frame", 1), ("time", 0.01)])
def test_most_packets_may_be_lost(name, step):
    packets = np.array([1, 2, 4, 6, 8, 10, 15])
    values = trials_at(packets * step, packets**2, name).values.ravel()
    assert len(values) == 15
    np.testing.assert_array_equal(values[packets - 1], packets**2)
    assert np.isnan(values).sum() == 8


def test_a_counter_that_overflows_keeps_its_order():
    trials = trials_at([65534, 65535, 0, 1], [4.0, 1, 3, 2], "sample")
    assert trials.values.ravel().tolist() == [4, 1, 3, 2]


def test_a_clock_too_coarse_to_order_the_rows_is_refused():
    with pytest.raises(ValueError, match="more than one row"):
        trials_at(np.repeat(np.arange(9) / 10, 10), np.arange(90.0) ** 2)
