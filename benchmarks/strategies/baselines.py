"""The published method and both baselines, beside the default, on data with known strategies.

python -m benchmarks.strategies.baselines DATA_FOLDER [TABLE ...] [--methods NAME ...]
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

import bayesmotion as bm
from bayesmotion.trials.skeleton import Dof, Joint
from benchmarks.strategies.accuracy import best_node_f1, problems, recordings
from benchmarks.strategies.comparisons import plant, squats
from benchmarks.strategies.studies import overlapping

type Method = Callable[..., xr.DataTree]
type Rows = Iterator[tuple[str, str]]

QUIET = {"random_seed": 0, "progressbar": False}
find = partial(bm.find_strategies, max_depth=1, **QUIET)
METHODS: dict[str, Method] = {
    "default": find,
    "published": partial(find, method="published"),
    "no-gpdm": partial(find, method="published", n_latent=None),
    "jcv": partial(bm.jcv, **QUIET),
    "synergies": partial(bm.kinematic_synergies, **QUIET),
}
VARIATIONS = (0.01, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3)

# The recordings have no skeleton, so the JCV gets a sagittal chain of nominal lengths from the left
# foot to the neck. Its channels are the flexion columns of foot, tibia, femur, pelvis and thorax.
ANKLE, KNEE, HIP, PELVIS, THORAX = (f"channel_{column}" for column in (69, 57, 45, 30, 21))
SAGITTAL = bm.Skeleton(
    (
        Joint("ankle", None, (0, 0, 0), (Dof("x", ANKLE, -1),)),
        Joint("knee", "ankle", (0, 0, 0.43), (Dof("x", KNEE),)),
        Joint("hip", "knee", (0, 0, 0.43), (Dof("x", HIP, -1),)),
        Joint("lumbar", "hip", (0, 0, 0.1), (Dof("x", PELVIS), Dof("x", THORAX, -1))),
        Joint("neck", "lumbar", (0, 0, 0.45)),
    )
)


def with_chain(trials: xr.DataArray) -> xr.DataArray:
    return trials.assign_attrs(skeleton=SAGITTAL.to_json())


def labels(result: xr.DataTree) -> np.ndarray:
    return result["strategies/label"].values


def accuracy(found: np.ndarray, truth: Any) -> float:
    """The share of trials that the best one-to-one matching of clusters and classes gets right."""
    table = contingency_matrix(np.asarray(truth), found)
    return table[linear_sum_assignment(table, maximize=True)].sum() / len(found)


def grows_tree(method: Method) -> bool:
    return method not in (METHODS["jcv"], METHODS["synergies"])


def arm(method: Method, _: Path) -> Rows:
    runs = enumerate(product((0.9, (0.5, 0.95)), VARIATIONS * 3), 7100)
    single = (bm.simulate.two_link(d, v, strategy="up", random_seed=s) for s, (d, v) in runs)
    ones = [not labels(method(trials)).any() for trials in single]
    yield "Elbow up alone: one strategy", f"{np.mean(ones):.0%}"


def real(method: Method, folder: Path) -> Rows:
    rows = []
    for own in map(with_chain, problems(folder)):
        truth = own["incorrect"].values
        scores = [
            adjusted_rand_score(labels(method(own, n_strategies=k)), truth) for k in (2, None)
        ]
        rows.append([*scores, not labels(method(own[~truth])).any()])
    told, untold, one = np.mean(rows, axis=0)
    yield "Technique within subject, told two: mean ARI", f"{told:.2f}"
    yield "The same, not told", f"{untold:.2f}"
    yield "Correct repetitions alone: one strategy", f"{one:.0%}"


def tree(method: Method, folder: Path) -> Rows:
    """A baseline has no tree, so it is told each level's number of classes."""
    trials = with_chain(recordings(folder))
    technique = np.char.add(trials["problem"].values, trials["incorrect"].values.astype(str))
    member = method(trials, max_depth=None)["tree/member"].values if grows_tree(method) else None
    scores = []
    for truth in (trials["exercise"].values, trials["problem"].values, technique):
        if not grows_tree(method):
            count = len(np.unique(truth))
            member = labels(method(trials, n_strategies=count)) == np.arange(count)[:, None]
        scores.append(f"{best_node_f1(member, truth):.2f}")
    yield "400 trials, best-node F1: exercise; subject; technique", "; ".join(scores)


def overlap(method: Method, _: Path) -> Rows:
    """A hard assignment is sure of every trial, so its calibration error is its error rate."""
    if method is METHODS["jcv"]:
        return
    errors = []
    for gap in (2, 3, 4):
        sets = (overlapping(gap, seed) for seed in range(7200, 7205))
        scores = [accuracy(labels(method(data, n_strategies=2)), truth) for data, truth in sets]
        errors.append(f"{1 - np.mean(scores):.2f}")
    yield "Overlap of 2; 3; 4 SDs, told two: error rate", "; ".join(errors)


def planted(method: Method, _: Path) -> Rows:
    """30 degrees in one channel of every second squat, ranked between the two clusters found."""
    first = []
    for seed in range(7300, 7320):
        trials, channel = squats(seed), int(np.random.default_rng(seed).integers(21))
        result = method(plant(trials, np.arange(len(trials)) % 2 == 1, channel, 30), n_strategies=2)
        if grows_tree(method):
            joint = bm.compare_strategies(result, 0, 1, random_seed=0)["included"].idxmax().item()
        else:
            values = result[
                "contributions/percent" if "contributions" in result else "synergies/weights"
            ]
            second = labels(result) == 1
            change = values[second].mean("trial") - values[~second].mean("trial")
            largest = (change**2).sum(change.dims[0]).idxmax().item()
            joint = trials["joint"].sel(channel=largest).item()
        first.append(joint == trials["joint"].values[channel])
    yield "Planted joint is ranked first", f"{np.mean(first):.0%}"


if __name__ == "__main__":
    tables = {table.__name__: table for table in (arm, real, tree, overlap, planted)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", choices=list(tables))
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    options = parser.parse_args()
    print("| case |", " | ".join(options.methods), "|\n|---|" + "---|" * len(options.methods))
    for table in options.tables or tables:
        columns = [dict(tables[table](METHODS[name], options.folder)) for name in options.methods]
        for case in max(columns, key=len):
            cells = (column.get(case, "n/a") for column in columns)
            print(f"| {case} |", " | ".join(cells), "|", flush=True)
