"""How well mixtures' sources, families and orders are recovered.

python benchmarks/mixture_accuracy.py TABLE [DATA_SETS_A_CELL] [RECORD.jsonl]

The tables are similarity, fitters, order and family. With a record, each data set's result is
kept there as it comes, so that a run can be stopped and continued.
"""

import json
import sys
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA, FastICA

from bayesmotion.models.primitives import AMM, ICA, PPCA, SIM
from bayesmotion.models.primitives.signals import Signals
from bayesmotion.numerics.similarity import normalised, similarity
from bayesmotion.simulate import mixture

SEED = 7000  # no seed from here on was used in designing the method
NOISES = (0.05, 0.15, 0.25, 0.35)
FAMILIES = {"ppca": PPCA, "ica": ICA, "sim": SIM, "amm": AMM}
ORDERS = range(1, 9)

type Result = dict[str, Any]


def chance() -> float:
    """The similarity of unrelated sets of four sources."""
    draws = [mixture(n_trials=1, random_seed=s, return_truth=True)[1] for s in range(200)]
    sources = [truth["sources"].values for truth in draws]
    return float(np.mean(list(map(similarity, sources[::2], sources[1::2]))))


def stream(*key: Any) -> np.random.Generator:
    return np.random.default_rng([SEED, *json.dumps(key).encode()])


def recovered(max_delay: float, noise: float, repeat: int, fitters: list[str]) -> Result:
    rng = stream(max_delay, noise, repeat)
    trials, truth = mixture(noise=noise, max_delay=max_delay, random_seed=rng, return_truth=True)
    columns = trials.values.transpose(1, 0, 2).reshape(trials.sizes["time"], -1)
    found = {
        "PCA": PCA(4).fit_transform(columns).T,
        "FastICA": FastICA(4, random_state=0).fit_transform(columns).T,
    }
    for fitter in fitters:
        fit = AMM(4, fitter=fitter).fit(trials, random_seed=repeat, progressbar=False)
        found[fitter] = fit["posterior/sources"].values[0, 0]
    return {name: similarity(truth["sources"].values, values) for name, values in found.items()}


def chosen(generator: str, noise: float, repeat: int, families: list[str]) -> Result:
    """What each criterion picks, from the ladders that `select_model` compares."""
    n_sources, rng = 2 + repeat % 5, stream(generator, noise, repeat)
    signals = Signals.from_trials(mixture(generator, n_sources, noise=noise, random_seed=rng))
    scores: dict[str, dict[tuple[str, int], float]] = {"LAP": {}, "AIC": {}, "BIC": {}}
    for family in families:
        ladder = FAMILIES[family]().ladder(signals, ORDERS, stream(family, noise, repeat, "fit"))
        for order, found in zip(ORDERS, ladder, strict=True):
            if not found.failure:
                mode = found.mode
                scores["LAP"][family, order] = found.evidence.lap
                for name, cost in (("AIC", 1), ("BIC", np.log(mode.n_observations) / 2)):
                    scores[name][family, order] = mode.log_likelihood - cost * mode.n_parameters
    result: Result = {"n_sources": n_sources}
    for name, table in scores.items():
        error = max((key for key in table if key[0] == generator), key=table.get)[1] - n_sources
        result |= {f"{name} exact": error == 0, f"{name} error": error}
        if len(families) > 1:
            result[f"{name} family"] = max(table, key=table.get)[0] == generator
    return result


TABLES: dict[str, tuple[tuple[Any, ...], Callable[..., Result]]] = {
    "similarity": ((0.1, 0.2), lambda *case: recovered(*case, ["annealed"])),
    "fitters": ((0.1, 0.2), lambda *case: recovered(*case, ["fada", "general"])),
    "order": (("ppca", "ica", "sim"), lambda *case: chosen(*case, [case[0]])),
    "family": (tuple(FAMILIES), lambda *case: chosen(*case, list(FAMILIES))),
}


def main(table: str, n_repeats: str = "20", record: str = "") -> None:
    cases, run = TABLES[table]
    lines = Path(record).read_text().splitlines() if record and Path(record).exists() else []
    done = {(r["case"], r["noise"], r["repeat"]): r for r in map(json.loads, lines)}
    for step, case, noise in product(range(int(n_repeats)), cases, NOISES):
        repeat = (step - NOISES.index(noise)) % int(n_repeats)  # so a part has all the orders
        if (key := (case, noise, repeat)) not in done:
            done[key] = {"case": case, "noise": noise, "repeat": repeat} | run(*key)
            if record:
                with Path(record).open("a") as file:
                    print(json.dumps(done[key]), file=file)
    results = pd.DataFrame(done.values()).set_index(["case", "noise"])
    results = results.drop(columns=["repeat", "n_sources"], errors="ignore").abs()
    if table in ("similarity", "fitters"):
        print(f"Chance level {(level := chance()):.3f}")
        results = normalised(results, level)
    for cells in (results.groupby(["case", "noise"]), results.groupby("case")):
        print(cells.mean().round(3).assign(n=cells.size()).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
