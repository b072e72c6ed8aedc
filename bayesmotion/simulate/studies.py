"""A simulation study of how well primitives, their family and their number are recovered."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from bayesmotion.checks import check_count
from bayesmotion.inference.running import RandomSeed, progress, resolve_seed
from bayesmotion.io.replacing import check_replaceable
from bayesmotion.io.results import group, make_result, settings_of
from bayesmotion.io.storage import load, save
from bayesmotion.primitives.families import (
    MIXTURES,
    Families,
    checked_orders,
    described,
    named_models,
)
from bayesmotion.primitives.kernels.similarity import normalised, similarity
from bayesmotion.primitives.model.base import PrimitiveModel
from bayesmotion.primitives.selection.candidates import CRITERIA, fit_orders, seed_for
from bayesmotion.primitives.selection.tasks import run_tasks
from bayesmotion.primitives.signals import Signals
from bayesmotion.simulate.mixtures import mixture

if TYPE_CHECKING:
    from distributed import Client

_CELL = ("generator", "n_sources", "noise", "repetition")
_BY_ORDER = (*CRITERIA, "vaf")
_N_UNRELATED = 50  # sets of sources, which give a data set's chance level to about 0.005


class _Cell(NamedTuple):
    """One data set, and all that is fitted to it."""

    position: tuple[int, ...]
    recipe: dict[str, Any]  # for `mixture`
    models: dict[str, PrimitiveModel]
    orders: list[int]
    seed: int


def order_study(
    generators: str | Sequence[str] = MIXTURES,
    noise: float | Sequence[float] = (0.05, 0.15, 0.25),
    repetitions: int = 20,
    *,
    n_sources: int | Iterable[int] = 4,
    families: Families = MIXTURES,
    orders: Iterable[int] = range(1, 9),
    path: str | os.PathLike[str] | None = None,
    client: "Client | None" = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    **mixture_options: Any,
) -> xr.Dataset:
    """Simulate mixtures, fit each family at each order, and see what each criterion chooses.

    Parameters
    ----------
    generators, noise, n_sources
        Values for `simulate.mixture`. Every combination is simulated `repetitions` times.
    families, orders
        What is fitted, as for `select_model`. The fits are told nothing about the truth.
    path
        A netCDF file that is brought up to date after each data set. The same call resumes from
        it, with the file's seed if none is given. A file of any other study is never replaced.
    client
        A `distributed.Client` to run on, in place of the local cores. The numbers are the same.
    random_seed, progressbar
        As in PyMC.
    **mixture_options
        For `simulate.mixture`, such as `max_delay` and `n_trials`.

    Returns
    -------
    xarray.Dataset
        Over `(generator, n_sources, noise, repetition)`: each family's `lap`, `aic`, `bic` and
        `vaf` at each order; its normalised `similarity` to the true sources at the true order; and
        by `criterion`, the `chosen_family`, and each family's `chosen_order` and `order_error`.
        `confusion` is the share of each generator's data sets that went to each family. A fit that
        failed is NaN, with the reason in `failure`.
    """
    check_count("repetitions", repetitions)
    models, orders = named_models(families, "signal_dependent"), checked_orders(orders)
    axes: dict[str, list[Any]] = {
        "generator": list(dict.fromkeys(np.atleast_1d(generators).tolist())),
        "n_sources": checked_orders(n_sources, "n_sources", least=1),
        "noise": list(dict.fromkeys(np.atleast_1d(noise).astype(float).tolist())),
        "repetition": list(range(repetitions)),
    }
    if not (axes["generator"] and axes["noise"]):
        raise ValueError("a study needs at least one generator and one level of noise")
    for generator in axes["generator"]:  # bad options are refused now, and not hours in
        for level in axes["noise"]:
            mixture(generator, 1, noise=level, random_seed=0, return_truth=True, **mixture_options)
    settings = axes | {"families": described(models), "orders": orders, "mixture": mixture_options}
    study = _started(axes | {"family": list(models), "order": orders}, settings, random_seed, path)
    seed = json.loads(study.attrs["settings"])["random_seed"]

    cells = []
    for position in map(tuple, np.argwhere(~study["done"].values)):
        labels = [values[i] for values, i in zip(axes.values(), position, strict=True)]
        recipe = dict(zip(("family", "n_sources", "noise"), labels, strict=False))
        cells.append(
            _Cell(position, recipe | mixture_options, models, orders, seed_for(seed, *labels))
        )
    with progress("Running the study", len(cells), progressbar) as advance:

        def keep(cell: _Cell, outcome: dict[str, Any]) -> None:
            for name, values in (outcome | {"done": True}).items():
                study[name].values[cell.position] = values
            if path is not None:
                save(_concluded(study), path)
            advance(1)

        run_tasks(_run, cells, client, keep)
    return _concluded(study)


def _started(
    coords: dict[str, list[Any]],
    settings: dict[str, Any],
    random_seed: RandomSeed,
    path: str | os.PathLike[str] | None,
) -> xr.Dataset:
    """An empty study, or as much of it as `path` holds."""
    # An existing file is resumed or refused below, and never simply replaced.
    exists = path is not None and check_replaceable(path, "result", overwrite=True).exists()
    saved = load(path) if path is not None and exists else None
    if saved is not None and saved.attrs.get("kind") != "study":
        raise ValueError(f"{path}: it holds another kind of result; choose another path")
    if saved is not None and random_seed is None:
        random_seed = settings_of(saved)["random_seed"]
    root = make_result("study", settings | {"random_seed": resolve_seed(random_seed)}, {})
    study = xr.Dataset(coords=coords, attrs=root.attrs)
    layout: dict[str, tuple[tuple[str, ...], Any]] = dict.fromkeys(
        _BY_ORDER, (("family", "order"), np.nan)
    )
    layout |= {"similarity": (("family",), np.nan), "chance": ((), np.nan), "done": ((), False)}
    for name, (dims, blank) in (layout | {"failure": (("family",), np.array("", object))}).items():
        study[name] = _CELL + dims, np.full([study.sizes[dim] for dim in _CELL + dims], blank)
    if saved is not None:
        theirs, ours = settings_of(saved), settings_of(root)
        differing = [key for key in ours if json.dumps(theirs.get(key)) != json.dumps(ours[key])]
        if differing:
            raise ValueError(
                f"{path}: it holds a study that differs in {', '.join(differing)}; "
                "repeat that call to resume it, or choose another path"
            )
        for variable in study.data_vars:
            study[variable].values[...] = saved[str(variable)].values
    return study


def _run(cell: _Cell) -> dict[str, Any]:
    rng = np.random.default_rng(cell.seed)
    trials, truth = mixture(**cell.recipe, return_truth=True, random_seed=rng)
    sources = truth["sources"].values
    small: dict[str, Any] = cell.recipe | {"n_trials": 1, "n_channels": 1}
    unrelated = (
        mixture(**small, return_truth=True, random_seed=rng)[1] for _ in range(_N_UNRELATED)
    )
    chance = float(np.mean([similarity(sources, other["sources"].values) for other in unrelated]))
    outcome: dict[str, list[Any]] = {name: [] for name in (*_BY_ORDER, "similarity", "failure")}
    signals = Signals.of(trials)
    for label, model in cell.models.items():
        seed = seed_for(cell.seed, label)
        fitted = dict(zip(cell.orders, fit_orders(model, signals, cell.orders, seed), strict=True))
        for name in _BY_ORDER:
            outcome[name].append([candidate.scores[name] for candidate in fitted.values()])
        outcome["failure"].append(next((c.failure for c in fitted.values() if c.failure), ""))
        score, at_truth = np.nan, fitted.get(len(sources))
        if at_truth is not None and at_truth.solution is not None:
            solved = at_truth.model.solved(signals, replace(at_truth.solution, converged=True))
            fit = solved.fit(trials, random_seed=seed, progressbar=False)
            found = group(fit, "posterior")["sources"]
            if found.dims[2:] == ("source", "time"):
                score = normalised(similarity(sources, found.values[0, 0]), chance)
        outcome["similarity"].append(score)
    return outcome | {"chance": chance}


def _concluded(study: xr.Dataset) -> xr.Dataset:
    """With what each criterion chose."""
    merit = xr.Dataset({name: sign * study[name] for name, sign in CRITERIA.items()})
    merits = merit.to_dataarray("criterion").fillna(-np.inf)
    best = merits.max("order")
    order = merits.idxmax("order").where(best > -np.inf)
    family = best.idxmax("family").where(best.max("family") > -np.inf, "").astype(str)
    chosen = (family == study["family"]).sum(("n_sources", "repetition"))
    return study.assign(
        failure=study["failure"].astype(str),
        chosen_family=family,
        chosen_order=order,
        order_error=order - study["n_sources"],
        confusion=chosen / study["done"].sum(("n_sources", "repetition")).clip(1),
    )
