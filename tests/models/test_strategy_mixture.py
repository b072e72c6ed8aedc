import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytest

import bayesmotion as bm
from bayesmotion.inference.problem import Problem


@pytest.fixture(autouse=True)
def uncompiled():
    """These graphs run a few times each, which is quicker than compiling them."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@pytest.fixture(scope="module")
def trials():
    return bm.simulate.two_link(0.9, 0.1, n_trials=30, random_seed=0)


@pytest.mark.parametrize("n_strategies", [1, 2])
def test_the_fast_fit_is_a_mode_of_the_pymc_model(trials, n_strategies):
    problem = bm.StrategyMixture(n_strategies).bind(trials)
    rng = np.random.default_rng(0)
    mode = problem.find_mode(rng, lambda amount: None)
    peak, gradient = Problem.log_density(problem, mode.point)  # from the PyMC model
    assert mode.converged
    for name in ("location", "variance", "loading"):
        assert np.abs(gradient[name]).max() < 1e-2
    if n_strategies > 1:
        assert np.ptp(gradient["share"]) < 1e-2
    moved = mode.point | {"location": mode.point["location"] + 0.01}
    expected, slopes = Problem.log_density(problem, moved)
    value, gradient = problem.log_density(moved)
    assert value == pytest.approx(expected)
    assert value < peak
    for name, slope in slopes.items():
        np.testing.assert_allclose(gradient[name], slope, atol=1e-6)


def test_it_is_the_model_that_splits_the_root(trials):
    fit = bm.StrategyMixture(2).fit(trials, progressbar=False)
    found = bm.find_strategies(trials, n_strategies=2, max_depth=1, progressbar=False)
    np.testing.assert_array_equal(fit["strategies/label"], found["strategies/label"])
    np.testing.assert_allclose(
        fit["posterior/mean_curve"][0, 0],
        found["posterior/mean_curve"].mean(("chain", "draw")),
        atol=3,
    )
    assert "StrategyMixture" in bm.summary(fit)


def test_plain_pymc_draws_from_its_prior(trials):
    with bm.StrategyMixture(2).build(trials):
        prior = pm.sample_prior_predictive(5, random_seed=0)
    assert prior["prior_predictive/profile"].shape[2:] == prior["observed_data/profile"].shape


def test_laplace_predicts_profiles_like_the_observed(trials):
    fit = bm.StrategyMixture(2, n_states=4).fit(
        trials,
        "laplace",
        draws=200,
        groups=["posterior_predictive"],
        random_seed=0,
        progressbar=False,
    )
    assert np.isfinite(fit["fit/lap"])
    observed, predicted = fit["observed_data/y"], fit["posterior_predictive/y"]
    error = (predicted.mean(("chain", "draw", "trial")) - observed.mean("trial")) / observed.std(
        "trial"
    )
    assert abs(error).max() < 0.3
    assert len(az.summary(fit, kind="stats")) == 2 + 2 * 2 * 4 * 2


def test_switched_labels_and_signs_are_aligned(trials):
    problem = bm.StrategyMixture(2).bind(trials)
    mode = problem.find_mode(np.random.default_rng(0), lambda amount: None)
    switched = {n: -v if n == "loading" else v[::-1] for n, v in mode.point.items()}
    aligned = problem.align({name: value[None, None] for name, value in switched.items()}, mode)
    for name, value in mode.point.items():
        np.testing.assert_allclose(aligned[name][0, 0], value)


@pytest.mark.parametrize("settings", [{"n_strategies": 0}, {"n_latent": 1.5}, {"n_states": 99}])
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        bm.StrategyMixture(**settings)
