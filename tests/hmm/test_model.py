import arviz as az
import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

import bayesmotion as bm
from bayesmotion.hmm.kernels import paths as hmm_paths
from bayesmotion.hmm.kernels.em import Chain, Sequences
from bayesmotion.hmm.kernels.hessian import observed_information
from bayesmotion.inference.curvature import negative_hessian as by_differences
from bayesmotion.inference.supports import Coordinates

TRUTH = Chain(
    np.array([[0.0, 0], [2, 1], [0, 3]]),
    np.linalg.inv(np.tile([[0.3, 0.1], [0.1, 0.2]], (3, 1, 1))),
    np.array([0.85, 0.8]),
)


def simulated(n_trials=12, seed=0, gaps=0.0):
    rng = np.random.default_rng(seed)
    values = hmm_paths.sample(TRUTH, n_trials, 30, rng)
    values[rng.random(values.shape) < gaps] = np.nan
    return bm.as_trials(
        [v[: rng.integers(20, 31)] for v in values], channels=["hip", "knee"], rate=10
    )


def at_mode(model, trials):
    problem = model.bind(trials)
    mode = problem.find_mode(np.random.default_rng(0), lambda amount: None)
    return problem, mode, Coordinates(mode.point, problem.supports)


def means(fit):
    return fit["posterior"]["state_mean"].values[0, 0]


@pytest.fixture(scope="module")
def fit():
    return bm.HMM(3).fit(simulated(100), random_seed=0)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_the_fast_fit_is_a_mode_of_the_pymc_model_and_shares_its_density(covariance):
    trials = simulated(gaps=0.1) * [1, 1000] + [0, 5e4]
    problem, mode, coordinates = at_mode(bm.HMM(3, covariance=covariance), trials)
    function = problem.model.logp_dlogp_function(ravel_inputs=True, mode="FAST_COMPILE")
    function.set_extra_values({})
    vector = coordinates.unconstrain(mode.point)
    flat = {name: np.zeros_like(value) for name, value in mode.point.items()}
    np.testing.assert_allclose(function(vector)[1], coordinates.pull_back(vector, flat), atol=5e-3)
    moved = vector + 0.1 * np.random.default_rng(1).normal(size=vector.size)
    for ours, theirs in zip(
        problem.unconstrained_density(coordinates, moved), function(moved), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-8)
    value, gradient = problem.white_form(mode).density(moved)
    assert value + problem.log_jacobian.sum() == pytest.approx(function(moved)[0], rel=1e-8)
    np.testing.assert_allclose(gradient, function(moved)[1], rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("gaps", [0.0, 0.2])
def test_the_structured_hessian_matches_finite_differences(covariance, gaps):
    problem, mode, coordinates = at_mode(bm.HMM(4, covariance=covariance), simulated(gaps=gaps))
    vector = coordinates.unconstrain(mode.point) + 0.1
    expected = by_differences(lambda v: problem.unconstrained_density(coordinates, v)[1], vector)
    found = observed_information(problem.data, problem.priors, coordinates, vector)
    np.testing.assert_allclose(found, expected, atol=1e-6 * abs(expected).max())


def test_lap_is_close_to_bridge_sampling_from_a_metropolis_chain():
    problem, mode, coordinates = at_mode(bm.HMM(3), simulated())
    rng, n = np.random.default_rng(0), 4000
    inference = problem.laplace(mode, (1, 500), rng)
    vectors = coordinates.unconstrain(inference.draws)[0]
    proposal = stats.multivariate_t(vectors.mean(axis=0), 1.2 * np.cov(vectors.T), df=8, seed=0)
    proposed = proposal.rvs(2 * n)
    points = [coordinates.constrain(vector) for vector in proposed]
    ratios = problem.pointwise_at(points).sum(axis=1) + [problem.log_prior(p) for p in points]
    ratios += [coordinates.log_jacobian(v) for v in proposed] - proposal.logpdf(proposed)
    chain = [ratios[0]]
    for ratio in ratios[1:n]:
        chain.append(ratio if np.log(rng.random()) < ratio - chain[-1] else chain[-1])
    evidence = np.median(chain)
    for _ in range(30):  # Meng and Wong's iteration
        forth, back = (
            ratios[n:] - np.logaddexp(ratios[n:], evidence),
            -np.logaddexp(chain, evidence),
        )
        evidence = logsumexp(forth) - logsumexp(back)
    assert inference.statistics["lap"] == pytest.approx(evidence, abs=0.7)


@pytest.mark.parametrize("n_states", [1, 3])
def test_nuts_agrees_with_laplace_on_many_trials(n_states):
    exact, fast = (
        bm.HMM(n_states).fit(simulated(60), method, adjust=False, random_seed=0)
        for method in ("nuts", "laplace")
    )
    assert exact["fit"]["converged"] and exact["fit"]["ess_bulk"] > 1000
    for name in ("state_mean", "state_sd"):
        a, b = (f["posterior"][name].stack(sample=("chain", "draw")) for f in (exact, fast))
        assert (abs(a.mean("sample") - b.mean("sample")) < 0.2 * a.std("sample")).all()
        np.testing.assert_allclose(a.std("sample"), b.std("sample"), rtol=0.12)


def test_the_truth_is_recovered_and_map_does_not_look_like_a_sample(fit):
    np.testing.assert_allclose(means(fit), TRUTH.means, atol=0.1)
    covariances = fit["posterior"]["state_covariance"].values[0, 0]
    np.testing.assert_allclose(covariances, np.linalg.inv(TRUTH.precisions), atol=0.06)
    np.testing.assert_allclose(fit["posterior"]["stay"].values[0, 0], TRUTH.stay, atol=0.05)
    assert fit["log_likelihood"]["y"].sum() == pytest.approx(fit["fit"]["log_likelihood"].item())
    assert az.summary(fit, var_names="stay", round_to="none")["r_hat"].isna().all()


def test_trajectories_decoding_and_distance(fit):
    trajectory = bm.hmm.mean_trajectory(fit)
    assert trajectory.sizes["time"] == round(float(fit["states"]["n_frames"].mean()))
    assert (trajectory["state"] == 0).sum() == pytest.approx(1 / 0.15, abs=1.5)
    np.testing.assert_allclose(trajectory[-1], means(fit)[-1])

    decoded = bm.hmm.decode(fit, fit["observed_data"]["y"][:5])
    np.testing.assert_allclose(decoded["log_likelihood"], fit["log_likelihood"]["y"][0, 0, :5])
    generated = bm.hmm.generate(fit, 200, random_seed=0)
    same, shifted = (bm.HMM(3).fit(generated + [0, shift], random_seed=0) for shift in (0, 0.5))
    assert bm.hmm.distance(fit, same, random_seed=0)["distance"] < 0.01
    apart = bm.hmm.distance(fit, shifted, random_seed=0)
    assert apart["distance"] == pytest.approx(0.5**2 * TRUTH.precisions[0, 1, 1] / 2, rel=0.2)
    assert 0 < apart["mcse"] < 0.02
    assert bm.hmm.distance(fit, shifted, channels=["hip"], random_seed=0)["distance"] < 0.01


@pytest.mark.parametrize("criterion", ["cross_validation", "evidence"])
def test_auto_finds_the_number_of_states(criterion):
    fit = bm.HMM("auto", criterion=criterion).fit(simulated(20), random_seed=0)
    assert fit["posterior"].sizes["state"] == 3
    assert list(fit["selection"]["n_states"].values[:5]) == [1, 2, 3, 4, 5]


@given(scale=st.floats(1e-3, 1e3), offset=st.floats(-1e3, 1e3), order=st.permutations(range(12)))
def test_units_and_the_order_of_trials_and_channels_do_not_matter(scale, offset, order):
    model, trials = bm.HMM(3, n_restarts=1), bm.as_trials(simulated(), units="m")
    changed = (trials * [scale, 1] + [offset, 0]).isel(trial=list(order), channel=[1, 0])
    plain, other = model.fit(trials), model.fit(changed)
    np.testing.assert_allclose(
        (means(other)[:, ::-1] - [offset, 0]) / [scale, 1], means(plain), atol=1e-4
    )
    shift = int(trials["n_frames"].sum()) * np.log(scale)
    assert other["fit"]["log_likelihood"].item() + shift == pytest.approx(
        plain["fit"]["log_likelihood"].item()
    )


def test_constant_and_copied_channels_change_nothing():
    values = simulated().values
    padded = np.concatenate([values, 0 * values[..., :1] + 4, -values[..., :1]], axis=2)
    plain, other = (bm.HMM(3).fit(v, random_seed=0) for v in (values, padded))
    np.testing.assert_allclose(means(other)[:, :2], means(plain))
    np.testing.assert_allclose(means(other)[:, 2:], np.column_stack([[4] * 3, -means(plain)[:, 0]]))


def test_a_partly_constant_channel_and_equal_first_frames_keep_the_states():
    values = simulated(30).values
    values[:, 0] = 0
    extra = 0 * values[..., :1]
    extra[:3, 10:] += np.random.default_rng(0).normal(size=(3, values.shape[1] - 10, 1))
    fit = bm.HMM(3).fit(np.concatenate([values, extra], axis=2), "laplace", draws=50, random_seed=0)
    assert np.isfinite(fit["fit"]["lap"]) and np.isfinite(fit["posterior"]["state_sd"]).all()


def test_gaps_are_not_read_as_zeros():
    fit = bm.HMM(3).fit(simulated(100, gaps=0.3) + 50, random_seed=0)
    np.testing.assert_allclose(means(fit), TRUTH.means + 50, atol=0.12)


def test_more_states_than_frames_are_reported_as_unused():
    fit = bm.HMM(9).fit(simulated().isel(time=slice(5)), "laplace", draws=50, random_seed=0)
    assert np.isfinite(fit["fit"]["lap"])
    assert "5, 6, 7, 8." in bm.summary(fit).split("Unused states")[1]


def test_many_channels_and_few_frames_give_proper_covariances():
    fit = bm.HMM(5).fit(np.random.default_rng(0).normal(size=(10, 6, 24)), random_seed=0)
    assert np.linalg.eigvalsh(fit["posterior"]["state_covariance"].values).min() > 1e-4


def test_an_early_stop_shows_in_a_warning_the_result_and_the_summary():
    with pytest.warns(bm.FitWarning, match="Raise max_iterations"):
        fit = bm.HMM(3, max_iterations=1).fit(simulated())
    assert not fit["fit"]["converged"] and "Raise max_iterations" in bm.summary(fit)


def test_priors_can_be_overridden_and_bad_settings_are_named():
    tight = bm.HMM(3, priors=bm.HMMPriors(mean_sd=1e-4)).fit(simulated(), random_seed=0)
    assert np.ptp(means(tight), axis=0).max() < 1e-3
    with pytest.raises(ValueError, match="n_states must be a whole number"):
        bm.HMM(0)
    with pytest.raises(ValueError, match="covariance_floor serves"):
        bm.HMM(3, covariance_floor=1).fit(simulated(), "laplace")


def test_the_distribution_serves_a_users_own_model_with_means_per_trial():
    trials = simulated(gaps=0.1)
    offsets = np.random.default_rng(0).normal(size=(12, 1, 2))
    with pm.Model() as model:
        offset = pm.Normal("offset", shape=(12, 1, 2))
        bm.hmm.LeftToRightHMM(
            "y", TRUTH.means + offset, TRUTH.precisions, TRUTH.stay, observed=trials
        )
    found = model.compile_logp(model["y"], sum=False, mode="FAST_COMPILE")({"offset": offsets})[0]
    expected = Sequences(list(trials.values - offsets)).log_likelihoods(TRUTH)
    np.testing.assert_allclose(found, expected)


def test_metadata_may_have_the_names_of_results():
    fit = bm.HMM(3).fit(bm.as_trials(simulated(), duration=1.5, path="a", y=2, state="rested"))
    assert (fit["states"]["given_duration"] == 1.5).all()
    assert fit["states"]["duration"].dims == ("trial", "state")
    assert len(az.summary(fit, kind="stats")) > 20


def test_the_summary_leads_with_the_states_durations_in_seconds():
    steps = np.repeat([0.0, 5.0], [10, 30])[:, None]
    values = steps + 0.1 * np.random.default_rng(0).normal(size=(4, 40, 1))
    finding = bm.summary(bm.HMM(2).fit(bm.as_trials(values, rate=20))).splitlines()[0]
    assert finding == "The movement has 2 states, lasting 0.5 to 1.5 s on average."


def test_too_many_channels_are_refused_before_the_fit():
    with pytest.raises(ValueError, match="500"):
        bm.HMM(2, covariance="diagonal").fit(np.random.default_rng(0).normal(size=(2, 20, 501)))
