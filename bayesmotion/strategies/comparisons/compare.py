"""Comparisons of trials that were chosen by their movement: strategies, nodes or extremes."""

import numpy as np
import xarray as xr

from bayesmotion.arrays import Flags
from bayesmotion.curves.estimates import Reading
from bayesmotion.curves.found import placed_trials, probability_distinct
from bayesmotion.curves.groups import Bands, By, TwoGroups, compare
from bayesmotion.inference.intervals import CI_PROB
from bayesmotion.inference.running import RandomSeed
from bayesmotion.io.results import group, settings_of
from bayesmotion.strategies.comparisons.nodes import Tree
from bayesmotion.strategies.find import find_strategies


def compare_strategies(
    found: xr.DataTree,
    first: int = 0,
    second: int = 1,
    by: By = "joint",
    *,
    node: int | None = None,
    ci_prob: float = CI_PROB,
    bands: Bands = "all",
    random_seed: RandomSeed = 0,
) -> xr.Dataset:
    """Find the joints in which two strategies differ, and where in the movement.

    The strategies were found in these same trials, and even one strategy has halves that differ.
    Unless that is improbable enough to lie outside the intervals, they all reach zero.

    Parameters
    ----------
    found
        A result of `find_strategies`, fresh or loaded.
    first, second
        The strategies' numbers. Differences are the second less the first.
    by
        Whether distances are given for each joint or for each channel.
    node
        Compare two children of this node, counted from 0, in place of the top level's strategies.
    ci_prob, bands, random_seed
        As in `compare_groups`.

    Returns
    -------
    xarray.Dataset
        As from `compare_groups`, and `probability_distinct`: that the two are not parts of one.
    """
    tree = Tree.of(found)
    nodes = tree.strategies(node)
    if len(nodes) == 1:
        where = "these trials have" if node is None else f"node {node} has"
        advice = "; node=0 compares its unsupported parts" if len(tree.parent) > 1 else ""
        raise ValueError(f"{where} only one strategy{advice * (node is None)}")
    for number in (first, second):
        if not isinstance(number, int | np.integer) or number not in range(len(nodes)):
            raise ValueError(f"the strategies are numbered 0 to {len(nodes) - 1}, not {number!r}")
    return compare_nodes(
        found,
        nodes[first],
        nodes[second],
        by,
        ci_prob=ci_prob,
        bands=bands,
        random_seed=random_seed,
    )


def compare_nodes(
    found: xr.DataTree,
    first: int,
    second: int,
    by: By = "joint",
    *,
    ci_prob: float = CI_PROB,
    bands: Bands = "all",
    random_seed: RandomSeed = 0,
) -> xr.Dataset:
    """`compare_strategies` for any two nodes of the motion tree that share no trials."""
    tree = Tree.of(found)
    nodes = [tree.check(first), tree.check(second)]
    names = tree.name(first), tree.name(second)
    if tree.member[nodes].all(axis=0).any():
        raise ValueError(f"{names[0]} and {names[1]} share trials, so they cannot be compared")
    member = tree.members(nodes)[0]
    used = member.any(axis=0)
    n_outliers = tree.member[nodes].sum() - used.sum()
    notes = (f"Outlying or duplicate trials left out: {n_outliers}.",) * bool(n_outliers)
    published = settings_of(found).get("method") == "published"
    distinct = (
        _distinct_by_model(found, member) if published else probability_distinct(found, nodes)
    )
    groups = TwoGroups(names, member[1, used], distinct, notes)
    trials = placed_trials(found).isel(trial=used)
    return compare(trials, groups, by, Reading(ci_prob, bands), random_seed)


def _distinct_by_model(found: xr.DataTree, member: Flags) -> float:
    """The published method gives no probabilities, so the strategy model judges its two groups."""
    trials = placed_trials(found).isel(trial=member.any(axis=0))
    judged = find_strategies(
        trials, max_depth=1, remove_place=False, random_seed=0, progressbar=False
    )
    strategies = group(judged, "strategies")
    labels = strategies["label"].values
    usual = [np.bincount(labels[own]).argmax() for own in member[:, member.any(axis=0)]]
    nodes = strategies["strategy_node"].values[usual].tolist()
    return probability_distinct(judged, nodes) if usual[0] != usual[1] else 0.0


def compare_extremes(
    found: xr.DataTree,
    latent_dim: int = 0,
    by: By = "joint",
    *,
    node: int = 0,
    share: float = 0.25,
    ci_prob: float = CI_PROB,
    bands: Bands = "all",
    random_seed: RandomSeed = 0,
) -> xr.Dataset:
    """Show what a latent variable means, by comparing the trials at its two ends.

    Parameters
    ----------
    found
        A result of `find_strategies`.
    latent_dim
        The latent variable, counted from 0. Trials are ranked by its mean over the movement.
    node
        The node whose latent space it belongs to.
    share
        Of the node's trials, at each end.
    by, ci_prob, bands, random_seed
        As in `compare_strategies`.

    Returns
    -------
    xarray.Dataset
        As from `compare_strategies`, for the high end less the low end.
    """
    positions, scores = Tree.of(found).scores(node, latent_dim)
    if not 0 < share <= 0.5:
        raise ValueError(f"share must be above 0 and at most 0.5, not {share!r}")
    size = min(max(round(share * len(scores)), 2), len(scores) // 2)
    ranked = positions[np.argsort(scores, kind="stable")]
    second = np.arange(2 * size) >= size
    names = f"low latent {latent_dim}", f"high latent {latent_dim}"
    note = "The ends were chosen for differing. They describe the axis, and are not strategies."
    trials = placed_trials(found).isel(trial=np.r_[ranked[:size], ranked[-size:]])
    groups = TwoGroups(names, second, notes=(note,))
    return compare(trials, groups, by, Reading(ci_prob, bands), random_seed)
