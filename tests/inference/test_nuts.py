import numpy as np
import xarray as xr

from bayesmotion.inference.nuts import convergence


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
