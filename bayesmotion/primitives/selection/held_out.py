"""How well primitives explain trials that they were not fitted to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.checks import check_count
from bayesmotion.inference.running import RandomSeed, progress, resolve_seed
from bayesmotion.primitives.families import checked_orders, has_setting
from bayesmotion.primitives.fit.orders import solve_orders
from bayesmotion.primitives.model.base import PrimitiveModel
from bayesmotion.primitives.projection import trial_log_likelihoods
from bayesmotion.primitives.selection.candidates import forms_at, seed_for
from bayesmotion.primitives.selection.tasks import run_tasks
from bayesmotion.primitives.signals import Signals
from bayesmotion.trials.container import TrialsLike, as_trials, with_trial_coords
from bayesmotion.trials.subjects import subjects_of, with_subject

if TYPE_CHECKING:
    from distributed import Client


class Fold(NamedTuple):
    """One family, to be fitted without the `left_out` trials."""

    model: PrimitiveModel
    signals: Signals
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
    model, whole, rng = fold.model, fold.signals, np.random.default_rng(fold.seed)
    if has_setting(model, "pooled"):  # those left out may be people whom the fit has not seen
        model = replace(model, pooled=True)  # type: ignore[call-arg]
    training = whole.subset(~fold.left_out)
    test = training.like(as_trials(whole.trials[fold.left_out]))
    forms, failures = forms_at(model, training, fold.orders)
    scores = np.full((len(fold.orders), len(test.values)), np.nan)
    for order, solution in zip(forms, solve_orders(list(forms.values()), fold.seed), strict=True):
        if isinstance(solution, str):
            failures[order] = solution
        else:
            row = fold.orders.index(order)
            scores[row] = trial_log_likelihoods(forms[order], solution.point, test, rng)[0]
    return scores, list(failures.values())


def held_out_likelihood(
    model: PrimitiveModel,
    trials: TrialsLike,
    orders: int | Sequence[int],
    *,
    folds: int = 5,
    subject: str | None = None,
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
    subject, client, random_seed, progressbar
        As for `select_model`.

    Returns
    -------
    xarray.DataArray
        Over `(order, trial)`, with each trial's `fold`. Higher is better.
    """
    if not isinstance(model, PrimitiveModel):
        raise ValueError(f"model must be a model of primitives, such as NMF(1), not {model!r}")
    trials = with_subject(as_trials(trials), subject)
    orders, seed = checked_orders(orders), resolve_seed(random_seed)
    labels, values = assign_folds(trials, folds, seed), np.empty((len(orders), len(trials)))
    signals = model.signals(trials)
    tasks = [Fold(model, signals, orders, labels == i, seed_for(seed, i)) for i in range(folds)]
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
