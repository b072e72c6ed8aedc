"""How well mixtures' sources, families and orders are recovered.

python -m benchmarks.primitives.mixture_accuracy sources [-n DATA_SETS_A_CELL] [--fitters FITTER...]
python -m benchmarks.primitives.mixture_accuracy selection [-n DATA_SETS_A_CELL] [--path STUDY.nc]

With a path, the selection study can be stopped and continued.
"""

import argparse
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.decomposition import PCA, FastICA

import bayesmotion as bm
from bayesmotion.primitives.kernels.similarity import normalised, similarity

SEED = 8000  # no seed from here on was used in designing the method
NOISES = (0.05, 0.15, 0.25, 0.35)
N_SOURCES = range(2, 7)


def chance() -> float:
    """The similarity of unrelated sets of four sources."""
    draws = [bm.simulate.mixture(n_trials=1, random_seed=s, return_truth=True) for s in range(400)]
    sources = [truth["sources"].values for _, truth in draws]
    return float(np.mean(list(map(similarity, sources[::2], sources[1::2]))))


def recovered(max_delay: float, noise: float, repeat: int, fitters: list[str]) -> dict[str, float]:
    seed = [SEED, round(100 * max_delay), round(100 * noise), repeat]
    trials, truth = bm.simulate.mixture(
        noise=noise, max_delay=max_delay, random_seed=np.random.default_rng(seed), return_truth=True
    )
    columns = trials.values.transpose(1, 0, 2).reshape(trials.sizes["time"], -1)
    found = {
        "PCA": PCA(4).fit_transform(columns).T,
        "FastICA": FastICA(4, random_state=0).fit_transform(columns).T,
    }
    for fitter in fitters:
        fit = bm.AMM(4, fitter=fitter).fit(trials, random_seed=repeat, progressbar=False)
        found[fitter] = fit["posterior/sources"].values[0, 0]
    return {name: similarity(truth["sources"].values, values) for name, values in found.items()}


def sources(n_data_sets: int, fitters: list[str]) -> None:
    level = chance()
    print(f"Chance level {level:.3f}")
    for max_delay, noise in product((0.1, 0.2), NOISES):
        table = pd.DataFrame(recovered(max_delay, noise, i, fitters) for i in range(n_data_sets))
        scores = normalised(table, level)
        cells = (f"{name} {s.mean():.3f} ({s.min():.3f})" for name, s in scores.items())
        print(f"delays {max_delay}, noise {noise}, mean (lowest):", *cells, flush=True)


def selection(n_data_sets: int, path: str | None) -> None:
    repetitions = -(-n_data_sets // len(N_SOURCES))
    study = bm.order_study(
        noise=NOISES, repetitions=repetitions, n_sources=N_SOURCES, path=path, random_seed=SEED
    )
    error = study["order_error"].sel(family=study["generator"]).drop_vars("family")
    scores = xr.Dataset(
        {
            "family right": study["chosen_family"] == study["generator"],
            "order exact": error == 0,
            "mean error": abs(error),
        }
    ).to_dataframe()
    for cell in (["generator", "noise"], ["generator", "n_sources"], ["generator"]):
        print(scores.groupby([*cell, "criterion"]).mean().round(3).unstack("criterion").to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("table", choices=["sources", "selection"])
    parser.add_argument("-n", type=int, default=20)
    parser.add_argument("--fitters", nargs="+", default=["annealed", "fada", "general"])
    parser.add_argument("--path")
    options = parser.parse_args()
    if options.table == "sources":
        sources(options.n, options.fitters)
    else:
        selection(options.n, options.path)
