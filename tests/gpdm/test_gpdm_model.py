import subprocess
import sys
from types import SimpleNamespace

import arviz as az
import numpy as np
import pymc as pm
import pytest
import scipy.io
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import procrustes

import bayesmotion as bm
from bayesmotion.gpdm.priors import GPDMPriors


def reaches(lengths=(14, 10, 12), seed=0):
    rng = np.random.default_rng(seed)
    mixing, offset = rng.normal(size=(2, 5)), rng.normal(size=5)
    angles = [np.linspace(0, 3, n) + 0.3 * rng.normal() for n in lengths]
    paths = [rng.uniform(0.7, 1.3) * np.c_[np.cos(a), np.sin(a)] for a in angles]
    return [np.sin(x @ mixing + offset) + 0.03 * rng.normal(size=(len(x), 5)) for x in paths]


def fit(trials, n_latent=2, **options):
    return bm.GPDM(n_latent, **options).fit(trials, progressbar=False)


def latent(result):
    return result["posterior"]["latent"].values[0, 0]


def with_gaps():
    trials = reaches()
    trials[0][3:6, 1] = trials[1][:, 2] = trials[2][5] = np.nan
    return trials


@pytest.fixture(scope="module")
def plain():
    return fit(reaches())


@pytest.mark.parametrize("n_inducing", [None, 12])
def test_map_is_a_mode_of_the_pymc_model(n_inducing):
    trials = bm.as_trials([3 + 0.5 * trial for trial in with_gaps()])
    specification = bm.GPDM(2, n_inducing=n_inducing)
    result, model = specification.fit(trials, progressbar=False), specification.build(trials)
    names = [variable.name for variable in model.free_RVs]
    point = {name: result["mode"][name].values for name in names}
    evaluate = model.compile_fn(
        [model.logp(jacobian=False), model.dlogp(jacobian=False), model.observedlogp]
    )
    peak, gradient, log_likelihood = evaluate(point)
    assert log_likelihood == pytest.approx(result["fit"]["log_likelihood"].item())
    fast_value, fast_gradient = specification.bind(trials).log_density(point)
    assert peak == pytest.approx(fast_value)
    expected = np.concatenate([fast_gradient[name].ravel() for name in names])
    np.testing.assert_allclose(gradient, expected, atol=1e-5)

    def slope(step):
        parts = np.split(step, np.cumsum([value.size for value in point.values()])[:-1])
        moved = zip(point.items(), parts, strict=True)
        return evaluate({name: x + part.reshape(x.shape) for (name, x), part in moved})[1]

    hessian = np.array([slope(-e) - slope(e) for e in 1e-5 * np.eye(len(gradient))]) / 2e-5
    curvatures, directions = np.linalg.eigh(hessian)
    assert abs(curvatures[0]) < 0.01 < curvatures[1]  # flat along the rotation alone
    assert np.sum((gradient @ directions[:, 1:]) ** 2 / curvatures[1:]) / 2 < 0.01  # nats to gain


@pytest.mark.filterwarnings("error:Numba will use object mode")
def test_plain_pymc_samples_and_predicts():
    with bm.GPDM(1).build(reaches((6, 5))):
        prior = pm.sample_prior_predictive(5, random_seed=0)
        trace = pm.sample(10, tune=20, chains=1, random_seed=0, progressbar=False, quiet=True)
        predicted = pm.sample_posterior_predictive(trace, random_seed=0, progressbar=False)
    assert trace["posterior"]["latent"].std("draw").min() > 0
    for draws in (prior["prior_predictive"]["y"], predicted["posterior_predictive"]["y"]):
        assert draws.shape[2:] == (11, 5)
        assert np.isfinite(draws).all()


@pytest.mark.filterwarnings("error")
def test_laplace_has_an_evidence_in_the_users_units_and_predicts_the_trials():
    quiet, trials = {"draws": 100, "random_seed": 0, "progressbar": False}, with_gaps()
    groups = ["prior_predictive", "posterior_predictive"]
    result = bm.GPDM(2).fit(trials, "laplace", groups=groups, **quiet)
    assert result["fit"]["valid"] and result["fit"]["converged"]
    assert np.isfinite(result["fit"]["pareto_k"])
    draws = result["posterior"]["latent"].values[0]
    moments = draws.mT @ result["mode"]["latent"].values
    np.testing.assert_allclose(moments, moments.mT, atol=1e-8)  # each is turned onto the mode
    assert np.median(draws.std(axis=0) / result["mode"]["latent_sd"].values) > 1
    observed = result["observed_data"]["y"]
    assert 0.02 < (result["posterior_predictive"]["y"] - observed).std() < 0.08
    assert (result["prior_predictive"]["y"] - observed).std() > 0.3
    assert result["prior_predictive"]["y"].std("draw", skipna=False).min() > 0

    rescaled = bm.GPDM(2).fit([0.1 * trial for trial in trials], "laplace", **quiet)
    gain = rescaled["fit"]["lap"] - result["fit"]["lap"]
    assert gain.item() == pytest.approx(observed.count().item() * np.log(10), abs=0.01)


def test_laplace_at_a_saddle_is_marked_invalid():
    line = np.linspace(0, 1, 12)[:, None]  # its principal components leave two axes empty
    with pytest.warns(bm.FitWarning, match="indefinite"):
        result = bm.GPDM(4).fit([line**2, np.sin(3 * line)], "laplace", progressbar=False)
    assert not result["fit"]["valid"] and np.isnan(result["fit"]["lap"])


def test_a_saddle_that_only_full_rank_finds_is_marked_invalid(monkeypatch):
    def gaussian(posterior, point, rank=None):
        if rank:
            raise np.linalg.LinAlgError("the Hessian is indefinite")
        return SimpleNamespace(log_evidence_error=5.0, distance=0.0)

    monkeypatch.setattr("bayesmotion.gpdm.kernels.hessian.WhitenedPosterior", gaussian)
    with pytest.warns(bm.FitWarning, match="indefinite"):
        assert not bm.GPDM(2).fit(reaches(), "laplace", progressbar=False)["fit"]["valid"]


def test_the_dimension_is_chosen_on_held_out_frames():
    rng, time = np.random.default_rng(0), np.arange(40)[:, None]
    mixing = rng.normal(size=(3, 10))
    paths = [np.sin(time * rng.uniform(0.1, 0.3, 3) + rng.uniform(0, 6, 3)) for _ in range(16)]
    trials = [path @ mixing + 0.1 * rng.normal(size=(40, 10)) for path in paths]
    result = fit(trials, "auto", n_inducing=25)
    errors = result["selection"]["held_out_error"]
    assert result["mode"].sizes["latent_dim"] == 3 and errors.sizes["n_latent"] == 5
    assert errors.sel(n_latent=2) > 2 * errors.sel(n_latent=3)
    assert "max_latent" in fit(trials[:8], "auto", max_latent=1)["fit"].attrs["notes"]


def test_result_is_labelled_and_survives_saving(tmp_path):
    trials = bm.as_trials(reaches()).assign_coords(trial=["c", "a", "b"])
    result = fit(trials)
    stored = result["posterior"]["latent"]
    assert stored.dims == ("chain", "draw", "frame", "latent_dim")
    assert list(stored["trial"].values) == ["c"] * 14 + ["a"] * 10 + ["b"] * 12
    assert list(stored["time"].values) == [*range(14), *range(10), *range(12)]
    assert "log_likelihood" not in result.children
    assert len(az.summary(result, kind="stats")) == 72
    bm.save(result, tmp_path / "fit.nc")
    xr.testing.assert_equal(bm.load(tmp_path / "fit.nc")["posterior"], result["posterior"])


def test_axes_are_uncorrelated_ordered_and_signed(plain):
    covariance = np.cov(latent(plain).T)
    assert covariance[0, 1] == pytest.approx(0, abs=1e-9)
    assert covariance[0, 0] > covariance[1, 1]
    shares = plain["mode"]["variance_share"]
    np.testing.assert_allclose(shares, covariance.diagonal() / covariance.trace())
    assert f"dimensions: 2. Shares of variance: {shares[0].item():.0%}" in str(bm.summary(plain))
    correlation = np.corrcoef(latent(plain).T, np.concatenate(reaches()).T)[:2, 2:]
    assert (correlation.max(axis=1) > -correlation.min(axis=1)).all()


def test_alignment_undoes_rotations_and_reflections(plain):
    problem = bm.GPDM(2).bind(bm.as_trials(reaches()))
    mode = problem.find_mode(np.random.default_rng(0), lambda amount: None)
    turned = latent(plain) @ np.array([[0.6, 0.8], [0.8, -0.6]])
    aligned = problem.align({"latent": turned[None, None]}, mode)["latent"]
    np.testing.assert_allclose(aligned[0, 0], latent(plain), atol=1e-9)


@settings(max_examples=5)
@given(
    st.permutations(range(3)),
    st.permutations(range(5)),
    st.lists(st.sampled_from([1e-3, 1.0, 57.3, 1e3]), min_size=5, max_size=5),
    st.sampled_from([None, 15]),
)
def test_units_and_order_do_not_matter(trial_order, channel_order, units, n_inducing):
    trials = reaches()
    reference = fit(trials, n_inducing=n_inducing)
    changed = fit(
        [(trials[i] * units)[:, channel_order] for i in trial_order], n_inducing=n_inducing
    )
    paths = np.split(latent(reference), [14, 24])
    expected = np.concatenate([paths[i] for i in trial_order])
    np.testing.assert_allclose(latent(changed), expected, atol=0.02)
    noise = (reference["posterior_hyperparameters"]["channel_noise"].values * units)[
        ..., channel_order
    ]
    np.testing.assert_allclose(
        changed["posterior_hyperparameters"]["channel_noise"], noise, rtol=0.02
    )


def test_constant_and_copied_channels_change_nothing(plain):
    result = fit([np.c_[trial, np.full(len(trial), 7.0), -2 * trial[:, 0]] for trial in reaches()])
    np.testing.assert_allclose(latent(result), latent(plain), atol=1e-3)
    assert "constant" in result["fit"].attrs["notes"] and "copies" in result["fit"].attrs["notes"]


def test_a_wrapping_angle_changes_nothing():
    degrees = [170 + 40 * trial for trial in reaches()]
    wrapped = fit([(trial + 180) % 360 - 180 for trial in degrees])
    np.testing.assert_allclose(latent(wrapped), latent(fit(degrees)), atol=0.02)


def test_gaps_widen_the_latents_and_keep_their_shape(plain):
    trials = reaches()
    trials[0][:3, 1] = trials[1][4:6] = np.nan
    result = fit(trials)
    assert procrustes(latent(result), latent(plain))[2] < 0.02  # the share of variance unmatched
    assert (result["mode"]["latent_sd"][18:20] > plain["mode"]["latent_sd"][18:20]).all()


def test_many_channels_on_short_trials_that_all_begin_alike():
    trials = np.random.default_rng(0).normal(size=(10, 4, 24)).cumsum(axis=1)
    result = fit(trials - trials[:, :1], 3)
    assert result["fit"]["converged"]
    assert np.isfinite(result["mode"]["latent_sd"]).all()


def test_stopping_early_is_reported():
    with pytest.warns(bm.FitWarning, match="max_iterations"):
        assert not fit(reaches(), max_iterations=3)["fit"]["converged"]


def test_priors_can_be_overridden():
    result = fit(reaches(), priors=GPDMPriors(lengthscale=(5.0, 1e-4)))
    assert result["posterior_hyperparameters"]["lengthscale"].item() == pytest.approx(5, rel=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bm.GPDM(0), "n_latent"),
        (lambda: bm.GPDM(2, n_inducing=1.5), "n_inducing"),
        (lambda: GPDMPriors(channel_noise=(0.2, None)), "channel_noise"),
        (lambda: GPDMPriors(signal=2.0), "signal"),
        (lambda: fit(reaches((2, 2, 2))), "at least 3 frames"),
        (lambda: fit(reaches((3,)), "auto"), "two frames inside"),
        (lambda: fit(reaches(), 40), "below the 36 frames"),
        (lambda: fit(reaches((3001,)), n_inducing=None), "up to 3,000 frames"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_map_imports_neither_pymc_nor_pytensor():
    code = (
        "import sys, bayesmotion as bm;"
        "bm.GPDM(2).fit(bm.simulate.two_link(n_trials=2, random_seed=0)[:, ::6]);"
        "assert not {'pymc', 'pytensor'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_real_walks_and_jogs_have_their_own_latent_cycles(data_dir):
    stored = scipy.io.loadmat(data_dir / "cmu" / "35_walk_jog.mat")
    trials = sorted((stored["Y"][member == 1] for member in stored["lbls"].T), key=len)
    result = fit(trials[:3] + trials[-3:], 3)
    assert result["fit"]["converged"]
    jogging = result["mode"]["frame_trial"].values < 3
    design = np.c_[latent(result), np.ones(len(jogging))]
    assert ((design @ np.linalg.lstsq(design, jogging)[0] > 0.5) == jogging).all()


def test_the_summary_leads_with_the_noise_as_a_share_of_each_channels_sd(plain):
    noise = plain["posterior_hyperparameters"]["channel_noise"].values[0, 0]
    share = np.median(noise / np.concatenate(reaches()).std(axis=0))
    assert f"noise is {share:.0%} of its SD" in bm.summary(plain).splitlines()[0]


def test_too_many_channels_are_refused_before_the_fit():
    with pytest.raises(ValueError, match="2,000"):
        fit(np.random.default_rng(0).normal(size=(2, 20, 2001)))
