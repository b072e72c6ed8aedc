"""Primitives, a selection among their models, or a study of such selections, in words."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.curves.summary.phrases import spans
from bayesmotion.display import fit_summary
from bayesmotion.display.labels import probability
from bayesmotion.display.text import counted, first_few, frame_text, interval
from bayesmotion.inference.intervals import CI_PROB, interval_quantiles
from bayesmotion.io.results import group, kind_of, settings_of
from bayesmotion.primitives.families import fit_in
from bayesmotion.primitives.selection.tables import is_still_rising
from bayesmotion.trials.subjects import subjects_of

_MOST_NAMED = 4  # channels of a synergy
_STRONG = 0.5  # of a synergy's largest loading
# Nats by which a hierarchy's `lap` can favour a wrong order: see docs/accuracy/primitives.md.
_HIERARCHY_ERROR = 10
_MODELS = {
    "PPCA": "Gaussian sources (probabilistic PCA)",
    "ICA": "independent heavy-tailed sources (ICA)",
    "SIM": "smooth sources with a low-pass Gaussian process prior",
    "AMM": "smooth sources, each with its own delay in each signal (an anechoic mixture)",
    "NMF": "non-negative synergies with gamma priors",
    "TimeVaryingSynergies": "time-varying synergies, each with an amplitude and a delay per trial",
    "SpaceByTime": "products of non-negative temporal and spatial modules",
}
_DEMIXERS = {
    "fada": "Fourier-based anechoic demixing (FADA)",
    "general": "anechoic demixing with free spectra",
}
_RULES = {
    "lap": "LAP",
    "aic": "AIC",
    "bic": "BIC",
    "held_out": "held-out",
    "vaf_threshold": "VAF 90%",
    "vaf_knee": "VAF knee",
    "recommended": "recommended",
}


def describe(result: xr.DataTree | xr.Dataset) -> str:
    """What was found, how sure that is, and the fit's diagnostics."""
    if isinstance(result, xr.Dataset):
        return _describe_study(result)
    if kind_of(result) == "selection":
        return _describe_selection(result)
    if kind_of(result) == "primitive_comparison":
        return _describe_comparison(result)
    count, vaf = result["posterior"].sizes["source"], float(result["fit"]["vaf"])
    finding = f"{counted(count, 'primitive').capitalize()}, with a VAF of {vaf:.1%}."
    lines = [finding, *_patterns(result), fit_summary.describe(result)]
    if (demixer := _demixer(result)) and settings_of(result)["method"] == "map":
        lines.append(f"This point is the least-squares solution of {demixer}, with no priors.")
    return "\n".join(lines)


def _demixer(fit: xr.DataTree) -> str | None:
    """The least-squares demixer that gave a fit's sources or their start, if one did."""
    fitter = settings_of(fit)["specification"].get("fitter")
    return _DEMIXERS.get(fitter) if group(fit, "posterior").sizes["source"] else None


def _patterns(fit: xr.DataTree) -> list[str]:
    """The strongest channels of sources over channels, and how much people differ in them."""
    posterior, lines = group(fit, "posterior"), []
    if posterior["sources"].dims[2:] == ("source", "channel"):
        for number, sizes in enumerate(abs(posterior["sources"].mean(("chain", "draw")))):
            strong = sizes[sizes > _STRONG * sizes.max()].to_series().sort_values(ascending=False)
            lines.append(
                f"  {number}: mostly {first_few(list(map(str, strong.index)), _MOST_NAMED)}"
            )
    if "between_people_sd" in posterior:
        levels = [0.5, *interval_quantiles()]
        middle, lower, upper = np.quantile(posterior["between_people_sd"], levels)
        lines.append(
            f"These are the population's. The loadings of its {posterior.sizes['person']} people "
            f"differ from them by about {middle:.0%}"
            + f" ({lower:.0%} to {upper:.0%})" * (posterior.sizes["draw"] > 1)
            + "."
        )
    return lines


def _describe_selection(result: xr.DataTree) -> str:
    table, best = group(result, "comparison"), result.children["best"]
    chosen = _by_rule(group(result, "choices")["order"])
    lines = _findings(table, _is_hierarchy(best))
    if "prediction" in result and (order := table.attrs["best_order"]):
        lines.append(_recommendation(group(result, "prediction")))
        by_vaf = chosen[_RULES["vaf_threshold"]][table.attrs["best_family"]]
        if best["posterior"]["sources"].dims[2:] == ("source", "channel") and by_vaf > order:
            lines.append(
                f"A VAF of 90% takes {by_vaf:.0f}. The evidence counts only patterns that several "
                "channels share, and takes what one channel does alone for its noise."
            )
    lines += fit_summary.describe_data(best)

    shown = chosen.map(lambda value: "-" if np.isnan(value) else f"{value:.0f}")
    if table.sizes["family"] > 1:  # a lone family's probability would be read as its order's
        gaps = float(table["lap"].max()) - table["lap"].max("order").values
        chances = table["probability"].sum("order").values
        shown.insert(0, "nats behind", ["-" if np.isnan(gap) else f"{gap:,.1f}" for gap in gaps])
        shown.insert(0, "probability", list(map(probability, chances)))
    lines += ["", "Each family, and the order that each rule chooses in it:", frame_text(shown), ""]
    lines += fit_summary.diagnostics(group(best, "fit"))
    lines += [f"Warning: {text}" for text in table.attrs.get("warnings", "").splitlines()]
    return "\n".join(lines).rstrip()


def _is_hierarchy(fit: xr.DataTree) -> bool:
    """Whether the model gives each person synergies, which a least-squares fit does not show."""
    model, people = settings_of(fit)["specification"], subjects_of(group(fit, "observed_data"))
    has_own = model.get("form") == "synchronous" and model.get("pooled") is False
    return has_own and people is not None and bool(people.any())


def _findings(table: xr.Dataset, is_hierarchy: bool) -> list[str]:
    ranked = table.to_dataframe().dropna(subset="lap").sort_values("lap", ascending=False)
    (family, order), top = ranked.index[0], ranked.iloc[0]
    if not order:
        chance = probability(float(table["probability"].sel(order=0).sum()))
        return [f"No primitives: noise alone explains these trials best (probability {chance})."]
    model = f"{family} with {counted(order, 'primitive')}"
    if np.isfinite(top.get("smoothness", np.nan)):
        model += f", cutoff {top['smoothness']:g} cycles"
    if is_still_rising(table):
        return [
            f"The evidence is still rising at the highest order tried: {model}.",
            "So these trials show no true number of primitives in this range, as is usual for "
            "joint angles, and the probabilities say only that more primitives fit better.",
        ]
    behind, chance = top["lap"] - ranked["lap"], f"probability {probability(top['probability'])}"
    close = sorted(behind[family].index[behind[family] < _HIERARCHY_ERROR])
    is_open = is_hierarchy and len(close) > 1
    figures = f"{chance}, " * (not is_open) + f"VAF {top['vaf']:.1%}"
    lines = [f"Best of {counted(len(ranked), 'model')}: {model} ({figures})."]
    if is_open:
        lines.append(
            f"Orders {', '.join(map(str, close[:-1]))} and {close[-1]} remain plausible: the "
            f"best has {chance}, but by an approximation that can be {_HIERARCHY_ERROR} nats off "
            "when each person has their own synergies."
        )
    if len(ranked) > 1:
        runner_up = *ranked.index[1], behind.iloc[1]
        lines.append("Next is {} with {}, {:,.1f} nats behind.".format(*runner_up))
    return lines


def _recommendation(prediction: xr.Dataset) -> str:
    order, held_out = prediction.attrs["recommended_order"], prediction.attrs["held_out"]
    explained, shares = prediction["explained"], prediction["share_recommended"].cumsum()
    spread, target = "", "this one trial"
    highest = int(explained["order"][-1])
    if held_out != "nothing":
        lower, upper = (int(shares["order"][shares >= q][0]) for q in interval_quantiles())
        if lower < highest:  # the range cannot pass the highest order, so there it says nothing
            spread = f" ({CI_PROB:.0%} range over resampled {held_out}: {lower} to {upper})"
        target = f"new {held_out}"
    others = (
        f"no order up to {highest} explains more than {float(explained.max()):.1%}"
        if order < highest
        else "fewer explain less. Orders above the evidence's best are not considered"
    )
    return (
        f"Recommended: {counted(order, 'primitive')}{spread}. That explains "
        f"{float(explained.sel(order=order)):.1%} of the variance of {target}, and {others}."
    )


def _describe_comparison(result: xr.DataTree) -> str:
    lines, settings = [], settings_of(result)
    if "weightings" in result:
        weightings, activations = group(result, "weightings"), group(result, "activations")
        for level in weightings["level"].values:
            found = [
                *_weightings(weightings.sel(level=level)),
                *_activations(activations.sel(level=level)),
            ]
            pair = f"{settings['by']} {level} and {weightings.attrs['reference']}"
            lines += (
                [
                    f"Differences between {pair} are clear. Each is the first less the second.",
                    *found,
                ]
                if found
                else [f"No clear difference between {pair}, in weightings or activations."]
            )
        lines.append(f"All bands together hold with probability {settings['ci_prob']:.0%}.")
    if "people" in result:
        people = group(result, "people")
        unusual = [
            f"{name}, at {interval(people.sel(person=name), 'angle')}"
            for name in people["person"].values[people["unusual"].values]
        ]
        lines.append(
            f"People's synergies are typically {float(people['angle'].median()):.1f} degrees from "
            "the population's. "
            + (f"Unusual: {'; '.join(unusual)}." if unusual else "Nobody is unusual.")
        )
    return "\n".join(lines + fit_summary.describe_data(result))


def _with_band(point: xr.Dataset) -> str:
    return interval(point[["estimate", "band_lower", "band_upper"]].rename(estimate="band"), "band")


def _weightings(level: xr.Dataset) -> Iterator[str]:
    for source, channel in np.argwhere(level["differs"].values):
        point = level.isel(source=source, channel=channel)
        way = "more" if point["estimate"] > 0 else "less"
        yield f"  Synergy {source} weights {point['channel'].item()} {way}: {_with_band(point)}."


def _activations(level: xr.Dataset) -> Iterator[str]:
    for source in np.flatnonzero(level["differs"].any("phase")):
        curve = level.isel(source=source)
        peak = curve.isel(abs(curve["estimate"]).where(curve["differs"]).argmax(...))  # type: ignore[arg-type]
        yield (
            f"  Synergy {source}'s activation differs in {spans(curve['differs'])} of the "
            f"movement, most at {float(peak['phase']):.0%}: {_with_band(peak)}."
        )


def methods(result: xr.DataTree | xr.Dataset) -> str:
    """A paragraph for a paper: the model, its noise, its fit and any choice of order."""
    if isinstance(result, xr.Dataset):
        return (
            "Mixtures of known sources were simulated, and each family was fitted at each order. "
            "Models were chosen by Laplace's approximation of the evidence, by AIC and by BIC."
        )
    if kind_of(result) == "primitive_comparison":
        return _comparison_methods(result)
    fit = fit_in(result)
    settings, posterior = settings_of(fit), group(fit, "posterior")
    model = f"{counted(posterior.sizes['source'], 'primitive')}: {_MODELS[settings['model']]}"
    if "priors" not in settings["specification"]:  # the model of a saved result of format 1
        return " ".join(
            [f"Signals were modelled by {model}.", *fit_summary.inference_sentences(fit)]
        )
    starts, demixer = counted(settings["specification"]["n_restarts"], "start"), _demixer(fit)
    if demixer and settings["method"] == "map":
        sentences = [
            f"Time-normalised, standardised signals were modelled by {model}.",
            f"They were fitted by {demixer}, which is least squares, from {starts}.",
        ]
    elif "mode" not in fit:
        kind = _MODELS[settings["model"]].removesuffix(" with gamma priors")
        sentences = [
            f"Time-normalised signals were fitted with {kind}, by least squares from {starts}."
        ]
    else:
        is_white = settings["specification"]["noise"] == "constant"
        noise = (
            "white Gaussian"
            if is_white
            else "heavy-tailed and smooth in time, with its spectrum and its levels inferred"
        )
        sentences = [
            f"Time-normalised, standardised signals were modelled by {model}.",
            f"Noise was {noise}, and each trial's weights were integrated out.",
            "Each trial's likelihood was tempered by the design effect of repeating a movement.",
        ]
        if posterior["sources"].dims[2:] == ("source", "channel"):
            sentences.append("A trial counted as its effective number of independent frames.")
        if demixer:
            sentences.append(f"The search for the mode started from {demixer}.")
    if "person_sources" in posterior:
        sentences.append("Each person's log loadings were normal around the population's.")
    if by := settings["specification"].get("by"):
        sentences.append(f"Each log loading had an effect of {by}, with a normal prior.")
    if "prediction" in result:
        table, prediction = group(result, "comparison"), group(result, "prediction")
        sentences += [
            f"Models ({', '.join(table['family'].values)}) were compared at orders 0 to "
            f"{int(table['order'].max())} by Laplace's approximation of the evidence, with equal "
            "prior probabilities.",
            "The recommended order was the smallest whose cross-validated explained variance was "
            f"within {prediction.attrs['tolerance']:.0%} of the highest.",
        ]
    return " ".join(sentences + fit_summary.inference_sentences(fit))


def _comparison_methods(result: xr.DataTree) -> str:
    sentences, level = [], f"{settings_of(result)['ci_prob']:.0%}"
    if "weightings" in result:
        sentences += [
            f"Synergies were refitted with an effect of {settings_of(result)['by']} on each log "
            "loading and with deviations for each person, or else each trial, and were scaled to a "
            "root mean square of 1.",
            "Posterior mean activations were regressed on "
            f"{result['activations'].attrs['formula']} in a Bayesian linear mixed model.",
            f"The {level} bands hold jointly over all comparisons.",
        ]
    if "people" in result:
        sentences.append(
            "A person was called unusual if their synergies were probably farther from the "
            f"population's than the farthest of as many new people would be in {level} of samples."
        )
    return " ".join(sentences)


def _describe_study(study: xr.Dataset) -> str:
    lines = [
        f"Simulation study: {int(study['done'].sum()):,} of {study['done'].size:,} data sets done."
    ]
    if shared := [name for name in study["generator"].values if name in study["family"]]:
        own = xr.DataArray(shared, dims="generator")
        at_own = study.sel(generator=shared).sel(family=own).drop_vars("family")
        cell = ("n_sources", "noise", "repetition")
        n_done = at_own["done"].sum(cell).clip(1)
        shares = {
            "Right family:": (at_own["chosen_family"] == own).sum(cell) / n_done,
            "Right order, within the generator's family:": (at_own["order_error"] == 0).sum(cell)
            / n_done,
        }
        for title, share in shares.items():
            table = _by_rule(share.transpose("generator", "criterion"))
            lines += ["", title, frame_text(table.map("{:.0%}".format))]
    if n_failed := int((study["failure"] != "").sum()):
        lines += [
            "",
            f"Warning: {counted(n_failed, 'fit')} of a family failed at some order; see failure.",
        ]
    return "\n".join(lines)


def _by_rule(values: xr.DataArray) -> pd.DataFrame:
    return pd.DataFrame(values.to_pandas()).rename(columns=_RULES)
