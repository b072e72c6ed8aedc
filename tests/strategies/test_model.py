"""The fast fit is the posterior of the declared PyMC model, and ArviZ can read it."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms

import bayesmotion as bm
from bayesmotion.inference.problem import each_draw
from bayesmotion.inference.supports import Coordinates

QUIET = {"random_seed": 0, "progressbar": False}


@pytest.fixture(scope="module")
def trials():
    return bm.simulate.two_link(0.9, 0.1, n_trials=30, random_seed=0)


@pytest.fixture(scope="module")
def found(trials):
    return bm.find_strategies(trials, max_depth=1, groups=["posterior_predictive"], **QUIET)


@pytest.mark.parametrize("people", [True, False])
def test_the_kernels_have_the_density_and_gradient_of_the_pymc_model(trials, people):
    named = {"subject": np.arange(12) % 3, "repetition": np.arange(12) // 3} if people else {}
    problem = bm.StrategyMixture(2).bind(bm.as_trials(trials[:12], **named))
    mode = problem.find_mode(rng := np.random.default_rng(0), lambda amount: None)
    inference = problem.gibbs(mode, (1, 3), rng)
    groups, model = problem.groups(mode, inference), remove_value_transforms(problem.declare())
    names = ["description", *groups["log_prior"].data_vars]
    assert ({"person_spread", "interaction_sd", "flexibility", "drift_sd"} < set(names)) == people
    terms = [model.logp(), *model.logp([model[name] for name in names], sum=False)]
    density = model.compile_fn(terms, inputs=model.value_vars, mode="FAST_COMPILE")
    for draw, point in enumerate(each_draw(inference.draws)):
        total, likelihood, *priors = density(point)
        assert problem.log_density(point)[0] == pytest.approx(total, abs=1e-6)
        stored = groups["log_likelihood"]["description"].values[0, draw]
        np.testing.assert_allclose(likelihood[problem.mixture.node.row_of], stored)
        for name, prior in zip(names[1:], priors, strict=True):
            assert groups["log_prior"][name].values[0, draw] == pytest.approx(prior.sum())

    coordinates = Coordinates(point, problem.supports)
    vector = coordinates.unconstrain(point)

    def pymc_density(at):
        return density(coordinates.constrain(at))[0] + coordinates.log_jacobian(at)

    steps = 1e-5 * np.eye(coordinates.size)
    slopes = [(pymc_density(vector + step) - pymc_density(vector - step)) / 2e-5 for step in steps]
    gradient = problem.unconstrained_density(coordinates, vector)[1]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-4, atol=1e-4)


def test_gibbs_sampling_agrees_with_nuts_where_strategies_overlap():
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 30)[:, None]
    amount = np.array([-3, -2.2, -2, -1.5, -0.3, 0.4, 1.4, 2, 2.6])
    curves = np.sin(np.pi * time + [0, 1]) + 0.1 * amount[:, None, None] * np.sin(np.pi * time) ** 2
    curves += 0.02 * rng.normal(size=curves.shape)
    model = bm.StrategyMixture(2, n_latent=None)
    gibbs = model.fit(curves, draws=500, **QUIET)
    nuts = model.fit(curves, "nuts", draws=400, tune=300, chains=2, **QUIET)
    first, second = (fit["strategies/probability"].values for fit in (gibbs, nuts))
    assert first.max(axis=1).min() < 0.9
    assert np.abs(first - second).mean() < 0.05
    for name in ("location", "spread"):
        a, b = (fit["posterior"][name].stack(sample=("chain", "draw")) for fit in (gibbs, nuts))
        assert (abs(a.median("sample") - b.median("sample")) < 0.3 * b.std("sample")).all()


def test_the_map_estimate_is_a_mode_of_the_pymc_model(trials):
    problem, rng = bm.StrategyMixture(2).bind(trials[:9]), np.random.default_rng(0)
    start = problem.find_mode(rng, lambda amount: None)
    peak, gradient = problem.log_density(problem.exact_mode(start).point)
    assert peak > problem.log_density(start.point)[0]
    assert max(np.abs(gradient[name]).max() for name in ("location", "spread")) < 0.02
    assert np.ptp(gradient["component_share"]) < 0.02


def test_find_strategies_is_the_fit_of_the_model(trials):
    fit = bm.StrategyMixture(2).fit(trials, **QUIET)
    xr.testing.assert_identical(
        fit, bm.find_strategies(trials, n_strategies=2, max_depth=1, **QUIET)
    )
    assert (
        len(set(zip(fit["strategies/label"].values, trials["strategy"].values, strict=True))) == 2
    )
    assert "StrategyMixture" in bm.summary(fit)


def test_a_fit_records_how_its_chains_mixed_and_warns_if_they_did_not(trials, found):
    assert found["fit/converged"] and found["fit/thinning"] == 1
    assert az.rhat(found, var_names="share")["share"].max() <= found["fit/r_hat"] < 1.05
    assert "Largest r-hat" in bm.summary(found)
    study = bm.as_trials(trials, subject=np.arange(30) % 5)
    with pytest.warns(bm.FitWarning, match="chains disagree"):
        short = bm.StrategyMixture(2).fit(study, draws=4, **QUIET)
    assert not short["fit/converged"] and short["fit/thinning"] > 1


@pytest.mark.filterwarnings("ignore:The chains disagree")
@pytest.mark.parametrize("seed", [3, 5, 6])
def test_a_count_that_the_data_do_not_support_still_cuts_the_trials(seed):
    squats = bm.simulate.lifts(strategy="squat", stance="narrow", random_seed=seed)
    found = bm.StrategyMixture(2).fit(squats, draws=50, **QUIET)
    assert np.bincount(found["strategies/label"]).min() >= 6  # one person's trials
    assert found["tree/support"][0] < 0.5


def test_priors_reach_the_answer(trials, found):
    lenient = bm.find_strategies(trials, priors=bm.StrategyPriors(gap=100), max_depth=1, **QUIET)
    assert found["counts/probability"].sel(n_strategies=2) > 0.8
    assert lenient["counts/probability"].sel(n_strategies=1) > 0.9
    assert lenient["counts/probability"].sum() == pytest.approx(1)


@pytest.mark.filterwarnings("ignore")
def test_arviz_compares_counts_and_checks_the_fit(trials, found):
    fits = {k: bm.StrategyMixture(k).fit(trials, draws=100, **QUIET) for k in (1, 2)}
    assert az.compare(fits).index[0] == 2
    assert az.loo(found, pointwise=True).elpd_i.size == 30
    assert np.isfinite(az.psense_summary(found, var_names=["share", "spread"])["prior"]).all()
    assert az.rhat(found, var_names="share")["share"].max() < 1.05
    az.plot_ppc_dist(found, num_samples=3)
    plt.close("all")
    observed, predicted = (
        found[g]["description"] for g in ("observed_data", "posterior_predictive")
    )
    low, high = predicted.quantile([0.05, 0.95], ("chain", "draw"))
    assert 0.8 < ((low < observed) & (observed < high)).mean() < 0.99


def test_shares_and_curves_have_the_closed_forms_where_memberships_are_sure(trials, found):
    sizes, weight = np.bincount(found["strategies/label"]), bm.StrategyPriors().concentration
    mean = (sizes[0] + weight) / (30 + 2 * weight)
    share = found["posterior/share"].sel(strategy=0)
    assert share.mean() == pytest.approx(mean, abs=0.015)
    assert share.std() == pytest.approx(np.sqrt(mean * (1 - mean) / (31 + 2 * weight)), rel=0.1)
    problem = bm.StrategyMixture(2).bind(trials)
    node = problem.mixture.node
    profiles = problem.settings.study.scaling.restore(node.described.state_means[node.row_of])
    own, curve = (
        profiles[found["strategies/label"].values == 0],
        found["posterior/mean_curve"][:, :, 0],
    )
    error = own.std(axis=0, ddof=1) / np.sqrt(len(own))
    assert (abs(curve.mean(("chain", "draw")) - own.mean(axis=0)) < 0.2 * error).all()
    t_sd = np.sqrt((len(own) - 1) / (len(own) - 3))
    np.testing.assert_allclose(curve.std(("chain", "draw")), t_sd * error, rtol=0.12)


@pytest.mark.parametrize("strategy", ["up", "both"])
def test_duplicates_count_once(strategy):
    once = bm.simulate.two_link(0.9, 0.1, n_trials=20, strategy=strategy, random_seed=1).values
    source = np.r_[0:20, 0:20, 0:3]
    plain, copied = (bm.find_strategies(t, max_depth=1, **QUIET) for t in (once, once[source]))
    np.testing.assert_allclose(copied["tree/support"][0], plain["tree/support"][0], atol=0.02)
    labels = copied["strategies/label"].values
    together = plain["strategies/label"].values[source]
    np.testing.assert_array_equal(labels == labels[0], together == together[0])
    assert "duplicates of an earlier trial: 23" in bm.summary(copied)
    np.testing.assert_array_equal(copied["strategies/duplicate"], np.arange(43) >= 20)
    assert copied["log_likelihood"].sizes["trial"] == 20


def test_plain_pymc_draws_from_its_prior(trials):
    with bm.StrategyMixture(2).build(trials):
        prior = pm.sample_prior_predictive(5, compile_kwargs={"mode": "FAST_COMPILE"})
    assert prior["prior_predictive/description"].shape[2:] == (30, 10)


@pytest.mark.parametrize("settings", [{"n_strategies": 0}, {"n_latent": 1.5}, {"n_states": 99}])
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        bm.StrategyMixture(**settings)


@pytest.mark.parametrize("priors", [{"gap": -1}, {"outlier_share": 1}, {"roundness": 2.5}])
def test_bad_priors_are_named(priors):
    with pytest.raises(ValueError, match=next(iter(priors))):
        bm.StrategyPriors(**priors)
