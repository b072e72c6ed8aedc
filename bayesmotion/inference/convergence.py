"""The checks of whether NUTS has converged."""

import warnings
from typing import Any

import numpy as np
import xarray as xr

_MAX_R_HAT = 1.01  # both from Vehtari et al. (2021)
_MIN_ESS_PER_CHAIN = 100


def convergence(
    posterior: xr.Dataset, sample_stats: xr.Dataset
) -> tuple[dict[str, Any], list[str]]:
    """The worst r-hat and bulk ESS and the divergences, and advice on each that is bad."""
    import arviz_stats as azs

    n_chains, n_draws = posterior.sizes["chain"], posterior.sizes["draw"]
    columns = [v.values.reshape(n_chains, n_draws, -1) for v in posterior.data_vars.values()]
    values = np.concatenate(columns, axis=-1)
    varying = xr.DataArray(
        values[..., np.ptp(values, axis=(0, 1)) > 0], dims=("chain", "draw", "i")
    )
    r_hat, ess = np.nan, 0.0
    if varying.size:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            ess = float(azs.ess(varying, method="bulk").min())
            r_hat = float(azs.rhat(varying).max()) if n_chains > 1 else np.nan
    divergences = int(sample_stats["diverging"].sum())
    problems = []
    if divergences:
        problems.append(
            f"NUTS had {divergences} divergences, so its draws may be biased. "
            "Raise target_accept (to 0.95, say), or use a smaller model."
        )
    if r_hat > _MAX_R_HAT:
        problems.append(
            f"The chains disagree (r-hat {r_hat:.3f}). Raise tune and draws, or simplify the model."
        )
    if not ess >= _MIN_ESS_PER_CHAIN * n_chains:
        problems.append(f"The smallest effective sample size is {ess:.0f}. Raise draws.")
    statistics = {"r_hat": r_hat, "ess_bulk": ess, "divergences": divergences}
    return statistics | {"converged": not problems}, problems
