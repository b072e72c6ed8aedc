import numpy as np
import pytest

import bayesmotion as bm

pytestmark = pytest.mark.filterwarnings("ignore:The chains disagree")  # they are kept short


def summary(trials, **options):
    options = {"max_depth": 1, "draws": 20, "random_seed": 0, "progressbar": False} | options
    return bm.summary(bm.find_strategies(trials, **options))


@pytest.fixture(scope="module")
def arm():
    trials = bm.simulate.two_link(0.9, 0.05, n_trials=24, random_seed=0)
    return trials.values, trials["strategy"].values == "up"


def test_it_gives_the_count_the_differences_and_the_metadata():
    text = summary(bm.simulate.lifts(stance="narrow", random_seed=0))
    assert text.startswith("2 strategies in 60 trials of 21 channels (simulated lifts)")
    assert "number of strategies: 2: >0.99" in text
    assert "follow 'strategy': squat | stoop" in text or "follow 'strategy': stoop | squat" in text
    assert "different people's" not in text and "early against late" not in text
    degrees = [float(line.split()[1]) for line in text.splitlines() if " deg, " in line]
    assert len(degrees) == 3 and degrees == sorted(degrees, reverse=True)


def test_it_gives_each_strategy_its_duration(arm):
    values, up = arm
    order = np.argsort(~up, kind="stable")
    trials = [v if own else v[::2] for v, own in zip(values[order], up[order], strict=True)]
    rows = [line.split() for line in summary(bm.as_trials(trials, rate=20)).splitlines()]
    assert sorted(float(row[6]) for row in rows if row[:1] in (["0"], ["1"])) == [1.5, 3]


def test_it_says_when_the_strategies_are_people(arm):
    values, up = arm
    people = [("DEF", "ABC")[int(own)][i % 3] for i, own in enumerate(up)]
    text = summary(bm.as_trials(values, id=people), subject="id", n_strategies=2)
    assert "people's: A, B, C | D, E, F." in text or "people's: D, E, F | A, B, C." in text


def test_it_says_when_they_are_a_batch_or_early_against_late(arm):
    values, up = arm
    batch = summary(bm.as_trials(values, session=np.where(up, "May", "June")))
    assert "follow 'session'" in batch and "early against late" not in batch
    assert "early against late trials, by their place" in summary(values[np.argsort(up)])
    by_take = bm.as_trials(values, take=np.argsort(np.argsort(up)))
    assert "early against late trials, by take" in summary(by_take, order="take")


def test_takes_with_names_are_in_their_natural_order(arm):
    values, up = arm
    takes = [f"take{i}" for i in np.argsort(np.argsort(up))]
    assert "late trials, by take" in summary(bm.as_trials(values, take=takes), order="take")


def test_trials_sorted_by_their_condition_are_not_called_early_and_late(arm):
    values, up = arm
    text = summary(bm.as_trials(values[np.argsort(up)], elbow=np.sort(up)))
    assert "follow 'elbow'" in text and "early against late" not in text


def test_too_few_trials_give_no_probability_of_one_strategy(arm):
    assert "was not weighed" in (text := summary(arm[0][:5])) and "Probability" not in text
    assert "Probability of more than one" in summary(arm[0][:6])


@pytest.mark.parametrize("name", ["description", "axis", "trials", "chain"])
def test_metadata_with_a_name_of_the_results_own_is_kept(arm, name):
    values, up = arm
    trials = bm.as_trials(values).assign_coords({name: ("trial", up)})
    found = bm.find_strategies(trials, max_depth=1, draws=10, progressbar=False)
    assert f"{name}': " in bm.summary(found)
    assert found["log_likelihood/description"].dims == ("chain", "draw", "trial")


def test_many_small_groups_prompt_the_advice_to_name_the_people():
    lifts = bm.simulate.lifts(6, 8, strategy="stoop", random_seed=0)
    assert "may be people" in summary(lifts.drop_vars("subject"))
    assert "may be people" not in summary(lifts)


def test_one_strategy_is_given_with_its_axis():
    text = summary(bm.simulate.two_link((0.5, 0.95), 0.02, strategy="up", random_seed=4))
    assert text.startswith("1 strategy in 100 trials")
    assert "Main axis of variation" in text
    assert "Motion tree" not in text


def test_the_report_has_a_methods_paragraph_with_the_priors(arm):
    found = bm.find_strategies(arm[0], priors=bm.StrategyPriors(gap=5.5), max_depth=1, draws=20)
    assert "less than about 5.5 SDs apart" in bm.report(found)
