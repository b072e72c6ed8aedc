import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesmotion as bm
from bayesmotion.strategies.comparisons import (
    compare_extremes,
    compare_groups,
    compare_nodes,
    compare_strategies,
)
from bayesmotion.strategies.comparisons.nodes import Tree
from bayesmotion.strategies.summary.comparison import describe


def test_a_planted_difference_is_found_in_its_joint_phase_and_size(study):
    result = compare_groups(study)
    assert result.attrs["design"] == "paired"
    assert result["included"].idxmax() == result["excluded"].idxmin() == "knee"
    knee = result.sel(joint="knee")
    assert knee["included_lower"] > 0 and knee["probability_largest"] > 0.5
    assert knee["peak_channel"] == "knee_x" and abs(knee["peak_phase"] - 0.3) < 0.04
    assert knee["peak_lower"] < 6 < knee["peak_upper"] < knee["peak_lower"] + 2.5
    differs = result["differs"].sel(channel="knee_x")
    assert differs.sel(phase=slice(0.2, 0.4)).all() and not differs.sel(phase=slice(0.6, 1)).any()
    assert describe(result).splitlines()[4].startswith("knee")


def test_a_group_may_be_several_values_and_its_subjects_are_named(study):
    side = np.where(study["subject"] < 3, "a", "b")
    side[0] = "b"
    labelled = study.assign_coords(side=("trial", side))
    listed = compare_groups(labelled[1:], "subject", ([0, 1, 2], range(3, 8)))
    np.testing.assert_allclose(listed["peak"], compare_groups(labelled[1:], "side")["peak"])
    result = compare_groups(labelled[::-1], "side")
    assert result["subject_trials"].sel(subject=0).values.tolist() == [5, 1]
    assert "Subjects in side=a: 0 (5 of 6 trials), 1, 2\n" in describe(result)
    with pytest.raises(ValueError, match="both have subject=1"):
        compare_groups(study, "subject", ([0, 1], 1))


def test_pairing_removes_peoples_offsets(study):
    def width(trials):
        result = compare_groups(trials)
        return float((result["difference_upper"] - result["difference_lower"]).mean())

    assert width(study) < width(study.drop_vars("subject")) / 4
    assert width(study.rename(subject="participant")) == width(study)


def test_repeating_peoples_trials_adds_no_certainty(study):
    once, twice = compare_groups(study), compare_groups(bm.as_trials([study, study]))
    np.testing.assert_allclose(twice["difference_lower"], once["difference_lower"], atol=1e-8)


@settings(max_examples=5)
@given(st.permutations(range(48)), st.permutations(range(6)), st.sampled_from([1e-3, 0.0175, 3.0]))
def test_order_and_units_change_nothing(study, trials, channels, factor):
    expected = compare_groups(study, over="channel")
    changed = (study[list(trials), :, list(channels)] * factor).assign_coords(
        unit=("channel", [""] * 6)
    )
    result = compare_groups(changed, over="channel").sel(channel=expected["channel"])
    for name in ("included", "excluded", "included_upper"):
        np.testing.assert_allclose(result[name], expected[name], rtol=1e-5, atol=1e-9)
    np.testing.assert_allclose(result["band_lower"] / factor, expected["band_lower"], atol=1e-6)


def test_constant_and_copied_channels_change_nothing(study):
    extra = np.concatenate([study.values, 0 * study.values[..., :1], -study.values[..., 2:3]], 2)
    names = [*study["channel"].values, "still_x", "mirror_x"]
    metadata = {name: study[name].values for name in ("subject", "condition")}
    result = compare_groups(bm.as_trials(extra, channels=names, **metadata))
    expected = compare_groups(study)
    for name in ("included", "excluded"):
        np.testing.assert_allclose(result[name][:3], expected[name], rtol=1e-6)
    assert result["included"].sel(joint="still") == 0
    assert not result["differs"].sel(channel="still_x").any()
    mirror, knee = result.sel(channel="mirror_x"), result.sel(channel="knee_x")
    np.testing.assert_allclose(mirror["band_lower"], -knee["band_upper"])


def test_wrapped_angles_gaps_and_a_shared_first_frame(study):
    expected = compare_groups(study)
    wrapped = compare_groups(study.copy(data=(study.values + 350) % 360 - 180))
    np.testing.assert_allclose(wrapped["difference"], expected["difference"], atol=1e-6)
    holes = study.copy()
    holes[3, 10:16, 1] = holes[5, :4] = np.nan
    holes[:, 0] = 0.0
    result = compare_groups(holes)
    assert np.isfinite(result["excluded_upper"]).all() and result["included"].idxmax() == "knee"
    assert "Gaps in 2" in result.attrs["notes"]


def test_a_channel_that_one_group_lacks_has_no_difference(study):
    holes = study.copy()
    holes[1::2, :, 0] = holes[:, :, 5] = np.nan
    result = compare_groups(holes)
    assert result["difference"].isnull().all("phase").values.tolist() == [1, 0, 0, 0, 0, 1]
    assert "whole group has a gap: hip_x, ankle_y" in describe(result)


@pytest.mark.parametrize(
    ("kept", "unit", "design", "note"),
    [
        (lambda s, b: s < 3, "trial", "paired", "these people alone"),
        (lambda s, b: (s > 3) == b, "subject", "unpaired", ""),
        (lambda s, b: (s > 0) | b, "subject", "paired", "left out of the pairs: 1"),
        (lambda s, b: (s == 0) == b, "subject", "unpaired", "by one subject"),
    ],
)
def test_the_design_follows_who_is_in_which_group(study, kept, unit, design, note):
    result = compare_groups(study[kept(study["subject"].values, study["condition"].values == "b")])
    assert (result.attrs["independent_unit"], result.attrs["design"]) == (unit, design)
    assert note in result.attrs["notes"]
    assert (result["difference_lower"] < result["difference_upper"]).all()


def test_two_trials_a_group_and_one_channel(study):
    result = compare_groups(study[:4, :, 2:3])
    assert result["excluded"] == 0 and 0 < result["included"] < np.inf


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


def test_a_cut_between_people_is_judged_on_people():
    squats = bm.simulate.lifts(strategy="squat", stance="narrow", random_seed=3)
    found = bm.find_strategies(squats, n_strategies=2, max_depth=1, progressbar=False)
    assert not compare_strategies(found)["differs"].any()


def test_the_outer_thirds_of_a_continuum_are_not_distinct(cut):
    trials = cut["observed_data/trials"]
    found = bm.find_strategies(trials, n_strategies=3, max_depth=1, progressbar=False)
    for pair in ((0, 1), (0, 2), (1, 2)):
        assert not compare_strategies(found, *pair)["differs"].any()


def test_a_surplus_strategy_does_not_borrow_the_real_splits_support():
    arm = bm.simulate.two_link(0.75, 0.1, n_trials=90, random_seed=0)
    found = bm.find_strategies(arm, n_strategies=3, max_depth=1, progressbar=False)
    up = [(arm["strategy"] == "up")[found["strategies/label"] == k].mean() > 0.5 for k in range(3)]
    for a, b in ((0, 1), (0, 2), (1, 2)):
        assert compare_strategies(found, a, b)["differs"].any() == (up[a] != up[b])


def test_the_published_method_can_be_compared():
    arm = bm.simulate.two_link(0.5, 0.05, n_trials=20, random_seed=0)
    found = bm.find_strategies(
        arm, method="published", n_strategies=2, max_depth=1, progressbar=False
    )
    result = compare_strategies(found, by="channel")
    assert result["differs"].sel(channel="elbow")[-1]
    assert bm.strategies.analysis.exemplars(found)["generated"].sizes["trial"] == 2


def test_the_ends_of_the_axis_that_parts_the_strategies_differ_as_they_do(found):
    positions, latent = Tree.of(found).latent(0)
    labels = found["strategies/label"].values[positions]
    dim = np.abs(np.corrcoef(labels, latent.mean(axis=1).T)[0, 1:]).argmax()
    result = compare_extremes(found, dim)
    assert "knee" in result["included"].idxmax().item()
    assert result["n_trials"].values.tolist() == [15, 15]


def test_emg_of_random_halves_of_people_hardly_differs(data_dir):
    emg = bm.read(data_dir / "emg-walking" / "envelopes.csv")
    result = compare_groups(bm.as_trials(emg, half=np.arange(len(emg)) % 2), "half", over="channel")
    assert result["differs"].any("phase").mean() < 0.35 and result["total_lower"] == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, s: compare_strategies(f, 0, 2), "numbered 0 to 1"),
        (lambda f, s: compare_strategies(f, 0, 0), "share trials"),
        (lambda f, s: compare_strategies(f, by="limb"), "by must be"),
        (lambda f, s: compare_strategies(f, node=99), "no 99"),
        (lambda f, s: compare_strategies(f, ci_prob=90), "between 0 and 1"),
        (lambda f, s: compare_strategies(s), "expected a result"),
        (lambda f, s: compare_extremes(f, 7), "numbered 0 to"),
        (lambda f, s: compare_groups(s, "brace"), "no coordinate 'brace'"),
        (lambda f, s: compare_groups(s, "subject"), "two of the values"),
        (lambda f, s: compare_groups(s[:3]), "condition=b has 1"),
    ],
)
def test_bad_input_is_named(found, study, call, message):
    with pytest.raises(ValueError, match=message):
        call(found, study)
