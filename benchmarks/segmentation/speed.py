"""Segmentation of 4,800 frames x 12 channels beside ruptures and ClaSP."""

import sys
from importlib.util import find_spec

import numpy as np
import ruptures
import xarray as xr

import bayesmotion as bm
from benchmarks import timing
from benchmarks.workflows import stream


def moves(trials: xr.DataArray) -> None:
    values = trials.values[0]
    penalty = 90 * np.log(len(values))  # BIC, for a mean and a covariance of 12 channels
    binning = bm.BayesianBinning(4, covariance="full", max_duration=5, prune=False)
    exact = timing.own(lambda: binning.given(trials, noise=0.01))
    default = timing.own(lambda: bm.segment(trials, **timing.QUIET))
    for jump, targets in {5: ("2", "2"), 1: ("30", "5")}.items():
        pelt, name = ruptures.Pelt("normal", jump=jump), f"Pelt, `jump={jump}`"
        other = timing.peer(lambda pelt=pelt: pelt.fit(values).predict(penalty), 3)
        timing.row("Exact posterior, order 4, full covariance", exact, name, other, targets[0])
        timing.row("`segment`, moves, with the order chosen", default, name, other, targets[1])


def activities(trials: xr.DataArray) -> None:
    values = trials.values[0]
    ours = timing.own(lambda: bm.segment(trials, "activity", **timing.QUIET))
    other = timing.peer(lambda: ruptures.KernelCPD("rbf").fit(values).predict(pen=100))
    timing.row("`segment`, activities", ours, "KernelCPD", other, "2")
    # claspy pins older versions of NumPy and Numba: pip install --no-deps claspy daproli tqdm
    if not find_spec("claspy"):
        return
    np.trapz = np.trapezoid  # noqa: NPY201  (claspy still uses the old name)
    from claspy.segmentation import BinaryClaSPSegmentation

    BinaryClaSPSegmentation().fit_predict(values[:1000])  # compiles its kernels
    other = timing.peer(lambda: BinaryClaSPSegmentation().fit_predict(values), 1)
    timing.row("`segment`, activities", ours, "ClaSP", other, "10")


if __name__ == "__main__":
    print(timing.HEADER)
    for study in (moves, activities):
        if study.__name__ in sys.argv[1:] or not {"moves", "activities"} & set(sys.argv):
            study(stream(480 if timing.QUICK else 4800))
