import numpy as np
import pytest
import xarray as xr
from scipy.special import expit, softmax

import bayesmotion as bm
from bayesmotion.io.results import make_result
from bayesmotion.strategies.comparisons import strategy_effects
from bayesmotion.strategies.comparisons.effects import _regression
from bayesmotion.strategies.summary.effects import describe


def result_of(probability, **metadata):
    """A result of `find_strategies` with these memberships."""
    n, k = probability.shape
    member = np.vstack([np.ones(n, bool), probability.argmax(axis=1) == np.arange(k)[:, None]])
    tree = {"member": (("node", "trial"), member), "support": ("node", np.ones(k + 1))}
    root = {"child_probability": (("node_trial", "child"), probability)}
    root["outlier"] = "node_trial", np.zeros(n, bool)
    top = {"outlier": ("trial", np.zeros(n, bool)), "strategy_node": ("strategy", 1 + np.arange(k))}
    groups = {
        "tree": xr.Dataset(tree | {"parent_node": ("node", [-1] + [0] * k)}),
        "nodes/0": xr.Dataset(root, {"node_trial": np.arange(n), "child": 1 + np.arange(k)}),
        "strategies": xr.Dataset(top),
        "observed_data": bm.as_trials(np.ones((n, 2, 1)), **metadata).to_dataset(name="trials"),
    }
    return make_result("strategies", {}, groups)


def fit(result, conditions, draws=100, **options):
    return strategy_effects(
        result, conditions, draws=draws, random_seed=0, progressbar=False, **options
    )


@pytest.fixture(scope="module")
def three():
    rng = np.random.default_rng(0)
    subject, brace, mass = np.arange(600) // 50, np.arange(600) % 2 == 1, rng.uniform(0, 20, 600)
    odds = rng.normal(0, 0.7, (12, 3))[subject] + np.outer(brace, [0, 1.5, -1])
    chosen = (odds + np.outer(mass - 10, [0, 0, 0.1]) + rng.gumbel(size=(600, 3))).argmax(axis=1)
    return result_of(np.eye(3)[chosen], subject=subject, brace=brace, mass=mass)


def test_effects_on_three_strategies_are_recovered_in_the_users_units(three, tmp_path):
    import arviz as az

    result = fit(three, ["brace", "mass"])
    effect = result["posterior/effect"]
    mean, sd = effect.mean(("chain", "draw")), effect.std(("chain", "draw"))
    assert (abs(mean - [[1.5, -1], [0, 0.1]]) < 2.5 * sd).all() and (sd < [[0.45], [0.05]]).all()
    change = result["predictions/share_change"]
    np.testing.assert_allclose(change.sum("strategy"), 0, atol=1e-12)
    labels, brace = three["tree/member"].values[2], three["observed_data/brace"].values
    seen = labels[brace].mean() - labels[~brace].mean()
    assert float(change.sel(term="brace", strategy=1).mean()) == pytest.approx(seen, abs=0.03)
    other = fit(three, ["brace", "mass"], reference=2)["posterior/effect"]
    np.testing.assert_allclose(other.sel(strategy=0), -effect.sel(strategy=2), atol=1e-12)
    assert "effect[brace, 1]" in az.summary(result).index
    bm.save(result, tmp_path / "effects.nc")
    assert describe(bm.load(tmp_path / "effects.nc")) == describe(result)
    assert "600 trials by 12 subjects" in describe(result)


def test_uncertain_memberships_widen_the_interval_and_do_not_shrink_the_effect():
    rng, brace = np.random.default_rng(1), np.arange(3000) % 2 == 1
    second = rng.random(3000) < expit(2 * brace - 1)
    p = expit(1.5 * (rng.normal(size=3000) + 1.5 * (second - 0.5)))  # peaks 1.5 SDs apart
    soft, hard, known = (
        fit(result_of(np.c_[1 - q, q], brace=brace), "brace")["posterior/effect"]
        for q in (p, p.round(), 1.0 * second)
    )
    assert abs(soft.mean() - 2) < 2.5 * soft.std() and hard.quantile(0.99) < 1.5
    assert soft.std() > 1.5 * known.std()


def test_the_approximation_matches_importance_sampling_from_the_prior():
    rng = np.random.default_rng(2)
    subject, brace = np.arange(24) // 6, np.arange(24) % 2
    p = np.where(rng.random(24) < expit(2 * brace - 0.5 * subject), 0.95, 0.05)
    result = fit(result_of(np.c_[1 - p, p], subject=subject, brace=brace), "brace", 1000)[
        "posterior"
    ]
    n = 200_000
    shared, scales = rng.normal(0, 2.5, (n, 1, 2)), abs(rng.normal(0, [2, 1], (n, 1, 2)))
    own = (shared + scales * rng.normal(size=(n, 4, 2)))[:, subject]
    chance = expit(own[..., 0] + own[..., 1] * (brace - 0.5))
    likelihood = chance * p / p.mean() + (1 - chance) * (1 - p) / (1 - p.mean())
    weights = softmax(np.log(likelihood).sum(axis=1))
    for name, values in (("effect", shared[:, 0, 1]), ("subject_sd", scales[:, 0, 0])):
        mean = weights @ values
        sd = np.sqrt(weights @ (values - mean) ** 2)
        assert float(result[name].mean()) == pytest.approx(mean, abs=0.15 * sd)
        assert float(result[name].std()) == pytest.approx(sd, rel=0.15)


@pytest.mark.filterwarnings("ignore::bayesmotion.FitWarning")  # the chains are short
def test_nuts_agrees_with_the_approximation():
    rng, subject, brace = np.random.default_rng(4), np.arange(40) // 10, np.arange(40) % 2
    p = np.where(rng.random(40) < expit(2 * brace - 1), 0.95, 0.05)
    result = result_of(np.c_[1 - p, p], subject=subject, brace=brace)
    sampled = fit(result, "brace", 300, method="nuts", chains=2, tune=300, cores=1)
    exact, fast = sampled["posterior/effect"], fit(result, "brace", 500)["posterior/effect"]
    assert abs(exact.mean() - fast.mean()) < 0.3 * fast.std()
    assert float(exact.std()) == pytest.approx(float(fast.std()), rel=0.3)
    assert "by NUTS" in describe(sampled) and "diverging" in sampled["sample_stats"]


@pytest.mark.parametrize(
    ("formula", "latent"), [("stance", None), ("stance", 0), ("stance + (1 | n_frames)", None)]
)
def test_the_fast_density_is_the_pymc_models(found, formula, latent):
    from pymc.model.transform.conditioning import remove_value_transforms

    problem = _regression(found, formula, latent, None, 0)[0]
    logp = remove_value_transforms(problem.declare()).compile_logp(mode="FAST_COMPILE")
    fast, rng, gaps = problem.multilevel, np.random.default_rng(0), []
    for _ in range(3):
        state, scales = rng.normal(size=fast.shape), rng.uniform(0.3, 2, len(fast.prior_sds))
        own = fast.log_density(state[None], scales)[0][0] + fast.log_prior(scales)
        gaps.append(logp(problem.point(state, scales)) - own)
    assert np.ptp(gaps) < 1e-7


def test_an_effect_on_a_latent_variable_is_on_its_scale(loaded):
    results = [fit(loaded, "strategy", latent=dim) for dim in range(3)]
    result = max(results, key=lambda r: abs(r["posterior/effect"].mean()))
    means = result["observed_data/y"].groupby("strategy").mean().values
    effect = result["posterior/effect"].sel(term="strategy[stoop]")
    assert float(effect.mean()) == pytest.approx(means[1] - means[0], rel=0.05)
    assert "between trials" in describe(result)
    with pytest.raises(ValueError, match="only between subjects"):
        fit(loaded, "leg_scale", latent=0)


def test_a_condition_that_decides_the_strategy_has_a_finite_effect(found):
    effect = fit(found, "strategy")["posterior/effect"]
    assert 3 < abs(effect.median()) < 15


def test_an_interaction_is_a_difference_of_log_odds_ratios():
    rng, a, b = np.random.default_rng(3), np.arange(4000) % 2, np.arange(4000) // 2000
    chosen = (rng.random(4000) < expit(a * b - 0.5)).astype(int)
    result = result_of(np.eye(2)[chosen], a=a, b=np.array(["x", "y"])[b])
    effect = fit(result, ["a", "b", "a:b"])["posterior/effect"].sel(term="a:b[y]")
    assert abs(effect.mean() - 1) < 2.5 * effect.std() < 0.4


@pytest.mark.parametrize(
    ("conditions", "options", "message"),
    [
        ("shoe", {}, "no coordinate 'shoe'"),
        ("subject", {}, "not a condition"),
        ("rate", {}, "missing in 600"),
        ("n_frames", {}, "no effect"),
        (["brace", "brace"], {}, "cannot tell apart"),
        ([], {}, "at least one"),
        ("brace", {"reference": 3}, "reference must be"),
        ("brace", {"latent": 0}, "no latent space"),
        ("brace", {"node": 1}, "only one strategy"),
    ],
)
def test_bad_input_is_named(three, conditions, options, message):
    with pytest.raises(ValueError, match=message):
        fit(three, conditions, **options)


def test_a_formula_gives_its_terms_and_says_which_slopes_vary(found):
    options = {"draws": 20, "chains": 1, "random_seed": 0, "progressbar": False}
    listed = bm.strategy_effects(found, ["stance"], **options)["posterior"]
    full = bm.strategy_effects(found, "stance + (1 + stance | subject)", **options)["posterior"]
    np.testing.assert_allclose(full["effect"], listed["effect"])
    habits = bm.strategy_effects(found, "stance + log(leg_scale) + (1 | subject)", **options)
    assert "slope_sd" in full and "slope_sd" not in habits["posterior"]
    assert habits["posterior"]["term"].values[-1] == "log(leg_scale)"
    with pytest.raises(ValueError, match="takes leg_scale among"):
        bm.strategy_effects(found, "stance + (1 + leg_scale | subject)")


def test_a_condition_that_is_set_for_whole_sessions_is_judged_against_sessions():
    rng, session, item = np.random.default_rng(5), np.arange(960) // 40, np.arange(960) % 10
    odds = rng.normal(0, 1.5, 24)[session] + rng.normal(0, 1, 10)[item]
    labels = {"subject": session // 4, "session": session % 4, "item": item, "tired": session % 2}
    result = result_of(np.eye(2)[1 * (rng.random(960) < expit(odds))], **labels)
    naive = fit(result, "tired + (1 | subject)")["posterior"]
    full = fit(result, "tired + (1 | subject / session) + (1 | item)")
    assert full["posterior/effect"].std() > 2.5 * naive["effect"].std()
    for name, truth in ("sd_subject:session", 1.5), ("sd_item", 1):
        assert (
            full["posterior"][name].quantile(0.02) < truth < full["posterior"][name].quantile(0.98)
        )
    assert "SD between the levels of item" in describe(full)


def test_a_nested_slope_brings_its_average(three):
    nested, crossed = (fit(three, f"C(brace) {sign} mass")["posterior/effect"] for sign in "/*")
    xr.testing.assert_allclose(nested, crossed)


def test_a_response_in_which_people_differ_gets_the_same_interval_among_other_conditions():
    rng, subject = np.random.default_rng(6), np.arange(960) // 80
    labels = dict(zip("abcde", rng.random((5, 960)) < 0.5, strict=True))
    odds = (labels["a"] - 0.5) * 2 * np.linspace(-1.5, 1.5, 12)[subject]
    result = result_of(np.eye(2)[1 * (rng.random(960) < expit(odds))], subject=subject, **labels)
    alone, among = fit(result, ["a"], 500), fit(result, list(labels), 500)
    sds = among["posterior/effect"].std(("chain", "draw")).values[:, 0]
    assert sds[0] == pytest.approx(float(alone["posterior/effect"].std()), rel=0.15)
    assert (sds[1:] < sds[0] / 2).all() and among["fit/scale_ess"] > 30
    assert among["posterior/slope_sd"].dims == ("chain", "draw")


@pytest.mark.parametrize("reference", [0, 1])
def test_of_two_strategies_the_finding_names_the_one_in_the_table(reference):
    rng, brace = np.random.default_rng(0), np.arange(80) % 2 == 1
    result = result_of(np.eye(2)[1 * (rng.random(80) < expit(3 * brace - 1.5))], brace=brace)
    finding, *rest = describe(fit(result, "brace", reference=reference)).splitlines()
    assert f"share of strategy {1 - reference} by " in finding
    assert any(line.endswith(finding.split(" by ")[1].rstrip(".")) for line in rest)
