"""`find_strategies` and `classify` beside aeon's and tslearn's clustering of time series.

The peers are told the count, and get standardised trials of one length unless a row says otherwise.
The gesture sets are read from `$BAYESMOTION_DATA/gestures`, and left out if that folder is missing.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from aeon.clustering import KASBA
from aeon.datasets import load_japanese_vowels
from aeon.transformations.collection.convolution_based import MiniRocket
from sklearn.cluster import KMeans
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits
from tslearn.clustering import TimeSeriesKMeans

import bayesmotion as bm
from bayesmotion.inference.threads import n_threads
from bayesmotion.trials.container import unpad
from benchmarks import timing

type Sets = list[tuple[xr.DataArray, int]]  # trials, and their number of classes


def at_length(trials: xr.DataArray, length: int | None = None) -> np.ndarray:
    """Standardised `(trial, channel, time)` values, by default at the trials' median length."""
    times = np.linspace(0, 1, length or int(trials["n_frames"].median()))
    values = np.array(
        [[np.interp(times, np.linspace(0, 1, len(c)), c) for c in own.T] for own in unpad(trials)]
    )
    return (values - values.mean((0, 2), keepdims=True)) / values.std((0, 2), keepdims=True)


def as_recorded(trials: xr.DataArray) -> np.ndarray:
    """Standardised `(trial, channel, time)` values, each trial padded with NaN."""
    frames = ("trial", "time")
    return ((trials - trials.mean(frames)) / trials.std(frames)).values.mT


def kasba(values: np.ndarray, count: int, jobs: int) -> None:
    KASBA(count, random_state=0).fit(values)  # it has no threads


def minirocket(values: np.ndarray, count: int, jobs: int) -> None:
    features = MiniRocket(n_jobs=jobs, random_state=0).fit_transform(values)
    with threadpool_limits(jobs):
        KMeans(count, n_init=10, random_state=0).fit(scale(features))


def dtw_means(values: np.ndarray, count: int, jobs: int) -> None:
    TimeSeriesKMeans(count, metric="dtw", n_jobs=jobs, random_state=0).fit(values.mT)


class Peer(NamedTuple):
    name: str
    cluster: Callable[[np.ndarray, int, int], None]
    prepare: Callable[[xr.DataArray], np.ndarray] = at_length


KASBA_PEER = Peer("aeon's KASBA", kasba)
MINIROCKET = Peer("aeon's MiniRocket, then k-means with 10 starts", minirocket)
TSLEARN = Peer("tslearn's DTW k-means", dtw_means)
TSLEARN_AS_RECORDED = Peer("the same, at the recorded lengths", dtw_means, as_recorded)


def peer_time(peer: Peer, sets: Sets) -> timing.Timing:
    """At the peer's better number of jobs, after a call that compiles its kernels."""
    arrays = [(peer.prepare(trials), count) for trials, count in sets]
    for values, _ in arrays:
        peer.cluster(np.ascontiguousarray(values[:6, :, :12]), 2, 1)
    times = [
        timing.median(lambda jobs=jobs: [peer.cluster(*own, jobs) for own in arrays])
        for jobs in {1, n_threads()}
    ]
    return timing.Timing(min(times))


def find(sets: Sets, told: bool) -> list[xr.DataTree]:
    """Told the count and without a tree, or with all defaults."""
    return [
        bm.find_strategies(
            trials, **{"n_strategies": count, "max_depth": 1} if told else {}, **timing.QUIET
        )
        for trials, count in sets
    ]


def compare(name: str, sets: Sets, told: bool, *peers: tuple[Peer, str]) -> None:
    """A row for each peer, with its target."""
    if timing.QUICK:
        sets = [(trials[:: len(trials) // 16], 2) for trials, _ in sets[:1]]
    ours = timing.own(partial(find, sets, told))
    case = f"`find_strategies`, {'told the count, one level' if told else 'the whole tree'}, {name}"
    for peer, target in peers:
        timing.row(case, ours, peer.name, peer_time(peer, sets), target)


def inputs() -> dict[str, Sets]:
    real, (vowels, speakers) = bm.datasets.uiprmd(progressbar=False), load_japanese_vowels()
    folder = Path(os.environ.get("BAYESMOTION_DATA", ""), "gestures")
    files = map(np.load, sorted(folder.glob("*.npz")))
    return {
        "gestures": [(bm.as_trials(own["trials"]), len(set(own["label"]))) for own in files],
        "vowels": [(bm.as_trials([own.T for own in vowels]), len(set(speakers)))],
        "short": [(bm.as_trials(at_length(real[:360], 51).mT), 6)],
        "real": [(real, 2)],
    }


def command(trials: xr.DataArray, folder: Path) -> None:
    np.save(folder / "trials.npy", trials.values)
    program = [Path(sys.executable).with_name("bayesmotion"), "strategies", folder / "trials.npy"]
    program += ["--dims", "trial,time,channel", "-o", folder / "found.nc", "--quiet", "--overwrite"]
    subprocess.run(program, check=True, capture_output=True)


def main() -> None:
    sets = inputs()
    for name, key in (("five gesture sets", "gestures"), ("640 Japanese vowels", "vowels")):
        if sets[key]:
            compare(name, sets[key], True, (KASBA_PEER, "2"), (MINIROCKET, "1"))
            compare(name, sets[key], False, (TSLEARN, "2"))
    compare("360 x 51 frames x 24 channels", sets["short"], False, (TSLEARN, "1"))
    peers = (TSLEARN, "2"), (TSLEARN_AS_RECORDED, "25")
    compare("400 real trials x 24 channels", sets["real"], False, *peers)

    real, short = (sets[key][0][0][:: 20 if timing.QUICK else 1] for key in ("real", "short"))
    found, new = bm.find_strategies(real, max_depth=1, **timing.QUIET), bm.as_trials(real[::4])
    timing.row(f"`classify`, {len(new)} real trials", timing.own(partial(bm.classify, found, new)))
    with tempfile.TemporaryDirectory() as folder:
        taken = timing.Timing(timing.median(partial(command, short, Path(folder))))
    timing.row(f"`bayesmotion strategies`, {len(short)} x 51 frames x 24 channels", taken)


if __name__ == "__main__":
    print(timing.HEADER)
    main()
