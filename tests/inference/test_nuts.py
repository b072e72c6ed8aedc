import signal

import numpy as np
import pytest
import xarray as xr

import bayesmotion as bm
from bayesmotion.inference.convergence import convergence
from bayesmotion.inference.warp_u import WarpU


def diagnose(values, n_divergent=0):
    diverging = np.arange(values.size).reshape(values.shape) < n_divergent
    dims = ("chain", "draw")
    posterior = xr.Dataset({"x": (dims, values), "constant": (dims, np.ones_like(values))})
    return convergence(posterior, xr.Dataset({"diverging": (dims, diverging)}))


def test_good_chains_pass_and_each_fault_is_named():
    values = np.random.default_rng(0).normal(size=(4, 500))
    statistics, problems = diagnose(values)
    assert statistics["converged"] and not problems
    statistics, problems = diagnose(values + np.arange(4)[:, None], n_divergent=3)
    assert not statistics["converged"] and statistics["r_hat"] > 1.2
    for text, cause in zip(problems, ["3 divergences", "r-hat", "effective sample"], strict=True):
        assert cause in text


TRIALS = np.random.default_rng(0).normal(size=(4, 10, 1))


@pytest.mark.parametrize(
    "options", [{"cores": 0}, {"tune": -5}, {"target_accept": 95}, {"nuts": {"target_accept": 1}}]
)
def test_options_out_of_range_are_refused(options):
    with pytest.raises(ValueError, match=r"(cores|tune|target_accept) must be"):
        bm.HMM(1).fit(TRIALS, "nuts", **options)


def test_options_of_none_are_the_defaults():
    unset = dict.fromkeys(["tune", "target_accept", "cores", "nuts"])
    plain, other = (
        bm.HMM(1).fit(TRIALS, "nuts", chains=1, adjust=False, random_seed=0, **options)
        for options in ({}, unset)
    )
    assert plain["posterior"].equals(other["posterior"])


def test_ctrl_c_stops_the_chains_and_is_not_swallowed(monkeypatch):
    calls, log_density = [], WarpU.log_density

    def interrupting(form, white):
        calls.append(None)
        if len(calls) == 100:
            signal.raise_signal(signal.SIGINT)
        return log_density(form, white)

    monkeypatch.setattr(WarpU, "log_density", interrupting)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            bm.HMM(1).fit(TRIALS, "nuts", draws=10**6, chains=1, progressbar=False)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(calls) < 10**6


@pytest.mark.parametrize("draws", [np.ones((2, 7, 1, 1)), np.full((2, 20, 1, 1), np.nan)])
def test_the_remains_of_an_interrupted_pm_sample_are_no_result(draws, monkeypatch):
    cut = dict.fromkeys(["z_mean", "z_precision"], xr.DataArray(draws))
    monkeypatch.setattr("pymc.sample", lambda **options: {"posterior": cut})
    with pytest.raises(KeyboardInterrupt):
        bm.HMM(1).fit(TRIALS, "nuts", draws=20, chains=2, nuts_sampler="pymc", progressbar=False)
