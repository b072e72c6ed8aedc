"""Whether groups or conditions differ in their synergies, and who is unusual."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.curves.regression import regress
from bayesmotion.inference.intervals import CI_PROB, check_probability, interval_quantiles
from bayesmotion.inference.running import RandomSeed, resolve_seed
from bayesmotion.inference.threads import serial_blas
from bayesmotion.io.results import group, make_result
from bayesmotion.primitives.families import fit_in, model_of
from bayesmotion.primitives.fit.laplace import draw_points, find_mode
from bayesmotion.primitives.forms.muscle_synergies import MuscleSynergies
from bayesmotion.primitives.model.synergies import NMF
from bayesmotion.primitives.signals import Signals
from bayesmotion.trials.container import as_trials
from bayesmotion.trials.subjects import subject_name, with_subject

_DRAWS, _CURVE_DRAWS = 2000, 500
_NEW_PEOPLE = 200  # simulated for each draw, to see how far a typical person is from the population


def compare_primitives(
    result: xr.DataTree,
    by: str | None = None,
    *,
    subject: str | None = None,
    ci_prob: float = CI_PROB,
    random_seed: RandomSeed = 0,
) -> xr.DataTree:
    """Find whether groups or conditions differ in muscle weightings or in activations.

    Weightings come from `NMF(by=by)`, in which each level has synergies of its own and people
    deviate from them. If there are not two people, each trial deviates as a person would. The
    given fit's activations are compared by `CurveRegression`.

    Parameters
    ----------
    result
        A fit or a selection of `"nmf"`.
    by
        The trials' coordinate whose levels are compared, each against the first in sorted order.
        It may differ between people or within them. Without it, only people are compared.
    subject
        The coordinate that names the people, if the fit did not know it.
    ci_prob
        Of each interval, and of all the bands together.
    random_seed
        For the draws and for the simulated people.

    Returns
    -------
    xarray.DataTree
        `weightings` over `(level, source, channel)` and `activations` over `(level, phase,
        source)` have the difference's `estimate`, `lower` and `upper`; its `band_lower` and
        `band_upper`; and `differs`, where the band excludes 0. `posterior` has draws of each
        level's synergies. After a hierarchical fit, `people` has each person's `angle` from the
        population's synergies, with its interval, and their `probability_unusual`.
    """
    check_probability(ci_prob)
    fit, seed = fit_in(result), resolve_seed(random_seed)
    model, posterior, rng = model_of(fit), group(fit, "posterior"), np.random.default_rng(seed)
    if not (isinstance(model, NMF) and model.form == "synchronous" and model.n_sources):
        raise ValueError(
            'compare_primitives needs at least one synergy over channels, as "nmf" gives; '
            "for other families, regress their weights with bm.regress"
        )
    trials = with_subject(as_trials(group(fit, "observed_data")["y"]), subject)
    groups = {}
    if by is not None:
        means = posterior[["sources", "weights"]].mean(("chain", "draw"))
        signals = model.signals(trials)
        people = signals.people
        if people is not None and (subject_name(trials) == by or not people.any()):
            people = None
        units = np.arange(len(trials)) if people is None else people
        band_prob = (1 + ci_prob) / 2  # weightings and activations are two chances to differ
        with serial_blas():
            levels = _level_synergies(model, signals, by, units, means["sources"], rng)
        probs = ci_prob, band_prob
        groups = {
            "posterior": levels.to_dataset(name="level_sources"),
            "weightings": _weightings(levels, *probs),
            "activations": _activations(means["weights"], signals, by, people, probs, seed),
        }
    if "person_sources" in posterior and posterior.sizes["draw"] > 1:
        groups["people"] = _people(posterior, ci_prob, rng)
    if not groups:
        raise ValueError('give by=, or a fit of "nmf" with draws to trials that name their people')
    groups["observed_data"] = trials.to_dataset(name="y")
    settings = {"by": by, "subject": subject, "ci_prob": ci_prob, "random_seed": seed}
    return make_result("primitive_comparison", settings, groups)


def _level_synergies(
    model: NMF,
    signals: Signals,
    by: str,
    units: Integers,
    start: xr.DataArray,
    rng: np.random.Generator,
) -> xr.DataArray:
    """Draws of each level's synergies. The search starts from the fit's, and keeps their order."""
    (codes, names), scaling = signals.levels(by), signals.scaling
    labelled = as_trials(signals.recorded.mT, level=codes, subject=units)
    form = replace(model, by="level", pooled=False).on(replace(signals, trials=labelled))
    assert isinstance(form, MuscleSynergies)
    form.check_memory()
    sources = start.values[:, scaling.kept] / scaling.scale[scaling.kept]
    solution = find_mode(form, form.start_at(sources))
    curvature = form.curvature(solution.point, form.evaluate(solution.point))
    draws = [form.level_synergies(p) for p in draw_points(form, solution, curvature, _DRAWS, rng)]
    coords = {"chain": [0], "draw": np.arange(_DRAWS), "level": names}
    return xr.DataArray([draws], coords | {name: start[name].values for name in start.dims})


def _weightings(levels: xr.DataArray, ci_prob: float, band_prob: float) -> xr.Dataset:
    """The band is as many SDs wide everywhere, and holds `band_prob` of the draws whole."""
    draws = levels.isel(chain=0, drop=True)
    differences = draws.isel(level=slice(1, None)) - draws.isel(level=0, drop=True)
    estimate, sd = differences.mean("draw"), differences.std("draw")
    largest = abs((differences - estimate) / sd).max(estimate.dims)
    reach = float(largest.quantile(band_prob)) * sd
    table = xr.Dataset({"estimate": estimate, **_interval(differences, "draw", ci_prob)})
    table = table.assign(band_lower=estimate - reach, band_upper=estimate + reach)
    return table.assign(differs=abs(estimate) > reach).assign_attrs(
        reference=levels["level"].item(0)
    )


def _activations(
    weights: xr.DataArray,
    signals: Signals,
    by: str,
    people: Integers | None,
    probs: tuple[float, float],
    seed: int,
) -> xr.Dataset:
    codes, names = signals.levels(by)
    labels: dict[str, Any] = {"level": np.char.zfill(codes.astype(str), 2)}
    formula = "level"
    if people is not None:
        labels["subject"] = people
        is_within = np.unique([people, codes], axis=1).shape[1] > people.max() + 1
        formula += " + (1 + level | subject)" if is_within else " + (1 | subject)"
    unseen = np.isnan(signals.values).all(axis=1)[..., None]
    curves = as_trials(np.where(unseen, np.nan, weights.values), **labels)
    fit = regress(
        curves, formula, ci_prob=probs[1], draws=_CURVE_DRAWS, random_seed=seed, progressbar=False
    )
    effects = group(fit, "effects")[["estimate", "band_lower", "band_upper", "differs"]]
    table = effects.assign(_interval(fit["posterior"]["effect"], ("chain", "draw"), probs[0]))
    table = table.sel(term=[term for term in table["term"].values if term.startswith("level")])
    table = table.reset_coords(drop=True).drop_attrs().rename(term="level", channel="source")
    table = table.assign_coords(level=names[1:], source=weights["source"].values)
    return table.assign_attrs(reference=names[0], formula=formula.replace("level", by))


def _interval(draws: Any, dims: Any, ci_prob: float) -> dict[str, xr.DataArray]:
    ends = draws.quantile(interval_quantiles(ci_prob), dims).drop_vars("quantile")
    return dict(zip(("lower", "upper"), ends, strict=True))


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
