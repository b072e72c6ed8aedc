import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayesmotion as bm
from bayesmotion.cli import main

PHASE = np.linspace(0, 1, 31)
BUMP = np.exp(-(((PHASE - 0.3) / 0.12) ** 2))
FORMULA = "group + condition + speed + (1 + speed | subject)"
FLAT = bm.CurvePriors(effect_sd=1000, pooling=0, tail_dof=np.inf)


def smooth(rng, n, n_channels=2):
    """Curves with an SD of 1 at every phase."""
    angles = np.pi * PHASE[:, None] * np.arange(1, 4)
    return np.c_[np.sin(angles), np.cos(angles)] @ rng.normal(size=(n, 6, n_channels)) / np.sqrt(3)


def experiment(seed=0):
    """Twelve people with unequal numbers of trials in four conditions, at speeds of their own."""
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(12), rng.integers(6, 16, 12))
    n = len(subject)
    condition, speed = rng.choice(list("abcd"), n), rng.uniform(1, 2, n)
    values = 2 * smooth(rng, 12)[subject] + smooth(rng, n)
    values += (speed - 1.5)[:, None, None] * smooth(rng, 12)[subject]
    values[..., 1] += np.outer(5 * (condition == "c"), BUMP) + np.outer(4 * speed, PHASE)
    labels = {"group": np.where(subject < 4, "old", "young"), "condition": condition}
    names = {"channels": ["hip_x", "knee_x"], "units": "deg", "rate": 30}
    return bm.as_trials(values + 40, subject=subject, speed=speed, **labels, **names)


@pytest.fixture(scope="module")
def fit():
    return bm.regress(experiment(), FORMULA, groups=["posterior_predictive"], random_seed=0)


def test_planted_effects_are_found_in_their_term_joint_and_phase(fit):
    effects = fit["effects"].to_dataset()
    truth = xr.zeros_like(effects["estimate"])
    truth.loc["Intercept"] = 40
    truth.loc["condition[c]", :, "knee_x"], truth.loc["speed", :, "knee_x"] = 5 * BUMP, 4 * PHASE
    assert 0.8 < ((effects["lower"] < truth) & (truth < effects["upper"])).mean() < 0.99
    own = effects.sel(term="condition[c]")
    assert own["rank"].values.tolist() == [2, 1] and own["probability"] > 0.99
    assert own["differs"].sel(channel="knee_x", phase=slice(0.2, 0.4)).all()
    assert not effects["differs"].sel(term=["Intercept", "group[young]"]).any()
    assert (effects["differs"].any(("phase", "channel")) == (effects["probability"] > 0.9)).all()


def test_the_draws_are_in_the_users_units_and_agree_with_the_intervals_and_bands(fit):
    draws, effects = fit["posterior/effect"], fit["effects"]
    assert draws.dims == ("chain", "draw", "term", "phase", "channel")
    inside = ((effects["lower"] < draws) & (draws < effects["upper"])).mean(("chain", "draw"))
    np.testing.assert_allclose(inside, 0.9, atol=0.04)
    whole = ((effects["band_lower"] < draws) & (draws < effects["band_upper"])).all(
        ("phase", "channel")
    )
    by_factor = whole.groupby(whole["term"].str.slice(0, 5).rename("factor")).all()
    np.testing.assert_allclose(by_factor.mean(("chain", "draw")), 0.9, atol=0.05)


@pytest.mark.parametrize("paired", [False, True])
def test_a_balanced_study_has_the_t_interval_of_peoples_means(paired):
    rng, cell = np.random.default_rng(0), np.repeat(np.arange(10), 3)
    values = smooth(rng, 10)[cell] + 0.02 * smooth(rng, 30) + paired * 5 * smooth(rng, 5)[cell // 2]
    trials = bm.as_trials(values, subject=cell // 2 if paired else cell, x=cell % 2)
    effects = bm.regress(trials, "x", priors=FLAT, draws=2)["effects"].sel(term="x")
    means = values.reshape(5, 2, 3, 31, 2).mean(axis=2)
    test = (stats.ttest_rel if paired else stats.ttest_ind)(means[:, 1], means[:, 0])
    low, high = test.confidence_interval(0.9)
    np.testing.assert_allclose(effects["estimate"], (low + high) / 2, atol=0.02)
    np.testing.assert_allclose(effects["upper"] - effects["lower"], high - low, rtol=0.06)


@pytest.mark.parametrize("n_repeats", [1, 3])
def test_each_pair_of_conditions_has_the_variance_of_peoples_own_differences(n_repeats, tmp_path):
    rng, cell = np.random.default_rng(0), np.repeat(np.arange(64), n_repeats)
    subject, load = np.divmod(cell, 4)
    values = 3 * smooth(rng, 16)[subject] + smooth(rng, len(cell))
    values += 2 * (load - 1.5)[:, None, None] * smooth(rng, 16)[subject]
    trials = bm.as_trials(values, subject=subject, load=load)
    bm.save(bm.regress(trials, "C(load)", draws=2, loo=None), tmp_path / "fit.nc")
    fit, means = bm.load(tmp_path / "fit.nc"), values.reshape(16, 4, -1, 31, 2).mean(axis=2)
    for pair in (0, 3), (1, 2):
        result = bm.contrast(fit, load=pair)
        low, high = stats.ttest_rel(*means.swapaxes(0, 1)[list(pair)]).confidence_interval(0.9)
        ratio = (result["upper"] - result["lower"]) / (high - low)
        assert ratio.median() == pytest.approx(1, abs=0.1)
    assert "principal axes" in bm.methods_paragraph(result)
    people = bm.predict(fit, load=[0, 1], new="person")
    reach = (people["upper"] - people["estimate"]).mean(("phase", "channel")).values
    spread = means[:, :2].std(axis=0).mean(axis=(1, 2))
    assert reach[0] / reach[1] == pytest.approx(spread[0] / spread[1], abs=0.12)


def test_a_random_term_for_each_group_gives_each_its_own_variance():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(20), 3)
    sd = np.where(subject % 2, 4, 1)[:, None, None]
    values = sd * smooth(rng, 20)[subject] + 0.3 * smooth(rng, 60)
    trials = bm.as_trials(values, subject=subject, group=np.where(subject % 2, "b", "a"))
    fit = bm.regress(trials, "group + (0 + group | subject)", draws=2, loo=None)
    means = bm.predict(fit, group=["a", "b"])
    reach = (means["upper"] - means["estimate"]).mean(("phase", "channel")).values
    assert reach[1] / reach[0] == pytest.approx(4, rel=0.25)


def test_nuts_agrees_with_the_fast_fit():
    trials = experiment().isel(time=[5, 7], channel=[1])
    formula = "group + speed + (1 + speed | subject)"
    fast = bm.regress(trials, formula, draws=4000, random_seed=0)
    sampled = bm.regress(trials, formula, method="nuts", chains=2, random_seed=0, progressbar=False)
    first, second = (result["posterior/effect"] for result in (fast, sampled))
    over = "chain", "draw"
    assert (abs(first.mean(over) - second.mean(over)) < 0.2 * second.std(over)).all()
    np.testing.assert_allclose(first.std(over), second.std(over), rtol=0.15)
    widths = [(r["effects/band_upper"] - r["effects/band_lower"]) for r in (fast, sampled)]
    np.testing.assert_allclose(*widths, rtol=0.2)
    together = [xr.corr(d.isel(phase=0), d.isel(phase=1), over) for d in (first, second)]
    assert together[0].min() > 0.6
    np.testing.assert_allclose(*together, atol=0.05)


@settings(max_examples=3, deadline=None)
@given(st.integers(0, 100), st.sampled_from([1e-3, -57.3]))
def test_order_and_units_change_nothing(fit, seed, factor):
    trials = experiment().assign_coords(unit=("channel", ["", ""]))
    changed = factor * trials[np.random.default_rng(seed).permutation(len(trials)), :, ::-1]
    effects = bm.regress(changed, FORMULA, draws=2, loo=None)["effects"].isel(channel=[1, 0])
    end = effects["band_upper" if factor > 0 else "band_lower"].values / factor
    np.testing.assert_allclose(end, fit["effects/band_upper"], atol=1e-4)


def test_gaps_are_left_out_and_a_wild_trial_is_discounted(fit):
    trials = experiment()
    trials[::7, 10:20, 0] = trials[3, :, 1] = np.nan
    trials[5, :, 1] += 300 * np.sin(20 * PHASE)
    result = bm.regress(trials, FORMULA, draws=2)
    reach = (fit["effects/upper"] - fit["effects/estimate"]).values
    assert np.median(abs(result["effects/estimate"] - fit["effects/estimate"]) / reach) < 0.15
    assert ((result["effects/upper"] - result["effects/estimate"]) / reach).mean() < 1.2
    assert "Gaps in" in bm.summary(result)
    xr.testing.assert_equal(result["observed_data/trials"], trials)


def test_a_term_has_no_effect_where_one_of_its_groups_was_never_seen():
    trials = experiment()
    trials[trials["group"] == "old", :5, 0] = np.nan
    result = bm.regress(trials, "group", draws=10, groups="posterior_predictive")
    unknown = result["effects/estimate"].sel(term="group[young]").isnull()
    assert unknown[:5, 0].all() and unknown.sum() == 5
    assert "whole group has a gap: hip_x" in bm.summary(result)
    assert np.isfinite(result["log_likelihood/curves"]).all()


def test_white_noise_is_smoothed_away_and_an_impact_peak_is_not():
    rng, phase, hard = np.random.default_rng(0), np.linspace(0, 1, 101), np.arange(40) % 2
    values = np.sin(np.pi * phase)[:, None] + 0.05 * rng.normal(size=(40, 101, 2))
    values[..., 1] += np.outer(0.5 * hard, np.exp(-(((phase - 0.08) / 0.01) ** 2)))
    estimate = bm.regress(bm.as_trials(values, hard=hard), "hard", draws=2)["effects/estimate"][1]
    assert np.diff(estimate[:, 0]).std() < 0.005 and estimate[8, 1] == pytest.approx(0.5, abs=0.05)


def test_a_peak_that_only_the_mean_shows_keeps_its_height():
    rng, phase, hard = np.random.default_rng(0), np.linspace(0, 1, 101), np.arange(40) % 2
    peak = np.outer(2 * hard, np.exp(-(((phase - 0.2) / 0.008) ** 2)))
    values = (5 * np.sin(3 * phase) + peak)[..., None] + rng.normal(size=(40, 101, 20))
    effects = bm.regress(bm.as_trials(values, hard=hard), "hard", draws=2, loo=None)["effects"]
    assert effects["estimate"][1, 20].mean() == pytest.approx(2, abs=0.25)
    assert effects["estimate"][1, 50:].std() < 0.8 * np.sqrt(4 / 40)


def test_a_cyclic_effect_ends_where_it_began():
    rng, phase = np.random.default_rng(0), np.linspace(0, 1, 60)
    values = np.sin(2 * np.pi * phase)[:, None] + 0.3 * rng.normal(size=(20, 60, 1))
    fit = bm.regress(bm.as_trials(values, x=np.arange(20) % 2), "x", cyclic=True, draws=2)
    np.testing.assert_allclose(fit["effects/estimate"][:, 0], fit["effects/estimate"][:, -1])


@pytest.mark.parametrize("gain", [0.0, 8.0])
def test_a_later_peak_is_timing_and_a_higher_one_is_amplitude(gain):
    rng, late, trials = np.random.default_rng(0), np.arange(24) % 2, []
    for is_late in late:
        phase = np.linspace(0, 1, rng.integers(70, 80) + 15 * is_late)[:, None]
        centre, height = (
            0.45 + 0.08 * is_late + rng.normal(0, 0.01),
            rng.normal(40 + gain * is_late, 2),
        )
        trials.append(
            height * np.exp(-(((phase - centre) / 0.13) ** 2)) + rng.normal(0, 0.3, phase.shape)
        )
    trials = bm.as_trials(trials, late=late, rate=100)
    assert bm.regress(trials, "late", draws=2)["effects/estimate"][1].max() > 18
    fit = bm.regress(trials, "late", align=True, draws=2)
    assert abs(fit["effects/estimate"][1]).max() == pytest.approx(gain, abs=2)
    timing = fit["timing"].sel(term="late").sel(phase=0.5, method="nearest")
    assert timing["differs"] and timing["estimate"] == pytest.approx(0.08, abs=0.015)
    assert fit["duration/lower"][1] < 0.15 < fit["duration/upper"][1] < 0.2
    assert "the timing changes with late" in bm.summary(fit).lower()
    assert "later" in bm.plot_effect_curves(fit, timing=True)[0].get_title("left")


def test_a_contrast_is_the_difference_of_terms_and_of_their_draws(fit):
    result, draws = bm.contrast(fit, condition=("b", "c")), fit["posterior/effect"]
    difference = draws.sel(term="condition[c]") - draws.sel(term="condition[b]")
    np.testing.assert_allclose(
        result["upper"], difference.quantile(0.95, ("chain", "draw")), atol=0.1
    )
    doubled = bm.contrast(fit, speed=(1, 3))["band_lower"]
    np.testing.assert_allclose(doubled, 2 * fit["effects/band_lower"].sel(term="speed"), atol=1e-9)


def test_two_pairs_give_an_interaction_and_a_single_value_a_simple_effect():
    fit = bm.regress(experiment(), "group * speed + (1 | subject)", draws=2)
    effects = fit["effects/upper"]
    both = bm.contrast(fit, group=("old", "young"), speed=(0, 1))
    np.testing.assert_allclose(both["upper"], effects.sel(term="group[young]:speed"), atol=1e-9)
    simple = bm.contrast(fit, speed=(0, 1), group="old")
    np.testing.assert_allclose(simple["upper"], effects.sel(term="speed"), atol=1e-9)


def test_the_smallest_effect_is_in_the_users_units(fit):
    def probability(size):
        return bm.contrast(fit, condition=("a", "c"), smallest_effect=size)["probability"]

    assert probability(3) > 0.95 > 0.05 > probability(6) == probability({"deg": 6})
    assert probability({"deg": 6, "knee": 3}) > 0.95


def test_predictions_and_replicates_hold_new_people_and_trials(fit):
    at = {"condition": "a", "speed": 1.5}
    mean, person, trial = (bm.predict(fit, new=new, **at) for new in ("mean", "person", "trial"))
    reach = [float((p["upper"] - p["estimate"]).mean()) / 1.75 for p in (mean, person, trial)]
    np.testing.assert_allclose(reach, np.sqrt([4 / 12, 4 + 4 / 12, 5 + 4 / 12]), rtol=0.2)
    assert bm.predict(fit, speed=[1, 2], group=["old"])["estimate"].shape == (2, 1, 31, 2)
    replicates, observed = fit["posterior_predictive/curves"], fit["observed_data/curves"]
    np.testing.assert_allclose(observed, experiment(), atol=0.2)
    assert replicates.std("trial").mean() / observed.std("trial").mean() == pytest.approx(
        1, abs=0.15
    )
    variance = fit["variance"]
    assert (variance["between_people_lower"] < 0.8).all() and (
        variance["between_people_upper"] > 0.8
    ).all()
    assert variance["between_people_lower"].min() > 0.6


def test_an_age_that_is_taken_at_each_visit_acts_like_one_age_a_person():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(14), 6)
    values, age = smooth(rng, 14)[subject] + smooth(rng, 84), rng.normal(50, 10, 14)[subject]
    once, each = (
        bm.regress(bm.as_trials(values, subject=subject, age=own), "age", draws=2, loo=None)
        for own in (age, age + rng.uniform(0, 0.1, 84))
    )
    widths = [(fit["effects/band_upper"] - fit["effects/band_lower"])[1] for fit in (once, each)]
    assert (widths[1] / widths[0]).mean() < 1.5
    shares = (fit["variance/between_people"] for fit in (once, each))
    np.testing.assert_allclose(*shares, atol=0.05)


def widening_by_peoples_offsets(formula, term, subject, **labels):
    """A term's median interval if people differ by 10 SDs, over that if they differ by 1."""
    rng = np.random.default_rng(0)
    noise, people = smooth(rng, len(subject)), smooth(rng, subject.max() + 1)[subject]
    widths = []
    for sd in 1, 10:
        trials = bm.as_trials(noise + sd * people, subject=subject, **labels)
        effects = bm.regress(trials, formula, draws=2, loo=None)["effects"].sel(term=term)
        widths.append((effects["upper"] - effects["lower"]).median())
    return widths[1] / widths[0]


def test_peoples_offsets_do_not_widen_a_slope_that_one_of_them_lacks():
    subject, braced = np.repeat(np.arange(6), 8), np.arange(48) % 2
    squat = (np.arange(48) % 8 < subject + 1) | (subject == 0)
    labels = {"squat": 1 * squat, "braced": braced * ~squat}
    assert widening_by_peoples_offsets("squat + braced", "braced", subject, **labels) < 1.2


def test_peoples_offsets_do_not_swamp_an_effect_between_crossed_items():
    subject, item = np.divmod(np.random.default_rng(0).permutation(60)[:45], 6)
    formula, labels = "heavy + (1 | subject) + (1 | item)", {"item": item, "heavy": item % 2}
    assert widening_by_peoples_offsets(formula, "heavy", subject, **labels) < 3


def test_a_new_trial_has_the_heavy_tails_of_the_others():
    rng = np.random.default_rng(0)
    values = smooth(rng, 5400) * np.sqrt(3 / rng.chisquare(3, (5400, 1, 1)))
    fit = bm.regress(bm.as_trials(values[:400]), "1", draws=2, loo=None)
    new, limits = values[400:], bm.predict(fit, new="trial", ci_prob=0.98)
    inside = (limits["lower"].values < new) & (new < limits["upper"].values)
    assert inside.mean() == pytest.approx(0.98, abs=0.012)


@pytest.mark.parametrize("loo", ["subject", "trial"])
def test_loo_prefers_the_formula_that_made_the_data(loo):
    formulas = {
        "true": "condition + speed",
        "short": "condition",
        "long": "condition * speed * group",
    }
    fits = {
        name: bm.regress(
            experiment(), f"{formula} + (1 | subject)", loo=loo, draws=2, random_seed=0
        )
        for name, formula in formulas.items()
    }
    assert fits["true"]["log_likelihood/curves"].dims[-1] == loo
    assert az.compare(fits).index[0] == "true"


def test_it_is_saved_summarised_drawn_and_reported(fit, tmp_path):
    bm.save(fit, tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    result = bm.contrast(loaded, condition=("a", "c"))
    xr.testing.assert_identical(result, bm.contrast(fit, condition=("a", "c")))
    assert "condition[c]" in bm.summary(loaded).splitlines()[0]
    assert bm.summary(result).splitlines()[5].startswith("knee")
    (ax,) = bm.plot_effect_curves(loaded, "condition[c]", "knee_x")
    np.testing.assert_allclose(ax.lines[1].get_ydata(), result["estimate"][:, 1])
    (ax,) = bm.plot_mean_curves(loaded, "condition", "knee_x")
    difference = ax.lines[2].get_ydata() - ax.lines[0].get_ydata()
    np.testing.assert_allclose(difference, result["estimate"][:, 1])
    assert "copula" in bm.report(result) and "highest" in bm.report(bm.predict(fit, speed=[1, 2]))
    plt.close("all")


def test_the_methods_paragraph_states_the_priors_that_were_used():
    fit = bm.regress(experiment()[::3], "speed", priors=FLAT, draws=2, loo=None)
    for text in map(bm.methods_paragraph, (fit, bm.contrast(fit, speed=(1, 2)))):
        assert "Normal(0, 1000)" in text and "Student" not in text and bm.__version__ in text


def test_the_command_fits_files_and_reports_every_joint(tmp_path, capsys):
    trials = experiment()[::4]
    for i, trial in enumerate(trials):
        rows = "\n".join(f"{hip},{knee}" for hip, knee in trial.values)
        name = f"{trial['subject'].item()}_{trial['condition'].item() == 'c'}_{i}.csv"
        (tmp_path / name).write_text("hip_x,knee_x\n" + rows)
    options = ["--pattern", "{subject}_{tired}_{take}", "--formula", "tired + (1 | subject)"]
    assert main(["regress", str(tmp_path), *options, "--report", str(tmp_path / "r.html")]) == 0
    assert capsys.readouterr().out.startswith("The movement changes with tired")
    assert (tmp_path / "r.html").read_text(encoding="utf-8").count("<img") == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: bm.contrast(f, condition="a"), "two different values"),
        (lambda f: bm.contrast(f, condition=("a", "z")), "has the values a, b, c, d, not 'z'"),
        (lambda f: bm.contrast(f, load=(0, 1)), "not 'load'"),
        (lambda f: bm.contrast(f, speed=("slow", 1)), "takes a number"),
        (lambda f: bm.contrast(f, speed=(0, 1), group=("old", "young")), "other than 0"),
        (lambda f: bm.contrast(f, speed=(0, 1), smallest_effect={"toe": 1}), "names toe"),
        (lambda f: bm.predict(f, new="people"), "new must be"),
        (lambda f: bm.regress(experiment(), "speed", bands="joint"), "bands must be"),
        (
            lambda f: bm.regress(experiment().drop_vars("subject"), "speed", loo="subject"),
            "two people",
        ),
        (lambda f: bm.CurvePriors(pooling=-1), "pooling must be"),
    ],
)
def test_bad_input_is_named(fit, call, message):
    with pytest.raises(ValueError, match=message):
        call(fit)


def test_slopes_on_a_correlated_term_do_not_widen_an_interval_in_either_order(tmp_path):
    rng, subject, load = np.random.default_rng(0), np.repeat(range(12), 12), np.tile([0, 1], 72)
    speed = 1.6 * load + 0.6 * rng.normal(size=144)
    values = smooth(rng, 12)[subject] + speed[:, None, None] * smooth(rng, 12)[subject]
    trials = bm.as_trials(values + 0.1 * smooth(rng, 144), subject=subject, load=load, speed=speed)
    first, second = (bm.regress(trials, f, random_seed=0) for f in ("load + speed", "speed + load"))
    widths = [(f["effects/upper"] - f["effects/lower"]).sel(term="load") for f in (first, second)]
    np.testing.assert_allclose(*widths, rtol=1e-3)
    # Least squares with each person's own intercept and slope on speed
    people = np.eye(12)[subject]
    columns = np.c_[load, people, people * speed[:, None]]
    expected = 2 * 1.645 * 0.1 * np.sqrt(np.linalg.inv(columns.T @ columns)[0, 0])
    assert 0.9 < widths[0].mean() / expected < 1.5
    bm.save(first, tmp_path / "fit.nc")
    again = bm.contrast(bm.load(tmp_path / "fit.nc"), load=(0, 1))
    np.testing.assert_allclose(again["upper"] - again["lower"], widths[0], rtol=1e-6)
