"""How well `find_strategies` and `classify` recover known strategies.

python -m benchmarks.strategies.accuracy DATA_FOLDER [TABLE ...]

The tables are the functions that are listed at the end.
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
from benchmarks.strategies import studies

BODY = [first + axis for first in (21, 30, 45, 48, 57, 60, 69, 72) for axis in range(3)]
SEED = 12_000


def find(trials: Any, **options: Any) -> xr.DataTree:
    return bm.find_strategies(
        trials, **{"max_depth": 1, "random_seed": 0, "progressbar": False} | options
    )


def agreement(found: xr.DataTree, truth: Any) -> float:
    return adjusted_rand_score(found["strategies/label"].values, np.asarray(truth))


def count(found: xr.DataTree) -> int:
    return found["strategies"].sizes["strategy"]


def is_one(found: xr.DataTree) -> bool:
    return count(found) == 1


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
    """The same without any GPDM: the HMM aligns the channels themselves."""
    print("technique without a GPDM:", technique_scores(list(problems(folder)), n_latent=None))


def gestures(folder: Path) -> None:
    rows = {}
    for file in sorted((folder / "gestures").glob("*.npz")):
        trials, truth = (np.load(file)[name] for name in ("trials", "label"))
        told, untold = find(trials, n_strategies=len(np.unique(truth))), find(trials)
        rows[file.stem] = agreement(told, truth), agreement(untold, truth), count(untold)
        print(
            "{}: ARI told {:.2f}, not told {:.2f} ({} strategies)".format(
                file.stem, *rows[file.stem]
            )
        )
    print("mean ARI told {:.3f}, not told {:.3f}".format(*np.mean(list(rows.values()), axis=0)))


def simulated(_: Path) -> None:
    """Each kind of study 40 times, with 20 to 200 trials."""
    for generator in studies.ONE_STRATEGY + studies.PEOPLE + studies.TWO_STRATEGIES:
        right = 0
        for seed, size in enumerate((20, 40, 80, 200) * 10, SEED):
            trials, truth = generator(np.random.default_rng(seed), size)
            right += agreement(find(trials, draws=10), truth) > 0.9
        print(f"{generator.__name__}: right (ARI above 0.9) in {right} of 40", flush=True)


def counts(_: Path) -> None:
    """150 studies of 10 to 400 trials. Half have one strategy, and half two to four."""
    stated, true = np.zeros((150, 6)), np.zeros(150, dtype=int)
    for i, row in enumerate(stated):
        rng = np.random.default_rng(SEED + i)
        size = round(10 * 40 ** rng.random())
        if i % 2:
            n_strategies = rng.integers(2, min(4, size // 5) + 1)
            trials, truth = studies.separated(rng, size, n_strategies, rng.uniform(5, 14))
        else:
            trials, truth = studies.ONE_STRATEGY[i // 2 % 5](rng, size)
        probability = find(trials, draws=2)["counts/probability"].values[: len(row)]
        row[: len(probability)], true[i] = probability, truth.max()
    print(f"the most probable count is right in {np.mean(stated.argmax(axis=1) == true):.0%}")
    print(f"calibration error of support: {calibration_error(1 - stated[:, 0], true > 0):.3f}")
    for k in range(1, 4):
        print(f"of {k + 1} strategies: {calibration_error(stated[:, k], true == k):.3f}")


def nuts(_: Path) -> None:
    cases = {f"{gap} SDs apart": studies.overlapping(gap, SEED)[0][:60] for gap in (2, 4)}
    cases["with people"] = bm.simulate.lifts(6, 4, stance="narrow", random_seed=SEED)
    for name, trials in cases.items():
        fits = [find(trials, n_strategies=2, method=method) for method in ("bayesian", "nuts")]
        difference = abs(fits[0]["strategies/probability"] - fits[1]["strategies/probability"])
        print(f"{name}: memberships differ by {difference.mean():.3f} on average")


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
        exact += agreement(find(trials, draws=10), trials["strategy"]) == 1
    print(f"two-link grid: two strategies without error in {exact} of 35 cells")
    for d in (0.9, (0.5, 0.95)):
        runs = enumerate(variations * 5, SEED)
        one = [
            is_one(find(bm.simulate.two_link(d, v, strategy="up", random_seed=s), draws=2))
            for s, v in runs
        ]
        print(f"elbow up, d = {d}: one strategy in {sum(one)} of {len(one)}")


def calibration_error(probability: np.ndarray, happened: np.ndarray, least: float = 0.0) -> float:
    """The mean distance between stated probability and frequency, in ten bins."""
    bins = np.digitize(probability, np.linspace(least, 1, 11)[1:-1])
    return np.abs(np.bincount(bins, probability - happened)).sum() / len(bins)


def overlap(_: Path) -> None:
    """Each set is fitted whole, told two. Then one half is fitted, and the other classified."""
    for gap in (2, 3, 4):
        pooled: dict[str, list] = {"fitted": [], "classified": []}
        for seed in range(SEED, SEED + 8):
            trials, truth = studies.overlapping(gap, seed)
            whole = find(trials, n_strategies=2)["strategies"]
            new = classify(find(trials[:100], n_strategies=2), trials[100:])
            for name, result, known in (("fitted", whole, truth), ("classified", new, truth[100:])):
                same = result["label"].values == known
                right = same if same.mean() > 0.5 else ~same
                pooled[name].append([result["probability"].values.max(axis=1), right])
        for name, parts in pooled.items():
            probability, right = np.hstack(parts)
            error = calibration_error(probability, right, 0.5)
            print(f"gap {gap}, {name}: accuracy {right.mean():.3f}, calibration error {error:.3f}")


def lifts(_: Path) -> None:
    exact, at_top = {"given": 0, "unknown": 0}, {"given": 0, "unknown": 0}
    for seed in range(SEED, SEED + 20):
        trials = bm.simulate.lifts(random_seed=seed)
        for told, data in zip(exact, (trials, trials.drop_vars("subject")), strict=True):
            found = find(data, max_depth=2, draws=10)
            member = found["tree/member"].values[found["tree/supported"].values]
            stances = best_node_f1(member, trials["stance"])
            exact[told] += best_node_f1(member, trials["strategy"]) == stances == 1
            at_top[told] += agreement(found, trials["stance"]) == 1
    for told in exact:
        print(
            f"lifts, subjects {told}: stoop, wide squat and narrow squat are supported nodes in "
            f"{exact[told]} of 20, and the strategies in {at_top[told]}"
        )


def groups(_: Path) -> None:
    """Half of the people always squat, and the others always stoop, five times each."""
    for n_people in 6, 10, 16, 30:
        right = []
        for seed in range(SEED, SEED + 20):
            trials = bm.simulate.lifts(n_people, 10, stance="narrow", random_seed=seed)
            stoops = trials["subject"] > f"s{n_people // 2:02}"
            trials = trials[stoops == (trials["strategy"] == "stoop")]
            right.append(agreement(find(trials, draws=2), trials["strategy"]) == 1)
        print(f"{n_people} people: two strategies without error in {sum(right)} of 20")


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
            found = find(trials[train], draws=25, **options)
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
    trials = bm.as_trials(trials, subject=[name[4:] for name in trials["problem"].values])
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
    every = (gestures, real, tree, arm, simulated, counts, overlap, nuts, lifts, directions)
    every += (groups, unlike, ablation)
    tables = {table.__name__: table for table in every}
    for name in sys.argv[2:] or tables:
        tables[name](Path(sys.argv[1]))
