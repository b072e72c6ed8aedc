import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

import bayesmotion as bm


def find(trials, **options):
    defaults = {"method": "published", "max_depth": 1, "n_latent": None, "progressbar": False}
    return bm.find_strategies(trials, **defaults | options)


def labels(result):
    return result["strategies/label"].values


@pytest.fixture(scope="module")
def arm():
    return bm.simulate.two_link(0.75, 0.05, 30, random_seed=1)


@pytest.fixture(scope="module")
def found(arm):
    return find(arm, n_latent=3, max_depth=2, random_seed=0)


def test_finds_elbow_up_and_down_with_and_without_the_gpdm(arm, found):
    without = find(arm)
    assert adjusted_rand_score(labels(found), arm["strategy"]) == 1
    assert adjusted_rand_score(labels(without), arm["strategy"]) == 1
    assert "latent" in found["nodes/1"] and "latent" not in without["nodes/0"]


def test_children_divide_their_parent(found):
    member, parent = found["tree/member"].values, found["tree/parent_node"].values
    assert found["tree/depth"].max() == 2
    for node in np.unique(parent[1:]):
        np.testing.assert_array_equal(member[parent == node].sum(axis=0), member[node])


def test_fitted_trials_descend_to_their_own_leaves(arm):
    # Nothing reallocates after a merge, so only without merging is each in its likeliest child.
    result = find(arm, max_depth=None, method=bm.PublishedMethod(merge_factor=1))
    leaf = result["strategies/leaf"].values
    assert not np.isin(leaf, result["tree/parent_node"]).any()
    np.testing.assert_array_equal(bm.classify(result, arm, leaves=True)["leaf"], leaf)


def test_mean_curves_are_in_the_users_units(arm, found):
    own = arm.values[labels(found) == 1].mean(axis=0).reshape(15, 4, 2).mean(axis=1)
    np.testing.assert_allclose(found["posterior/mean_curve"][0, 0, 1], own, atol=2)


def test_claims_no_uncertainty(found):
    assert found["tree/support"].isnull().all()
    assert found["posterior/share"].shape == (1, 1, 2)
    assert "gives no probabilities" in bm.summary(found) and "nan" not in bm.summary(found)
    ax = bm.plot_tree(found)
    assert all(text.get_text().startswith(("node", "strategy", "+")) for text in ax.texts)
    assert ax.get_legend() is None
    plt.close("all")


def test_a_saved_result_serves_later_calls(arm, found, tmp_path):
    bm.save(found, tmp_path / "found.nc")
    loaded = bm.load(tmp_path / "found.nc")
    xr.testing.assert_identical(loaded, found)
    assert len(bm.plot_latent(loaded, node=1).collections[0].get_segments()) == 15
    plt.close("all")
    assert len(az.summary(loaded, var_names="share", kind="stats")) == 2
    assert bm.compare_strategies(loaded, 0, 1)["included"].idxmax() == "elbow"

    new = bm.simulate.two_link(0.75, 0.05, 20, random_seed=2)
    assigned = bm.classify(loaded, new)
    names = arm["strategy"].values[found["strategies/typical_trial"].values]
    np.testing.assert_array_equal(names[assigned["label"].values], new["strategy"])
    assert not assigned["unlike"].any()
    assert bm.classify(loaded, new.copy(data=new.values[:, ::-1]))["unlike"].all()


@pytest.mark.parametrize("count", [1, 2, 5])
def test_the_number_can_be_given(arm, count):
    result = find(arm, n_strategies=count)
    sizes = np.bincount(labels(result))
    assert len(sizes) == count and (np.diff(sizes) <= 0).all() and sizes.min() > 0
    assert bm.classify(result, arm)["probability"].shape == (30, count)


def test_constants_can_be_changed(arm):
    result = find(arm, n_strategies=2, method=bm.PublishedMethod(8, covariance_floor=0.1))
    precisions = result["nodes/0/child_state_precision"].values
    assert precisions.shape == (2, 8, 2, 2)
    assert np.linalg.eigvalsh(precisions).max() == pytest.approx(10)


@settings(max_examples=4)
@given(st.integers(0, 100), st.sampled_from([None, 2]))
def test_units_and_order_do_not_matter(arm, seed, n_latent):
    order = np.random.default_rng(seed).permutation(30)
    changed = arm.values[order, :, ::-1] * [np.pi / 180, 1000] + 0.3
    expected = labels(find(arm, n_strategies=3, n_latent=n_latent))[order]
    found = find(changed, n_strategies=3, n_latent=n_latent)
    assert adjusted_rand_score(labels(found), expected) == 1


def test_duration_gaps_wraps_and_idle_channels_change_nothing(arm):
    values = np.dstack([arm.values, arm.values[:, :, :1], np.ones((30, 60, 1))])
    values[:, :, 1] = (values[:, :, 1] + 360) % 360 - 180
    values[3, 20:30, 1] = np.nan
    result = find([trial[:: (1, 2, 6)[i % 3]] for i, trial in enumerate(values)], n_strategies=2)
    assert adjusted_rand_score(labels(result), arm["strategy"]) == 1
    assert all(word in bm.summary(result) for word in ("Gaps", "Unwrapped", "constant", "copies"))


@pytest.mark.parametrize("n_latent", [None, 3])
def test_identical_and_few_trials(arm, n_latent):
    same = [arm.values[0]] * 8
    assert not labels(find(same, n_latent=n_latent)).any()
    with pytest.raises(ValueError, match="differ too little"):
        find(same, n_strategies=2, n_latent=n_latent)
    assert labels(find(arm[:3], n_strategies=3, n_latent=n_latent)).tolist() == [0, 1, 2]


def test_the_gpdm_keeps_squats_apart_from_stoops_among_people_who_differ():
    trials = bm.simulate.lifts(random_seed=0)
    assert adjusted_rand_score(labels(find(trials, n_latent=3)), trials["strategy"]) > 0.8


def with_a_small_difference(rng):
    """A large channel that varies at random, and a small one that rises or falls."""
    truth, ramp = np.arange(30) < 10, np.linspace(0, 1, 30)
    large = 100 * ramp + rng.normal(0, 5, (30, 1))
    small = ramp * np.where(truth, -1, 1)[:, None] + rng.normal(0, 0.05, (30, 1))
    return np.dstack([large, small]), truth


def test_a_difference_in_a_small_channel_is_found():
    trials, truth = with_a_small_difference(np.random.default_rng(0))
    assert adjusted_rand_score(labels(find(trials)), truth) == 1


def test_constant_offsets_decide_only_under_the_thesis_own_scaling():
    rng = np.random.default_rng(0)
    trials, truth = with_a_small_difference(rng)
    person = np.arange(30) % 4 == 0
    offsets = person[:, None, None] + rng.normal(0, 0.05, (30, 30, 3))
    trials = np.dstack([trials, offsets])
    result = find(trials)
    assert adjusted_rand_score(labels(result), truth) == 1
    np.testing.assert_array_equal(bm.classify(result, trials)["label"], labels(result))
    literal = find(trials, method=bm.PublishedMethod(discount_offsets=False))
    assert adjusted_rand_score(labels(literal), person) == 1


@pytest.mark.parametrize("n_latent", [None, 3])
def test_postures_that_are_only_held_are_divided(n_latent):
    truth = np.arange(20) < 8
    postures = truth[:, None, None] + np.random.default_rng(0).normal(0, 0.05, (20, 1, 2))
    result = find(postures.repeat(30, axis=1), n_latent=n_latent)
    assert adjusted_rand_score(labels(result), truth) == 1


def test_too_many_channels_are_refused():
    with pytest.raises(ValueError, match="the published method"):
        find(np.random.default_rng(0).normal(size=(6, 20, 501)))
