"""A model's fit in words."""

import numpy as np
import xarray as xr

from bayesmotion.display.labels import credited, observed_trials
from bayesmotion.display.text import counted
from bayesmotion.io.results import group, settings_of

_GOOD_K, _USABLE_K = 0.5, 0.7  # Pareto k, after Yao et al. (2018)
_MOST_NOTES = 4
_METHODS = {
    "map": "MAP: one point, with no uncertainty",
    "laplace": "the Laplace approximation",
    "nuts": "NUTS",
}


def describe(result: xr.DataTree) -> str:
    """The model, its criteria, its diagnostics and its notes."""
    settings, fit = settings_of(result), group(result, "fit")
    lines = [f"{settings['model']}, fitted by {_METHODS[settings['method']]}."]
    lines += describe_data(result)
    criteria = (
        f"Log-likelihood {fit['log_likelihood']:,.1f} with {fit['n_parameters']:,} parameters"
    )
    criteria += f"; AIC {fit['aic']:,.1f}, BIC {fit['bic']:,.1f}"
    if np.isfinite(fit.get("lap", np.nan)):
        criteria += f", log evidence {fit['lap']:,.1f}"
    return "\n".join([*lines, criteria + ".", *diagnostics(fit)])


def inference_sentences(result: xr.DataTree) -> list[str]:
    """The end of a methods paragraph: how a fit's draws were made and adjusted."""
    settings, fit, sentences = settings_of(result), group(result, "fit"), []
    chains, draws = settings["chains"], settings["draws"]
    if settings["method"] == "nuts":
        sentences.append(
            f"The posterior was sampled by NUTS, in {counted(chains, 'chain')} of {draws:,} draws."
        )
    elif settings["method"] == "laplace" and fit["valid"]:
        sentences.append(f"Laplace's approximation gave {chains * draws:,} posterior draws.")
    if "sd_inflation" in fit:
        sentences.append(f"Intervals were adjusted by {fit['adjustment'].item()}.")
    return sentences


def describe_data(result: xr.DataTree) -> list[str]:
    """The size and the source of the trials that a result keeps."""
    trials = observed_trials(result)
    if trials is None:
        return []
    shortest, longest = int(trials["n_frames"].min()), int(trials["n_frames"].max())
    frames = f"{shortest:,}" if shortest == longest else f"{shortest:,} to {longest:,}"
    size = f"{counted(trials.sizes['trial'], 'trial')} of {frames} frames"
    size += f", {counted(trials.sizes['channel'], 'channel')}"
    notes = trials.attrs.get("notes", "").splitlines()
    if len(notes) > _MOST_NOTES:
        rest = f"{len(notes) - _MOST_NOTES} more notes are in the attributes of the observed data."
        notes = [*notes[:_MOST_NOTES], rest]
    return [f"Data: {credited(size, result)}.", *notes]


def headline(result: xr.DataTree) -> str:
    """How many strategies there are, and in what."""
    trials, count = group(result, "observed_data")["trials"], result["strategies"].sizes["strategy"]
    given = ", as asked," if settings_of(result)["n_strategies"] else ""
    return credited(
        f"{count} {'strategy' if count == 1 else 'strategies'}{given} "
        f"in {len(trials)} trials of {trials.sizes['channel']} channels",
        result,
    )


def diagnostics(fit: xr.Dataset) -> list[str]:
    """How far to trust a fit, from its `fit` group."""
    lines = []
    if np.isfinite(k := float(fit.get("pareto_k", np.nan))):
        verdict = 'rough, so check what matters with method="nuts"'
        if k <= _USABLE_K:
            verdict = "close to the posterior" if k <= _GOOD_K else "usable"
        lines.append(f"Pareto k {k:.2f}: the approximation is {verdict}.")
    if "r_hat" in fit:
        text = f"Largest r-hat {fit['r_hat']:.3f}, smallest bulk ESS {fit['ess_bulk']:,.0f}"
        if "divergences" in fit:
            text += f", {counted(int(fit['divergences']), 'divergence')}"
        lines.append(f"{text}.")
    if "sd_inflation" in fit:
        lines.append(
            f"Intervals are adjusted by {fit['adjustment'].item()}: "
            f"typically {fit['sd_inflation']:.1f} times as wide as unadjusted ones."
        )
    elif "adjustment" in fit:
        lines.append(f"Adjustment of intervals: {fit['adjustment'].item()}.")
    if fit.get("n_modes", 1) > 1:
        reached = fit["restart_log_density"]
        lines.append(
            f"{reached.size} starts reached {int(fit['n_modes'])} different modes, up to "
            f"{reached.max() - reached.min():,.1f} nats apart. The result describes the highest."
        )
    lines += fit.attrs.get("notes", "").splitlines()
    return lines + [f"Warning: {text}" for text in fit.attrs.get("warnings", "").splitlines()]
