import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesmotion as bm
from bayesmotion.curves.groups import compare_groups
from bayesmotion.curves.summary.comparison import describe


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
    assert describe(result).splitlines()[5].startswith("knee")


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
    reach = [(r["difference_upper"] - r["difference"]).mean() for r in (once, twice)]
    assert reach[1] > 0.75 * reach[0]  # trials as the units would give 0.71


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
        (lambda s, b: s < 3, "subject", "paired", ""),
        (lambda s, b: (s < 2) & ((s == 0) == b), "trial", "unpaired", "these two people"),
        (lambda s, b: (s > 3) == b, "subject", "unpaired", ""),
        (lambda s, b: (s > 0) | b, "subject", "paired", ""),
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


def test_emg_of_random_halves_of_people_hardly_differs(data_dir):
    emg = bm.read(data_dir / "emg-walking" / "envelopes.csv")
    result = compare_groups(bm.as_trials(emg, half=np.arange(len(emg)) % 2), "half", over="channel")
    assert result["differs"].any("phase").mean() < 0.35 and result["total_lower"] == 0


def people(seed, n_people, n_trials=5):
    """Each person has a smooth habit, which is larger than the variation between their trials."""
    rng, subject = np.random.default_rng(seed), np.repeat(np.arange(n_people), n_trials)
    basis = np.cos(np.pi * np.linspace(0, 1, 24)[:, None] * np.arange(4))
    scores = rng.normal(size=(n_people, 4, 2))[subject] + 0.4 * rng.normal(
        size=(len(subject), 4, 2)
    )
    return bm.as_trials(basis @ scores, subject=subject)


def test_two_people_against_two_rarely_differ():
    results = [compare_groups(people(seed, 4), "subject", ([0, 1], [2, 3])) for seed in range(20)]
    assert sum(result["total_lower"] > 0 for result in results) <= 4
    assert all((r["total_lower"] > 0) == r["differs"].any() for r in results)


def test_one_person_against_nine_counts_as_one_person():
    result = compare_groups(people(0, 10, 20), "subject", (range(9), 9))
    reach = float((result["difference_upper"] - result["difference"]).mean())
    assert reach == pytest.approx(1.8 * np.sqrt(2.5 * (1 + 1 / 9)), rel=0.25)


def test_a_small_group_that_varies_more_has_its_own_variance():
    trials = people(1, 25, 1)
    trials.values[:5] *= 4
    result = compare_groups(trials, "subject", (range(5), range(5, 25)))
    welch = np.sqrt(trials[:5].var("trial", ddof=1) / 5 + trials[5:].var("trial", ddof=1) / 20)
    reach = (result["difference_upper"] - result["difference"]).mean()
    assert float(reach / welch.mean()) == pytest.approx(2, rel=0.25)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: compare_groups(s, "brace"), "no coordinate 'brace'"),
        (lambda s: compare_groups(s, "subject"), "two of the values"),
        (lambda s: compare_groups(s[:3]), "condition=b has 1"),
        (lambda s: compare_groups(s, node=1), "these are trials"),
    ],
)
def test_bad_input_is_named(study, call, message):
    with pytest.raises(ValueError, match=message):
        call(study)


def test_plots_and_the_first_line_lead_with_large_differences_and_not_with_precise_ones():
    rng, second = np.random.default_rng(0), np.arange(20) % 2
    names = [*(f"toe_{k}" for k in range(7)), "head_x", "force"]
    sds, shifts = np.r_[[0.01] * 7, 3, 50], np.r_[1 + np.arange(7) / 10, 15, 900]
    values = sds * rng.normal(size=(20, 12, 9)) + shifts * second[:, None, None]
    trials = bm.as_trials(values, channels=names, units=["deg"] * 8 + ["N"], condition=second)
    result = bm.compare_groups(trials)
    titles = [ax.get_title("left").split()[0] for ax in bm.plot_differences(result)]
    assert set(titles[:2]) == {"head_x", "force"} and titles[2] == "toe_6"
    assert "differ most in head_x, by 1" in bm.summary(result).splitlines()[0]
