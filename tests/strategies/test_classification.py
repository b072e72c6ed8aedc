import lzma
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy.spatial.transform import Rotation

import bayesmotion as bm
from bayesmotion.strategies import classify, trial_table
from bayesmotion.trials.container import unpad


def arm(n_trials, seed):
    return bm.simulate.two_link(0.7, 0.1, n_trials=n_trials, random_seed=seed)


def named(found, result):
    typical = found["strategies/typical_trial"].values
    return found["strategies/given_strategy"].values[typical][result["label"].values]


@pytest.fixture(scope="module")
def found():
    return bm.find_strategies(arm(40, 0), max_depth=1, random_seed=0, progressbar=False)


@pytest.fixture(scope="module")
def new():
    return arm(20, 9)


def test_a_saved_result_classifies_like_a_fresh_one(found, new, tmp_path):
    bm.save(found, tmp_path / "found.nc")
    result = classify(bm.load(tmp_path / "found.nc"), new, leaves=True)
    xr.testing.assert_identical(result, classify(found, new, leaves=True))
    np.testing.assert_array_equal(named(found, result), new["strategy"])
    np.testing.assert_array_equal(result["leaf"], result["label"] + 1)
    assert result["unlike"].sum() <= 1


def test_a_trial_does_not_depend_on_its_company_or_on_channel_names(found, new):
    expected = classify(found, new)["distance"].values
    np.testing.assert_allclose(classify(found, unpad(new)[3])["distance"], expected[3])
    np.testing.assert_allclose(classify(found, new[:, :, ::-1])["distance"], expected)


def test_a_strange_trial_is_flagged_with_its_channel_and_a_gap_is_not(found, new):
    changed = new[:2].copy()
    changed[0, :, 0] += 10 * new[:, :, 0].std().item() * np.sin(np.linspace(0, np.pi, 60))
    changed[1, 20:30] = np.nan
    result = classify(found, changed)
    assert result["unlike"].values.tolist() == [True, False]
    assert result["farthest_channel"][0] == new["channel"][0]
    assert named(found, result)[1] == new["strategy"].values[1] and result["filled"][1] > 0


def test_the_wrong_channels_are_named(found, new):
    with pytest.raises(ValueError, match="lack the channels"):
        classify(found, new[:, :, :1])
    with pytest.raises(ValueError, match="4 unnamed channels"):
        classify(found, np.tile(new.values, 2))


def test_markers_all_over_the_room_keep_their_strategies():
    lifts = bm.simulate.lifts(6, 6, stance="narrow", output="markers", random_seed=0)
    rng = np.random.default_rng(0)
    turns = Rotation.from_euler("z", rng.uniform(-3, 3, (36, 1))).as_matrix()
    points = lifts.values.reshape(*lifts.shape[:2], -1, 3) @ turns[:, None].mT
    moved = lifts.copy(
        data=(points + rng.normal(size=(36, 1, 1, 3)) * [3, 3, 0]).reshape(lifts.shape)
    )
    found = bm.find_strategies(moved[:30], max_depth=1, progressbar=False)
    np.testing.assert_array_equal(named(found, found["strategies"]), lifts["strategy"][:30])
    np.testing.assert_array_equal(named(found, classify(found, moved[30:])), lifts["strategy"][30:])
    assert "place in the room" in bm.summary(found)


def test_emg_bursts_are_told_apart_by_their_muscle():
    rng, late = np.random.default_rng(0), np.arange(40) % 2
    centres = np.linspace(0.2, 0.8, 6) + 0.3 * np.outer(late, np.arange(6) == 1)
    bursts = np.exp(-(((np.linspace(0, 1, 100)[:, None] - centres[:, None]) / 0.1) ** 2))
    emg = (bursts + 0.05) * rng.lognormal(0, 0.2, (40, 1, 6)) * rng.gamma(8, 1 / 8, bursts.shape)
    found = bm.find_strategies(emg[:30], max_depth=1, progressbar=False)
    np.testing.assert_array_equal(found["strategies/label"], late[:30])
    np.testing.assert_array_equal(classify(found, emg[30:])["label"], late[30:])


def test_tables_have_a_row_per_trial(found, new):
    for result, trials in ((found, arm(40, 0)), (classify(found, new), new)):
        table = trial_table(result)
        assert table["given_strategy"].tolist() == trials["strategy"].values.tolist()
        each = table[["probability_0", "probability_1"]].to_numpy()
        np.testing.assert_array_equal(each.argmax(axis=1), table["label"])
        np.testing.assert_array_equal(each.max(axis=1), table["probability"])


def test_a_result_of_format_1_classifies_from_its_stored_trials_and_labels(tmp_path):
    packed = Path(__file__).parents[1] / "io/saved/format-1/strategies.nc.xz"
    (path := tmp_path / "found.nc").write_bytes(lzma.decompress(packed.read_bytes()))
    old = bm.load(path)
    trials = old["observed_data/trials"]
    result = classify(old, trials + 0.01 * trials.std(("trial", "time")), leaves=True)
    np.testing.assert_array_equal(result["label"], old["strategies/label"])
    np.testing.assert_array_equal(result["leaf"], old["strategies/leaf"])
    assert not result["unlike"].any()
    assert bm.plot_tree(old).lines and "Probability of distinct" in bm.summary(old)


def test_another_technique_is_unlike_and_other_people_are_not():
    found = bm.find_strategies(
        bm.simulate.lifts(strategy="squat", random_seed=3), max_depth=1, draws=20, progressbar=False
    )
    new = bm.simulate.lifts(random_seed=4)
    result, squat = classify(found, new), new["strategy"].values == "squat"
    assert result["unlike"][~squat].all() and result["unlike"][squat].mean() < 0.1
    np.testing.assert_array_equal(result["unlike"], result["distance"] > result.distance_limit)
