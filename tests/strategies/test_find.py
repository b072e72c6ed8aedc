import arviz as az
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import adjusted_rand_score

import bayesmotion as bm
from bayesmotion.trials.container import unpad

pytestmark = pytest.mark.filterwarnings("ignore:The chains disagree")  # they are kept short


def find(trials, **options):
    return bm.find_strategies(
        trials, **{"max_depth": 1, "draws": 40, "random_seed": 0, "progressbar": False} | options
    )


def labels(found):
    return found["strategies/label"].values


def agreement(found, truth):
    return adjusted_rand_score(labels(found), np.asarray(truth))


def bumps(groups, rng, size=1.5, lengths=None):
    """Six channels of a shared movement, to which group k adds a bump in channel k."""
    trials = []
    for i, group in enumerate(groups):
        time = np.linspace(0, 1, 50 if lengths is None else lengths[i])[:, None]
        values = np.sin(np.pi * time + np.arange(6)) * (1 + 0.1 * rng.normal(size=6))
        values += 0.1 * rng.normal(size=6) + 0.02 * rng.normal(size=values.shape)
        values[:, group] += size * np.sin(np.pi * time[:, 0]) ** 2
        trials.append(values)
    return trials


@pytest.fixture(scope="module")
def arm():
    return bm.simulate.two_link(0.9, 0.1, n_trials=30, random_seed=0)


@pytest.fixture(scope="module")
def arm_found(arm):
    return find(arm)


def test_lifts_give_squat_and_stoop_with_the_stances_beneath():
    lifts = bm.simulate.lifts(random_seed=21)
    found = find(lifts, max_depth=None)
    assert agreement(found, lifts["strategy"]) == 1
    tree = found["tree"]
    squat = found["strategies/strategy_node"].values[0]
    children = tree["member"].values[(tree["parent_node"] == squat) & tree["supported"]]
    assert sorted(np.unique(lifts["stance"][m]).tolist() for m in children) == [
        ["narrow"],
        ["wide"],
    ]
    for node in np.unique(tree["parent_node"][1:]):
        below = tree["member"].values[tree["parent_node"] == node]
        np.testing.assert_array_equal(below.sum(axis=0), tree["member"][node])


def test_real_squats_split_by_technique(data_dir):
    trials = bm.read(str(data_dir / "uiprmd" / "m01_s02_*"))
    assert agreement(find(trials), ["_inc" in name for name in trials["file"].values]) == 1


def test_the_hardest_two_link_cell():
    trials = bm.simulate.two_link(0.99, 0.3, random_seed=3)
    assert agreement(find(trials), trials["strategy"]) == 1


def test_a_continuum_is_one_strategy_with_its_axis():
    trials = bm.simulate.two_link((0.5, 0.95), 0.02, strategy="up", random_seed=4)
    found = find(trials)
    assert found["strategies"].sizes["strategy"] == 1
    assert not found["tree/supported"][1:].any()
    last_elbow = trials.values[:, -1, 1]
    assert abs(np.corrcoef(found["nodes/0/variation_score"], last_elbow)[0, 1]) > 0.9


def test_three_equal_strategies_are_siblings_numbered_by_size():
    groups = np.repeat([0, 1, 2], [12, 20, 16])
    found = find(bumps(groups, np.random.default_rng(0), size=3))
    np.testing.assert_array_equal(labels(found), np.array([2, 0, 1])[groups])


@pytest.mark.parametrize("n_strategies", [1, 2, 3, 5])
def test_the_number_can_be_given(arm, n_strategies):
    found = find(arm, n_strategies=n_strategies)
    assert set(labels(found)) == set(range(n_strategies))
    np.testing.assert_allclose(found["strategies/probability"].sum("strategy"), 1)


def test_a_wild_trial_is_flagged_and_does_not_take_the_split():
    groups = np.arange(24) % 2
    trials = bumps(groups, np.random.default_rng(1))
    trials[5][:, 4] += 8 * np.random.default_rng(2).normal(size=50)
    found = find(trials)
    np.testing.assert_array_equal(np.flatnonzero(found["strategies/outlier"]), [5])
    assert adjusted_rand_score(np.delete(labels(found), 5), np.delete(groups, 5)) == 1


def test_duration_alone_makes_no_strategy():
    trials = bumps([0] * 40, np.random.default_rng(3), lengths=[30, 150] * 20)
    assert find(trials)["strategies"].sizes["strategy"] == 1


def test_gaps_and_short_trials_keep_their_strategy():
    groups = np.arange(24) % 2
    trials = bumps(groups, np.random.default_rng(4), lengths=[4] + [50] * 23)
    trials[1][:10] = trials[2][20:30, :2] = trials[3][:, 0] = np.nan
    found = find(trials)
    assert agreement(found, groups) == 1
    np.testing.assert_array_equal(np.flatnonzero(found["strategies/filled"]), [1, 2, 3])


def test_constant_and_copied_channels_change_nothing(arm, arm_found):
    padded = [np.column_stack([t, np.full(len(t), 3.0), -t[:, 1]]) for t in unpad(arm)]
    np.testing.assert_allclose(
        find(padded)["strategies/probability"], arm_found["strategies/probability"], atol=1e-6
    )


@pytest.mark.parametrize("first", [0, 25])
def test_a_dead_sensor_is_a_gap_and_no_strategy(first):
    trials = np.array(bumps([0] * 40, np.random.default_rng(7)))
    dead, missing = trials.copy(), trials.copy()
    dead[::2, first:, 2], missing[::2, first:, 2] = 0, np.nan
    found = find(dead)
    assert not labels(found).any()
    np.testing.assert_array_equal(found["tree/support"], find(missing)["tree/support"])
    assert "dead sensor is, in 20 of the trials: channel_2" in bm.summary(found)
    new = bm.classify(found, dead[:1])
    assert "dead sensor" in new.attrs["notes"] and not new["unlike"].any()


def test_near_copies_add_no_support():
    once = bumps([0] * 12, np.random.default_rng(8))
    found = find(once + [t.round(2) for t in once] + [t.astype(np.float32) for t in once])
    np.testing.assert_allclose(found["tree/support"][0], find(once)["tree/support"][0], atol=1e-3)
    np.testing.assert_array_equal(found["strategies/duplicate"], np.arange(36) >= 12)


def test_a_second_choice_comes_before_the_people_in_a_small_branch():
    lifts = bm.simulate.lifts(
        8, 3, strategy="squat", stance="narrow", directions=True, random_seed=1
    )
    leaves = find(lifts, max_depth=2)["strategies/leaf"].values
    assert adjusted_rand_score(leaves, lifts["direction"].values) == 1


def test_real_exercises_are_different_strategies(data_dir):
    trials = bm.datasets.uiprmd(technique="correct", progressbar=False)
    shared = pd.crosstab(labels(find(trials)), trials["exercise"].values)
    assert len(shared) <= 3  # three of the people step with the other leg
    assert shared.max(axis=1).sum() == len(trials)


def people(rng, amounts, **metadata):
    """Trials that vary along two fixed ways by the given amounts."""
    time = np.linspace(0, 1, 50)[:, None]
    ways = np.stack([np.sin(np.pi * time * k + rng.uniform(0, 6, 4)) for k in (1, 2)])
    curves = 8 * np.sin(2 * np.pi * time + np.arange(4)) + np.tensordot(amounts, ways, 1)
    return bm.as_trials(curves + 0.1 * rng.normal(size=curves.shape), **metadata)


def test_squatting_people_and_stooping_people_are_two_strategies():
    lifts = bm.simulate.lifts(20, 10, stance="narrow", random_seed=77)
    lifts = lifts[(lifts["subject"] > "s10") == (lifts["strategy"] == "stoop")]
    assert agreement(find(lifts), lifts["strategy"]) == 1
    alone = find(lifts[lifts["strategy"] == "squat"], draws=200)
    assert alone["counts/probability"][0] > 0.9 and alone["fit/converged"]


def test_people_pass_for_strategies_only_if_they_are_not_named():
    subject, named, unnamed = np.arange(10).repeat(6), [], []
    for rng in map(np.random.default_rng, range(6)):
        trials = people(rng, rng.normal(size=(10, 2))[subject] + 0.15 * rng.normal(size=(60, 2)))
        named.append(find(bm.as_trials(trials, subject=subject)))
        unnamed.append(find(trials))
    single = [found for found in named if not labels(found).any()]
    assert len(single) >= 5 and all(labels(found).any() for found in unnamed)
    below = single[0]["tree/member"].values[single[0]["tree/parent_node"].values == 0]
    np.testing.assert_array_equal(below, subject == np.arange(10)[:, None])


@pytest.mark.parametrize("seed", range(3))
def test_a_movement_that_wanders_is_one_strategy(seed):
    rng = np.random.default_rng(seed)
    amounts = 0.3 * rng.normal(size=(40, 2)).cumsum(axis=0) + 0.2 * rng.normal(size=(40, 2))
    found = find(people(rng, amounts, take=np.arange(40)), order="take")
    assert not labels(found).any()
    assert found["posterior/drift_sd"].median() > 0.3


def test_timing_alone_makes_strategies():
    rng, late = np.random.default_rng(0), np.arange(30) % 2
    time = np.linspace(0, 1, 60) ** (np.where(late, 1.5, 0.7) * rng.lognormal(0, 0.03, 30))[:, None]
    curves = np.sin(np.pi * time[:, :, None] + np.arange(3)) * rng.normal(1, 0.05, (30, 1, 3))
    assert agreement(find(curves + 0.02 * rng.normal(size=curves.shape)), late) == 1


def test_cyclic_movements_at_any_phase_are_told_apart_by_their_pace():
    rng, fast = np.random.default_rng(0), np.arange(40) % 2
    cycles = np.where(fast, 11, 5) * rng.lognormal(0, 0.05, 40)
    angle = 2 * np.pi * (np.outer(cycles, np.linspace(0, 1, 150)) + rng.random((40, 1)))
    curves = np.sin(angle[:, :, None] + np.arange(3)) + 0.05 * rng.normal(size=(40, 150, 3))
    assert agreement(find(curves, n_strategies=2), fast) == 1
    assert pd.crosstab(labels(find(curves)), fast).max(axis=1).sum() == 40


def test_a_rare_strategy_is_found_and_its_share_covered():
    groups = (np.arange(100) < 5).astype(int)
    found = find(bumps(groups, np.random.default_rng(9)))
    assert agreement(found, groups) == 1
    low, high = found["posterior/share"].sel(strategy=1).quantile([0.05, 0.95])
    assert low < 0.05 < high


def test_a_wrapping_angle_changes_nothing():
    trials = [40 * t for t in bumps([0] * 30, np.random.default_rng(5))]
    wrapped = find(bm.as_trials([(t + 360) % 360 - 180 for t in trials], units="deg"))
    np.testing.assert_allclose(wrapped["tree/support"], find(trials)["tree/support"], atol=0.02)


@settings(max_examples=4)
@given(st.integers(0, 1000))
def test_units_and_orders_change_nothing(arm, arm_found, seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(arm))
    found = find(arm.values[order][:, :, ::-1] * 10 ** rng.uniform(-4, -2, 2))
    assert agreement(found, labels(arm_found)[order]) == 1
    assert found["tree/gap"][0].item() == pytest.approx(arm_found["tree/gap"][0].item(), rel=0.02)


def test_a_choice_in_one_channel_is_found_beneath_the_people():
    lifts = bm.simulate.lifts(strategy="squat", stance="narrow", random_seed=1)
    which, phase = np.arange(60) % 2, lifts["time"].values / lifts["n_frames"].values[:, None]
    lifts.values[:, :, 5] += 30 * which[:, None] * np.sin(np.pi * phase) ** 2
    assert agreement(find(lifts.rename(subject="participant"), n_strategies=2), which) == 1


def test_overlapping_strategies_get_nearly_their_true_probabilities():
    rng, groups = np.random.default_rng(6), np.arange(150) % 2
    amount = 3 * (groups - 0.5) + rng.normal(size=150)
    trials = np.array(bumps([0] * 150, rng))
    trials += 0.3 * amount[:, None, None] * np.sin(np.linspace(0, np.pi, 50))[:, None] ** 2
    first = find(trials, n_strategies=2)["strategies/probability"].values[:, 0]
    assert min(np.abs(p - expit(3 * amount)).mean() for p in (first, 1 - first)) < 0.1


def test_a_saved_result_opens_in_arviz(arm_found, tmp_path):
    bm.save(arm_found, tmp_path / "found.nc")
    assert az.summary(az.from_netcdf(tmp_path / "found.nc"))["mean"].notna().all()


@pytest.mark.parametrize("n_trials", [2, 3, 5])
def test_a_few_trials_are_one_strategy_unless_told(arm, n_trials):
    assert not labels(find(arm[:n_trials])).any()
    found = find(arm[:n_trials], n_strategies=2)
    assert set(labels(found)) == {0, 1}
    assert np.isfinite(found["posterior/mean_curve"]).all()


def test_identical_trials(arm):
    copies = [arm.values[0]] * 12
    assert not labels(find(copies)).any()
    with pytest.raises(ValueError, match="differ too little"):
        find(copies, n_strategies=2)


def test_bad_input_is_named(arm):
    with pytest.raises(ValueError, match="at least 2 trials"):
        find(arm[:1])
    with pytest.raises(ValueError, match="at least 40 trials"):
        find(arm, n_strategies=40)
    with pytest.raises(ValueError, match="max_depth"):
        find(arm, max_depth=0)
    with pytest.raises(ValueError, match="trial 1 has under 2"):
        find([arm.values[0], arm.values[1, :1], arm.values[2]])
