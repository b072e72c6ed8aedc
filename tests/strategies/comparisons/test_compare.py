import numpy as np
import pytest
import xarray as xr

import bayesmotion as bm
from bayesmotion.curves.found import probability_distinct
from bayesmotion.curves.groups import compare_groups
from bayesmotion.curves.summary.comparison import describe
from bayesmotion.strategies.comparisons import (
    compare_extremes,
    compare_nodes,
    compare_strategies,
)
from bayesmotion.strategies.comparisons.nodes import Tree


def test_squats_and_stoops_differ_at_the_knee_and_a_file_serves_as_well(lifts, found, loaded):
    result = compare_strategies(found, 0, 1, by="joint")
    xr.testing.assert_identical(result, compare_strategies(loaded, 0, 1, by="joint"))
    assert result["included"].dims == ("joint",) and "knee" in result["included"].idxmax().item()
    assert result["probability_distinct"] > 0.95
    start = lifts.sel(channel="left_knee_flexion")[:, 0].groupby("strategy").mean().values
    difference = result["difference"].sel(channel="left_knee_flexion")[0]
    assert float(difference) == pytest.approx(start[1] - start[0], abs=2)
    swapped = compare_strategies(found, 1, 0, by="channel")
    np.testing.assert_allclose(swapped["difference"], -result["difference"], atol=1e-9)
    assert swapped["included"].dims == ("channel",)


def test_stances_differ_below_the_top_level(found):
    tree = Tree.of(found)
    squats = tree.strategies(None)[0]
    result = compare_strategies(found, by="channel", node=squats)
    assert "flexion" not in result["included"].idxmax().item()
    xr.testing.assert_identical(result, compare_nodes(found, *tree.strategies(squats), "channel"))
    known = compare_groups(found, "stance", node=squats, over="channel")
    assert known["included"].idxmax() == result["included"].idxmax()


def test_one_strategy_cut_in_two_shows_no_effect(cut):
    result = compare_strategies(cut)
    assert (result["included_lower"] == 0).all() and not result["differs"].any()
    assert ((result["difference_lower"] <= 0) & (result["difference_upper"] >= 0)).all()
    assert "parts of one strategy" in describe(result)
    as_if_known = cut["observed_data/trials"].assign_coords(label=cut["strategies/label"])
    assert compare_groups(as_if_known, "label")["differs"].any()


def test_the_outer_thirds_of_a_continuum_are_not_distinct(cut):
    trials = cut["observed_data/trials"]
    found = bm.find_strategies(trials, n_strategies=3, max_depth=1, progressbar=False)
    for pair in ((0, 1), (0, 2), (1, 2)):
        assert not compare_strategies(found, *pair)["differs"].any()


def test_a_cut_between_people_is_judged_on_people():
    squats = bm.simulate.lifts(strategy="squat", stance="narrow", random_seed=3)
    options = {"n_strategies": 2, "max_depth": 1, "random_seed": 0, "progressbar": False}
    assert not compare_strategies(bm.find_strategies(squats, **options))["differs"].any()


def test_a_surplus_strategy_neither_borrows_nor_spoils_the_real_splits_support():
    tree = xr.Dataset(
        {"parent_node": ("node", [-1, 0, 0, 2, 2]), "support": ("node", [1, 0, 0.2, 0, 0])}
    )
    top = xr.Dataset({"strategy_node": ("strategy", [1, 3, 4])})
    found = xr.DataTree.from_dict({"tree": tree, "strategies": top})
    distinct = [probability_distinct(found, nodes) for nodes in ([1, 3], [1, 4], [3, 4], [1, 3, 4])]
    assert distinct == [1, 1, 0.2, 0.2]


def test_the_least_sure_split_between_two_nodes_decides(found):
    tree, doubtful = Tree.of(found), found.copy(deep=True)
    squats, stoops = tree.strategies(None)
    narrow, other = tree.strategies(squats)[:2]
    doubtful["tree/support"].values[[0, squats]] = 0.999, 0.6
    assert compare_nodes(doubtful, squats, stoops)["differs"].any()
    for pair in (narrow, other), (narrow, stoops):
        result = compare_nodes(doubtful, *pair)
        assert result["probability_distinct"] == 0.6 and result["probability"] <= 0.6
        assert not result["differs"].any() and result["total_lower"] == 0


def test_found_strategies_are_a_term_that_keeps_its_protection(found, cut):
    fit = bm.regress(found, "strategy + (1 | subject)", n_phases=12, draws=2)
    assert fit["effects/differs"].sel(term="strategy[1]", channel="left_knee_flexion")[0]
    halves = bm.regress(cut, "strategy", draws=2)
    assert not halves["effects/differs"].any() and "parts of one" in bm.summary(halves)
    assert not bm.contrast(halves, strategy=(0, 1))["differs"].any()


def test_the_published_method_can_be_compared():
    arm = bm.simulate.two_link(0.5, 0.05, n_trials=20, random_seed=0)
    found = bm.find_strategies(
        arm, method="published", n_strategies=2, max_depth=1, progressbar=False
    )
    result = compare_strategies(found, by="channel")
    assert result["differs"].sel(channel="elbow")[-1]
    halves = bm.find_strategies(
        arm[arm["strategy"] == "up"],
        method="published",
        n_strategies=2,
        max_depth=1,
        progressbar=False,
    )
    assert not compare_strategies(halves)["differs"].any()
    assert bm.exemplars(found)["generated"].sizes["trial"] == 2


def test_the_ends_of_the_axis_that_parts_the_strategies_differ_as_they_do(found):
    positions, latent = Tree.of(found).latent(0)
    labels = found["strategies/label"].values[positions]
    dim = np.abs(np.corrcoef(labels, latent.mean(axis=1).T)[0, 1:]).argmax()
    result = compare_extremes(found, dim)
    assert "knee" in result["included"].idxmax().item()
    assert result["n_trials"].values.tolist() == [15, 15]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: compare_strategies(f, 0, 2), "numbered 0 to 1"),
        (lambda f: compare_strategies(f, 0, 0), "share trials"),
        (lambda f: compare_strategies(f, by="limb"), "by must be"),
        (lambda f: compare_strategies(f, node=99), "no 99"),
        (lambda f: compare_groups(f, "stance", node=99), "no 99"),
        (lambda f: compare_strategies(f, ci_prob=90), "between 0 and 1"),
        (lambda f: compare_strategies(f["observed_data/trials"]), "expected a result"),
        (lambda f: compare_extremes(f, 7), "numbered 0 to"),
    ],
)
def test_bad_input_is_named(found, call, message):
    with pytest.raises(ValueError, match=message):
        call(found)
