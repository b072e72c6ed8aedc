"""The ways to choose two sets of trials for comparison: strategies, nodes, groups or extremes."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.inference.running import RandomSeed
from bayesmotion.strategies.comparisons.differences import Groups, check_sizes, measure_differences
from bayesmotion.strategies.comparisons.distinct import probability_distinct
from bayesmotion.strategies.comparisons.metadata import condition, levels_of
from bayesmotion.strategies.comparisons.nodes import Tree
from bayesmotion.strategies.comparisons.sample import Sample, trials_of
from bayesmotion.trials.container import TrialsLike, as_trials
from bayesmotion.trials.faults import suspect_notes

type By = Literal["joint", "channel"]

_MOST_NAMED = 10  # values in a group's name


def compare_strategies(
    found: xr.DataTree,
    first: int = 0,
    second: int = 1,
    by: By = "joint",
    *,
    node: int | None = None,
    ci_prob: float = 0.9,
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
    ci_prob
        The probability of every interval and band.
    random_seed
        Of the draws behind the intervals. It is fixed by default, so a call can be repeated.

    Returns
    -------
    xarray.Dataset
        Over `joint` or `channel`: `included`, the distance between the strategies' HMMs on that
        part alone, and `excluded`, on all the rest, in nats per frame; and the `peak` difference.
        Over `phase` and `channel`, in your units: `difference`, and where it `differs` from zero
        by the limits `band_lower` and `band_upper`, which hold the whole curve. Each estimate `x`
        has `x_lower` and `x_upper`. `probability_distinct` is against one strategy, and
        `subject_trials` counts each subject's trials in each group.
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
        found, nodes[first], nodes[second], by, ci_prob=ci_prob, random_seed=random_seed
    )


def compare_nodes(
    found: xr.DataTree,
    first: int,
    second: int,
    by: By = "joint",
    *,
    ci_prob: float = 0.9,
    random_seed: RandomSeed = 0,
) -> xr.Dataset:
    """`compare_strategies` for any two nodes of the motion tree that share no trials."""
    tree = Tree.of(found)
    nodes = [tree.check(first), tree.check(second)]
    names = tree.name(first), tree.name(second)
    if tree.member[nodes].all(axis=0).any():
        raise ValueError(f"{names[0]} and {names[1]} share trials, so they cannot be compared")
    member, probability = tree.members(nodes)
    check_sizes(names, member)
    used, distinct = member.any(axis=0), probability_distinct(tree, first, second)
    n_outliers = tree.member[nodes].sum() - used.sum()
    notes = (f"Outlying or duplicate trials left out: {n_outliers}.",) * bool(n_outliers)
    groups = Groups(names, member[1, used], probability[:, used], distinct=distinct, notes=notes)
    return measure_differences(Sample.within(found, used), groups, by, ci_prob, random_seed)


def compare_groups(
    trials: TrialsLike | xr.DataTree,
    by: str = "condition",
    groups: Sequence[Any] | None = None,
    *,
    over: By = "joint",
    node: int = 0,
    ci_prob: float = 0.9,
    random_seed: RandomSeed = 0,
) -> xr.Dataset:
    """Find the joints in which two groups that were known beforehand differ, and where.

    With a `subject` coordinate, each person is compared with themselves, provided that at least
    half of the people are in both groups.

    Parameters
    ----------
    trials
        Anything that `as_trials` takes, or a result of `find_strategies`.
    by
        The coordinate along `trial` that holds the groups.
    groups
        Two of its values, or two lists of them. Differences are the second less the first. By
        default its only two, in sorted order.
    over
        Whether distances are given for each joint or for each channel.
    node
        Of a result, the node whose trials are compared: the brace within the squats, say.
    ci_prob, random_seed
        As in `compare_strategies`.

    Returns
    -------
    xarray.Dataset
        As from `compare_strategies`.
    """
    if isinstance(trials, xr.DataTree):
        tree = Tree.of(trials)
        trials = trials_of(trials).isel(trial=tree.member[tree.check(node)])
    elif node:
        raise ValueError("node takes a result of find_strategies, and these are trials")
    trials = as_trials(trials)
    values = condition(trials, by)
    levels = levels_of(values)
    chosen = [
        list(g) if pd.api.types.is_list_like(g) else [g]
        for g in (levels if groups is None else groups)
    ]
    if len(chosen) != 2 or not all(own and set(own) <= set(levels) for own in chosen):
        listed = ", ".join(map(repr, levels[:12])) + ", ..." * (len(levels) > 12)
        raise ValueError(f"groups must be two of the values of {by}, which are {listed}")
    if shared := [level for level in chosen[0] if level in chosen[1]]:
        raise ValueError(f"groups must be two different sets, and both have {by}={shared[0]}")
    codes = pd.factorize(values, sort=True)[0]
    member = np.stack([np.isin(codes, [levels.index(level) for level in own]) for own in chosen])
    names = f"{by}={_listed(chosen[0])}", f"{by}={_listed(chosen[1])}"
    check_sizes(names, member)
    used, n_missing = member.any(axis=0), (codes < 0).sum()
    trials = trials.isel(trial=used)
    notes = suspect_notes(trials)
    if n_missing:
        notes.append(f"Trials left out for having no {by}: {n_missing}.")
    both = Groups(names, member[1, used], notes=tuple(notes))
    return measure_differences(Sample.of(trials), both, over, ci_prob, random_seed)


def _listed(values: list) -> str:
    return ",".join(map(str, values[:_MOST_NAMED])) + ",..." * (len(values) > _MOST_NAMED)


def compare_extremes(
    found: xr.DataTree,
    latent_dim: int = 0,
    by: By = "joint",
    *,
    node: int = 0,
    share: float = 0.25,
    ci_prob: float = 0.9,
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
    by, ci_prob, random_seed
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
    check_sizes(names, np.stack([~second, second]))
    note = "The ends were chosen for differing. They describe the axis, and are not strategies."
    sample = Sample.within(found, np.r_[ranked[:size], ranked[-size:]])
    return measure_differences(
        sample, Groups(names, second, pair=False, notes=(note,)), by, ci_prob, random_seed
    )
