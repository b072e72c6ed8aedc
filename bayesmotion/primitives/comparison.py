"""Whether groups or conditions differ in their synergies, and who is unusual."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.curves.contrasts import contrast
from bayesmotion.curves.regression import regress
from bayesmotion.inference.intervals import CI_PROB, check_probability, interval_quantiles
from bayesmotion.inference.running import RandomSeed, resolve_seed
from bayesmotion.io.results import group, make_result
from bayesmotion.primitives.families import fit_in, model_of
from bayesmotion.primitives.kernels.likelihood import regress_rows
from bayesmotion.primitives.signals import Signals
from bayesmotion.trials.container import as_trials, trial_coords
from bayesmotion.trials.subjects import subject_name, with_subject

_MOST_LEVELS = 12
_SWEEPS = 10  # of a trial's own least squares, from its person's synergies
_ANCHOR = 0.01  # of a trial's information: holds a synergy that the trial hardly uses in its place
_NEW_PEOPLE = 200  # simulated for each draw, to see how far a typical person is from the population
_ESTIMATES = ["estimate", "lower", "upper"]
_BANDS = ["band_lower", "band_upper", "differs", "probability"]


def compare_primitives(
    result: xr.DataTree,
    by: str | None = None,
    *,
    subject: str | None = None,
    ci_prob: float = CI_PROB,
    random_seed: RandomSeed = 0,
) -> xr.DataTree:
    """Find whether groups or conditions differ in muscle weightings or in activations.

    Each trial gets its own weightings and activations by least squares, starting from the fitted
    synergies and knowing no labels. `CurveRegression` then compares them, with an effect for each
    person.

    Parameters
    ----------
    result
        A fit or a selection of primitives over channels, such as `"nmf"`.
    by
        The trials' coordinate whose levels are compared, each against the first in sorted order.
        It may differ between people or within them. Without it, only people are compared.
    subject
        The coordinate that names the people, if the fit did not know it.
    ci_prob
        Of each interval, and of all the bands together.
    random_seed
        For the bands and for the simulated people.

    Returns
    -------
    xarray.DataTree
        `weightings` over `(level, source, channel)` and `activations` over `(level, phase,
        source)` have the difference's `estimate`, `lower` and `upper`; its `band_lower` and
        `band_upper`; and `differs`, where the band excludes 0. `per_trial` has what was compared.
        After a hierarchical fit, `people` has each person's `angle` from the population's
        synergies, with its interval, and their `probability_unusual`.
    """
    check_probability(ci_prob)
    fit, seed = fit_in(result), resolve_seed(random_seed)
    posterior = group(fit, "posterior")
    if posterior["sources"].dims[2:] != ("source", "channel") or not posterior.sizes["source"]:
        raise ValueError(
            'compare_primitives needs at least one primitive over channels, as "nmf" gives; '
            "for other families, regress their weights with bm.regress"
        )
    trials = with_subject(as_trials(group(fit, "observed_data")["y"]), subject)
    groups = {}
    if by is not None:
        model = model_of(fit)
        nonnegative = model.on(signals := model.signals(trials)).nonnegative
        per_trial = _per_trial(posterior, signals, nonnegative)
        groups = _differences(per_trial, trials, by, ci_prob, seed) | {"per_trial": per_trial}
    if "person_sources" in posterior and posterior.sizes["draw"] > 1:
        groups["people"] = _people(posterior, ci_prob, np.random.default_rng(seed))
    if not groups:
        raise ValueError('give by=, or a fit of "nmf" with draws to trials that name their people')
    groups["observed_data"] = trials.to_dataset(name="y")
    settings = {"by": by, "subject": subject, "ci_prob": ci_prob, "random_seed": seed}
    return make_result("primitive_comparison", settings, groups)


def _per_trial(posterior: xr.Dataset, signals: Signals, nonnegative: bool) -> xr.Dataset:
    """Each trial's weightings, at a root mean square of 1, and its activations."""
    means = posterior.drop_dims("trial").mean(("chain", "draw"))
    starts = np.tile(means["sources"].values, (len(signals.values), 1, 1))
    if "person_sources" in means:
        people = _labels(signals.trials, subject_name(signals.trials))
        known = np.isin(people, means["person"].values)
        starts[known] = means["person_sources"].sel(person=people[known]).values
    frames = signals.recorded.mT - means["offset"].values * (not nonnegative)
    weightings, activations = zip(
        *(_own_factors(*pair, nonnegative) for pair in zip(frames, starts, strict=True)),
        strict=True,
    )
    variables = {
        "weightings": (("trial", "source", "channel"), np.array(weightings)),
        "activations": (("trial", "time", "source"), np.array(activations)),
    }
    coords = {"source": means["source"].values, "channel": means["channel"].values}
    return xr.Dataset(variables, {**trial_coords(signals.trials), **coords})


def _own_factors(frames: Floats, start: Floats, nonnegative: bool) -> tuple[Floats, Floats]:
    sources, order = start, len(start)
    for _ in range(_SWEEPS):
        weights = regress_rows(frames, sources[None], nonnegative=nonnegative)
        anchor = np.sqrt(_ANCHOR * np.sum(weights**2) / order) + 1e-12
        design = np.hstack([weights.T, anchor * np.eye(order)])[None]
        sources = regress_rows(
            np.hstack([frames.T, anchor * start.T]), design, nonnegative=nonnegative
        ).T
        sources = sources / np.maximum(np.sqrt(np.mean(sources**2, axis=1, keepdims=True)), 1e-12)
    weights = regress_rows(frames, sources[None], nonnegative=nonnegative)
    return sources, np.where(np.isnan(frames).all(axis=1, keepdims=True), np.nan, weights)


def _labels(trials: xr.DataArray, name: str | None) -> np.ndarray:
    """Each trial's value of a coordinate."""
    if name not in trial_coords(trials):
        known = ", ".join(map(str, trial_coords(trials)))
        raise ValueError(f"by={name!r} is not among the trials' coordinates: {known}")
    return np.broadcast_to(trials[name].values, len(trials))


def _differences(
    per_trial: xr.Dataset, trials: xr.DataArray, by: str, ci_prob: float, seed: int
) -> dict[str, xr.Dataset]:
    codes, levels = pd.factorize(_labels(trials, by), sort=True)
    if (codes < 0).any():
        raise ValueError(f"{by!r} is missing for some trials: label them, or fit without them")
    if not 2 <= len(levels) <= _MOST_LEVELS:
        raise ValueError(f"{by!r} must have 2 to {_MOST_LEVELS} levels, and has {len(levels)}")
    names = np.array(list(map(str, levels)))
    labels, formula = {"level": names[codes]}, "level"
    if (person := subject_name(trials)) not in (None, by):
        labels["subject"] = _labels(trials, person)
        within = pd.Series(codes).groupby(labels["subject"]).nunique().max() > 1
        formula += " + (1 + level | subject)" if within else " + (1 | subject)"
    # Weightings and activations are two chances to differ at each level, which the bands share.
    band_prob = 1 - (1 - ci_prob) / (2 * (len(levels) - 1))

    def compared(curves: Floats) -> xr.Dataset:
        options: dict[str, Any] = {
            "loo": None,
            "draws": 2,
            "random_seed": seed,
            "progressbar": False,
        }
        fit, rows = regress(as_trials(curves, **labels), formula, **options), []
        for name in names[1:]:
            pointwise, joint = (
                contrast(fit, level=(names[0], name), ci_prob=p) for p in (ci_prob, band_prob)
            )
            rows.append(
                pointwise[_ESTIMATES]
                .merge(joint[_BANDS], compat="override")
                .reset_coords(drop=True)
            )
        table = xr.concat(rows, "level").assign_coords(level=names[1:]).drop_vars("channel")
        return table.drop_attrs().assign_attrs(
            reference=names[0], formula=formula.replace("level", by)
        )

    shape = per_trial["weightings"].shape
    flat = compared(per_trial["weightings"].values.reshape(shape[0], 1, -1))
    dims = ("level", "source", "channel")
    weightings = xr.Dataset(
        {n: (dims, v.values.reshape(-1, *shape[1:])) if v.ndim > 1 else v for n, v in flat.items()},
        {name: per_trial[name].values for name in dims[1:]},
        flat.attrs,
    )
    activations = compared(per_trial["activations"].values).rename(channel="source")
    return {
        "weightings": weightings,
        "activations": activations.assign_coords(source=per_trial["source"].values),
    }


def _people(posterior: xr.Dataset, ci_prob: float, rng: np.random.Generator) -> xr.Dataset:
    """A person is unusual if they are farther out than all of as many typical people would be."""
    draws = posterior[["sources", "person_sources", "between_people_sd"]]
    population, own, spreads = (np.concatenate(draws[name].values) for name in draws)
    angles = _mean_angles(own, population[:, None])
    level = ci_prob ** (1 / own.shape[1])
    limits = [
        np.quantile(
            _mean_angles(
                typical * np.exp(rng.normal(0, sd, (_NEW_PEOPLE, *typical.shape))), typical
            ),
            level,
        )
        for typical, sd in zip(population, spreads, strict=True)
    ]
    lower, upper = np.quantile(angles, interval_quantiles(ci_prob), axis=0)
    chances = (angles > np.array(limits)[:, None]).mean(axis=0)
    columns = {
        "angle": np.median(angles, axis=0),
        "angle_lower": lower,
        "angle_upper": upper,
        "probability_unusual": chances,
        "unusual": chances > 0.5,
    }
    variables = {name: ("person", values) for name, values in columns.items()}
    return xr.Dataset(
        variables | {"limit": np.median(limits)}, {"person": posterior["person"].values}
    )


def _mean_angles(first: Floats, second: Floats) -> Floats:
    """In degrees, between synergies that lie along the last axis, averaged over the one before."""
    cosines = np.vecdot(first, second) / np.sqrt(
        np.vecdot(first, first) * np.vecdot(second, second)
    )
    return np.degrees(np.arccos(np.clip(cosines, -1, 1))).mean(axis=-1)
