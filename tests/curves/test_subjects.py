import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import bayesmotion as bm

PHASE = np.linspace(0, 1, 48)[:, None]
BUMP = np.exp(-(((PHASE[:, 0] - 0.3) / 0.1) ** 2))
NAMES = ["hip_x", "hip_y", "knee_x", "knee_y"]


def alike(seed, sizes=(4,) * 10, between=2.0, within=1.0):
    """People from one population: smooth habits, and smooth variation between trials."""
    rng, subject = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    basis = np.cos(np.pi * PHASE * np.arange(8)) / 2
    values = 20 * np.sin(3 * PHASE + np.arange(4))
    values = values + basis @ rng.normal(0, between, (len(sizes), 8, 4))[subject]
    values += basis @ rng.normal(0, within, (len(subject), 8, 4))
    return bm.as_trials(values, channels=NAMES, units="deg", subject=subject)


def planted(seed):
    trials = alike(seed)
    trials.values[trials["subject"] == 3, :, 2] += 40 * BUMP
    return trials


@pytest.mark.parametrize(
    "design",
    [{"sizes": (2,) * 6}, {"sizes": (1, 2, 6, 6, 6, 6), "between": 0.1}],
    ids=["balanced", "two with few trials"],
)
def test_alike_people_rarely_raise_an_alarm(design):
    alarms = sum(bm.compare_subjects(alike(s, **design))["unusual"].any().item() for s in range(12))
    assert alarms <= stats.binom.ppf(0.99, 12, 0.1)


def test_a_planted_person_is_found_with_the_joint_the_time_and_the_size():
    own = bm.compare_subjects(planted(0)).sel(subject=3)
    assert own["unusual"].values.tolist() == [False, True]
    knee = own.sel(joint="knee")
    assert knee["peak_channel"] == "knee_x" and abs(knee["peak_phase"] - 0.3) < 0.15
    assert abs(own["difference"].sel(channel="knee_x").max() - 40) < 9


def test_the_chance_is_that_of_a_t_test_of_one_against_the_rest():
    levels = np.random.default_rng(0).normal(size=(7, 1, 2))
    levels[0] += 12
    trials = bm.as_trials(levels + np.sin(3 * PHASE), subject=np.arange(7))
    result = bm.compare_subjects(trials, "channel")
    test = stats.ttest_ind(levels[:1, 0], levels[1:, 0])
    # The phases all agree, so only the people and the two channels are searched.
    np.testing.assert_allclose(result["chance"][0], test.pvalue * 7 * 2, rtol=0.5)
    np.testing.assert_allclose(result["score"][0], test.statistic * np.sqrt(7 / 6), rtol=0.02)
    difference = levels[0, 0] - levels[1:, 0].mean(axis=0)
    np.testing.assert_allclose(result["peak"][0], difference, rtol=1e-3)
    assert (result["unusual"] == (result["score"] > result["score_needed"])).all()


def test_a_faulty_trial_makes_nobody_unusual_and_a_dead_sensor_is_named():
    trials = alike(1)
    trials.values[0, :, 2] += 160 * BUMP
    trials.values[trials["subject"] == 5, :, 0] = -100
    result = bm.compare_subjects(trials, "channel")
    assert (
        result["score"].sel(subject=0, channel="knee_x") < 4
    )  # its mean is 40° off, as if planted
    assert "no sensor failed: hip_x in trial" in bm.summary(result)


def test_standing_elsewhere_in_the_room_is_not_unusual_unless_asked():
    markers = bm.simulate.lifts(8, 2, strategy="squat", output="markers", random_seed=0)
    away = (markers["subject"] == "s03") & markers["channel"].str.endswith("_x")
    moved = markers.copy(data=(markers + 50 * away).values)
    result = bm.compare_subjects(moved)
    xr.testing.assert_allclose(result["score"], bm.compare_subjects(markers)["score"])
    assert "in the room" in bm.summary(result)
    assert bm.compare_subjects(moved, remove_place=False)["unusual"].sel(subject="s03").all()


def test_units_and_order_change_nothing():
    trials = planted(0).assign_coords(unit=("channel", [""] * 4))
    changed = (trials * [1, -10, 1e3, 1e-3]).isel(trial=slice(None, None, -1), channel=[2, 3, 0, 1])
    first, second = (bm.compare_subjects(t)["score"].sortby("joint") for t in (trials, changed))
    xr.testing.assert_allclose(first, second)


def test_it_is_saved_summarised_drawn_and_reported(tmp_path):
    trials = planted(0)
    names = np.array([f"<b>&$x^$ {i}" for i in range(10)])[trials["subject"].values]
    fresh = bm.compare_subjects(trials.assign_coords(subject=("trial", names)))
    bm.save(fresh, tmp_path / "people.nc")
    result = bm.load(tmp_path / "people.nc")
    xr.testing.assert_identical(result, fresh)
    assert bm.summary(result).startswith("1 of 10 subjects stands out from the others: <b>&$x^$ 3")
    ax = bm.plot_subjects(result)
    assert ax.get_yticklabels()[0].get_text().endswith(" 3")
    assert [tuple(box.get_xy()) for box in ax.patches] == [(0.5, -0.5)]
    (ax,) = bm.plot_differences(result, "hip_x", subject=names[0])
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), result["difference"][0, :, 0])
    assert "knee_x" in bm.plot_differences(result.isel(subject=3))[0].get_title("left")
    with pytest.raises(ValueError, match="subject must be one of"):
        bm.plot_differences(result, subject=3)
    page = bm.report(result)
    assert page.count("<img") == 2 and "<b>" not in page
    plt.close("all")


def test_too_few_or_unnamed_people_are_refused():
    with pytest.raises(ValueError, match="takes 4 subjects, not 3"):
        bm.compare_subjects(alike(0, sizes=(2, 2, 2)))
    with pytest.raises(ValueError, match="whose they are"):
        bm.compare_subjects(alike(0).drop_vars("subject"))
