"""Which kind of primitives fits, how many there are, and how sure that is."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from bayesmotion.checks import check_choice, check_count
from bayesmotion.inference.model import FitWarning, Method
from bayesmotion.inference.running import RandomSeed, progress, resolve_seed
from bayesmotion.io.results import group, make_result
from bayesmotion.primitives.extraction import default_draws
from bayesmotion.primitives.families import (
    MIXTURES,
    Families,
    checked_orders,
    described,
    has_setting,
    named_models,
)
from bayesmotion.primitives.forms.base import NOISE_KINDS, NoiseKind
from bayesmotion.primitives.model.base import PrimitiveModel
from bayesmotion.primitives.selection import tables
from bayesmotion.primitives.selection.candidates import Candidate, fit_orders, seed_for
from bayesmotion.primitives.selection.held_out import Fold, assign_folds, score_fold
from bayesmotion.primitives.selection.prediction import TOLERANCE, prediction_table
from bayesmotion.primitives.selection.tasks import run_tasks
from bayesmotion.primitives.signals import Signals
from bayesmotion.trials.container import TrialsLike, as_trials
from bayesmotion.trials.subjects import with_subject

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
    tolerance: float = TOLERANCE,
    subject: str | None = None,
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
        The numbers of primitives to try. Order 0, which is noise alone, is always tried too.
    smoothness
        Cutoffs, in cycles a trial, to compare for the smooth families. By default each of them
        integrates over its own.
    noise
        The noise model of all families that are given by name. Under `"constant"`, noise that is
        smooth or grows with the signal is mistaken for more primitives.
    folds
        Also cross-validate, with this many folds: see `held_out_likelihood`.
    tolerance
        The recommended order is the smallest that explains new trials within this share of their
        variance of what any does, up to the order with the highest evidence.
    subject
        The coordinate that names the people, if it has no usual name such as `subject`.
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
        `prediction` has the recommended order, and how well each order explains new trials.
        `posterior` has what the best fit's trials share, such as the sources, for ArviZ.

    Warns
    -----
    FitWarning
        If the best order is at an edge of `orders`, or a fit failed. The others are kept.
    """
    check_choice("noise", noise, NOISE_KINDS)
    check_choice("method", method, ("map", "laplace", "nuts"))
    if draws is not None:
        check_count("draws", draws, least=2)
    if not 0 <= tolerance < 1:
        raise ValueError(f"tolerance is a share of variance, from 0 to below 1, not {tolerance}")
    models, orders = named_models(families, noise), sorted({0, *checked_orders(orders)})
    cutoffs, variants = _variants(list(models.values()), smoothness)
    trials, seed = with_subject(as_trials(trials), subject), resolve_seed(random_seed)
    signals = Signals.of(trials, min(model.most_frames for model in models.values()))
    splits = [np.zeros(len(trials), dtype=bool)]
    if folds is not None:
        assigned = assign_folds(trials, folds, seed)
        splits += [assigned == i for i in range(folds)]
    labels = list(models)
    tasks = [
        _Task(cell, Fold(model, signals, orders, left_out, seed_for(seed, labels[cell[0]], i)))
        for i, left_out in enumerate(splits)
        for cell, model in reversed(variants.items())  # the costly families are usually named last
    ]
    fitted: dict[tuple[int, int], list[Candidate]] = {}
    held_out = np.full((len(labels), len(cutoffs), len(orders), len(trials)), np.nan)
    with progress("Comparing models", len(tasks), progressbar) as advance:

        def keep(task: _Task, outcome: Any) -> None:
            if task.fold.left_out.any():
                held_out[task.cell][:, task.fold.left_out] = outcome[0]
            else:
                fitted[task.cell] = outcome
            advance(1)

        run_tasks(_run, tasks, client, keep)

    full = tables.tabulate(fitted, labels, cutoffs, orders)
    if folds is not None:
        full["held_out"] = full["lap"].dims, held_out.sum(axis=-1)
    if not full["valid"].isel(order=slice(len(orders) > 1, None)).any():
        reason = next(text for text in full["failure"].values.flat if text)
        raise ValueError(f"no model could be fitted: {reason}")
    table = tables.over_smoothness(full)
    family, order = np.unravel_index(np.nanargmax(table["lap"].values), table["lap"].shape)
    candidates = fitted[int(family), int(np.nanargmax(full["lap"].values[family, :, order]))]
    winner, solution = candidates[order].model, candidates[order].solution
    assert solution is not None
    draws = draws or default_draws(trials, winner)
    options: dict[str, Any] = {"draws": draws, "random_seed": seed, "progressbar": progressbar}
    # A mirrored copy is no evidence, but synergies must fit it to have a loading for it.
    needs_mirrors = winner.is_synergy and (signals.scaling.scale < 0).any()
    best = (winner if needs_mirrors else winner.solved(signals, solution)).fit(
        trials, method, **options
    )
    smaller = {n: c for n, c in zip(orders[: order + 1], candidates, strict=False) if c.solution}
    prediction = prediction_table(list(smaller.values()), list(smaller), signals, tolerance, seed)

    problems = tables.problems(table, labels[family], orders[order])
    for text in problems:
        warnings.warn(text, FitWarning, stacklevel=2)
    table.attrs = {
        "best_family": labels[family],
        "best_order": orders[order],
        "recommended_order": prediction.attrs["recommended_order"],
        "warnings": "\n".join(problems),
    }
    groups: dict[str, xr.Dataset | xr.DataTree] = {
        "comparison": table,
        "choices": tables.choices(table),
        "prediction": prediction,
        "best": best,
        "posterior": group(best, "posterior").drop_dims("trial"),
    }
    settings = {
        "families": described(models),
        "orders": orders,
        "smoothness": None if smoothness is None else cutoffs,
        "noise": noise,
        "folds": folds,
        "tolerance": tolerance,
        "subject": subject,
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
    return fit_orders(fold.model, fold.signals, fold.orders, fold.seed)
