"""The figures that a report shows of comparisons between groups and people."""

from typing import Any

import xarray as xr

from bayesmotion.display.style import Figures
from bayesmotion.io.results import kind_of
from bayesmotion.strategies.plots.comparisons import (
    plot_correlations,
    plot_differences,
    plot_joint_differences,
)
from bayesmotion.strategies.plots.effects import plot_effects
from bayesmotion.strategies.plots.exemplars import plot_exemplars
from bayesmotion.strategies.plots.subjects import plot_subjects


def figures(result: Any) -> Figures:
    """Draw the figures of a report one at a time, each with its caption."""
    kind = kind_of(result)
    if kind == "comparison":
        yield from difference_figures(result, "the two groups")
    elif kind == "subjects":
        yield (
            "Each person's largest distance from the others, in each part of the body.",
            plot_subjects(result),
        )
        yield (
            "Where in the movement the first of them differs, with credible bands.",
            plot_differences(result),
        )
    elif kind == "effects":
        yield "The effect of each condition, for a typical person.", plot_effects(result)
    elif kind == "exemplars":
        yield "Each strategy's mean motion with its band.", plot_exemplars(result)
    elif kind == "correlations":
        yield "How each latent variable goes with the body.", plot_correlations(result)


def difference_figures(comparison: xr.Dataset, between: str) -> Figures:
    """Where and when two groups differ. `between` names them in the caption."""
    yield (
        f"Which parts of the body differ between {between}.",
        plot_joint_differences(comparison),
    )
    yield "Where in the movement they differ, with credible bands.", plot_differences(comparison)
