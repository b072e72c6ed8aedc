"""The figures that a report shows of exemplars, latent variables and effects on strategies."""

from typing import Any

from bayesmotion.display.style import Figures
from bayesmotion.io.results import kind_of
from bayesmotion.strategies.plots.comparisons import (
    plot_correlations,
)
from bayesmotion.strategies.plots.effects import plot_effects
from bayesmotion.strategies.plots.exemplars import plot_exemplars


def figures(result: Any) -> Figures:
    """Draw the figures of a report one at a time, each with its caption."""
    kind = kind_of(result)
    if kind == "effects":
        yield "The effect of each condition, for a typical person.", plot_effects(result)
    elif kind == "exemplars":
        yield "Each strategy's mean motion with its band.", plot_exemplars(result)
    elif kind == "correlations":
        yield "How each latent variable goes with the body.", plot_correlations(result)
