"""Non-negative synergies on real EMG and on planted ones: the tables of docs/accuracy/synergies.md.

Run `python -m benchmarks.primitives.synergy_accuracy TABLE`, with BAYESMOTION_DATA naming the
recordings' folder for `walking` and `sit_to_stand`.
"""

import argparse
import os
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import NMF

import bayesmotion as bm
from bayesmotion.primitives.families import named_models

KINDS = ("nmf uniform", "nmf gamma", "nmf bursts", "temporal_nmf", "space_by_time", "time_varying")
PHASE = np.linspace(0, 1, 60)[:, None]
ACTIVATIONS = {  # of shape (trial, time, synergy)
    "uniform": lambda rng, shape: rng.random(shape),
    "gamma": lambda rng, shape: rng.gamma(2, size=shape),
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "sparse": lambda rng, shape: rng.exponential(size=shape) * (rng.random(shape) < 0.4),
    "bursts": lambda rng, shape: (
        bursts(np.linspace(0.15, 0.85, shape[2]) + rng.normal(0, 0.02, (shape[0], 1, shape[2])))
        * rng.uniform(0.5, 1.5, (shape[0], 1, shape[2]))
    ),
}
LOADINGS = {  # of shape (synergy, muscle). With sparse ones, each synergy has two muscles at least
    "uniform": lambda rng, shape: rng.random(shape),
    "squared": lambda rng, shape: rng.random(shape) ** 2,
    "sparse": lambda rng, shape: (
        rng.uniform(0.2, 1.2, shape)
        * ((rng.random(shape) < 0.3) | np.eye(*shape, dtype=bool) | np.eye(*shape, shape[0], bool))
    ),
}
NOISE = {"constant": np.std, "proportional": lambda clean: clean}  # what its SD is a share of


def recordings(name: str) -> Path:
    return Path(os.environ["BAYESMOTION_DATA"], name)


def walking(arguments: argparse.Namespace) -> pd.DataFrame:
    """Each person's order, at the recorded sampling and at half of it."""
    table = pd.read_csv(recordings("emg-walking/published_ranks.csv"), index_col="trial")
    table = table.rename(columns={"synergies": "published"})
    for person, rows in pd.read_csv(recordings("emg-walking/envelopes.csv")).groupby("trial"):
        values = rows.drop(columns=["trial", "frame"]).to_numpy()
        for column, stride in (("lap", 1), ("lap_at_half", 2)):
            found = bm.select_model(
                values[::stride],
                "nmf",
                range(1, 11),
                noise=arguments.noise,
                method="map",
                random_seed=arguments.seed + stride,
            )["comparison"]
            table.loc[person, column] = found.attrs["best_order"]
            table.loc[person, f"p_{column}"] = float(found["probability"].max())
    return table.round(2)


def sit_to_stand(arguments: argparse.Namespace) -> pd.DataFrame:
    """The default fit's VAF, beside the best of four runs of scikit-learn to convergence."""
    cycles = np.load(recordings("emg-sit-to-stand/V_cycles.npy"))
    matrix, rows = cycles.reshape(-1, cycles.shape[-1]), {}
    for rank in range(1, 9):
        posterior = bm.NMF(rank).fit(cycles, random_seed=arguments.seed)["posterior"]
        fitted = posterior["weights"].values[0, 0] @ posterior["sources"].values[0, 0]
        starts = enumerate(["nndsvda", "random", "random", "random"])
        peers = (NMF(rank, init=init, random_state=i, max_iter=1000) for i, init in starts)
        errors = (
            np.sum((cycles - fitted) ** 2),
            min(p.fit(matrix).reconstruction_err_ for p in peers) ** 2,
        )
        rows[rank] = 1 - np.array(errors) / np.sum(matrix**2)
    return pd.DataFrame.from_dict(rows, "index", columns=["bayesmotion", "scikit-learn"]).round(5)


def bursts(centres: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * ((PHASE - centres) / 0.07) ** 2)


def planted(
    kind: str, order: int, rng: np.random.Generator, people: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Twenty trials of ten muscles with 15% noise, and their sources.

    With `people`, each pair of trials has its own loadings, which differ from the sources' by 20%.
    """
    muscles, centres = rng.random((order, 10)) ** 2, np.linspace(0.15, 0.85, order)
    own = muscles * (rng.gamma(25, 1 / 25, (10, order, 10)).repeat(2, axis=0) if people else 1)
    if kind.startswith("nmf"):
        clean, sources = ACTIVATIONS[kind.split()[1]](rng, (20, 60, order)) @ own, muscles
    elif kind == "temporal_nmf":
        clean, sources = bursts(centres) @ rng.random((20, order, 10)) ** 2, bursts(centres).T
    elif kind == "space_by_time":
        clean = bursts(centres) @ rng.random((20, order, order)) ** 2 @ own
        sources = np.einsum("tp,qc->pqtc", bursts(centres), muscles).reshape(-1, 60, 10)
    else:
        peaks, shape = rng.uniform(0.3, 0.7, (order, 1, 10)), (20, order, 1, 1)
        patterns = own[..., None, :] * bursts(peaks + rng.uniform(-0.12, 0.12, shape))
        clean, sources = (
            (rng.uniform(0.2, 1.5, shape) * patterns).sum(1),
            muscles[:, None] * bursts(peaks),
        )
    return clean + np.hypot(0.15 * clean, 0.01) * rng.normal(size=clean.shape), sources


def coverage(truth: np.ndarray, draws: np.ndarray) -> float:
    """Of 90% intervals, where the true source is above a tenth of its root mean square."""
    truth = truth.reshape(len(truth), -1)
    truth = truth / np.sqrt(np.mean(truth**2, axis=1, keepdims=True))
    low, high = np.quantile(draws.reshape(-1, *truth.shape), [0.05, 0.95], axis=0)
    return float(np.mean((low < truth) & (truth < high), where=truth > 0.1))


def recovery(arguments: argparse.Namespace) -> pd.DataFrame:
    """How often each criterion finds 2, 3 or 4 planted synergies."""
    rows = []
    for kind in arguments.kinds:
        for i in range(arguments.n):
            order, rng = 2 + i % 3, np.random.default_rng([arguments.seed, i])
            trials, _ = planted(kind, order, rng)
            found = bm.select_model(
                trials,
                kind.split()[0],
                range(1, order + 3),
                noise=arguments.noise,
                method="map",
                random_seed=rng,
            )
            right = (found["choices/order"][0] == order).to_series().to_dict()
            rows.append({"kind": kind, **right})
    return pd.DataFrame(rows).groupby("kind", sort=False).mean().round(2)


def orders(arguments: argparse.Namespace) -> pd.DataFrame:
    """How often synchronous NMF's order is right, by activations and noise, at random sizes."""
    rows = []
    for i, (activations, noise, _) in enumerate(product(ACTIVATIONS, NOISE, range(arguments.n))):
        rng = np.random.default_rng([arguments.seed, i])
        n_muscles, level = rng.choice([8, 10, 12, 16]), rng.choice([0.05, 0.1, 0.2])
        order = int(rng.integers(2, min(n_muscles // 2, 5) + 1))
        muscles = LOADINGS[rng.choice(list(LOADINGS))](rng, (order, n_muscles))
        clean = ACTIVATIONS[activations](rng, (rng.choice([5, 10, 20]), 60, order)) @ muscles
        trials = np.maximum(rng.normal(clean, level * NOISE[noise](clean)), 0)
        options = {"noise": arguments.noise, "method": "map", "random_seed": rng}
        found = bm.select_model(trials, "nmf", range(1, order + 3), **options)
        errors = (found["choices/order"][0] - order).to_series()
        signs = {"lap too low": errors["lap"] < 0, "lap too high": errors["lap"] > 0}
        rows.append({"activations": activations, "noise": noise, **signs, **(errors == 0)})
    return pd.DataFrame(rows).groupby(["activations", "noise"], sort=False).sum()


def intervals(arguments: argparse.Namespace) -> pd.DataFrame:
    """Coverage of the sources at the planted order, with and without the adjustment."""
    rows = []
    for kind, i in product(arguments.kinds, range(arguments.n)):
        order, rng = 2 + i % 3, np.random.default_rng([arguments.seed, i])
        values, truth = planted(kind, order, rng, arguments.people)
        trials = bm.as_trials(values)
        if arguments.people:
            trials = trials.assign_coords(subject=("trial", np.arange(20) // 2))
        model = named_models(kind.split()[0], arguments.noise)[kind.split()[0]].with_order(order)
        fit = model.fit(trials, "laplace", draws=200, random_seed=rng, progressbar=False)
        rows.append({"kind": kind, "sd_inflation": float(fit["fit/sd_inflation"])})
        for name in ("unadjusted_posterior", "posterior"):
            draws = fit[name]["sources"].values[0]
            shifts = "linear" if kind == "time_varying" else "none"
            matched = bm.match_primitives(truth, draws.mean(axis=0), shifts=shifts, chance=0)
            rows[-1][name] = coverage(truth, draws[:, matched["match"].values])
            rows[-1][f"{name}_similarity"] = float(matched["mean_similarity"])
    return pd.DataFrame(rows).groupby("kind", sort=False).mean().round(3)


if __name__ == "__main__":
    tables = {
        table.__name__: table for table in (walking, sit_to_stand, orders, recovery, intervals)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--noise", default="signal_dependent")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-n", type=int, default=12, help="data sets of each kind")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--people", action="store_true", help="for intervals: ten who differ")
    arguments = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        print(tables[arguments.table](arguments).to_string())
