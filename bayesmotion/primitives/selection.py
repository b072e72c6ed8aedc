"""Which kind of primitives fits, how many there are, and how sure that is."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from bayesmotion.inference.model import FitWarning, Method, check_choice, check_count
from bayesmotion.inference.running import RandomSeed, progress, resolve_seed
from bayesmotion.io.results import group, make_result
from bayesmotion.primitives import comparison
from bayesmotion.primitives.extraction import default_draws
from bayesmotion.primitives.families import (
    MIXTURES,
    Families,
    checked_orders,
    described,
    has_setting,
    named_models,
)
from bayesmotion.primitives.held_out import Fold, assign_folds, score_fold
from bayesmotion.primitives.kernels.mixtures.noise import NOISE, NoiseKind
from bayesmotion.primitives.ladders import climb, seed_for
from bayesmotion.primitives.models.base import Candidate, PrimitiveModel
from bayesmotion.primitives.models.signals import Signals
from bayesmotion.primitives.tasks import run_tasks
from bayesmotion.trials.container import TrialsLike, as_trials

if TYPE_CHECKING:
    from distributed import Client


class _Task(NamedTuple):
    cell: tuple[int, int]  # of (family, smoothness)
    fold: Fold  # which leaves no trial out, for the fit to all of them


def select_model(
    trials: TrialsLike,
    families: Families = MIXTURES,
    orders: Iterable[int] = range(1, 9),
    *,
    smoothness: float | Sequence[float] | None = None,
    noise: NoiseKind = "signal_dependent",
    folds: int | None = None,
    method: Method = "laplace",
    draws: int | None = None,
    client: "Client | None" = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Compare families of primitives, at each order, by their evidence.

    Parameters
    ----------
    trials
        Anything that `as_trials` takes.
    families
        Names in `FAMILIES`, such as `"amm"` or `"nmf"`; models, for settings of your own; or a
        dictionary of either, to label them.
    orders
        The numbers of primitives to try.
    smoothness
        Cutoffs, in cycles a trial, to compare for the smooth families. By default each of them
        integrates over its own.
    noise
        The noise model of all families that are given by name. Under `"constant"`, noise that
        grows with the signal is mistaken for more primitives.
    folds
        Also cross-validate, with this many folds: see `held_out_likelihood`.
    method, draws
        Of the best model's fit. There are 1000 draws by default, or fewer for large data.
    client
        A `distributed.Client` to run on, in place of the local cores. The numbers are the same.
    random_seed, progressbar
        As in PyMC.

    Returns
    -------
    xarray.DataTree
        `comparison` has `lap` and its terms, `aic`, `bic`, `vaf`, `probability`, `valid` and
        `failure` over `(family, order)`. `best` is the fit with the highest `lap`. `choices` has
        the order that each rule picks in each family, and `smoothness` the table by cutoff.
        `posterior` has what the best fit's trials share, such as the sources, for ArviZ.

    Warns
    -----
    FitWarning
        If the best order is at an edge of `orders`, or a fit failed. The others are kept.
    """
    check_choice("noise", noise, NOISE)
    check_choice("method", method, ("map", "laplace", "nuts"))
    if draws is not None:
        check_count("draws", draws, least=2)
    models, orders = named_models(families, noise), checked_orders(orders)
    cutoffs, variants = _variants(list(models.values()), smoothness)
    trials, seed = as_trials(trials), resolve_seed(random_seed)
    Signals.from_trials(trials)  # what no family could fit is refused here, with its own message
    splits = [np.zeros(len(trials), dtype=bool)]
    if folds is not None:
        assigned = assign_folds(trials, folds, seed)
        splits += [assigned == i for i in range(folds)]
    labels = list(models)
    tasks = [
        _Task(cell, Fold(model, trials, orders, left_out, seed_for(seed, labels[cell[0]], i)))
        for i, left_out in enumerate(splits)
        for cell, model in reversed(variants.items())  # the costly families are usually named last
    ]
    ladders: dict[tuple[int, int], list[Candidate]] = {}
    held_out = np.full((len(labels), len(cutoffs), len(orders), len(trials)), np.nan)
    with progress("Comparing models", len(tasks), progressbar) as advance:

        def keep(task: _Task, outcome: Any) -> None:
            if task.fold.left_out.any():
                held_out[task.cell][:, task.fold.left_out] = outcome[0]
            else:
                ladders[task.cell] = outcome
            advance(1)

        run_tasks(_run, tasks, client, keep)

    full = comparison.tabulate(ladders, labels, cutoffs, orders)
    if folds is not None:
        full["held_out"] = full["lap"].dims, held_out.sum(axis=-1)
    if not full["valid"].any():
        reason = next(text for text in full["failure"].values.flat if text)
        raise ValueError(f"no model could be fitted: {reason}")
    table = comparison.over_smoothness(full)
    family, order = np.unravel_index(np.nanargmax(table["lap"].values), table["lap"].shape)
    winner = ladders[int(family), int(np.nanargmax(full["lap"].values[family, :, order]))][order]
    draws = draws or default_draws(trials, orders[order])
    best = winner.fit(trials, method, draws=draws, random_seed=seed, progressbar=progressbar)

    problems = comparison.problems(table, labels[family], orders[order])
    for text in problems:
        warnings.warn(text, FitWarning, stacklevel=2)
    table.attrs = {
        "best_family": labels[family],
        "best_order": orders[order],
        "warnings": "\n".join(problems),
    }
    groups: dict[str, xr.Dataset | xr.DataTree] = {
        "comparison": table,
        "choices": comparison.choices(table),
        "best": best,
        "posterior": group(best, "posterior").drop_dims("trial"),
    }
    settings = {
        "families": described(models),
        "orders": orders,
        "smoothness": None if smoothness is None else cutoffs,
        "noise": noise,
        "folds": folds,
        "method": method,
        "draws": draws,
        "random_seed": seed,
    }
    if smoothness is None:
        groups["comparison"] = table.drop_vars("smoothness")
    else:
        groups["smoothness"] = full.isel(
            family=[has_setting(m, "smoothness") for m in models.values()]
        )
    return make_result("selection", settings, groups)


def _variants(
    models: list[PrimitiveModel], smoothness: float | Sequence[float] | None
) -> tuple[list[float], dict[tuple[int, int], PrimitiveModel]]:
    """The cutoffs, and the model of each cell of `(family, smoothness)` that there is to fit."""
    variants = {(i, 0): model for i, model in enumerate(models)}
    if smoothness is None:
        return [np.nan], variants
    cutoffs = np.unique(np.asarray(smoothness, dtype=float)).tolist()
    if not (cutoffs and all(0 < cutoff < np.inf for cutoff in cutoffs)):
        raise ValueError(f"smoothness must be positive numbers of cycles a trial, not {smoothness}")
    smooth = [i for i, model in enumerate(models) if has_setting(model, "smoothness")]
    if not smooth:
        raise ValueError("smoothness was given, but none of the families has smooth sources")
    for i in smooth:
        for j, cutoff in enumerate(cutoffs):
            variants[i, j] = replace(models[i], smoothness=cutoff)  # type: ignore[call-arg]
    return cutoffs, variants


def _run(task: _Task) -> Any:
    fold = task.fold
    if fold.left_out.any():
        return score_fold(fold)
    return climb(fold.model, fold.trials, fold.orders, fold.seed)
