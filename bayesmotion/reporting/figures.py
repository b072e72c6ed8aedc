"""The figures that show each kind of result, with their captions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.hmm.plots import plot_states
from bayesmotion.io.results import group, kind_of
from bayesmotion.primitives.families import fit_in
from bayesmotion.primitives.plots.primitives import plot_delays, plot_sources, plot_weights
from bayesmotion.primitives.plots.selection import plot_criteria, plot_probabilities
from bayesmotion.segmentation.plots.segments import (
    plot_segment_count,
    plot_segment_order,
    plot_segments,
)
from bayesmotion.simulate.plots import plot_confusion
from bayesmotion.strategies.comparisons import compare_strategies
from bayesmotion.strategies.plots.comparisons import (
    plot_correlations,
    plot_differences,
    plot_joint_differences,
)
from bayesmotion.strategies.plots.effects import plot_effects
from bayesmotion.strategies.plots.embedding import plot_embedding
from bayesmotion.strategies.plots.exemplars import plot_exemplars
from bayesmotion.strategies.plots.latent import plot_latent
from bayesmotion.strategies.plots.subjects import plot_subjects
from bayesmotion.strategies.plots.tree import plot_tree

type Figures = Iterator[tuple[str, Any]]  # a caption, and the axes that a plot returned

_MOST_RECORDINGS = 4


def figures_of(result: Any) -> Figures:
    """Draw the result's figures, one at a time."""
    kind = kind_of(result)
    if kind == "strategies":
        yield from _strategies(result)
    elif kind == "comparison":
        yield from _comparison(result, "the two groups")
    elif kind == "subjects":
        yield (
            "Each person's largest distance from the others, in each part of the body.",
            plot_subjects(result),
        )
        yield (
            "Where in the movement the first of them differs, with credible bands.",
            plot_differences(result),
        )
    elif kind == "segments":
        yield from _segments(result)
    elif kind in ("selection", "primitives"):
        yield from _primitives(result)
    elif kind == "study":
        yield "Which family each criterion chose.", plot_confusion(result)
    elif kind == "effects":
        yield "The effect of each condition, for a typical person.", plot_effects(result)
    elif kind == "exemplars":
        yield "Each strategy's mean motion with its band.", plot_exemplars(result)
    elif kind == "correlations":
        yield "How each latent variable goes with the body.", plot_correlations(result)
    elif kind == "gpdm":
        yield "Each trial's path through the latent space.", plot_latent(result)
    elif kind == "hmm":
        yield "The trials, and the states' means with their intervals.", plot_states(result)
    elif kind in ("jcv", "kinematic_synergies"):
        yield "The trials, placed so that similar ones are close.", plot_embedding(result)


def _strategies(found: xr.DataTree) -> Figures:
    yield "The motion tree, with the probability that each split is real.", plot_tree(found)
    if "latent" in found["nodes/0"]:
        yield "Each trial's path through the latent space.", plot_latent(found)
    yield "Each strategy's mean motion with its band.", plot_exemplars(found)
    if np.sum(np.bincount(group(found, "strategies")["label"].values, minlength=2)[:2] > 2) == 2:
        comparison = compare_strategies(found, 0, 1, random_seed=0)
        yield from _comparison(comparison, "strategies 0 and 1")


def _comparison(comparison: xr.Dataset, between: str) -> Figures:
    yield (
        f"Which parts of the body differ between {between}.",
        plot_joint_differences(comparison),
    )
    yield "Where in the movement they differ, with credible bands.", plot_differences(comparison)


def _segments(found: xr.DataTree) -> Figures:
    n_recordings = group(found, "boundaries").sizes["trial"]
    for i in range(min(n_recordings, _MOST_RECORDINGS)):
        which = f"Recording {i + 1} of {n_recordings}" if n_recordings > 1 else "The recording"
        yield f"{which}, its fit and the probability of a boundary.", plot_segments(found, i)
        yield "The posterior of its number of segments.", plot_segment_count(found, i)
    if "orders" in found:
        yield "The posterior of the polynomials' order.", plot_segment_order(found)


def _primitives(result: xr.DataTree) -> Figures:
    if "comparison" in result:
        yield "The evidence for each family and number of primitives.", plot_criteria(result)
        yield "Each model's probability among those compared.", plot_probabilities(result)
    yield "The primitives, with their intervals.", plot_sources(result)
    yield "Their weights in each trial.", plot_weights(result)
    if "delays" in group(fit_in(result), "posterior"):
        yield "Their delays in each trial.", plot_delays(result)
