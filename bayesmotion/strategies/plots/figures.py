"""The figures that a report shows of strategies, their baselines and a GPDM's latent space."""

import numpy as np
import xarray as xr

from bayesmotion.curves.plots.figures import difference_figures
from bayesmotion.display.style import Figures
from bayesmotion.io.results import group, kind_of
from bayesmotion.strategies.comparisons import compare_strategies
from bayesmotion.strategies.plots.counts import plot_strategy_count
from bayesmotion.strategies.plots.embedding import plot_embedding
from bayesmotion.strategies.plots.exemplars import plot_exemplars
from bayesmotion.strategies.plots.latent import plot_latent
from bayesmotion.strategies.plots.tree import plot_tree


def figures(result: xr.DataTree) -> Figures:
    """Draw the figures of a report one at a time, each with its caption."""
    kind = kind_of(result)
    if kind == "strategies":
        yield from _strategy_figures(result)
    elif kind == "gpdm":
        yield "Each trial's path through the latent space.", plot_latent(result)
    else:
        yield "The trials, placed so that similar ones are close.", plot_embedding(result)


def _strategy_figures(found: xr.DataTree) -> Figures:
    if "counts" in found:
        yield "The probability of each number of strategies.", plot_strategy_count(found)
    yield "The motion tree, with the probability that each split is real.", plot_tree(found)
    if "latent" in found["nodes/0"]:
        yield "Each trial's path through the latent space.", plot_latent(found)
    yield "Each strategy's mean motion with its band.", plot_exemplars(found)
    if np.sum(np.bincount(group(found, "strategies")["label"].values, minlength=2)[:2] > 2) == 2:
        comparison = compare_strategies(found, 0, 1, random_seed=0)
        yield from difference_figures(comparison, "strategies 0 and 1")
