"""Segmentation beside ruptures, and its growth with length.

Usage: python benchmarks/segmentation_speed.py [peers] [slow] [length]
`slow` is Pelt at jump=1, which takes about half a minute. `length` goes up to one hour at 120 Hz.
"""

import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

import bayesmotion as bm

QUIET = {"random_seed": 0, "progressbar": False}


def seconds(function, repeats=3):
    """The median, after a first call if there are repeats."""
    times = []
    for _ in range(repeats + (repeats > 1)):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return float(np.median(times[-repeats:]))


def stream(n_frames):
    trials = bm.simulate.minimum_jerk(n_frames // 170 + 5, random_seed=0)
    return trials.isel(time=slice(n_frames))


def against_peers(jumps):
    import ruptures

    warnings.filterwarnings("ignore", module="ruptures")
    trials = stream(4800)
    values = trials.values[0]
    penalty = 90 * np.log(len(values))  # BIC, for a mean and a covariance of 12 channels
    exact = bm.BayesianBinning(4, covariance="full", max_duration=5, prune=False)
    ours = {
        "exact posterior, order 4, full, 600 frames": lambda: exact.given(trials, noise=0.01),
        "segment, moves": lambda: bm.segment(trials, **QUIET),
    }
    ours = {name: seconds(function) for name, function in ours.items()}
    rows = []
    for jump in jumps:
        pelt = ruptures.Pelt("normal", jump=jump)
        theirs = seconds(lambda pelt=pelt: pelt.fit(values).predict(penalty), 1)
        rows += [(name, own, f"Pelt, jump={jump}", theirs) for name, own in ours.items()]
    kernel = seconds(lambda: ruptures.KernelCPD("rbf").fit(values).predict(pen=100))
    activity = seconds(lambda: bm.segment(trials, "activity", **QUIET))
    for name, own, peer, theirs in [*rows, ("segment, activities", activity, "KernelCPD", kernel)]:
        print(f"{name:44}{own:7.3f} s   {peer:14}{theirs:7.2f} s   {theirs / own:6.1f} times")


def measured(n_frames, scale):
    bm.segment(stream(600), scale, **QUIET)
    trials = stream(n_frames)
    taken = seconds(lambda: bm.segment(trials, scale, **QUIET), 1)
    return taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def by_length():
    """Each in a process of its own, so that the peak memory is that run's."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for scale in ("move", "activity"):
            for n_frames in (4800, 48_000, 432_000):
                taken, peak = pool.submit(measured, n_frames, scale).result()
                print(f"{scale:9}{n_frames:8,} frames {taken:8.2f} s {peak:6.0f} MB", flush=True)


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["peers", "slow", "length"]
    if "length" in wanted:  # first, since a new process inherits this one's peak memory
        by_length()
    if jumps := [jump for name, jump in (("peers", 5), ("slow", 1)) if name in wanted]:
        against_peers(jumps)
