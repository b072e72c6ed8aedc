"""The tables and figures of Choudry's thesis, on simulated data.

python -m benchmarks.papers.thesis [TABLE ...] [--methods NAME ...]
"""

import argparse
from collections.abc import Iterator
from functools import cache, partial
from itertools import product

import numpy as np
import xarray as xr
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.model_selection import KFold

import bayesmotion as bm
from benchmarks.strategies.accuracy import best_node_f1, targeted
from benchmarks.strategies.baselines import (
    METHODS,
    VARIATIONS,
    Method,
    Rows,
    accuracy,
    grows_tree,
    labels,
)

REACHES = (0.99, 0.95, 0.9, 0.75, 0.5)
LIFT_SEEDS = range(7400, 7405)
lifts, four_directions = cache(bm.simulate.lifts), cache(targeted)


def two_link_grid() -> Iterator[xr.DataArray]:
    for seed, (d, v) in enumerate(product(REACHES, VARIATIONS), 7000):
        yield bm.simulate.two_link(d, v, random_seed=seed)


def as_in_the_thesis(trials: xr.DataArray) -> xr.DataArray:
    """27 of the squats and 19 of the stoops, which leaves each person four or five lifts."""
    squats, stoops = (np.flatnonzero(trials["strategy"] == name) for name in ("squat", "stoop"))
    return trials[np.sort(np.r_[squats[np.linspace(0, 39, 27).round().astype(int)], stoops[:19]])]


def without_offsets(trials: xr.DataArray) -> xr.DataArray:
    """Each channel less the person's mean over all their trials, which takes no label."""
    means = trials.mean("time").groupby("subject").mean().sel(subject=trials["subject"])
    return trials.copy(data=trials.values - means.values[:, None])


def cross_validated(method: Method, trials: xr.DataArray, label: str) -> float:
    """5-fold accuracy, with each cluster named after the commonest class of its training trials.

    As in the thesis, a baseline classifies by clustering the test trials with the others.
    """
    truth = np.unique(trials[label], return_inverse=True)[1]
    count, right = int(truth.max()) + 1, 0
    whole = None if grows_tree(method) else labels(method(trials, n_strategies=count))
    for train, test in KFold(5, shuffle=True, random_state=0).split(truth):
        if whole is None:
            found = method(trials[train], n_strategies=count)
            seen, new = labels(found), bm.classify(found, trials[test])["label"].values
        else:
            seen, new = whole[train], whole[test]
        named = [np.bincount(truth[train][seen == k], None, count).argmax() for k in range(count)]
        right += np.sum(np.array(named)[new] == truth[test])
    return right / len(truth)


def outputs(method: Method) -> tuple[str, ...]:
    return ("angles",) if method is METHODS["jcv"] else ("angles", "markers")


def grid(method: Method) -> Rows:
    """Tables 5.1, 5.3 and 5.4, with the count not given."""
    found = [(labels(method(trials)), trials["strategy"]) for trials in two_link_grid()]
    scores = np.array([accuracy(*pair) for pair in found])
    yield "Cells with two found", str(sum(own.max() == 1 for own, _ in found))
    yield "Mean accuracy", f"{scores.mean():.1%}"
    yield "Worst cell", f"{scores.min():.0%}"
    for d, row in zip(REACHES, scores.reshape(len(REACHES), -1), strict=True):
        yield f"Mean accuracy at d = {d}", f"{row.mean():.1%}"


def squat_stoop(method: Method) -> Rows:
    """Tables 5.5 to 5.7. Only the baselines are given the count."""
    find = partial(method, n_strategies=None if grows_tree(method) else 2)
    for output in outputs(method):
        whole = [lifts(output=output, random_seed=seed) for seed in LIFT_SEEDS]
        few = list(map(as_in_the_thesis, whole))
        cases = {"60": whole, "46": few, "46, no offsets": map(without_offsets, few)}
        for name, sets in cases.items():
            scores = [accuracy(labels(find(trials)), trials["strategy"]) for trials in sets]
            yield f"Squat against stoop as {output}, {name}", f"{np.mean(scores):.1%}"


def directions(method: Method) -> Rows:
    """Tables 5.8 and 5.9, told four."""
    for output in outputs(method):
        trials = four_directions(output, 7500)
        for name, own in (("as simulated", trials), ("no offsets", without_offsets(trials))):
            score = cross_validated(method, own, "direction")
            yield f"Four directions as {output}, {name}", f"{score:.1%}"


def figures(method: Method) -> Rows:
    """What the thesis reads from the published method's likelihoods, latents and trees."""
    method = partial(method, method=bm.PublishedMethod(merge_factor=6))
    half = bm.as_trials(
        [
            bm.simulate.two_link(d, 0.0, 1, strategy=elbow).values[0, 30:]
            for d, elbow in product((0.99, 0.5), ("up", "down"))
        ]
    )
    latent = method(half, n_latent=2)["nodes/0/latent"].values.reshape(-1, 2)
    angles = bm.prepare.normalise_time(half, 30).values.reshape(-1, 2)
    yield "Table 5.2: latent by angle", str(abs(np.corrcoef(latent.T, angles.T)[:2, 2:]).round(2))

    arm = bm.simulate.two_link(0.5, 0.1, random_seed=7600)
    for floor in (10, 1, 0.1, 0.01, 0.001):
        found = method(arm, method=bm.PublishedMethod(covariance_floor=floor, merge_factor=6))
        area = roc_auc_score(arm["strategy"] == "up", found["nodes/0/likelihood_space"])
        score = accuracy(labels(found), arm["strategy"])
        yield f"Fig. 5.9, limit {floor}: AUC; accuracy", f"{max(area, 1 - area):.2f}; {score:.0%}"

    for seed in LIFT_SEEDS:
        trials = as_in_the_thesis(lifts(output="angles", random_seed=seed))
        found, squat = method(trials, max_depth=2), trials["strategy"].values == "squat"
        leaves = found["strategies/leaf"].values[squat]
        score = adjusted_rand_score(trials["stance"].values[squat], leaves)
        joint = bm.compare_strategies(found, 0, 1, random_seed=0)["included"].idxmax().item()
        yield f"Figs. 5.12 and 5.14, seed {seed}: ARI of stance; joint", f"{score:.2f}; {joint}"

    trials = four_directions("angles", 7500)
    trials = trials[trials["direction"].values == "left-to-left"]
    member = method(trials, max_depth=5)["tree/member"].values
    yield "Fig. 5.30: best-node F1 of people", f"{best_node_f1(member, trials['subject']):.2f}"


if __name__ == "__main__":
    tables = {table.__name__: table for table in (grid, squat_stoop, directions, figures)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=list(tables))
    everything = ["published", "no-gpdm", "jcv", "synergies"]
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=everything)
    options = parser.parse_args()
    for table in options.tables or tables:
        for name in ["published"] if table == "figures" else options.methods:
            for case, value in tables[table](METHODS[name]):
                print(f"{name}: {case}: {value}", flush=True)
