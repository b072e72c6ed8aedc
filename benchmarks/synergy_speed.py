"""NMF on sit-to-stand EMG beside scikit-learn's, with as many starts each.

Run `python benchmarks/synergy_speed.py`, with BAYESMOTION_DATA naming the recordings' folder.
"""

import os
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.decomposition import NMF

import bayesmotion as bm

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cycles = np.load(Path(os.environ["BAYESMOTION_DATA"], "emg-sit-to-stand/V_cycles.npy"))
    matrix = cycles.reshape(-1, cycles.shape[-1])
    bm.NMF(2).fit(cycles[:3], progressbar=False)  # loads the kernels
    print("rank  seconds      VAF  scikit-learn      VAF")
    for rank in (2, 4, 6, 8):
        model, start = bm.NMF(rank), time.perf_counter()
        vaf = float(model.fit(cycles, random_seed=0, progressbar=False)["fit"]["vaf"])
        middle = time.perf_counter()
        peers = (NMF(rank, init="random", random_state=i) for i in range(model.n_restarts))
        error = min(peer.fit(matrix).reconstruction_err_ for peer in peers)
        theirs = time.perf_counter() - middle, 1 - error**2 / np.sum(matrix**2)
        print(f"{rank:4} {middle - start:8.2f} {vaf:8.5f} {theirs[0]:13.2f} {theirs[1]:8.5f}")
