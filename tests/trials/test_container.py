import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayesmotion as bm
from bayesmotion.trials import padding
from bayesmotion.trials.container import unpad

ARRAYS = [np.arange(2.0 * n).reshape(n, 2) + n for n in (9, 4, 7)]
TRIALS = bm.as_trials(
    ARRAYS, rate=100, channels=["knee_x", "knee_y"], units="deg", subject=list("aab")
)


def assert_holds(trials, arrays):
    for found, expected in zip(unpad(trials), arrays, strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_list_is_padded_and_labelled():
    assert_holds(TRIALS, ARRAYS)
    assert np.isnan(TRIALS[1, 4:]).all()
    assert list(TRIALS["joint"].values) == ["knee", "knee"]
    xr.testing.assert_identical(bm.as_trials(TRIALS), TRIALS)


def test_every_form_gives_the_same_trials():
    table = pd.concat(
        pd.DataFrame({"trial": i, "time": np.arange(len(a)) / 100, "x": a[:, 0], "y": a[:, 1]})
        for i, a in enumerate(ARRAYS)
    )
    swapped = TRIALS[1:].isel(channel=[1, 0])
    masked = np.ma.masked_array(TRIALS.fillna(0).values, TRIALS.isnull().values)
    for form in (TRIALS.values, masked, table, TRIALS.transpose(), [TRIALS[0], swapped]):
        assert_holds(bm.as_trials(form), ARRAYS)
    np.testing.assert_allclose(bm.as_trials(table)["rate"], 100)
    assert_holds(bm.as_trials(ARRAYS[0]), ARRAYS[:1])


@given(start=st.integers(0, 3), stop=st.integers(4, 12), stride=st.integers(1, 3))
def test_slicing_and_striding_give_valid_trials(start, stop, stride):
    sliced = bm.as_trials(TRIALS.isel(time=slice(start, stop, stride)))
    assert_holds(sliced, [a[start:stop:stride] for a in ARRAYS])
    if sliced.sizes["time"] > 1:
        np.testing.assert_allclose(sliced["rate"], 100 / stride)


def test_dropped_frames_become_gaps():
    gapped = bm.as_trials(TRIALS.drop_sel(time=2))
    assert list(gapped["n_frames"].values) == [9, 4, 7]
    assert np.isnan(gapped[:, 2]).all()


def test_frames_dropped_from_a_clock_in_seconds_become_gaps():
    timed = TRIALS.drop_vars("rate").assign_coords(time=np.arange(9) / 100)
    xr.testing.assert_equal(
        bm.as_trials(timed.drop_isel(time=[2, 4, 5])), bm.as_trials(TRIALS.drop_sel(time=[2, 4, 5]))
    )
    uneven = bm.as_trials(TRIALS.assign_coords(time=np.arange(9) ** 1.5 / 100))
    grid = uneven.time / uneven.rate[0].item()
    expected = np.interp(
        grid, np.arange(9) ** 1.5 / 100, TRIALS[TRIALS.n_frames.argmax("trial"), :, 0]
    )
    np.testing.assert_allclose(uneven[TRIALS.n_frames.argmax("trial"), :, 0], expected)
    assert "resampled" in uneven.attrs["notes"]


def test_fractional_frames_and_milliseconds_are_not_seconds():
    averaged = bm.as_trials(TRIALS.coarsen(time=2, boundary="trim").mean())
    in_ms = bm.as_trials(TRIALS.assign_coords(time=("time", np.arange(9) * 4.0, {"units": "ms"})))
    assert (averaged["rate"] == 50).all() and (in_ms["rate"] == 250).all()


def test_events_stay_on_their_frames_when_the_rate_is_corrected():
    trials = bm.as_trials(TRIALS, events='[["go", 0.02]]')
    corrected = bm.as_trials(trials, rate=[50, 100, np.nan])
    assert bm.events_of(corrected) == [[("go", time)] for time in (0.04, 0.02, 0.02)]


def test_one_trial_and_one_channel_keep_their_labels():
    one = bm.as_trials(TRIALS[2, :, 1])
    assert (one["subject"].item(), one["channel"].item(), one["unit"].item()) == (
        "b",
        "knee_y",
        "deg",
    )
    assert_holds(one, [ARRAYS[2][:, 1:]])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "no trials"),
        ("walk.csv", {}, "bayesmotion.read"),
        ([np.ones((3, 2)), np.ones((3, 4))], {}, "trial 1 has 4 channels"),
        ([np.array([[1.0], [np.inf]])], {}, "infinite value in channel_0"),
        ([np.ones((2, 1)), np.full((2, 1), np.nan)], {}, "trial 1 has no observed"),
        (np.array([["a", "b"]]), {}, "real numbers"),
        (ARRAYS, {"subject": [1, 2]}, "2 values for 3 trials"),
        (ARRAYS, {"channels": ["a", "a"], "rate": 0}, "repeat: a; rate must"),
        ([bm.as_trials(TRIALS, units=u) for u in ("", "deg", "rad")], {}, "deg in some .* rad"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        bm.as_trials(data, **options)


def test_size_is_refused_before_padding(monkeypatch):
    monkeypatch.setattr(padding, "MAX_VALUES", 50)
    with pytest.raises(ValueError, match="exceed the limit of 50"):
        bm.as_trials(ARRAYS)


def test_a_long_recording_among_many_short_trials_is_refused_before_it_is_padded():
    short, long = [np.ones((60, 1))] * 100, np.ones((130_000, 1))
    with pytest.raises(ValueError, match=r"trial 100 has 130,000 frames.*by itself"):
        bm.as_trials([*short, long])
    assert bm.as_trials([*short[:10], long]).shape == (11, 130_000, 1)
