"""How summaries say where and when an effect is, and how it was estimated."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.curves.priors import CurvePriors
from bayesmotion.display.text import first_few, interval, with_limits
from bayesmotion.trials.prepare.series import runs

_MOST_SPANS = 5


def spans(differs: xr.DataArray) -> str:
    """The stretches of the movement in which a band excludes zero, such as `1-30%, 39-64%`."""
    phase = differs["phase"].values
    # Comparisons have a phase for the middle of each equal part, and regressions one for each end.
    half = phase[0]
    limits = [(phase[r.start] - half, phase[r.stop - 1] + half) for r in runs(differs.values)]
    return first_few([f"{100 * a:.0f}-{b:.0%}" for a, b in limits], _MOST_SPANS) or "never"


def peak_cells(estimates: xr.Dataset, part: int) -> list[str]:
    """One joint's or channel's peak with its band, and when that channel credibly differs."""
    by = str(estimates["peak"].dims[0])
    own = estimates.isel({by: part})
    channel = estimates.sel(channel=own["peak_channel"].item())
    if np.isnan(own["peak"]):
        return ["too many gaps", ""]
    peak = f"{interval(own, 'peak')} {channel['unit'].item()}".strip()
    peak += f" at {float(own['peak_phase']):.0%}"
    peak += f" in {own['peak_channel'].item()}" * (own["peak_channel"].item() != own[by].item())
    return [peak, spans(channel["differs"])]


def largest_credible(estimates: xr.Dataset) -> str | None:
    """`knee_x, by -24 (-48 to -1) deg at 39% of the movement`, unless nothing `differs`."""
    name = "estimate" if "estimate" in estimates else "difference"
    sizes = abs(estimates[name]).where(estimates["differs"])
    if sizes.isnull().all():
        return None
    # Sizes in different units cannot be compared, so the unit with most that differs speaks.
    unit = estimates["differs"].sum("phase").to_series().groupby(estimates["unit"].values).sum()
    own = estimates.isel(sizes.where(estimates["unit"] == unit.idxmax()).argmax(...))
    size = with_limits(*(float(own[end]) for end in (name, "band_lower", "band_upper")))
    size = f"{size} {own['unit'].item()}".strip()
    return f"{own['channel'].item()}, by {size} at {float(own['phase']):.0%} of the movement"


def difference_in_words(estimates: xr.Dataset) -> str:
    """The finding, to follow the name of a comparison."""
    at = largest_credible(estimates)
    return f": they differ most in {at}." if at else ": no credible difference in the movement."


def regression_methods(settings: Mapping[Any, Any], n_phases: int, aligned: bool = False) -> str:
    """The regression, as a paper would describe it. Format 1 had no such model, and gets none."""
    if "formula" not in settings:
        return ""
    registered = " and registered by smooth monotone warps" * aligned
    fitted = "sampled by NUTS" if settings.get("method") == "nuts" else "integrated numerically"
    priors = CurvePriors(**json.loads(settings.get("priors", "{}")))
    tails = ", and outlying trials were downweighted as Student's t curves"
    axes = "Random terms of several columns had separate variances along their principal axes. "
    axes *= settings.get("axes", "{}") != "{}"
    scope = "all channels" if settings["bands"] == "all" else "each channel"
    return (
        f"Trials were resampled to {n_phases} phases{registered}, and white noise was removed by "
        f"regression splines. A Bayesian linear mixed model, {settings['formula']}, was fitted at "
        f"each phase and channel{tails * (priors.tail_dof != np.inf)}. Standardised effects had "
        f"Normal(0, {priors.effect_sd:g}) priors. Variances had empirical Bayes priors that pooled "
        f"them over phases with at most {priors.pooling:g} degrees of freedom, and were {fitted}. "
        f"{axes}A copula estimated from the residual curves joined the marginal posteriors into "
        f"{settings['ci_prob']:.0%} bands that hold over the whole movement and {scope}."
    )
