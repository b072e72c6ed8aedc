"""`find_strategies` on 400 real trials beside tslearn's DTW k-means, and `classify` beside it."""

from tslearn.clustering import TimeSeriesKMeans

import bayesmotion as bm
from bayesmotion.inference.threads import n_threads
from benchmarks import timing


def main() -> None:
    trials, kept = bm.datasets.uiprmd(progressbar=False), {}
    trials = trials[::25] if timing.QUICK else trials
    tree = timing.own(lambda: kept.update(found=bm.find_strategies(trials, **timing.QUIET)))
    values = ((trials - trials.mean(("trial", "time"))) / trials.std(("trial", "time"))).values
    others = []
    for jobs in {1, n_threads()}:  # it shares out the distances itself, and BLAS plays no part
        means = TimeSeriesKMeans(2, metric="dtw", n_jobs=jobs, random_state=0)
        means.fit(values[:4, :20])  # compiles its kernels
        others.append(timing.seconds(lambda means=means: means.fit(values)))
    case = f"`find_strategies`, the whole tree, {len(trials)} x {trials.sizes['channel']}"
    timing.row(case, tree, "tslearn, k = 2", timing.Timing(min(others)), "4, then 10")
    new = bm.as_trials(trials[::4])
    classified = timing.own(lambda: bm.classify(kept["found"], new))
    timing.row(f"`classify`, {len(new)} trials", classified, "that fit", tree, "100")


if __name__ == "__main__":
    print(timing.HEADER)
    main()
