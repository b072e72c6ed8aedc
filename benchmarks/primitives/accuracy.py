"""The tables of docs/accuracy/primitives.md.

Run `python -m benchmarks.primitives.accuracy TABLE... [-n DATA_SETS] [--seed SEED]`.
BAYESMOTION_DATA names the folder of real recordings.
"""

import argparse
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import xarray as xr
from scipy.optimize import nnls

import bayesmotion as bm
from bayesmotion.primitives.families import MIXTURES, model_named
from bayesmotion.primitives.fit import laplace
from bayesmotion.primitives.fit.orders import solve_orders
from bayesmotion.primitives.kernels.likelihood import regress_rows
from bayesmotion.primitives.selection.candidates import CRITERIA, fit_orders
from benchmarks.primitives import generators

QUIET = {"random_seed": 0, "progressbar": False}
NOISES = ("white", "gaussian filter", "butterworth", "reflected ends", "padded ends")
KINDS = ("nmf gamma", "nmf bursts", "temporal_nmf", "space_by_time", "time_varying")
type Rows = Iterator[dict[str, object]]


def merits(trials: object, families: Iterable[str], orders: range) -> pd.DataFrame:
    """Each criterion by family and order, signed so that higher is better."""
    rows = {}
    for family in families:
        model = model_named(family)
        fitted = fit_orders(model, model.signals(bm.as_trials(trials)), orders, seed=0)
        for order, candidate in zip(orders, fitted, strict=True):
            rows[family, order] = {name: s * candidate.scores[name] for name, s in CRITERIA.items()}
    return pd.DataFrame(rows).T


def right_orders(trials: object, family: str, order: int) -> dict[str, bool]:
    chosen = merits(trials, [family], range(order - 1, order + 3)).idxmax()
    return {name: best[1] == order for name, best in chosen.items()}


def noise(rng: np.random.Generator, i: int) -> Rows:
    """How often order 0 is the best of orders 0 to 3 in the four mixtures."""
    for kind in NOISES:
        table = merits(generators.noise(kind, rng), MIXTURES, range(4))
        yield {"case": kind, "order 0": not table["lap"].idxmax()[1]}


def rectified_noise(rng: np.random.Generator, i: int) -> Rows:
    """The same in NMF, on the absolute values."""
    for kind in NOISES:
        table = merits(abs(generators.noise(kind, rng)), ["nmf"], range(4))
        yield {"case": kind, "order 0": not table["lap"].idxmax()[1]}


def chapter(rng: np.random.Generator, i: int) -> Rows:
    """Four sources of each family. Its own is fitted at orders 3 to 6, and the others at 4."""
    for family in MIXTURES:
        trials = bm.simulate.mixture(family, noise=(0.05, 0.15, 0.25)[i % 3], random_seed=rng)
        own = merits(trials, [family], range(3, 7))
        others = [merits(trials, [other], range(4, 5)) for other in MIXTURES if other != family]
        if family == "amm":  # smooth sources with no delays need about twice as many
            others.append(merits(trials, ["sim"], range(8, 9)))
        chosen = pd.concat([own, *others]).idxmax()
        families = {f"family {name}": best[0] == family for name, best in chosen.items()}
        orders = {f"order {name}": best[1] == 4 for name, best in own.idxmax().items()}
        yield {"case": family, **families, **orders}


def unlike(rng: np.random.Generator, i: int) -> Rows:
    """The order of bursts with smooth residuals and people, among those from 1 below to 2 above."""
    order = 2 + i % 3
    yield {"case": "sim", **right_orders(generators.repeated_courses(order, rng), "sim", order)}
    yield {"case": "nmf", **right_orders(generators.people(order, rng)[0], "nmf", order)}


def coverage(truth: np.ndarray, draws: np.ndarray, n_leading: int = 1) -> float:
    """Of 90% intervals, where the true source is above a tenth of its root mean square."""
    truth = truth.reshape(*truth.shape[:n_leading], -1)
    truth = truth / np.sqrt(np.mean(truth**2, axis=-1, keepdims=True))
    low, high = np.quantile(draws.reshape(-1, *truth.shape), [0.05, 0.95], axis=0)
    return float(np.mean((low < truth) & (truth < high), where=truth > 0.1))


def matched(truth: np.ndarray, fit: xr.DataTree, shifts: str = "none") -> xr.Dataset:
    return bm.match_primitives(
        truth, fit["posterior/sources"].values[0].mean(0), shifts=shifts, chance=0
    )


def synergies(rng: np.random.Generator, i: int) -> Rows:
    """The order, similarity and coverage of each kind of synergies."""
    for kind in KINDS:
        order, family = 2 + i % 3, kind.split()[0]
        values, truth = generators.synergies(kind, order, rng)
        fit = bm.extract_primitives(values, family, order, draws=100, **QUIET)
        pairs = matched(truth, fit, "linear" if kind == "time_varying" else "none")
        yield {
            "case": kind,
            **right_orders(values, family, order),
            "similarity": float(pairs["mean_similarity"]),
            "coverage": coverage(truth, fit["posterior/sources"].values[0][:, pairs["match"]]),
        }


def hierarchy(rng: np.random.Generator, i: int) -> Rows:
    """Coverage of the population's and the people's synergies, and prediction of a third trial."""
    trials, population, own = generators.people(2 + i % 3, rng)
    fit = bm.extract_primitives(trials, "nmf", len(population), draws=100, **QUIET)
    draws, order = fit["posterior"], matched(population, fit)["match"].values
    yield {
        "case": "simulated",
        "population": coverage(population, draws["sources"].values[0][:, order]),
        "people": coverage(own, draws["person_sources"].values[0][:, :, order], 2),
        **unexplained(trials, np.arange(len(trials)) % 3 == 2, len(population)),
    }


def unexplained(trials: xr.DataArray, left_out: np.ndarray, order: int) -> dict[str, float]:
    """Errors in trials left out, under three fits of the model and two of least squares."""
    training, rows, options = trials[~left_out], [], {"draws": 30, **QUIET}
    fits = {
        "hierarchy": bm.extract_primitives(training, "nmf", order, **options),
        "pooled": bm.extract_primitives(training, "nmf", order, pooled=True, **options),
        "pooled least squares": bm.NMF(order).fit(training, **QUIET),
    }
    for trial in trials[left_out]:
        own = training[training["subject"] == trial["subject"]]
        fits["alone"] = bm.extract_primitives(own, "nmf", order, **options)
        fits["alone least squares"] = bm.NMF(order).fit(own, **QUIET)
        row, sizes = {}, own.std(("trial", "time")).values
        for name, fit in fits.items():
            means = fit["posterior"].to_dataset().drop_dims("trial").mean(("chain", "draw"))
            parts = [means["sources"], means["offset"]]
            if name == "hierarchy":
                parts = [means[f"person_{p.name}"].sel(person=trial["subject"]) for p in parts]
            errors = prediction_errors(trial.values, *(p.values for p in parts), sizes)
            row |= {f"{kind}: {name}": error for kind, error in errors.items()}
        rows.append(row)
    return pd.DataFrame(rows).mean().sort_index().to_dict()


def prediction_errors(
    trial: np.ndarray, sources: np.ndarray, offset: np.ndarray, sizes: np.ndarray
) -> dict[str, float]:
    """100 (1 - VAF), with activations from non-negative least squares.

    To be "predicted", each muscle is hidden in turn from the activations, and muscles are divided
    by their `sizes`. To be "reconstructed", none is hidden and all are as recorded.
    """
    values = trial - offset
    reconstructed = sum(nnls(sources.T, frame)[1] ** 2 for frame in values)
    values, sources, predicted = values / sizes, sources / sizes, 0.0
    for muscle in range(len(sizes)):
        hidden = np.where(np.arange(len(sizes)) == muscle, np.nan, values)
        activations = regress_rows(hidden, sources[None], nonnegative=True)
        predicted += np.sum((values[:, muscle] - activations @ sources[:, muscle]) ** 2)
    return {
        "reconstructed": 100 * reconstructed / np.sum(trial**2),
        "predicted": 100 * predicted / np.sum((trial / sizes) ** 2),
    }


def groups(rng: np.random.Generator, i: int) -> Rows:
    """How often `compare_primitives` finds a difference between two groups of eight people."""
    for change in ("", "doubled", "tripled", "activation"):
        trials = generators.people(3, rng, 16, 2, change)[0]
        found = bm.compare_primitives(
            bm.extract_primitives(trials, "nmf", 3, draws=20, **QUIET), "group"
        )
        differs = {
            name: bool(found[name]["differs"].any()) for name in ("weightings", "activations")
        }
        yield {"case": change or "none", **differs, "either": any(differs.values())}


def halves(trials: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    return trials[: len(trials) // 2], trials[len(trials) // 2 :]


def sit_to_stand(rng: np.random.Generator, i: int) -> Rows:
    """NMF at orders 0 to 8 on two parts of person `i`'s five repetitions."""
    emg = bm.datasets.emg_sit_to_stand(progressbar=False)
    one = emg[emg["subject"] == np.unique(emg["subject"])[i]]
    first, rest, last = (
        bm.select_model(part, "nmf", method="map", **QUIET)["comparison"]
        for part in (*halves(one), one[-2:])
    )
    yield {"case": "first two, the rest", **agreement([first, rest])}
    yield {"case": "first two, last two", **agreement([first, last])}


def agreement(tables: list[xr.DataTree]) -> dict[str, object]:
    best, recommended = (
        [t.attrs[name] for t in tables] for name in ("best_order", "recommended_order")
    )
    survives = [
        t["probability"].sel(order=n).item() >= 0.05
        for t, n in zip(tables, best[::-1], strict=True)
    ]
    return {
        "order": np.mean(best),
        "within 1": np.ptp(best) <= 1,
        "equal": np.ptp(best) == 0,
        "at the edge": max(best) == 8,
        "probability survives": np.mean(survives),
        "recommended within 1": np.ptp(recommended) <= 1,
    }


def sit_to_stand_prediction(rng: np.random.Generator, i: int) -> Rows:
    """Four synergies predict each person's repetition `i`, given all of the others or one."""
    emg = bm.datasets.emg_sit_to_stand(progressbar=False)
    place = pd.Series(emg["subject"].values).groupby(emg["subject"].values).cumcount().to_numpy()
    yield {"case": "all others", **unexplained(emg, place == i, 4)}
    two = (place == i) | (place == (i + 1) % 4)
    yield {"case": "one other", **unexplained(emg[two], place[two] == i, 4)}


def stopping(rng: np.random.Generator, i: int) -> Rows:
    """How far a hierarchy's `lap` moves with another seed and a hundredth of the tolerance."""
    signals = bm.NMF(1).signals(bm.datasets.emg_sit_to_stand(progressbar=False))
    forms = [bm.NMF(order).on(signals) for order in (3, 4, 5)]

    def laps(seed: int) -> np.ndarray:
        return np.array([solution.evidence.lap for solution in solve_orders(forms, seed)])

    usual = laps(2 * i)
    with patch.object(laplace, "_TOLERANCE", laplace._TOLERANCE / 100):
        moved = abs(laps(2 * i + 1) - usual)
    for form, behind, change in zip(forms, usual.max() - usual, moved, strict=True):
        yield {"case": f"order {form.order}", "behind": behind, "moved": change}


def walking(rng: np.random.Generator, i: int) -> Rows:
    """The hierarchy's order for one stride of each of 15 people, and for synergies planted in them.

    Those are the strides' least-squares synergies and activations. Each muscle's residuals are
    shuffled between people and shifted in time, so that muscles no longer share them.
    """
    table = pd.read_csv(Path(os.environ["BAYESMOTION_DATA"], "emg-walking", "envelopes.csv"))
    values = table.drop(columns=["trial", "frame"]).to_numpy().reshape(15, 200, -1)

    def solved(values: np.ndarray, highest: int) -> tuple[list, list, np.ndarray]:
        signals = bm.NMF(1).signals(bm.as_trials(values, subject=np.arange(15)))
        forms = [bm.NMF(order).on(signals) for order in range(2, highest + 1)]
        solutions = solve_orders(forms, i)
        return forms, solutions, np.array([solution.evidence.lap for solution in solutions])

    forms, solutions, laps = solved(values, 5)
    for form, solution, lap in zip(forms[1:], solutions[1:], laps[1:], strict=True):
        moved = abs(laplace.find_mode(form, solution.point).evidence.lap - lap)
        behind = laps.max() - lap
        yield {"case": f"order {form.order}", "best": not behind, "behind": behind, "moved": moved}
    for order in (3, 4, 5):
        fit = bm.extract_primitives(values, "nmf", order, method="map", **QUIET)
        clean = bm.primitives.reconstruct(fit).values
        noise = [
            np.roll(rng.permutation(muscle), rng.integers(200), axis=1)
            for muscle in np.moveaxis(values - clean, 2, 0)
        ]
        laps = solved(np.maximum(clean + np.dstack(noise), 0), order + 2)[2]
        error, behind = 2 + laps.argmax() - order, laps.max() - laps[order - 2]
        yield {
            "case": f"{order} planted",
            "too few": error < 0,
            "right": not error,
            "too many": error > 0,
            "over 3 nats behind": behind > 3,
            "over 10 nats behind": behind > 10,
        }


def uiprmd(rng: np.random.Generator, i: int) -> Rows:
    """The default selection on two halves of one person's correct repetitions of one exercise."""
    trials = bm.datasets.uiprmd(subject=1 + i % 10, technique="correct", progressbar=False)
    one = trials[trials["exercise"] == np.unique(trials["exercise"])[(i + i // 10) % 2]]
    found = [bm.select_model(h, method="map", **QUIET)["comparison"].attrs for h in halves(one)]
    recommended = [attrs["recommended_order"] for attrs in found]
    yield {
        "case": "halves",
        "recommended": np.mean(recommended),
        "within 1": np.ptp(recommended) <= 1,
        "best order": np.mean([attrs["best_order"] for attrs in found]),
        "at the edge": np.mean([attrs["best_order"] == 8 for attrs in found]),
    }


if __name__ == "__main__":
    studies = (
        noise,
        rectified_noise,
        chapter,
        unlike,
        synergies,
        hierarchy,
        groups,
        sit_to_stand,
        sit_to_stand_prediction,
        stopping,
        walking,
        uiprmd,
    )
    tables = {table.__name__: table for table in studies}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-n", type=int, default=20, help="data sets, or people, in each row")
    parser.add_argument("--each", action="store_true", help="print each data set's result too")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.tables:
        rows = []
        for i in range(arguments.n):
            for row in tables[name](np.random.default_rng([arguments.seed, i]), i):
                rows.append(row)
                if arguments.each:
                    print(name, i, *row.values(), sep="\t", flush=True)
        print(
            name,
            pd.DataFrame(rows).groupby("case", sort=False).mean().round(3).T.to_string(),
            sep="\n",
            flush=True,
        )
