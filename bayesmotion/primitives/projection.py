"""New trials under primitives that are held fixed."""

from dataclasses import replace

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.supports import Point
from bayesmotion.io.results import group
from bayesmotion.primitives.families import model_of
from bayesmotion.primitives.fit.delays import integrate_delays, nearest_delays
from bayesmotion.primitives.fit.laplace import gap_log_volumes
from bayesmotion.primitives.fit.orders import solve
from bayesmotion.primitives.forms.base import Form, unit_rms
from bayesmotion.primitives.forms.channel_patterns import ChannelPatterns
from bayesmotion.primitives.forms.delayed import DelayedCourses
from bayesmotion.primitives.forms.whole_trials import DelayedPatterns, ModuleProducts
from bayesmotion.primitives.results import as_dataset
from bayesmotion.primitives.signals import Signals
from bayesmotion.trials.container import as_trials

_RUNS = 8  # over the delays of a new signal
_GAP_STEPS = 4


def project(fit: xr.DataTree, trials: xr.DataArray, rng: np.random.Generator) -> xr.Dataset:
    """Least-squares weights on the fit's mean sources, and each trial's log-likelihood."""
    model, means = model_of(fit), _mean_sources(fit)
    signals = model.signals(as_trials(group(fit, "observed_data")["y"]))
    if "mode" in fit:
        stored = group(fit, "mode")
        form = model.on(replace(signals, given_stride=int(stored.attrs["stride"])))
        point = {str(name): values.values for name, values in stored.items()}
    else:  # a least-squares fit, or one of format 1, holds no noise to score new trials by
        form = model.on(signals)
        point = solve(form, rng).point
        if isinstance(form, DelayedCourses):
            saved = np.linalg.lstsq(form.full_basis.T, means["sources"].T, rcond=0.01)[0].T
            refitted = form.aligned(point, {"sources": saved})["sources"]
            point = point | {"sources": saved * unit_rms(refitted @ form.full_basis)[1][:, None]}
    new = form.signals.like(trials)
    scores, delays = trial_log_likelihoods(form, point, new, rng)

    if isinstance(form, DelayedCourses):
        means = form.delayed_factors(point | delays)
    elif isinstance(form, DelayedPatterns):
        patterns = means["sources"].mT @ np.linalg.pinv(form.undelayed_basis)
        means = {"coefficients": np.maximum(patterns, 0)}
    elif isinstance(form, ModuleProducts):
        means = {"temporal": means["temporal_modules"], "spatial": means["spatial_modules"]}
    elif "person_sources" in means:
        people = _known_people(form.signals, new)
        means = {
            n: np.r_[means[f"person_{n}"], means[n][None]][people] for n in ("sources", "offset")
        }
    found, dims = form.explain(new.recorded, means), ("trial", "time", "channel")
    labelled = form.labelled(found.factors) | {
        "observed": (dims, new.recorded.mT),
        "reconstruction": (dims, found.fitted.mT),
        "log_likelihood": (("trial",), scores),
    }
    shared = ("sources", "temporal_modules", "spatial_modules")
    return as_dataset(new, [{name: v for name, v in labelled.items() if name not in shared}])


def _mean_sources(fit: xr.DataTree) -> Point:
    posterior = group(fit, "posterior")
    shared = {str(name): v for name, v in posterior.items() if "trial" not in v.dims}
    means = {
        name: v.mean([d for d in ("chain", "draw") if d in v.dims]).values
        for name, v in shared.items()
    }
    return {
        "offset": np.zeros(posterior.sizes["channel"]),
        "has_baselines": np.array("mode" in fit),
    } | means


def _known_people(fitted: Signals, new: Signals) -> Integers:
    """Each new trial's person in the fit, or -1."""
    if new.people is None or fitted.people is None:
        return np.full(len(new.values), -1)
    numbers = {name: number for number, name in enumerate(fitted.person_names)}
    return np.array([numbers.get(name, -1) for name in new.person_names])[new.people]


def trial_log_likelihoods(
    form: Form, point: Point, new: Signals, rng: np.random.Generator
) -> tuple[Floats, Point]:
    """Each trial's score, with its own weights, delays and gaps integrated out, and any delays."""
    point = {name: values for name, values in point.items() if name not in ("gaps", "delays")}
    if not isinstance(form, ChannelPatterns):
        return _scored(replace(form, signals=new), point, rng)
    # One at a time, since the trials of a person would otherwise share their baseline.
    scores = []
    for trial, person in enumerate(_known_people(form.signals, new)):
        pooled, own = form.of_one_person(point, None if person < 0 else person)
        alone = replace(pooled, signals=replace(new, values=new.values[[trial]]))
        scores.append(_scored(alone, own, rng)[0])
    return np.concatenate(scores), {}


def _scored(form: Form, point: Point, rng: np.random.Generator) -> tuple[Floats, Point]:
    scores = form.signals.log_jacobian.copy()
    if form.gaps.any():
        point = point | {"gaps": form.values[form.gaps]}
    if isinstance(form, DelayedCourses):
        point = point | {"delays": np.zeros((*form.values.shape[:2], form.order))}
    elif isinstance(form, DelayedPatterns):
        coefficients = {"coefficients": np.exp(point["log_sources"])}
        point = point | {
            "delays": form.explain(form.signals.modelled + form.zero, coefficients).factors[
                "delays"
            ]
        }
        # Laplace's integral over each delay, beside its prior.
        information = np.diag(form.source_information(point, form.evaluate(point))[0])
        ratios = (
            information[point["log_sources"].size :].reshape(point["delays"].shape)
            * form.delay_sd**2
        )
        scores -= (np.log1p(ratios) + (point["delays"] / form.delay_sd) ** 2).sum(axis=1) / 2

    if form.gaps.any():
        for _ in range(_GAP_STEPS):
            if isinstance(form, DelayedCourses):
                point = integrate_delays(form, point, rng, 1)[0]
            at = form.evaluate(point)
            blocks = form.gap_precisions(at)
            slopes = np.split(at.gradient["gaps"], np.cumsum([len(block) for block in blocks])[:-1])
            point["gaps"] = point["gaps"] + np.concatenate(
                list(map(np.linalg.solve, blocks, slopes))
            )
        roots = np.concatenate([np.diag(np.linalg.cholesky(block)) for block in blocks])
        scores += gap_log_volumes(form, 2 * np.log(roots))

    if not isinstance(form, DelayedCourses):
        return scores + form.evaluate(point).by_trial, {}
    point, by_trial = integrate_delays(form, point, rng, _RUNS)
    return scores + by_trial, {"delays": nearest_delays(form, point)["delays"]}
