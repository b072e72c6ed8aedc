"""The figures that a report shows of primitives and of their selection."""

import xarray as xr

from bayesmotion.display.style import Figures
from bayesmotion.io.results import group
from bayesmotion.primitives.families import fit_in
from bayesmotion.primitives.plots.primitives import plot_delays, plot_sources, plot_weights
from bayesmotion.primitives.plots.selection import plot_criteria, plot_probabilities


def figures(result: xr.DataTree) -> Figures:
    """Draw the figures of a report one at a time, each with its caption."""
    if "comparison" in result:
        yield "The evidence for each family and number of primitives.", plot_criteria(result)
        yield "Each model's probability among those compared.", plot_probabilities(result)
    yield "The primitives, with their intervals.", plot_sources(result)
    yield "Their weights in each trial.", plot_weights(result)
    if "delays" in group(fit_in(result), "posterior"):
        yield "Their delays in each trial.", plot_delays(result)
