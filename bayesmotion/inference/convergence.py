"""The checks of whether chains have converged, from Vehtari et al. (2021).

They equal ArviZ's, which takes longer to import than a quick fit takes.
"""

from typing import Any

import numpy as np
import xarray as xr
from scipy.fft import irfft, rfft
from scipy.special import ndtri

from bayesmotion.arrays import Floats

_MAX_R_HAT = 1.01
_MIN_ESS_PER_CHAIN = 100
_LEAST_DRAWS = 4
_BLOCK = 256  # quantities that are checked at once, which bounds the memory


def convergence(
    posterior: xr.Dataset, sample_stats: xr.Dataset
) -> tuple[dict[str, Any], list[str]]:
    """The worst r-hat and bulk ESS and the divergences, and advice on each that is bad."""
    n_chains, (r_hat, ess) = posterior.sizes["chain"], worst_mixing(posterior)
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


def worst_mixing(posterior: xr.Dataset) -> tuple[float, float]:
    """The largest rank-normalised split r-hat and the smallest bulk ESS of what varies."""
    n_chains, n_draws = posterior.sizes["chain"], posterior.sizes["draw"]
    columns = [v.values.reshape(n_chains, n_draws, -1) for v in posterior.data_vars.values()]
    values = np.concatenate(columns, axis=-1).transpose(2, 0, 1)
    values, half = values[np.ptp(values, axis=(1, 2)) > 0], n_draws // 2
    if not len(values) or n_draws < _LEAST_DRAWS:
        return np.nan, np.nan if len(values) else 0.0
    r_hats, sizes = [], []
    for block in np.split(values, range(_BLOCK, len(values), _BLOCK)):
        halves = np.concatenate([block[..., :half], block[..., -half:]], axis=1)
        folded = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
        with np.errstate(invalid="ignore", divide="ignore"):
            r_hats += [*_r_hat(bulk := _normal_scores(halves)), *_r_hat(_normal_scores(folded))]
            sizes += [*_effective_size(bulk)]
    return float(np.fmax.reduce(r_hats)) if n_chains > 1 else np.nan, float(np.fmin.reduce(sizes))


def _normal_scores(values: Floats) -> Floats:
    """Of each `(chain, draw)` array's ranks. Ties share their mean rank."""
    rows, size = values.reshape(len(values), -1), values[0].size
    order, position = np.argsort(rows), np.arange(size)
    rises = np.diff(np.take_along_axis(rows, order, 1), prepend=-np.inf, append=np.inf) > 0
    first = np.maximum.accumulate(position * rises[:, :-1], axis=1)
    from_end = np.maximum.accumulate(position * rises[:, :0:-1], axis=1)[:, ::-1]
    table = ndtri((np.arange(2 * size - 1) / 2 + 5 / 8) / (size + 1 / 4))
    scores = np.empty(rows.shape)
    np.put_along_axis(scores, order, table[first + size - 1 - from_end], 1)
    return scores.reshape(values.shape)


def _r_hat(chains: Floats) -> Floats:
    within, between = chains.var(axis=2, ddof=1).mean(axis=1), chains.mean(axis=2).var(1, ddof=1)
    return np.sqrt(1 - 1 / chains.shape[2] + between / within)


def _effective_size(chains: Floats) -> Floats:
    """By Geyer's initial monotone sequence."""
    (_, n_chains, n), means = chains.shape, chains.mean(axis=2, keepdims=True)
    power = (np.abs(rfft(chains - means, 2 * n)) ** 2).mean(axis=1)
    covariances = irfft(power)[:, : max((n - 1) // 2, 1) * 2] / n
    total = covariances[:, :1] + means.var(axis=1, ddof=1)
    correlations = 1 - (covariances[:, :1] * n / (n - 1) - covariances) / total
    correlations[:, 0] = 1
    pairs = np.minimum.accumulate(correlations[:, ::2] + correlations[:, 1::2], axis=1)[:, :-1]
    last = correlations[np.arange(len(pairs)), 2 * (pairs > 0).sum(axis=1)]
    time = 2 * np.maximum(pairs, 0).sum(axis=1) - 1 + np.maximum(last, 0)
    return n_chains * n / np.maximum(time, 1 / np.log10(n_chains * n))
