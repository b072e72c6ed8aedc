"""How well `find_strategies` recovers known strategies.

python benchmarks/strategy_accuracy.py DATA_FOLDER [real] [tree] [arm] [overlap] [lifts]
"""

import sys
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from sklearn.metrics import adjusted_rand_score

import bayesmotion as bm

BODY = [first + axis for first in (21, 30, 45, 48, 57, 60, 69, 72) for axis in range(3)]


def find(trials: Any, **options: Any) -> xr.DataTree:
    return bm.find_strategies(trials, **{"max_depth": 1, "progressbar": False} | options)


def agreement(found: xr.DataTree, truth: Any) -> float:
    return adjusted_rand_score(found["strategies/label"].values, np.asarray(truth))


def is_one(found: xr.DataTree) -> bool:
    return found["strategies"].sizes["strategy"] == 1


def best_node_f1(member: np.ndarray, truth: Any) -> float:
    classes = np.asarray(truth) == np.unique(truth)[:, None]
    shared = classes.astype(int) @ member.T
    return (2 * shared / (classes.sum(1)[:, None] + member.sum(1))).max(axis=1).mean()


def recordings(folder: Path) -> xr.DataArray:
    trials = bm.read(folder / "uiprmd").isel(channel=BODY)
    names = trials["file"].values
    return trials.assign_coords(
        exercise=("trial", [name[:3] for name in names]),
        problem=("trial", [name[:7] for name in names]),
        incorrect=("trial", ["_inc" in name for name in names]),
    )


def real(folder: Path) -> None:
    """Technique within each subject."""
    trials = recordings(folder)
    for n_latent in (3, None):
        rows = []
        for name in np.unique(trials["problem"]):
            own = trials.isel(trial=trials["problem"].values == name)
            correct = own.isel(trial=~own["incorrect"].values)
            fits = (find(own, n_strategies=k, n_latent=n_latent) for k in (2, None))
            scores = [agreement(found, own["incorrect"]) for found in fits]
            rows.append([*scores, is_one(find(correct, n_latent=n_latent))])
        for which, part in (("odd", rows[::2]), ("even", rows[1::2]), ("all", rows)):
            print(
                f"n_latent={n_latent}, {which} subjects: "
                "ARI told two {:.3f}, not told {:.3f}; correct alone is one {:.0%}".format(
                    *np.mean(part, axis=0)
                )
            )


def tree(folder: Path) -> None:
    trials = recordings(folder)
    technique = np.char.add(trials["problem"].values, trials["incorrect"].values.astype(str))
    levels = {
        "exercise": trials["exercise"],
        "x subject": trials["problem"],
        "x technique": technique,
    }
    people = [name[4:] for name in trials["problem"].values]
    for told, data in (("unknown", trials), ("given", bm.as_trials(trials, subject=people))):
        member = find(data, max_depth=None)["tree/member"].values
        scores = (f"{name} {best_node_f1(member, truth):.3f}" for name, truth in levels.items())
        print(f"best-node F1, subjects {told}: {', '.join(scores)}")


def arm(_: Path) -> None:
    reaches, variations = (0.99, 0.95, 0.9, 0.75, 0.5), (0.01, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3)
    exact = 0
    for seed, (d, v) in enumerate(product(reaches, variations), 100):
        trials = bm.simulate.two_link(d, v, random_seed=seed)
        exact += agreement(find(trials), trials["strategy"]) == 1
    print(f"two-link grid: two strategies without error in {exact} of 35 cells")
    for d in (0.9, (0.5, 0.95)):
        runs = enumerate(variations * 3, 200)
        one = [
            is_one(find(bm.simulate.two_link(d, v, strategy="up", random_seed=s))) for s, v in runs
        ]
        print(f"elbow up, d = {d}: one strategy in {sum(one)} of {len(one)}")


def overlap(_: Path) -> None:
    """Two strategies whose means lie 2 to 4 SDs apart, along an axis on which trials also vary."""
    time = np.linspace(0, 1, 50)[:, None]
    for gap in (2, 3, 4):
        confidence, right = [], []
        for seed in range(5):
            rng, truth = np.random.default_rng(seed), np.arange(200) % 2
            amount = (gap * truth + rng.normal(size=200))[:, None, None]
            trials = np.sin(np.pi * time + np.arange(6)) * rng.normal(1, 0.05, (200, 1, 6))
            trials += 0.1 * amount * np.sin(np.pi * time) ** 2 * rng.normal(size=6)
            trials += rng.normal(0, 0.05, (200, 1, 6)) + rng.normal(0, 0.02, trials.shape)
            found = find(trials, n_strategies=2)["strategies"]
            same = found["label"].values == truth
            confidence += list(found["probability"].values.max(axis=1))
            right += list(same if same.mean() > 0.5 else ~same)
        bins = np.digitize(confidence, np.linspace(0.5, 1, 11)[1:-1])
        error = np.abs(np.bincount(bins, np.subtract(confidence, right))).sum() / len(bins)
        print(f"gap {gap}: accuracy {np.mean(right):.3f}, calibration error {error:.3f}")


def lifts(_: Path) -> None:
    exact = 0
    for seed in range(100, 120):
        trials = bm.simulate.lifts(random_seed=seed)
        found = find(trials, max_depth=2)
        member = found["tree/member"].values[found["tree/supported"].values]
        exact += agreement(found, trials["strategy"]) == best_node_f1(member, trials["stance"]) == 1
    print(f"lifts: squat, stoop, wide and narrow without error in {exact} of 20")
    for output in ("angles", "markers"):
        trials = bm.simulate.lifts(
            10,
            3,
            strategy="squat",
            stance="narrow",
            directions=True,
            load=True,
            brace=True,
            output=output,
            random_seed=100,
        )
        score = agreement(find(trials, n_strategies=4), trials["direction"])
        print(f"480 squats as {output}, told four: ARI with direction {score:.3f}")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (real, tree, arm, overlap, lifts)}
    for name in sys.argv[2:] or tables:
        tables[name](Path(sys.argv[1]))
