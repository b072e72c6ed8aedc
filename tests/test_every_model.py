"""One table of models, each taken through everything that all models promise."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr

import bayesmotion as bm

pytestmark = pytest.mark.filterwarnings("ignore")  # the runs are too short to converge


def arm():
    trials = bm.simulate.two_link(0.5, 0.05, n_trials=8, random_seed=0).isel(time=slice(0, 60, 5))
    return trials + 0.03 * np.random.default_rng(0).normal(size=trials.shape)


def emg():
    return abs(arm())


def moves():
    return bm.as_trials(
        [bm.simulate.minimum_jerk(2, 2, rate=8, noise=0.1, random_seed=i) for i in range(4)]
    )


def mixed():
    sizes = {"n_trials": 4, "n_channels": 3, "n_frames": 16}
    return bm.simulate.mixture("amm", 2, cutoff=2, random_seed=0, **sizes)


# name: the model, its data, a variable to summarise, and whether trials have a log-likelihood
MODELS = {
    "hmm": (lambda: bm.HMM(3), arm, "state_mean", True),
    "gpdm": (lambda: bm.GPDM(2), lambda: arm()[:3], "latent", False),
    "strategy_mixture": (lambda: bm.StrategyMixture(2, n_states=2), arm, "mean_curve", True),
    "binning": (lambda: bm.BayesianBinning(1, covariance="diagonal"), moves, "noise", True),
    "ppca": (lambda: bm.PPCA(2), mixed, "sources", True),
    "ica": (lambda: bm.ICA(2), mixed, "sources", True),
    "sim": (lambda: bm.SIM(2), mixed, "sources", True),
    "amm": (lambda: bm.AMM(2), mixed, "sources", True),
    "nmf": (lambda: bm.NMF(2), emg, "sources", False),
    "time_varying": (lambda: bm.TimeVaryingSynergies(1, n_basis=5), emg, "sources", False),
    "space_by_time": (
        lambda: bm.SpaceByTime(2, 1, noise="signal_dependent"),
        emg,
        "sources",
        False,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_goes_from_its_prior_to_a_saved_posterior(name, tmp_path):
    make_model, make_data, variable, is_pointwise = MODELS[name]
    model, trials = make_model(), make_data()
    prior = pm.sample_prior_predictive(
        5, model=model.build(trials), random_seed=0, compile_kwargs={"mode": "FAST_COMPILE"}
    )
    assert prior["prior_predictive"].data_vars
    assert all(np.isfinite(values).all() for values in prior["prior_predictive"].data_vars.values())

    quiet = {"random_seed": 0, "progressbar": False}
    wanted = ["log_prior", "prior", "prior_predictive", "posterior_predictive"]
    fits = {
        "map": model.fit(trials, "map", **quiet),
        "laplace": model.fit(trials, "laplace", draws=100, groups=wanted, **quiet),
        "nuts": model.fit(trials, "nuts", draws=50, tune=60, chains=2, **quiet),
    }
    for method, fit in fits.items():
        n_draws = {"map": 1, "laplace": 100, "nuts": 50}[method]
        assert fit["posterior"].sizes["draw"] == n_draws
        assert all(
            np.isfinite(fit["fit"][v]) for v in ("log_likelihood", "n_parameters", "aic", "bic")
        )
        assert ("log_likelihood" in fit) == is_pointwise
        assert np.isfinite(az.summary(fit, kind="stats", round_to="none")["mean"]).all()
        assert type(model).__name__ in bm.summary(fit)
        bm.save(fit, tmp_path / "fit.nc")
        xr.testing.assert_identical(bm.load(tmp_path / "fit.nc"), fit)

    laplace, nuts = fits["laplace"], fits["nuts"]
    assert np.isfinite(laplace["fit"]["lap"]) and set(wanted) < set(laplace.children)
    for observed, predicted in laplace["posterior_predictive"].data_vars.items():
        assert predicted.shape[2:] == laplace["observed_data"][observed].shape
    first = {
        dim: [nuts["posterior"][dim].values[0]] for dim in nuts["posterior"][variable].dims[2:]
    }
    az.plot_trace(nuts, var_names=variable, coords=first)
    az.plot_forest(nuts, var_names=variable, coords=first)
    az.plot_ppc_dist(laplace, num_samples=3)
    plt.close("all")
    if is_pointwise:
        assert az.loo(laplace, pointwise=True).elpd_i.size == trials.sizes["trial"]
        assert set(az.compare({"laplace": laplace, "nuts": nuts}).index) == {"laplace", "nuts"}
