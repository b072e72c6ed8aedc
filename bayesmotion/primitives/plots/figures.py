"""The figures that a report shows of primitives and of their selection."""

import xarray as xr

from bayesmotion.display.style import Figures
from bayesmotion.io.results import group, kind_of
from bayesmotion.primitives.families import fit_in
from bayesmotion.primitives.plots.comparison import (
    plot_primitive_differences,
    plot_primitive_people,
)
from bayesmotion.primitives.plots.primitives import plot_delays, plot_sources, plot_weights
from bayesmotion.primitives.plots.selection import (
    plot_criteria,
    plot_prediction,
    plot_probabilities,
)


def figures(result: xr.DataTree) -> Figures:
    """Draw the figures of a report one at a time, each with its caption."""
    if kind_of(result) == "primitive_comparison":
        if "weightings" in result:
            yield (
                "Differences in weightings and in activations.",
                plot_primitive_differences(result),
            )
        if "people" in result:
            yield "Each person's distance from the population.", plot_primitive_people(result)
        return
    if "comparison" in result:
        yield "The evidence for each family and number of primitives.", plot_criteria(result)
        yield "Each model's probability among those compared.", plot_probabilities(result)
    if not fit_in(result)["posterior"].sizes["source"]:
        return
    if "prediction" in result:
        yield "How well each number of primitives explains new trials.", plot_prediction(result)
    yield "The primitives, with their intervals.", plot_sources(result)
    yield "Their weights in each trial.", plot_weights(result)
    if "delays" in group(fit_in(result), "posterior"):
        yield "Their delays in each trial.", plot_delays(result)
