"""How well `find_strategies` and `classify` recover known strategies.

python -m benchmarks.strategies.accuracy DATA_FOLDER [TABLE ...]

The tables are real, tree, arm, overlap, lifts, directions, unlike and ablation.
"""

import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import KFold

import bayesmotion as bm
from bayesmotion.strategies import classify

BODY = [first + axis for first in (21, 30, 45, 48, 57, 60, 69, 72) for axis in range(3)]
SEED = 9500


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
    trials = bm.read(folder / "uiprmd").isel(channel=BODY).drop_vars("subject", errors="ignore")
    names = trials["file"].values
    return trials.assign_coords(
        exercise=("trial", [name[:3] for name in names]),
        problem=("trial", [name[:7] for name in names]),
        incorrect=("trial", ["_inc" in name for name in names]),
    )


def problems(folder: Path) -> Iterator[xr.DataArray]:
    """Each subject's correct and incorrect repetitions of each exercise."""
    trials = recordings(folder)
    for name in np.unique(trials["problem"]):
        yield trials.isel(trial=trials["problem"].values == name)


def overlapping(gap: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Two strategies whose means lie `gap` SDs apart, along an axis on which trials also vary."""
    time = np.linspace(0, 1, 50)[:, None]
    rng, truth = np.random.default_rng(seed), np.arange(200) % 2
    amount = (gap * truth + rng.normal(size=200))[:, None, None]
    trials = np.sin(np.pi * time + np.arange(6)) * rng.normal(1, 0.05, (200, 1, 6))
    trials += 0.1 * amount * np.sin(np.pi * time) ** 2 * rng.normal(size=6)
    trials += rng.normal(0, 0.05, (200, 1, 6)) + rng.normal(0, 0.02, trials.shape)
    return trials, truth


def targeted(output: Any, seed: int, strategy: Any = "squat") -> xr.DataArray:
    """480 lifts in four directions: narrow squats, or with strategy and stance chosen freely."""
    stance: Any = "both" if strategy == "free" else "narrow"
    conditions = {"directions": True, "load": True, "brace": True}
    return bm.simulate.lifts(
        10, 3, strategy=strategy, stance=stance, output=output, random_seed=seed, **conditions
    )


def technique_scores(sets: list[xr.DataArray], **options: Any) -> str:
    rows = []
    for own in sets:
        fits = (find(own, n_strategies=k, **options) for k in (2, None))
        scores = [agreement(found, own["incorrect"]) for found in fits]
        rows.append([*scores, is_one(find(own[~own["incorrect"].values], **options))])
    text = "ARI told two {:.3f}, not told {:.3f}; correct alone is one {:.0%}"
    return text.format(*np.mean(rows, axis=0))


def real(folder: Path) -> None:
    print("technique within each subject:", technique_scores(list(problems(folder))))


def ablation(folder: Path) -> None:
    """What the split sees: the channels without any GPDM, or the root's GPDM latents alone."""
    sets = list(problems(folder))
    print("channels alone:", technique_scores(sets, n_latent=None))
    print("latents alone:", technique_scores([latents(own) for own in sets], n_latent=None))
    cells = [bm.simulate.two_link(0.99, v, random_seed=SEED) for v in (0.1, 0.2, 0.3)]
    for name, sets in (("channels", cells), ("latents", [latents(cell) for cell in cells])):
        scores = [agreement(find(own, n_latent=None), own["strategy"]) for own in sets]
        print(f"{name} alone, two-link at d = 0.99, not told: ARI {np.mean(scores):.3f}")


def latents(trials: xr.DataArray) -> xr.DataArray:
    """The trials as their paths in the root's latent space, without those that are outlying."""
    latent = find(trials, n_strategies=1)["nodes/0/latent"]
    kept = np.unique(latent["frame_trial"])
    truth = {
        name: trials[name].values[kept]
        for name in ("incorrect", "strategy")
        if name in trials.coords
    }
    return bm.as_trials(latent.values.reshape(len(kept), -1, latent.shape[1]), **truth)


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
    for seed, (d, v) in enumerate(product(reaches, variations), SEED):
        trials = bm.simulate.two_link(d, v, random_seed=seed)
        exact += agreement(find(trials), trials["strategy"]) == 1
    print(f"two-link grid: two strategies without error in {exact} of 35 cells")
    for d in (0.9, (0.5, 0.95)):
        runs = enumerate(variations * 5, SEED)
        one = [
            is_one(find(bm.simulate.two_link(d, v, strategy="up", random_seed=s))) for s, v in runs
        ]
        print(f"elbow up, d = {d}: one strategy in {sum(one)} of {len(one)}")


def calibration(probability: np.ndarray, right: np.ndarray) -> str:
    bins = np.digitize(probability, np.linspace(0.5, 1, 11)[1:-1])
    error = np.abs(np.bincount(bins, probability - right)).sum() / len(bins)
    return f"accuracy {right.mean():.3f}, calibration error {error:.3f}"


def overlap(_: Path) -> None:
    """Each set is fitted whole, told two. Then one half is fitted, and the other classified."""
    for gap in (2, 3, 4):
        pooled: dict[str, list] = {"fitted": [], "classified": []}
        for seed in range(SEED, SEED + 8):
            trials, truth = overlapping(gap, seed)
            whole = find(trials, n_strategies=2)["strategies"]
            new = classify(find(trials[:100], n_strategies=2), trials[100:])
            for name, result, known in (("fitted", whole, truth), ("classified", new, truth[100:])):
                same = result["label"].values == known
                right = same if same.mean() > 0.5 else ~same
                pooled[name].append([result["probability"].values.max(axis=1), right])
        for name, parts in pooled.items():
            print(f"gap {gap}, {name}: {calibration(*np.hstack(parts))}")


def lifts(_: Path) -> None:
    exact = {"given": 0, "unknown": 0}
    for seed in range(SEED, SEED + 20):
        trials = bm.simulate.lifts(random_seed=seed)
        for told, data in zip(exact, (trials, trials.drop_vars("subject")), strict=True):
            found = find(data, max_depth=2)
            member = found["tree/member"].values[found["tree/supported"].values]
            stances = best_node_f1(member, trials["stance"])
            exact[told] += agreement(found, trials["strategy"]) == stances == 1
    for told, count in exact.items():
        print(
            f"lifts, subjects {told}: squat, stoop, wide and narrow without error in {count} of 20"
        )


def directions(_: Path) -> None:
    """Each strategy or leaf is named after the commonest direction among its training trials."""
    for strategy, output in product(("squat", "free"), ("angles", "markers")):
        trials, right = targeted(output, SEED, strategy), []
        truth = np.unique(trials["direction"], return_inverse=True)[1]
        # Where people choose, strategy and stance differ more than direction, which lies deeper.
        name, options = (
            ("leaf", {"max_depth": 4}) if strategy == "free" else ("label", {"n_strategies": 4})
        )
        for train, test in KFold(5, shuffle=True, random_state=0).split(truth):
            found = find(trials[train], **options)
            seen = found["strategies"][name].values
            new = classify(found, trials[test], leaves=name == "leaf")[name].values
            right += [
                np.bincount(truth[train][seen == k]).argmax() == t
                for k, t in zip(new, truth[test], strict=True)
            ]
        print(f"480 lifts ({strategy}) as {output}, 5-fold, by {name}: {np.mean(right):.1%}")


def unlike(folder: Path) -> None:
    """Strategies of five people's squats or steps, applied to the other five and the other task."""
    trials = recordings(folder)
    odd = np.array([int(name[5:]) % 2 == 1 for name in trials["problem"].values])
    same, other = [], []
    for exercise, half in product(np.unique(trials["exercise"]), (odd, ~odd)):
        own = trials["exercise"].values == exercise
        flagged = classify(find(trials[own & half]), trials)["unlike"].values
        same.append(flagged[own & ~half].mean())
        other.append(flagged[~own].mean())
    print(f"real, flagged: new people {np.mean(same):.1%}, the other exercise {np.mean(other):.1%}")
    same, other = [], []
    for seed in range(SEED, SEED + 5):
        found = find(bm.simulate.lifts(strategy="squat", random_seed=seed))
        new = bm.simulate.lifts(random_seed=seed + 100)
        flagged, squat = classify(found, new)["unlike"].values, new["strategy"].values == "squat"
        same.append(flagged[squat].mean())
        other.append(flagged[~squat].mean())
    print(f"lifts, flagged: new people's squats {np.mean(same):.1%}, stoops {np.mean(other):.1%}")


if __name__ == "__main__":
    every = (real, tree, arm, overlap, lifts, directions, unlike, ablation)
    tables = {table.__name__: table for table in every}
    for name in sys.argv[2:] or tables:
        tables[name](Path(sys.argv[1]))
