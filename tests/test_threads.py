"""No workflow's result depends on the number of threads."""

import numpy as np
import pytest
import xarray as xr

import bayesmotion as bm

pytestmark = pytest.mark.filterwarnings("ignore")  # the runs are too short to converge

QUIET = {"random_seed": 0, "progressbar": False}


def arm(n_trials=12):
    return bm.simulate.two_link(0.5, 0.1, n_trials=n_trials, random_seed=0)


def stream():
    return bm.simulate.minimum_jerk(8, 4, random_seed=0)


def mixed():
    return bm.simulate.mixture(n_sources=2, n_trials=3, n_channels=4, n_frames=24, random_seed=0)


CALLS = {
    "find_strategies": lambda: bm.find_strategies(arm(), **QUIET),
    "moves": lambda: bm.segment(stream(), **QUIET),
    "activities": lambda: bm.segment(stream(), "activity", **QUIET),
    "select_model": lambda: bm.select_model(mixed(), orders=[1, 2], **QUIET),
    "synergies": lambda: bm.NMF(2).fit(abs(mixed()), "laplace", draws=50, **QUIET),
    "hmm_laplace": lambda: bm.HMM(3).fit(arm(), "laplace", draws=50, **QUIET),
    "hmm_nuts": lambda: bm.HMM(3).fit(arm(), "nuts", draws=50, tune=50, chains=2, **QUIET),
    "gpdm": lambda: bm.GPDM(2, max_iterations=10).fit(arm(50), **QUIET),  # long enough for threads
}


@pytest.mark.parametrize("name", CALLS)
def test_one_thread_and_three_give_the_same_result(name, monkeypatch):
    results = []
    for threads in (1, 3):
        monkeypatch.setenv("NUMBA_NUM_THREADS", str(threads))
        results.append(CALLS[name]())
    assert results[0].groups == results[1].groups
    for one, three in zip(*(result.subtree for result in results), strict=True):
        for variable, values in one.data_vars.items():
            if np.issubdtype(values.dtype, np.floating):
                xr.testing.assert_allclose(values, three[variable], rtol=1e-9, atol=1e-12)
            else:
                xr.testing.assert_equal(values, three[variable])
