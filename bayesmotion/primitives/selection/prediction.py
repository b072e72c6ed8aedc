"""The smallest order that predicts new trials about as well as any."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.intervals import interval_quantiles
from bayesmotion.inference.threads import map_threads
from bayesmotion.primitives.forms.delayed import DelayedCourses
from bayesmotion.primitives.selection.candidates import Candidate
from bayesmotion.primitives.selection.held_out import assign_folds
from bayesmotion.primitives.signals import Signals

TOLERANCE = 0.05  # of the standardised channels' variance
_FOLDS = 3
_RESAMPLES = 2000


def prediction_table(
    candidates: Sequence[Candidate],
    orders: Sequence[int],
    signals: Signals,
    tolerance: float,
    seed: int,
) -> xr.Dataset:
    """How much of new trials each order's sources explain, and which order is enough.

    Sources are fitted by least squares without a fold of the trials, or of the people if there are
    enough, and then explain that fold. The uncertainty is the Bayesian bootstrap's.
    """
    n_trials, people = len(signals.values), signals.people
    folds = assign_folds(signals.trials, min(_FOLDS, n_trials), seed) if n_trials > 1 else None
    errors = np.array(map_threads(lambda c: _errors(c, signals, folds, seed), candidates))
    totals = np.nansum(signals.values**2, axis=(1, 2))
    by_people = people is not None and people.max() + 1 >= _FOLDS
    units = people if people is not None and by_people else np.arange(n_trials)
    shares = np.random.default_rng(seed).standard_exponential((_RESAMPLES, units.max() + 1))
    weights = np.vstack([np.ones(n_trials), shares[:, units]])
    explained = 1 - weights @ errors.T / (weights @ totals)[:, None]
    enough = (explained >= explained.max(axis=1, keepdims=True) - tolerance).argmax(axis=1)
    lower, upper = np.quantile(explained[1:], interval_quantiles(), axis=0)
    columns = {
        "explained": explained[0],
        "explained_lower": lower,
        "explained_upper": upper,
        "share_recommended": np.bincount(enough[1:], minlength=len(orders)) / _RESAMPLES,
    }
    if folds is None:
        columns = {name: v if name == "explained" else v * np.nan for name, v in columns.items()}
    attrs = {
        "recommended_order": orders[enough[0]],
        "tolerance": tolerance,
        "held_out": "nothing" if folds is None else "people" if by_people else "trials",
    }
    return xr.Dataset(
        {name: ("order", v) for name, v in columns.items()}, {"order": list(orders)}, attrs
    )


def _errors(candidate: Candidate, signals: Signals, folds: Integers | None, seed: int) -> Floats:
    """Each trial's sum of squared errors, under sources that were fitted without its fold."""
    assert candidate.solution is not None
    form, point = replace(candidate.model.on(signals), n_restarts=2), candidate.solution.point
    values, rng = signals.values + form.zero, np.random.default_rng(seed)
    everything, errors = np.ones(len(values), dtype=bool), np.empty(len(values))
    splits = (
        [(everything,) * 2] if folds is None else [(folds != i, folds == i) for i in set(folds)]
    )
    for fitted, left_out in splits:
        if isinstance(form, DelayedCourses) and form.order:  # every signal keeps its own delays
            start = {"coefficients": point["sources"], "delays": point["delays"][fitted]}
            factors = form.least_squares(values[fitted], rng, start).factors
            factors["delays"] = point["delays"][left_out]
        else:
            factors = form.least_squares(values[fitted], rng).factors
            factors.pop("delays", None)
        residuals = values[left_out] - form.explain(values[left_out], factors).fitted
        errors[left_out] = np.nansum(residuals**2, axis=(1, 2))
    return errors
