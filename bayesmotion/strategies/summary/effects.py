"""What `summary` says of a result of `strategy_effects`."""

import numpy as np
import xarray as xr

from bayesmotion.display.fit_summary import diagnostics
from bayesmotion.display.labels import credited, probability
from bayesmotion.display.text import counted, table, with_limits
from bayesmotion.inference.intervals import CI_PROB, interval_quantiles
from bayesmotion.io.results import group, settings_of
from bayesmotion.strategies.comparisons.multilevel import COEFFICIENT_SD, HABIT_SD, SLOPE_SD
from bayesmotion.trials.subjects import scope_notes

_METHODS = {"laplace": "nested Laplace approximations", "nuts": "NUTS"}
_SCALES = {
    "subject_sd": "subjects' habits",
    "slope_sd": "subjects' responses",
    "noise_sd": "trials",
}


def describe(result: xr.DataTree) -> str:
    """Each effect with its interval and the probability of its sign, and how people differ."""
    settings, posterior = settings_of(result), group(result, "posterior")
    observed, latent = group(result, "observed_data"), settings["latent"]
    outcome = "the choice of strategy" if latent is None else f"latent variable {latent}"
    outcome += f" in node {settings['node']}" if settings["node"] else ""
    size = counted(observed.sizes["trial"], "trial")
    size += f" by {posterior.sizes['subject']} subjects" if "subject" in posterior.dims else ""
    lines = [
        _finding(result, outcome),
        f"Effects on {outcome}, in {credited(size, result)}, by {_METHODS[settings['method']]}.",
        *scope_notes(observed),
        "",
    ]

    if latent is None:
        changes = group(result, "predictions")["share_change"]
        odds = f"log odds against {settings['reference']} ({CI_PROB:.0%} interval)"
        rows = [["term", "strategy", odds, "P(>0)", "change in its share"]]
        for term in posterior["term"].values:
            for k in posterior["strategy"].values:
                at = {"term": term, "strategy": k}
                share = _interval(changes.sel(at)) if term in changes["term"] else ""
                rows.append([str(term), str(k), *_cells(posterior["effect"].sel(at)), share])
    else:
        rows = [["term", f"effect ({CI_PROB:.0%} interval)", "P(>0)"]]
        for term in posterior["term"].values:
            rows.append([str(term), *_cells(posterior["effect"].sel(term=term))])
    scales = [
        f"SD between {meaning}: {_interval(posterior[name])}"
        for name in map(str, posterior)
        if (meaning := _varying(name))
    ]
    rest = scales + diagnostics(group(result, "fit"))
    return "\n".join([*lines, *table(rows), *[""] * bool(rest), *rest])


def _finding(result: xr.DataTree, outcome: str) -> str:
    """The effect whose sign is surest, if its interval excludes zero."""
    draws, what = group(result, "posterior")["effect"], outcome
    if "predictions" in result and result["predictions"].sizes["term"]:
        draws, what = group(result, "predictions")["share_change"], "the share of strategy {}"
        if draws.sizes["strategy"] == 2:  # the two changes mirror each other, and the table has one
            draws = draws.sel(strategy=group(result, "posterior")["strategy"].values)
    over = "chain", "draw"
    own = draws.isel((abs(draws.mean(over)) / draws.std(over)).argmax(...))
    if np.prod(np.quantile(own, interval_quantiles())) <= 0:
        return f"No condition credibly changes {outcome}."
    what = what.format(own["strategy"].item()) if "strategy" in own.coords else what
    return f"The clearest effect is that {own['term'].item()} changes {what} by {_interval(own)}."


def _varying(name: str) -> str | None:
    """What a variable of the posterior is the SD between, if it is one."""
    for prefix, what in ("sd_", "the levels of"), ("slope_sd_", "the responses in each"):
        if name.startswith(prefix):
            return f"{what} {name.removeprefix(prefix)}"
    return _SCALES.get(name)


def _cells(draws: xr.DataArray) -> list[str]:
    return [_interval(draws), probability(float((draws > 0).mean()))]


def _interval(draws: xr.DataArray) -> str:
    return with_limits(*np.quantile(draws, [0.5, *interval_quantiles()]))


def methods(result: xr.DataTree) -> str:
    """A paragraph for a paper."""
    settings = settings_of(result)
    model = (
        "The choice of strategy was modelled by a Bayesian multinomial regression, with each "
        "trial's strategy summed out over its membership probabilities"
        if settings["latent"] is None
        else f"Each trial's mean on latent variable {settings['latent']} was modelled by a "
        "Bayesian linear regression"
    )
    people = " and normal effects for each person" * ("subject" in result["posterior"].dims)
    return (
        f"{model}. It had the terms {' + '.join(settings['conditions'])}{people}, with the "
        "fixed terms centred. "
        f"Coefficients had Normal(0, {COEFFICIENT_SD:g}) priors, and the SDs of intercepts and "
        f"slopes had half-normal priors with scales {HABIT_SD:g} and {SLOPE_SD:g}. It was fitted "
        f"by {_METHODS[settings['method']]}."
    )
