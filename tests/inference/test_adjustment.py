import numpy as np
import pytest

import bayesmotion as bm
from bayesmotion.inference.adjustment import stretch


def test_draws_take_the_resampled_covariance_and_never_shrink():
    rng = np.random.default_rng(0)
    draws = 5 + rng.normal(size=(3000, 4))
    factor = rng.normal(size=(32, 1)) + 0.3 * rng.normal(size=(32, 4))
    factor[:, 3] = 0  # known from the prior alone
    stretched, _ = stretch(draws, factor)
    np.testing.assert_allclose(stretched.mean(axis=0), draws.mean(axis=0))
    np.testing.assert_allclose(np.cov(stretched[:, :3].T), (factor.T @ factor)[:3, :3], rtol=0.01)
    assert stretched[:, 3].std() == pytest.approx(draws[:, 3].std())


@pytest.mark.parametrize("repetitions", [1, 4])
def test_a_mean_gets_the_standard_error_of_its_independent_units(repetitions):
    rng = np.random.default_rng(1)
    levels = rng.normal(size=(30, 1, 4))
    values = np.repeat(levels, repetitions, axis=0) + 0.1 * rng.normal(
        size=(30 * repetitions, 50, 4)
    )
    metadata = {"subject": np.repeat(np.arange(30), repetitions)} if repetitions > 1 else {}
    fit = bm.HMM(1).fit(bm.as_trials(values, **metadata), "laplace", random_seed=0)
    expected = levels.std(axis=0, ddof=1).mean() / np.sqrt(30)
    assert fit["posterior"]["state_mean"].std("draw").mean() == pytest.approx(expected, rel=0.2)
    assert fit["unadjusted_posterior"]["state_mean"].std("draw").mean() < expected / 5
    assert f"30 {'subjects' if metadata else 'trials'}" in bm.summary(fit)


def test_stretched_covariances_keep_their_size():
    lifts = bm.simulate.lifts(n_subjects=1, n_repetitions=10, random_seed=0)[:, ::3, :12]
    fit = bm.HMM(4, n_restarts=1).fit(lifts, "laplace", draws=100, random_seed=0)
    adjusted, plain = (
        fit[g]["state_sd"].mean("draw") for g in ("posterior", "unadjusted_posterior")
    )
    assert (adjusted / plain).max() < 2 and (adjusted / plain).min() > 0.5


def test_people_count_under_any_usual_name():
    values = np.random.default_rng(0).normal(size=(10, 20, 1))
    fit = bm.HMM(1).fit(
        bm.as_trials(values, Participant_ID=list("aabbccddee")), "laplace", draws=50
    )
    assert "5 subjects" in bm.summary(fit)
    fit = bm.HMM(1).fit(bm.as_trials(values, subject=list("aaaaabbbbb")), "laplace", draws=50)
    assert "these 2 people alone" in bm.summary(fit)
