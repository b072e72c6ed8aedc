"""`select_model` on 4 families x 8 orders x 250 signals, beside scikit-learn's FastICA and NMF.

python benchmarks/mixture_speed.py
"""

import time
import warnings
from itertools import product

import xarray as xr
from sklearn.decomposition import NMF, FastICA

import bayesmotion as bm

ORDERS = range(1, 9)
N_RESTARTS = 10


def peer(trials: xr.DataArray) -> None:
    columns = trials.values.transpose(1, 0, 2).reshape(trials.sizes["time"], -1)
    for order, seed in product(ORDERS, range(N_RESTARTS)):
        FastICA(order, random_state=seed).fit(columns)
        NMF(order, init="random", random_state=seed).fit(columns - columns.min())


def ours(trials: xr.DataArray) -> None:
    bm.select_model(trials, orders=ORDERS, random_seed=0, progressbar=False)


def main() -> None:
    warnings.simplefilter("ignore")
    ours(bm.simulate.mixture(n_sources=1, n_trials=2, n_frames=20, random_seed=0))  # compiles
    print("generator  select_model (s)  scikit-learn (s)  ratio  ratio of CPU time")
    for family in ("amm", "sim", "ica"):
        trials, seconds = bm.simulate.mixture(family, random_seed=7000), []
        for run in (ours, peer):
            wall, cpu = time.perf_counter(), time.process_time()
            run(trials)
            seconds.append((time.perf_counter() - wall, time.process_time() - cpu))
        (wall, cpu), (peer_wall, peer_cpu) = seconds
        ratios = f"{wall / peer_wall:6.1f} {cpu / peer_cpu:18.1f}"
        print(f"{family:9} {wall:17.1f} {peer_wall:17.1f} {ratios}")


if __name__ == "__main__":
    main()
