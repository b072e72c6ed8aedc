import numpy as np
import pymc as pm
import pytest
from scipy.stats import multivariate_t

import bayesmotion as bm

QUIET = {"random_seed": 0, "progressbar": False}


def steps(n_channels=2, seed=0):
    rng = np.random.default_rng(seed)
    levels = np.repeat([0.0, 3.0, -2.0], [20, 15, 25])[:, None] * rng.uniform(1, 2, n_channels)
    return bm.as_trials(levels + rng.normal(0, 0.3, levels.shape), rate=10)


def test_the_evidence_is_a_student_t_in_the_users_units():
    y = 40 + 7 * np.random.default_rng(0).normal(size=9)
    priors = bm.BinningPriors(noise_floor=0.0)
    model = bm.BayesianBinning(0, covariance="diagonal", count_prior=[1], priors=priors)
    found = model.given(y, noise=5.0, signal_to_noise=3.0)  # its floor is 2
    expected = multivariate_t(np.full(9, y.mean()), 25 * (np.eye(9) + 3**2 + 2**2), df=4).logpdf(y)
    assert found["method"]["log_evidence"].item() == pytest.approx(expected, abs=1e-9)
    assert "1 segment" in bm.summary(found)


@pytest.mark.parametrize(
    "settings",
    [
        {"covariance": "full", "min_duration": 0.3, "max_duration": 3.0},
        {"covariance": "diagonal", "count_prior": [1, 1, 1, 1]},
    ],
)
def test_the_fast_fit_is_a_mode_of_the_pymc_model(settings):
    short = steps(seed=1).isel(time=slice(0, None, 2))
    trials = bm.as_trials([steps(), short])
    trials.values[0, 7, 1] = np.nan
    specification = bm.BayesianBinning(3, **settings)
    problem = specification.bind(trials)
    mode = problem.find_mode(np.random.default_rng(0), lambda amount: None)
    model = specification.build(trials)
    density, gradient = problem.log_density(mode.point)
    assert model.compile_logp(mode="FAST_COMPILE")(mode.point) == pytest.approx(density, abs=1e-8)
    expected = np.hstack([gradient[variable.name] for variable in model.value_vars])
    np.testing.assert_allclose(
        model.compile_dlogp(mode="FAST_COMPILE")(mode.point), expected, atol=1e-7
    )
    assert mode.converged and np.abs(expected).max() < 0.1
    assert pm.draw(model["y"], random_seed=0, mode="FAST_COMPILE").shape == trials.shape


def test_a_fit_finds_steps_their_order_and_their_noise():
    fit = bm.BayesianBinning().fit(steps(), "laplace", draws=100, **QUIET)
    assert fit["segments"]["start"].values.tolist() == [0, 20, 35]
    assert fit["method"]["order"] == 0 and fit["orders"]["probability"].sum() == pytest.approx(1)
    assert fit["counts"]["probability"].sel(n_segments=3).item() > 0.9
    np.testing.assert_allclose(fit["posterior"]["noise"].median("draw"), 0.3, rtol=0.35)
    assert fit["orders"]["log_evidence"].max() == pytest.approx(fit["fit"]["lap"].item(), abs=2)
    error = fit["curve"]["fitted"] - fit["observed_data"]["y"]
    assert 0.2 < error.std() < 0.35 and (fit["curve"]["sd"] < 0.2).all()


@pytest.mark.parametrize(("correlation", "form"), [(0.0, "diagonal"), (0.9, "full")])
def test_the_evidence_chooses_the_covariance_form(correlation, form):
    rng = np.random.default_rng(0)
    noise = rng.multivariate_normal(np.zeros(4), correlation + (1 - correlation) * np.eye(4), 150)
    values = noise + np.repeat(rng.normal(0, 5, (3, 4)), 50, axis=0)
    assert bm.BayesianBinning(0).fit(values, **QUIET)["method"]["covariance"] == form


def test_durations_are_in_seconds():
    fit = bm.BayesianBinning(0, min_duration=0.8, max_duration=1.6).fit(steps(), **QUIET)
    first = fit["segmentations"].to_dataset().to_dataframe().groupby("draw")["start"]
    lengths = np.concatenate([np.diff([*starts, 60]) for _, starts in first])
    assert lengths.min() >= 8 and lengths.max() <= 16


@pytest.mark.parametrize(
    ("form", "said"), [("full", "left out: 3"), ("diagonal", "observed channels")]
)
def test_the_result_says_what_became_of_partly_missing_frames(form, said):
    trials = steps()
    trials.values[0, 4:7, 0] = np.nan
    fit = bm.BayesianBinning(0, covariance=form).fit(trials, **QUIET)
    assert said in bm.summary(fit) and fit["segments"]["start"].values.tolist() == [0, 20, 35]


def test_flat_stretches_and_three_frames_have_finite_evidence():
    for values in (np.repeat([1.0, 2.0], 30), np.array([0.0, 1.0, 0.5])):
        fit = bm.BayesianBinning(2).fit(values, **QUIET)
        assert np.isfinite(fit["fit"]["log_likelihood"]) and np.isfinite(fit["curve"]["sd"]).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"order": 8}, "order must be one of"),
        ({"order": 1.5}, "whole number"),
        ({"min_duration": 2, "max_duration": 1}, "above max_duration"),
        ({"min_duration": 7}, "cannot be cut"),
        ({"count_prior": [0, 0]}, "count_prior must"),
        ({"count_prior": [1], "max_duration": 2}, "none of those any weight"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        bm.BayesianBinning(**settings).fit(steps(), **QUIET)


def test_an_unknown_rate_or_an_endless_exact_pass_is_refused():
    values = np.random.default_rng(0).normal(size=100_000)
    with pytest.raises(ValueError, match="needs the frame rate"):
        bm.BayesianBinning(0, max_duration=1).fit(values)
    with pytest.raises(ValueError, match="without pruning"):
        bm.BayesianBinning(0, prune=False).fit(values)


def test_a_fit_has_a_table_of_segments_and_a_methods_paragraph():
    model = bm.BayesianBinning(0, covariance="diagonal", count_prior=[1, 1, 1, 1])
    fit = model.fit(steps(), "laplace", draws=20, **QUIET)
    assert bm.summary(fit).startswith("3 segments") and "AIC" in bm.summary(fit)
    assert bm.report(fit).count("<figure") == 2  # the segments and their count; one order was tried
    methods = bm.methods_paragraph(fit)
    for fact in ("polynomial of order 0", "prior on 1 to 4", "mode", "20 posterior draws"):
        assert fact in methods
    assert "tempered" not in methods and "stroke" not in methods
    assert "were fixed" in bm.methods_paragraph(model.given(steps(), noise=0.3))
