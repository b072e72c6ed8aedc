"""How well primitives explain trials that they were not fitted to."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.inference.model import check_count
from bayesmotion.inference.running import RandomSeed, progress, resolve_seed
from bayesmotion.primitives.families import checked_orders
from bayesmotion.primitives.ladders import climb, point_fit, seed_for
from bayesmotion.primitives.models.base import PrimitiveModel
from bayesmotion.primitives.tasks import run_tasks
from bayesmotion.trials.container import TrialsLike, as_trials, with_trial_coords
from bayesmotion.trials.subjects import subjects_of

if TYPE_CHECKING:
    from distributed import Client


class Fold(NamedTuple):
    """One family, to be fitted without the `left_out` trials."""

    model: PrimitiveModel
    trials: xr.DataArray
    orders: Sequence[int]
    left_out: Flags
    seed: int


def assign_folds(trials: xr.DataArray, folds: int, seed: int) -> Integers:
    """Each trial's fold. A person's trials stay together, if there are people for every fold."""
    check_count("folds", folds, least=2)
    units = subjects_of(trials)
    if units is None or units.max() + 1 < folds:
        units = np.arange(len(trials))
    if units.max() + 1 < folds:
        raise ValueError(
            f"folds={folds} takes at least {folds} trials, and there are {len(trials)}"
        )
    return (
        np.random.default_rng(seed_for(seed, "folds")).permutation(units.max() + 1)[units] % folds
    )


def score_fold(fold: Fold) -> tuple[Floats, list[str]]:
    """The log-likelihood `(order, trial left out)`, which is NaN where a fit failed, and why."""
    training, test = (as_trials(fold.trials[rows]) for rows in (~fold.left_out, fold.left_out))
    scores, failures = np.full((len(fold.orders), len(test)), np.nan), []
    for row, candidate in zip(
        scores, climb(fold.model, training, fold.orders, fold.seed), strict=True
    ):
        if candidate.mode is None:
            failures.append(candidate.failure)
            continue
        fit, rng = point_fit(candidate, training, fold.seed), np.random.default_rng(fold.seed)
        row[:] = candidate.model.project(fit, test, rng)["log_likelihood"].values
    return scores, failures


def held_out_likelihood(
    model: PrimitiveModel,
    trials: TrialsLike,
    orders: int | Sequence[int],
    *,
    folds: int = 5,
    client: "Client | None" = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> xr.DataArray:
    """Each trial's log-likelihood under primitives that were fitted to the other folds.

    The trial's own weights and delays are integrated out, so more primitives do not always win.

    Parameters
    ----------
    model
        A model such as `NMF(1)`, whose order is replaced by each of `orders`.
    trials
        Anything that `as_trials` takes.
    folds
        With at least this many subjects, folds are made of whole subjects, and else of trials.
    client, random_seed, progressbar
        As for `select_model`.

    Returns
    -------
    xarray.DataArray
        Over `(order, trial)`, with each trial's `fold`. Higher is better.
    """
    if not isinstance(model, PrimitiveModel):
        raise ValueError(f"model must be a model of primitives, such as NMF(1), not {model!r}")
    trials, orders, seed = as_trials(trials), checked_orders(orders), resolve_seed(random_seed)
    labels, values = assign_folds(trials, folds, seed), np.empty((len(orders), len(trials)))
    tasks = [Fold(model, trials, orders, labels == i, seed_for(seed, i)) for i in range(folds)]
    with progress("Cross-validating", folds, progressbar) as advance:

        def keep(fold: Fold, scored: tuple[Floats, list[str]]) -> None:
            values[:, fold.left_out], failures = scored
            if failures:
                raise ValueError(f"a fold could not be fitted: {failures[0]}")
            advance(1)

        run_tasks(score_fold, tasks, client, keep)
    table = xr.Dataset(
        {"held_out": (("order", "trial"), values)}, {"order": orders, "fold": ("trial", labels)}
    )
    return with_trial_coords(table, trials)["held_out"]
