"""NMF on sit-to-stand EMG beside scikit-learn's, with as many starts each.

BAYESMOTION_DATA names the recordings' folder.
"""

import os
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.decomposition import NMF

import bayesmotion as bm
from benchmarks import timing


def peer_vaf(matrix: np.ndarray, model: bm.NMF) -> float:
    peers = (NMF(model.n_sources, init="random", random_state=i) for i in range(model.n_restarts))
    return 1 - min(peer.fit(matrix).reconstruction_err_ for peer in peers) ** 2 / np.sum(matrix**2)


def main() -> None:
    cycles = np.load(Path(os.environ["BAYESMOTION_DATA"], "emg-sit-to-stand/V_cycles.npy"))
    cycles = cycles[:5] if timing.QUICK else cycles
    for model in map(bm.NMF, (2, 4, 6, 8)):
        fit = partial(model.fit, cycles, **timing.QUIET)
        peer = partial(peer_vaf, cycles.reshape(-1, cycles.shape[-1]), model)
        ours, theirs = timing.own(fit), timing.peer(peer)
        case = f"`NMF({model.n_sources}).fit`, {len(cycles)} cycles, VAF {fit()['fit/vaf']:.5f}"
        timing.row(case, ours, f"scikit-learn, VAF {peer():.5f}", theirs, "2")


if __name__ == "__main__":
    print(timing.HEADER)
    main()
