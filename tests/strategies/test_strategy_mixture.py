from itertools import product

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytest

import bayesmotion as bm
from bayesmotion.inference.problem import Problem
from bayesmotion.strategies.mixture.classifier import Classifier


@pytest.fixture(autouse=True)
def uncompiled():
    """These graphs run a few times each, which is quicker than compiling them."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@pytest.fixture(scope="module")
def trials():
    return bm.simulate.two_link(0.9, 0.1, n_trials=30, random_seed=0)


@pytest.mark.parametrize(("n_strategies", "summed"), [(1, False), (2, False), (2, True)])
def test_the_fast_fit_is_a_mode_of_the_pymc_model(trials, n_strategies, summed):
    problem = bm.StrategyMixture(n_strategies, sum_labels=summed).bind(trials)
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


def test_nodes_store_a_mode_of_the_pymc_model():
    lifts = bm.simulate.lifts(random_seed=0).isel(channel=slice(0, 12)).drop_vars("subject")
    found = bm.find_strategies(lifts, n_strategies=3, max_depth=1, progressbar=False)
    problem = bm.StrategyMixture(3).bind(lifts)
    for path in ("nodes/0", "classifier"):
        point = problem.point_of(Classifier.from_dataset(found[path]).mixture)
        peak, gradient = Problem.log_density(problem, point)  # from the PyMC model
        assert np.ptp(gradient.pop("share")) < 1e-6
        assert max(np.abs(slope).max() for slope in gradient.values()) < 0.05
    rng = np.random.default_rng(0)
    for name in gradient:
        moved = point[name] * rng.normal(1, 0.01, point[name].shape)
        assert Problem.log_density(problem, point | {name: moved})[0] < peak


@pytest.mark.parametrize("strategy", ["up", "both"])
def test_duplicates_count_once(strategy):
    options = {"strategy": "up"} if strategy == "up" else {}
    once = bm.simulate.two_link(0.9, 0.1, n_trials=20, random_seed=1, **options).values
    source = np.r_[0:20, 0:20, 0:3]
    plain, copied = (bm.find_strategies(t, progressbar=False) for t in (once, once[source]))
    np.testing.assert_allclose(copied["tree/support"][0], plain["tree/support"][0], atol=1e-3)
    labels = copied["strategies/label"].values
    np.testing.assert_array_equal(labels, labels[source])
    together = plain["strategies/label"].values
    np.testing.assert_array_equal(labels[:20] == labels[0], together == together[0])
    assert "duplicates of an earlier trial: 23" in bm.summary(copied)
    assert "duplicates" not in bm.summary(plain)
    np.testing.assert_array_equal(copied["strategies/duplicate"], np.arange(43) >= 20)
    if strategy == "both":
        assert "duplicate trials left out: 23" in bm.summary(bm.compare_strategies(copied, 0, 1))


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
    problem = bm.StrategyMixture(2, sum_labels=True).bind(trials)
    mode = problem.find_mode(np.random.default_rng(0), lambda amount: None)
    switched = {n: -v if n == "loading" else v[::-1] for n, v in mode.point.items()}
    aligned = problem.align({name: value[None, None] for name, value in switched.items()}, mode)
    for name, value in mode.point.items():
        np.testing.assert_allclose(aligned[name][0, 0], value)


@pytest.mark.parametrize("summed", [False, True])
def test_the_evidence_counts_just_the_modes_of_equal_density(trials, summed):
    problem = bm.StrategyMixture(2, sum_labels=summed).bind(trials)
    point = problem.find_mode(np.random.default_rng(0), lambda amount: None).point
    densities = []
    for order, signs in product(([0, 1], [1, 0]), product((1, -1), repeat=problem.profiled.n_axes)):
        moved = {name: value[order] for name, value in point.items() if name != "loading"}
        moved["loading"] = (problem._loadings(point) * signs)[problem._free]
        densities.append(problem.log_density(moved)[0])
    assert np.isclose(densities, densities[0]).sum() == pytest.approx(np.exp(problem.log_orbit))


@pytest.mark.parametrize("settings", [{"n_strategies": 0}, {"n_latent": 1.5}, {"n_states": 99}])
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        bm.StrategyMixture(**settings)
