"""Primitives of a known model, and what they make of trials."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.inference.model import Method
from bayesmotion.inference.running import RandomSeed
from bayesmotion.inference.threads import serial_blas
from bayesmotion.io.results import group
from bayesmotion.primitives.families import Family, fit_in, model_named
from bayesmotion.primitives.model.base import PrimitiveModel
from bayesmotion.primitives.model.mixtures import AMM
from bayesmotion.primitives.projection import project
from bayesmotion.trials.container import TrialsLike, as_trials
from bayesmotion.trials.subjects import subject_name, with_subject

_MOST_DRAWS, _FEWEST_DRAWS = 1000, 100
_DRAWN_VALUES = 8_000_000  # 64 MB
_DELAYED_DRAWS = 200  # each integrates every signal's delays afresh


def default_draws(trials: xr.DataArray, model: PrimitiveModel) -> int:
    """1000, or as few as 100 where there are many weights or delays to draw."""
    per_draw = len(trials) * max(trials.shape[1:]) * max(getattr(model, "n_sources", 1), 1)
    most = _DELAYED_DRAWS if isinstance(model, AMM) else _MOST_DRAWS
    return int(np.clip(_DRAWN_VALUES // per_draw, _FEWEST_DRAWS, most))


def extract_primitives(
    trials: TrialsLike,
    family: Family,
    n_sources: int | None = None,
    *,
    method: Method = "laplace",
    draws: int | None = None,
    subject: str | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    **settings: Any,
) -> xr.DataTree:
    """Fit one model of primitives. `select_model` is for when the model is not known.

    Parameters
    ----------
    trials
        Anything that `as_trials` takes.
    family
        A name in `FAMILIES`, such as `"amm"` or `"nmf"`, or a model such as `SpaceByTime(3, 4)`.
    n_sources
        The number of primitives. A model brings its own.
    method, subject, random_seed, progressbar
        As for a model's `fit`. If the trials name their people, `"nmf"` is hierarchical.
    draws
        By default 1000, or fewer for large data and for AMM.
    **settings
        For the family's class, such as `nonnegative=True` or `noise="constant"`.
    """
    if isinstance(family, PrimitiveModel):
        model = replace(family if n_sources is None else family.with_order(n_sources), **settings)
    elif n_sources is None:
        raise ValueError("give n_sources, or let select_model choose it")
    else:
        model = model_named(family, n_sources, **settings)
    trials = as_trials(trials)
    if draws is None:
        draws = default_draws(trials, model)
    return model.fit(
        trials,
        method,
        draws=draws,
        subject=subject,
        random_seed=random_seed,
        progressbar=progressbar,
    )


def project_primitives(
    result: xr.DataTree,
    trials: TrialsLike | None = None,
    *,
    subject: str | None = None,
    random_seed: RandomSeed = 0,
) -> xr.Dataset:
    """Explain trials by fitted primitives, which are held fixed.

    Parameters
    ----------
    result
        A fit of primitives, or a selection, whose best fit is used.
    trials
        New trials with the fit's channels, of any length. By default, the fit's own.
    subject
        The coordinate that names the people, by default the fit's. Those whom a hierarchical fit
        knows are explained by their own synergies, and others by the population's.
    random_seed
        For the models that integrate over delays by sampling.

    Returns
    -------
    xarray.Dataset
        Least-squares `weights` and any `delays`; the time-normalised trials as `observed`, and
        their `reconstruction`; and for each trial its `vaf` (uncentred) and its `log_likelihood`,
        with its own weights and delays integrated out.
    """
    fit = fit_in(result)
    fitted = group(fit, "observed_data")["y"]
    trials = as_trials(fitted if trials is None else trials)
    if subject is None and (name := subject_name(fitted)) in trials.coords:
        subject = name
    with serial_blas():
        found = project(fit, with_subject(trials, subject), np.random.default_rng(random_seed))
    errors, power = (found["observed"] - found["reconstruction"]) ** 2, found["observed"] ** 2
    return found.assign(vaf=1 - errors.sum(("time", "channel")) / power.sum(("time", "channel")))


def reconstruct(
    result: xr.DataTree, trials: TrialsLike | None = None, *, subject: str | None = None
) -> xr.DataArray:
    """The trials as the primitives render them: time-normalised, without noise, gaps filled."""
    return project_primitives(result, trials, subject=subject)["reconstruction"]
