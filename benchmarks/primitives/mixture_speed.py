"""`select_model` on 4 families x 8 orders x 250 signals, beside scikit-learn's FastICA and NMF."""

import warnings
from functools import partial
from itertools import product

import xarray as xr
from sklearn.decomposition import NMF, FastICA

import bayesmotion as bm
from benchmarks import timing

ORDERS = range(1, 9)
N_RESTARTS = 10


def peer(trials: xr.DataArray) -> None:
    columns = trials.values.transpose(1, 0, 2).reshape(trials.sizes["time"], -1)
    for order, seed in product(ORDERS, range(N_RESTARTS)):
        FastICA(order, random_state=seed).fit(columns)
        NMF(order, init="random", random_state=seed).fit(columns - columns.min())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(timing.HEADER)
    for family in ("amm", "ica"):
        trials = bm.simulate.mixture(family, random_seed=8000)
        ours = partial(bm.select_model, trials, orders=ORDERS, random_seed=0, progressbar=False)
        timing.row(
            f"`select_model`, 4 families x 8 orders, 250 signals of {family.upper()}",
            timing.own(ours),
            "scikit-learn's FastICA and NMF, 10 restarts",
            timing.peer(partial(peer, trials)),
            "1/30",
        )
    squats = bm.datasets.uiprmd(subject=1, technique="correct", progressbar=False)[:5]
    real = partial(bm.select_model, squats, random_seed=0, progressbar=False)
    timing.row("The default `select_model`, 5 real repetitions x 24 channels", timing.own(real))
