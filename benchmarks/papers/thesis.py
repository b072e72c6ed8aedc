"""The tables of Choudry's thesis, on simulated data.

python -m benchmarks.papers.thesis [grid] [squat_stoop] [directions] [--methods NAME ...]
"""

import argparse
from functools import partial
from itertools import product

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment
from sklearn.model_selection import KFold

import bayesmotion as bm
from benchmarks.papers.studies import SEED, four_directions, squats_and_stoops
from benchmarks.strategies import baselines
from benchmarks.strategies.baselines import VARIATIONS, Method, Rows, grows_tree, labels

LITERAL = bm.PublishedMethod(discount_offsets=False)
METHODS = {name: baselines.METHODS[name] for name in ("published", "no-gpdm", "jcv", "synergies")}
METHODS["literal"] = partial(METHODS["published"], method=LITERAL)
MANY_SEEDS = [*range(10), *range(100, 106)]
REACHES = (0.99, 0.95, 0.9, 0.75, 0.5)


def cross_validated(method: Method, trials: xr.DataArray, label: str, count: int | None) -> float:
    """5-fold accuracy. Clusters are matched one to one with classes, on the training trials.

    As in the thesis, a baseline classifies by clustering the test trials with the others.
    """
    truth, right = np.unique(trials[label], return_inverse=True)[1], 0
    whole = None if grows_tree(method) else labels(method(trials, n_strategies=count))
    for train, test in KFold(5, shuffle=True, random_state=0).split(truth):
        if whole is None:
            found = method(trials[train], n_strategies=count)
            seen, new = labels(found), bm.classify(found, trials[test])["label"].values
        else:
            seen, new = whole[train], whole[test]
        table = np.zeros((seen.max() + 1, truth.max() + 1))
        np.add.at(table, (seen, truth[train]), 1)
        for cluster, name in zip(*linear_sum_assignment(table, maximize=True), strict=True):
            right += np.sum((new == cluster) & (truth[test] == name))
    return right / len(truth)


def described(scores: list[float]) -> str:
    return f"{np.mean(scores):.1%} ({len(scores)} data sets, worst {min(scores):.0%})"


def grid(method: Method) -> Rows:
    """Tables 5.1, 5.3 and 5.4, with the count not given."""
    if method is METHODS["no-gpdm"]:
        return
    means, rng = [], np.random.default_rng(SEED)
    for d in REACHES:
        arms = [bm.simulate.two_link(d, v, random_seed=rng) for v in VARIATIONS]
        scores = [cross_validated(method, trials, "strategy", None) for trials in arms]
        means.append(np.mean(scores))
        yield f"d = {d}", described(scores)
    yield "the whole grid", f"{np.mean(means):.1%}"


def outputs(method: Method) -> list[tuple[str, bool]]:
    """What is recorded, and whether it is calibrated. The JCV needs joint angles."""
    kinds = [("angles", True), ("angles", False), ("segments", True), ("markers", False)]
    return kinds[:2] if method is METHODS["jcv"] else kinds


def squat_stoop(method: Method) -> Rows:
    """Tables 5.5 to 5.7. Only the baselines are given the count."""
    count = None if grows_tree(method) else 2
    for output, calibrated in outputs(method):
        sets = [squats_and_stoops(output, calibrated, seed) for seed in range(10)]
        scores = [cross_validated(method, trials, "strategy", count) for trials in sets]
        yield f"{output}, {calibrated=}", described(scores)


def directions(method: Method) -> Rows:
    """Tables 5.8 and 5.9, told four."""
    if method in (METHODS["jcv"], METHODS["no-gpdm"]):
        return
    for output, calibrated in outputs(method)[:3]:
        seeds = MANY_SEEDS if (output, calibrated) == ("angles", True) else range(2)
        sets = [four_directions(output, calibrated, seed) for seed in seeds]
        scores = [cross_validated(method, trials, "direction", 4) for trials in sets]
        yield f"{output}, {calibrated=}", described(scores)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (grid, squat_stoop, directions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=list(tables))
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    options = parser.parse_args()
    for table, name in product(options.tables or tables, options.methods):
        for case, value in tables[table](METHODS[name]):
            print(f"{table}, {name}: {case}: {value}", flush=True)
