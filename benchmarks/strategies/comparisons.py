"""How well comparisons rank joints, and how often found strategies falsely differ.

python -m benchmarks.strategies.comparisons [TABLE ...] [--runs N] [--seed FIRST]
"""

import argparse
from collections.abc import Callable
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

import bayesmotion as bm
from bayesmotion.curves.groups import compare_groups
from bayesmotion.strategies.comparisons import compare_strategies, strategy_effects


def find(trials: xr.DataArray, **options: int) -> xr.DataTree:
    return bm.find_strategies(trials, max_depth=1, random_seed=0, progressbar=False, **options)


def too_small(found: xr.DataTree) -> bool:
    """Whether a strategy has fewer than the two trials that a comparison takes."""
    labels = found["strategies/label"].values[~found["strategies/outlier"].values]
    return bool(np.bincount(labels, minlength=2).min() < 2)


def squats(seed: int, n_subjects: int = 10) -> xr.DataArray:
    return bm.simulate.lifts(n_subjects, 6, strategy="squat", stance="narrow", random_seed=seed)


def bump(phase: np.ndarray) -> np.ndarray:
    return np.sin(np.pi * np.clip(phase, 0, 1)) ** 2


def plant(trials: xr.DataArray, which: np.ndarray, channel: int, degrees: float) -> xr.DataArray:
    """Add a smooth bump, which peaks halfway through the movement, to one channel."""
    changed = trials.copy()
    phase = trials["time"].values / (trials["n_frames"].values[:, None] - 1)
    changed.values[:, :, channel] += degrees * bump(phase) * which[:, None]
    return changed.assign_coords(condition=("trial", which))


def report(rows: dict[str, list], runs: int) -> None:
    for name, values in rows.items():
        print(f"{name:<78}{np.mean(values):6.1%} in {runs} runs", flush=True)


def known(seeds: range) -> dict[str, list]:
    """A bump in a random channel of one of seven joints, in a known half of the trials."""
    rows: dict[str, list] = {}
    for seed, size in product(seeds, (10, 5)):
        trials, channel = squats(seed), int(np.random.default_rng(seed).integers(21))
        result = compare_groups(plant(trials, np.arange(len(trials)) % 2 == 1, channel, size))
        for name, joint in {
            "largest included": result["included"].idxmax(),
            "smallest excluded": result["excluded"].idxmin(),
        }.items():
            right = joint.item() == trials["joint"].values[channel]
            rows.setdefault(f"{size} degrees: {name}", []).append(right)
    return rows


def planted(seeds: range) -> dict[str, list]:
    """A difference in a random channel of one of seven joints, which the search must find."""
    rows: dict[str, list] = {}
    for seed in seeds:
        trials, channel = squats(seed), int(np.random.default_rng(seed).integers(21))
        which, joint = np.arange(len(trials)) % 2 == 1, trials["joint"].values[channel]
        cases = {}
        whole = trials + 20 * np.outer(which, trials["joint"].values == joint)[:, None]
        for name, changed in {
            "found, 20 degrees in the whole joint": whole,
            "found, 30 degrees in one channel": plant(trials, which, channel, 30),
        }.items():
            found = find(changed, n_strategies=2)
            cases[name] = None if too_small(found) else compare_strategies(found)
            agreement = np.mean(found["strategies/label"].values == which)
            rows.setdefault(f"{name}: the search finds it", []).append(abs(agreement - 0.5) > 0.4)
        for name, result in cases.items():
            rows.setdefault(f"{name}: largest included", []).append(
                result is not None and result["included"].idxmax().item() == joint
            )
            rows.setdefault(f"{name}: smallest excluded", []).append(
                result is not None and result["excluded"].idxmin().item() == joint
            )
    return rows


def selection(seeds: range) -> dict[str, list]:
    """One strategy cut in two, and two real ones: how often any difference is claimed."""

    def between_people(seed: int) -> xr.DataArray:
        trials = bm.simulate.lifts(10, 9, stance="narrow", random_seed=seed)
        return trials[(trials["subject"] > "s05") == (trials["strategy"] == "stoop")]

    cases: dict[str, Callable[[int], xr.DataArray]] = {
        "one: arm": lambda s: bm.simulate.two_link(0.9, 0.1, strategy="up", random_seed=s),
        "one: arm, a continuum": lambda s: bm.simulate.two_link(
            (0.5, 0.95), 0.1, strategy="up", random_seed=s
        ),
        "one: squats by ten people": squats,
        "one: 20 squats by one person": lambda s: bm.simulate.lifts(
            1, 20, strategy="squat", stance="narrow", random_seed=s
        ),
        "two: everyone squats and stoops": lambda s: bm.simulate.lifts(random_seed=s),
        "two: five people squat and five stoop": between_people,
    }
    rows: dict[str, list] = {}
    for seed in seeds:
        for name, simulate in cases.items():
            found = find(simulate(seed), n_strategies=2)
            refused, claimed, naive = too_small(found), False, False
            if not refused:
                claimed = bool(compare_strategies(found)["differs"].any())
                labelled = found["observed_data/trials"].assign_coords(
                    label=found["strategies/label"]
                )
                naive = bool(compare_groups(labelled, "label")["differs"].any())
            rows.setdefault(f"{name}: a difference is claimed", []).append(claimed)
            rows.setdefault(f"    with the labels taken as known: {name}", []).append(naive)
            rows.setdefault(f"    too small to compare: {name}", []).append(refused)
    return rows


def brace(seeds: range) -> dict[str, list]:
    """What a brace adds to the log odds of stooping, from the strategies as they are found.

    With both stances there are three strategies, and the odds are against the narrow squat.
    """
    rows: dict[str, list] = {}
    for seed, truth in product(seeds, (1.5, 0.0)):
        stance, n_strategies = ("narrow", 2) if seed % 2 else ("both", 3)
        trials = bm.simulate.lifts(
            strategy="free",
            stance=stance,
            brace=True,
            brace_effect=truth,
            random_seed=np.random.default_rng([seed, int(2 * truth)]),
        )
        found = find(trials, n_strategies=n_strategies)
        counts = pd.crosstab(found["strategies/label"].values, trials["stance"].values)
        squat = int(counts["narrow"].idxmax())
        stoop = int(counts["normal"].drop(squat).idxmax())
        effects = strategy_effects(
            found, "brace", reference=squat, random_seed=seed, progressbar=False
        )
        lower, upper = np.quantile(effects["posterior/effect"].sel(strategy=stoop), [0.05, 0.95])
        right = counts.max(axis=1).sum() > 0.95 * len(trials)
        for name, value in {
            "the 90% interval holds it": lower <= truth <= upper,
            "the interval excludes 0": lower > 0 or upper < 0,
            "the search finds the techniques": right,
        }.items():
            rows.setdefault(f"effect {truth}: {name}", []).append(value)
    return rows


if __name__ == "__main__":
    tables = {table.__name__: table for table in (known, planted, selection, brace)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=list(tables))
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=5000)
    options = parser.parse_args()
    for table in options.tables or tables:
        report(tables[table](range(options.seed, options.seed + options.runs)), options.runs)
