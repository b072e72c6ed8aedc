"""The figures that a report shows of regressions and comparisons."""

from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.curves.contrasts import FittedDesign
from bayesmotion.curves.plots.comparisons import plot_differences, plot_joint_differences
from bayesmotion.curves.plots.effects import plot_effect_curves, plot_mean_curves
from bayesmotion.curves.plots.subjects import plot_subjects
from bayesmotion.display.style import Figures
from bayesmotion.io.results import group, kind_of

_PANELS = 12  # in a figure
_MOST_JOINTS = 120  # that a report draws for a term: those with the largest effects


def figures(result: Any) -> Figures:
    """Draw the figures of a report one at a time, each with its caption."""
    kind = kind_of(result)
    if kind == "regression":
        yield from _regression(result)
    elif kind == "contrast":
        for channels in _every_joint(result):
            yield "The difference at each joint.", plot_differences(result, channels)
    elif kind == "prediction":
        yield "The predicted movement.", plot_mean_curves(result)
    elif kind == "comparison":
        yield from difference_figures(result, "the two groups")
    else:
        yield (
            "Each person's largest distance from the others, in each part of the body.",
            plot_subjects(result),
        )
        yield (
            "Where in the movement the first of them differs, with credible bands.",
            plot_differences(result),
        )


def difference_figures(comparison: xr.Dataset, between: str) -> Figures:
    """Where and when two groups differ. `between` names them in the caption."""
    yield (
        f"Which parts of the body differ between {between}.",
        plot_joint_differences(comparison),
    )
    yield "Where in the movement they differ, with credible bands.", plot_differences(comparison)


def _regression(fit: xr.DataTree) -> Figures:
    for name in FittedDesign.of(fit).variables or [None]:  # type: ignore[list-item]
        yield "The mean curves" + (f", by {name}." if name else "."), plot_mean_curves(fit, name)
    effects = group(fit, "effects")
    for term in effects["probability"].dropna("term")["term"].values.tolist():  # means have none
        for channels in _every_joint(effects.sel(term=term)):
            caption = f"The effect of {term} at each joint, in its most affected channel."
            yield caption, plot_effect_curves(fit, term, channels)
        if "timing" in fit:
            yield f"The effect of {term} on timing.", plot_effect_curves(fit, term, timing=True)


def _every_joint(effect: xr.Dataset) -> list[list[str]]:
    """Each joint's most affected channel, largest first, in a list for each figure."""
    ranked = np.argsort(effect["rank"].values, kind="stable")[:_MOST_JOINTS]
    channels = effect["peak_channel"].values[ranked].tolist()
    return [channels[start : start + _PANELS] for start in range(0, len(channels), _PANELS)]
