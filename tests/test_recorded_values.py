"""Recorded values are data: results keep them as given, and summaries name what is suspect."""

import numpy as np
import pytest
import xarray as xr

import bayesmotion as bm
from bayesmotion.io.replacing import check_replaceable
from bayesmotion.trials.subjects import subject_name

QUIET = {"random_seed": 0, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore::bayesmotion.FitWarning")


def faulty_muscles():
    """Eight envelopes of four people, with a spike in trial 1 and a silent muscle in trial 6."""
    rng, phase = np.random.default_rng(0), np.linspace(0, 1, 30)[:, None]
    values = 0.2 + np.sin(np.pi * phase ** np.array([0.7, 1, 2])) * rng.uniform(0.8, 1.2, (8, 1, 3))
    values += rng.normal(0, 0.02, values.shape)
    values[1, 20, 2] += 9
    values[6, 8:22, 0] = 0
    labels = {"id": np.arange(8) // 2, "body side": np.arange(8) % 2}
    return bm.as_trials(values, rate=30, channels=["VL", "RF", "TA"], **labels)


def fit_of(model):
    return lambda trials, **options: model.fit(trials, **options, **QUIET)


ABOUT_PEOPLE = {
    "HMM": fit_of(bm.HMM(3)),
    "GPDM": fit_of(bm.GPDM(1)),
    "find_strategies": lambda trials, **k: bm.find_strategies(trials, max_depth=1, **k, **QUIET),
    "published": lambda trials, **k: bm.find_strategies(trials, method="published", **k, **QUIET),
    "PPCA": fit_of(bm.PPCA(1)),
    "NMF": fit_of(bm.NMF(1)),
    "select_model": lambda trials, **k: bm.select_model(trials, "nmf", [1], **k, **QUIET)["best"],
    "regress": lambda trials, **k: bm.regress(trials, "`body side`", **k, **QUIET),
    "kinematic_synergies": lambda trials, **k: bm.kinematic_synergies(trials, **k, **QUIET),
}
OTHERS = {
    "ICA": fit_of(bm.ICA(1)),
    "SIM": fit_of(bm.SIM(1)),
    "AMM": fit_of(bm.AMM(1)),
    "SpaceByTime": fit_of(bm.SpaceByTime(1, 1)),
    "TimeVaryingSynergies": fit_of(bm.TimeVaryingSynergies(1)),
    "BayesianBinning": fit_of(bm.BayesianBinning()),
    "segment": lambda trials: bm.segment(trials, **QUIET),
    "activities": lambda trials: bm.segment(trials, "activity", **QUIET),
    "cycles": lambda trials: bm.segment(trials, "cycle", **QUIET),
    "select_model": lambda trials: bm.select_model(trials, ["ppca"], [1, 2], **QUIET),
    "extract_primitives": lambda trials: bm.extract_primitives(trials, "ppca", 1, **QUIET),
}


def observed(result):
    group = next(node for node in result.subtree if node.name == "observed_data").to_dataset()
    return group["y" if "y" in group else "trials"]


@pytest.mark.parametrize("name", ABOUT_PEOPLE | OTHERS)
def test_a_result_keeps_the_values_and_names_the_suspects(name, tmp_path):
    trials = faulty_muscles()
    result = (ABOUT_PEOPLE | OTHERS)[name](trials)
    xr.testing.assert_identical(trials, faulty_muscles())
    xr.testing.assert_equal(observed(result), trials)
    bm.save(result, tmp_path / "result.nc")
    check_replaceable(tmp_path / "result.nc", "result")  # nothing in it counts as an addition
    text = bm.summary(result)
    assert "TA in trial 1 at frame 20" in text and "VL in trial 6 at frames 8 to 21" in text
    assert ("not of people" in "".join(text.splitlines()[:3])) == (
        name not in ("segment", "activities", "cycles", "BayesianBinning")
    )


@pytest.mark.parametrize("name", ABOUT_PEOPLE)
def test_any_coordinate_can_name_the_people(name):
    result = ABOUT_PEOPLE[name](faulty_muscles(), subject="id")
    assert subject_name(observed(result)) == "id" and "not of people" not in bm.summary(result)
    with pytest.raises(ValueError, match="'subject' is missing for trial 7"):
        ABOUT_PEOPLE[name](bm.as_trials(faulty_muscles(), subject=[*"aabbccd", None]))


@pytest.mark.parametrize("name", ["HMM", "GPDM"])
def test_trials_at_different_rates_are_kept_at_their_own(name):
    trials = bm.as_trials(faulty_muscles()[2:6], rate=[30, 30, 60, 60])
    result = ABOUT_PEOPLE[name](trials)
    xr.testing.assert_equal(observed(result), trials)
    assert "<img" in bm.report(result)


def test_joint_contributions_keep_the_place_in_the_room():
    lifts = bm.simulate.lifts(2, 2, random_seed=0)[:, ::8]
    xr.testing.assert_equal(observed(bm.jcv(lifts, **QUIET)), bm.as_trials(lifts))


def test_a_muscle_that_is_silent_in_patients_is_their_difference():
    rng, phase = np.random.default_rng(16), np.linspace(0, 1, 60)[:, None]
    muscles = 0.1 + np.sin(np.pi * phase) * rng.uniform(0.8, 1.2, (20, 1, 3))
    muscles += rng.normal(0, 0.02, muscles.shape)
    muscles[12:, 18:42, 0] = 0
    trials = bm.as_trials(muscles, subject=np.arange(20), patient=np.arange(20) >= 12)
    compared = bm.compare_groups(trials, "patient")
    middle = compared["difference"].isel(channel=0).sel(phase=0.5, method="nearest")
    assert middle == pytest.approx(-1.1, abs=0.1)
    assert "channel_0 in trial 12 at frames 18 to 41" in bm.summary(compared)
