"""The checks of convergence equal ArviZ's."""

import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

from bayesmotion.inference.convergence import worst_mixing


@pytest.mark.parametrize("n_draws", [8, 51, 400])
@pytest.mark.parametrize("correlation", [-0.4, 0.5, 0.97])
@pytest.mark.parametrize("decimals", [0, 9])
def test_r_hat_and_ess_are_those_of_arviz(n_draws, correlation, decimals):
    noise = np.random.default_rng(n_draws).normal(size=(3, n_draws, 5))
    values = lfilter([1], [1, -correlation], noise, axis=1).round(decimals)
    posterior = xr.Dataset({"x": (("chain", "draw", "i"), values)})
    r_hat, ess = worst_mixing(posterior.assign(constant=(("chain", "draw"), noise[..., 0] * 0)))
    assert r_hat == pytest.approx(az.rhat(posterior)["x"].max().item())
    assert ess == pytest.approx(az.ess(posterior)["x"].min().item(), rel=0.02)
