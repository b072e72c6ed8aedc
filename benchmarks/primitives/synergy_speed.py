"""NMF on sit-to-stand EMG beside scikit-learn's. BAYESMOTION_DATA names the recordings' folder."""

import warnings
from collections.abc import Iterable
from functools import partial

import numpy as np
from sklearn.decomposition import NMF

import bayesmotion as bm
from benchmarks import timing

ORDERS = range(1, 11)


def peer_vafs(matrix: np.ndarray, orders: Iterable[int], n_restarts: int) -> list[float]:
    def error(order: int, seed: int) -> float:
        return NMF(order, init="random", random_state=seed).fit(matrix).reconstruction_err_ ** 2

    return [1 - min(error(n, i) for i in range(n_restarts)) / np.sum(matrix**2) for n in orders]


def main() -> None:
    cycles = bm.datasets.emg_sit_to_stand(progressbar=False)
    cycles = cycles[:10] if timing.QUICK else cycles
    matrix = cycles.values.reshape(-1, cycles.sizes["channel"])
    for model in map(bm.NMF, (2, 4, 8)):
        fit = partial(model.fit, cycles, **timing.QUIET)
        peer = partial(peer_vafs, matrix, [model.n_sources], model.n_restarts)
        ours, theirs = timing.own(fit), timing.peer(peer)
        case = f"`NMF({model.n_sources}).fit`, {len(cycles)} cycles, VAF {fit()['fit/vaf']:.5f}"
        timing.row(case, ours, f"scikit-learn, VAF {peer()[0]:.5f}", theirs, "2")
    theirs = timing.peer(partial(peer_vafs, matrix, ORDERS, 5))
    for name, trials in (("pooled", cycles.drop_vars("subject")), ("hierarchical", cycles)):
        select = partial(bm.select_model, trials, "nmf", ORDERS, **timing.QUIET)
        case = f"`select_model`, {name} NMF at orders 1 to 10, with evidence"
        timing.row(case, timing.own(select), "scikit-learn, 5 restarts", theirs, "1")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(timing.HEADER)
    main()
