"""Segmentation of 4,800 frames x 12 channels beside ruptures."""

import numpy as np
import ruptures
import xarray as xr

import bayesmotion as bm
from benchmarks import timing


def stream(n_frames: int) -> xr.DataArray:
    """Moves of 12 channels at 120 Hz."""
    trials = bm.simulate.minimum_jerk(n_frames // 170 + 5, random_seed=0)
    return trials.isel(time=slice(n_frames))


def main() -> None:
    trials = stream(480 if timing.QUICK else 4800)
    values = trials.values[0]
    penalty = 90 * np.log(len(values))  # BIC, for a mean and a covariance of 12 channels
    binning = bm.BayesianBinning(4, covariance="full", max_duration=5, prune=False)
    exact = timing.own(lambda: binning.given(trials, noise=0.01))
    moves = timing.own(lambda: bm.segment(trials, **timing.QUIET))
    for jump, targets in {5: ("2", ""), 1: ("30", "5")}.items():
        pelt, name = ruptures.Pelt("normal", jump=jump), f"Pelt, `jump={jump}`"
        other = timing.peer(lambda pelt=pelt: pelt.fit(values).predict(penalty), 3)
        timing.row("Exact posterior, order 4, full covariance", exact, name, other, targets[0])
        timing.row("`segment`, moves, with the order chosen", moves, name, other, targets[1])
    activities = timing.own(lambda: bm.segment(trials, "activity", **timing.QUIET))
    other = timing.peer(lambda: ruptures.KernelCPD("rbf").fit(values).predict(pen=100))
    timing.row("`segment`, activities", activities, "KernelCPD", other, "2")


if __name__ == "__main__":
    print(timing.HEADER)
    main()
