"""The groups of a regression's result."""

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.curves.estimates import POINT, Reading, grid_of, with_peaks, with_ranks
from bayesmotion.curves.fit import OutcomeFit, held_out_log_likelihood
from bayesmotion.curves.formulas import FormulaDesign
from bayesmotion.curves.marginals import Marginals, Student
from bayesmotion.curves.strata import independent_phases, is_weak
from bayesmotion.curves.study import PhasedTrials, further_outcome
from bayesmotion.inference.groups import numbered
from bayesmotion.inference.intervals import interval_quantiles, with_interval
from bayesmotion.trials.subjects import subject_name, subjects_of

MOST_DRAWN = 50_000_000  # values in a group of draws; by default there are no more draws than fit
_SHARE_DRAWS, _LOO_DRAWS, _MOST_REPLICATES = 1000, 1000, 100
_OF_ONE_CHANNEL = [
    "estimate",
    "lower",
    "upper",
    "band_lower",
    "band_upper",
    "differs",
    "probability",
]


def outcome_estimates(
    name: str,
    posterior: Student,
    grid: xr.Dataset,
    reading: Reading,
    real: float = 1.0,
    n_together: int = 1,
) -> xr.Dataset:
    """The estimates of one effect on the outcome `amplitude`, `timing` or `duration`."""
    if name == "amplitude":
        return with_ranks(with_peaks(reading.estimates(posterior, grid, real, n_together)))
    label = np.array([name])
    alone = grid_of(grid["phase"].values[: len(posterior.location)], label, label, label)
    estimates = Reading(reading.ci_prob).estimates(posterior, alone, real, n_together)
    estimates = estimates[_OF_ONE_CHANNEL].isel(channel=0, drop=True)
    if name == "timing":
        return estimates
    return estimates.drop_vars(["band_lower", "band_upper"]).isel(phase=0, drop=True)


def _by_term(
    name: str,
    marginals: Marginals,
    grid: xr.Dataset,
    reading: Reading,
    design: FormulaDesign,
    real: list[float],
) -> xr.Dataset:
    """Every term's estimates. `real` has each term's probability of not being an artefact."""
    each = [
        outcome_estimates(name, marginals.student(row), grid, reading, real[k], design.n_columns[k])
        for k, row in enumerate(np.eye(len(real)))
    ]
    effects = xr.concat(
        each, "term", data_vars="all", coords="minimal", compat="override", join="override"
    )
    effects = effects.assign_coords(term=design.terms)
    # The intercept, or the terms that stand for it as in `0 + group`, are means and not effects.
    is_effect = xr.Variable("term", design.constant.round(6) == 0)
    for variable in {"probability", "channel_probability"} & set(effects):
        effects[variable] = effects[variable].where(is_effect)
    return effects.assign(differs=effects["differs"] & is_effect)


def drawn_effects(
    fit: OutcomeFit, curves: PhasedTrials, standardised: np.ndarray, n_chains: int
) -> xr.Dataset:
    """`(draw, column, phase, kept channel)` draws as the `posterior` group."""
    design, scaling, kind = fit.outcome.design, curves.scaling, standardised.dtype
    flat = standardised.reshape(*standardised.shape[:2], -1)
    effect = (design.standardiser.astype(kind) @ flat).reshape(standardised.shape)
    effect = effect.take(scaling.source, axis=-1)
    effect *= scaling.scale.astype(kind)
    effect += np.outer(design.constant.round(9), scaling.centre)[:, None].astype(kind)
    return xr.Dataset(
        {
            "effect": (
                ("chain", "draw", "term", *POINT),
                effect.reshape(n_chains, -1, *effect.shape[1:]),
            )
        },
        {"term": design.terms, "phase": curves.phase, "channel": scaling.channel},
    )


def variance_group(
    fit: OutcomeFit, curves: PhasedTrials, subject: str | None, ci_prob: float
) -> xr.Dataset:
    """Each source's SD, the tails, and the share of each channel's variance between people."""
    outcome, scaling, marginals = fit.outcome, curves.scaling, fit.marginals
    sds = (np.sqrt(marginals.variance_quantile(p)) for p in (0.5, *interval_quantiles(ci_prob)))
    variables = with_interval("sd", ("source", *POINT), *map(scaling.restore_spread, sds))
    varies = np.where(scaling.scale != 0, 1.0, np.nan)
    variables["tail_dof"] = "channel", outcome.tail_dof[scaling.source] * varies
    variables["basis_size"] = "channel", curves.basis_size[scaling.source]
    terms = outcome.strata.sources
    if any(personal := [own[0].factor == subject for own in terms]):
        sizes = [sum((term.columns**2).sum(axis=1).mean() for term in own) for own in terms]
        sizes = np.r_[sizes, 1.0]
        parts = sizes[:, None] * _mean_variances(fit)
        shares = parts[:, np.r_[personal, False]].sum(axis=1) / parts.sum(axis=1)
        limits = np.quantile(shares, [0.5, *interval_quantiles(ci_prob)], axis=0)
        variables |= with_interval("between_people", "channel", *limits[:, scaling.source] * varies)
    return curves.grid.assign(variables).assign_coords(source=outcome.strata.names)


def _mean_variances(fit: OutcomeFit) -> Floats:
    """`(draw, source, channel)` posterior draws of the variances, averaged over the phases."""
    outcome, rng, draws = fit.outcome, np.random.default_rng(0), []
    for dof, squares, unit in zip(
        outcome.strata.dof, outcome.mean_squares, outcome.contrasts, strict=True
    ):
        dof = dof * independent_phases(unit * np.sqrt(squares))
        draws.append(squares.mean(axis=0) * dof / rng.chisquare(dof, (_SHARE_DRAWS, len(dof))))
    left, expectation = np.stack(draws, axis=1), outcome.strata.expectation
    variances = np.zeros_like(left)
    for r in reversed(range(len(expectation))):
        variances[:, r] = left[:, r] / expectation[r, r]
        if is_weak(expectation)[r]:  # it holds no more than the stratum in which it shows most
            s = expectation[:, r].argmax()
            variances[:, r] = np.minimum(variances[:, r], left[:, s] / expectation[s, r]).clip(0)
        left -= expectation[:, r, None] * variances[:, r, None]
    return np.maximum(variances, 0)


def _replicated_curves(
    fit: OutcomeFit, curves: PhasedTrials, coefficients: np.ndarray, rng: np.random.Generator
) -> Floats:
    """For each draw, the study again with new people, in the user's units and order of trials."""
    outcome, marginals = fit.outcome, fit.marginals
    n = len(outcome.values)
    matrices, tail_dof = outcome.strata.matrices, np.minimum(outcome.tail_dof, 1e6)
    replicates = np.einsum("na,da...->dn...", outcome.design.standardised, coefficients)
    for replicate in replicates:
        sds = np.sqrt(marginals.variance_quantile(rng.uniform(size=(len(marginals.dof), 1, 1))))
        for r, (sd, unit) in enumerate(zip(sds, outcome.contrasts, strict=True)):
            if r < len(matrices):
                mixture = matrices[r] @ rng.standard_normal((matrices[r].shape[1], len(unit)))
            else:
                mixture = rng.standard_normal((n, len(unit)))
                sd = sd * np.sqrt(tail_dof / rng.chisquare(tail_dof, (n, 1, len(tail_dof))))
            replicate += sd * np.tensordot(mixture, unit, 1)
    return _in_given_order(curves.scaling.restore(replicates), curves.order, axis=1)


def _in_given_order(values: Floats, order: Integers, axis: int = 0) -> Floats:
    """Values along the rows of `PhasedTrials`, in the order of the user's trials."""
    return values.take(np.argsort(order), axis=axis)


def effect_groups(
    fit: OutcomeFit, curves: PhasedTrials, trials: xr.DataArray, reading: Reading, real: list[float]
) -> dict[str, xr.Dataset]:
    """The effects on amplitude, duration and timing, and the posteriors that `contrast` reads."""
    n_frames, rate = (trials[name].values[curves.order] for name in ("n_frames", "rate"))
    timed = bool(np.all(rate > 0))
    durations = n_frames / (rate if timed else 1.0)
    marginals = {
        "amplitude": curves.in_units(fit.marginals, fit.outcome.design),
        "duration": further_outcome(durations[:, None], fit.outcome),
    }
    if curves.delay is not None:
        marginals["timing"] = further_outcome(curves.delay, fit.outcome)
    units = {"duration": "s" if timed else "frames", "timing": "of the movement"}
    tree = {}
    for name, own in marginals.items():
        effects = _by_term(name, own, curves.grid, reading, fit.outcome.design, real)
        tree[name if name in units else "effects"] = effects
        tree[f"marginals/{name}"] = own.to_dataset()
        if name in units:
            effects.attrs["unit"] = units[name]
    return tree


def held_out_group(
    fit: OutcomeFit,
    curves: PhasedTrials,
    trials: xr.DataArray,
    loo: str | None,
    rng: np.random.Generator,
) -> dict[str, xr.Dataset]:
    """The `log_likelihood` group, over people or over trials."""
    if loo is None:
        return {}
    people = subjects_of(trials)
    if loo == "subject" and (people is None or not people.any()):
        raise ValueError('loo="subject" takes a coordinate that names at least two people')
    if loo != "trial" and people is not None and people.any():
        dim, unit, labels = "subject", people, np.unique(trials[subject_name(trials)].values)
    else:
        dim, unit, labels = "trial", np.arange(len(trials)), trials["trial"].values
    log_scale = np.log(curves.scaling.scale[curves.scaling.kept])
    values = held_out_log_likelihood(fit, unit[curves.order], log_scale, _LOO_DRAWS, rng)
    pointwise = xr.Dataset({"curves": (("chain", "draw", dim), values[None])}, {dim: labels})
    return {"log_likelihood": numbered(pointwise)}


def predictive_groups(
    fit: OutcomeFit,
    curves: PhasedTrials,
    observed: xr.Dataset,
    sampled: np.ndarray,
    rng: np.random.Generator,
) -> dict[str, xr.Dataset]:
    """Replicated curves, and beside the recorded trials the curves that the model saw."""
    size = curves.values[..., 0].size * observed.sizes["channel"]
    n = int(np.clip(MOST_DRAWN // size, 1, _MOST_REPLICATES))
    replicates = _replicated_curves(fit, curves, sampled[:: -(-len(sampled) // n)], rng)
    dims = "trial", "curve_phase", "channel"  # trials may have a coordinate named `phase`
    coords = {
        "trial": observed["trial"].values,
        "curve_phase": curves.phase,
        "channel": curves.scaling.channel,
    }
    seen = _in_given_order(curves.scaling.restore(curves.values), curves.order)
    predictive = xr.Dataset({"curves": (("chain", "draw", *dims), replicates[None])}, coords)
    return {
        "observed_data": observed.assign(curves=(dims, seen), curve_phase=curves.phase),
        "posterior_predictive": numbered(predictive),
    }
