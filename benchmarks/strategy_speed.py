"""`find_strategies` on 400 real trials beside tslearn's DTW k-means, and the calls that follow it.

python benchmarks/strategy_speed.py [calls] [peer] [scale]
"""

import sys
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import timing

import bayesmotion as bm

QUIET = {"random_seed": 0, "progressbar": False}


def calls(with_peer: bool) -> None:
    trials, kept = bm.datasets.uiprmd(progressbar=False), {}
    tree = timing.own(lambda: kept.update(found=bm.find_strategies(trials, **QUIET)), 1)
    found, case = kept["found"], "`find_strategies`, the whole tree, 400 x 24"
    if with_peer:
        from tslearn.clustering import TimeSeriesKMeans

        values = ((trials - trials.mean(("trial", "time"))) / trials.std(("trial", "time"))).values
        means = TimeSeriesKMeans(2, metric="dtw", n_jobs=-1, random_state=0)
        means.fit(values[:4, :20])  # compiles its kernels
        other = timing.Timing(timing.seconds(lambda: means.fit(values)))
        timing.row(case, tree, "tslearn, k = 2", other, "4, then 10")
    else:
        timing.row(case, tree)
    new = bm.as_trials(trials[::4])
    timing.row(
        "`classify`, 100 trials",
        timing.own(lambda: bm.classify(found, new)),
        "that fit",
        tree,
        "100",
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "found.nc")
        others = {
            "compare_strategies": lambda: bm.compare_strategies(found, 0, 1, random_seed=0),
            "exemplars": lambda: bm.exemplars(found),
            "summary": lambda: bm.summary(found),
            "plot_tree": lambda: bm.plot_tree(found).figure.canvas.draw(),
            "plot_latent": lambda: bm.plot_latent(found).figure.canvas.draw(),
            "save": lambda: bm.save(found, path),
            "load": lambda: bm.load(path),
        }
        for name, call in others.items():
            timing.row(f"`{name}` of that result", timing.Timing(timing.seconds(call)))
    plt.close("all")


def scale() -> None:
    seconds = []
    for n_repetitions in (3, 30):
        lifts = bm.simulate.lifts(
            10,
            n_repetitions,
            strategy="free",
            directions=True,
            load=True,
            brace=True,
            random_seed=5,
        )
        seconds.append(timing.seconds(lambda lifts=lifts: bm.find_strategies(lifts, **QUIET)))
        growth = (
            f"{seconds[-1] / seconds[0]:.1f} times the first; at most 13" if seconds[1:] else ""
        )
        timing.row(
            f"`find_strategies`, {len(lifts):,} lifts", timing.Timing(seconds[-1]), target=growth
        )


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["calls", "peer", "scale"]
    warnings.simplefilter("ignore")
    plt.switch_backend("Agg")
    bm.find_strategies(np.random.default_rng(0).normal(size=(8, 20, 2)), **QUIET)  # loads kernels
    print(timing.HEADER)
    if "calls" in wanted:
        calls("peer" in wanted)
    if "scale" in wanted:
        scale()
