"""The groups of a result of `find_strategies`."""

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.inference.adjustment import independent_units
from bayesmotion.strategies.envelope import Envelope, with_ranges
from bayesmotion.strategies.kernels.draws import draw_means, draw_shares
from bayesmotion.strategies.kernels.partitions import principal_scores
from bayesmotion.strategies.mixture.profiled import Profiled
from bayesmotion.strategies.mixture.split import Split, undivided
from bayesmotion.strategies.mixture.study import Study
from bayesmotion.strategies.splits import NodeFit
from bayesmotion.strategies.tree import Node, latent_group, leaves_of, tree_group
from bayesmotion.trials.container import with_trial_coords

_CHAINS, _DRAWS = 4, 125  # independent draws, laid out as chains for ArviZ's diagnostics


def result_groups(
    study: Study, nodes: list[Node[NodeFit]], rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """Every group, by its path."""
    root = nodes[0].fit
    assert root is not None
    profiled = root.profiled
    if root.split is not None and root.holds:
        top, top_nodes = root.split, nodes[0].children
    else:
        top, top_nodes = undivided(profiled), [0]
    usual = np.isin(np.arange(len(study.curves)), profiled.typical)
    weights = top.probability * usual[:, None]
    tree = _tree(nodes)
    profiles = with_ranges(profiled.profiler.profiles(profiled.rows), study.curves)
    envelope = Envelope.fit(profiles[usual], top.labels[usual], study.performers.people[usual])
    strategies = study.memberships(top, profiled.outlier).assign(
        typical_trial=("strategy", _typical_trials(profiled, top, weights)),
        strategy_node=("strategy", top_nodes),
        leaf=("trial", leaves_of(tree)),
        variation_score=("trial", _main_variation(profiled)[0]),
        phase=("state", profiled.profiler.phase),
    )
    groups = {
        "posterior": _posterior(study, profiled, weights, rng),
        "strategies": with_trial_coords(strategies, study.trials).assign_attrs(
            notes="\n".join(study.notes())
        ),
        "tree": with_trial_coords(tree, study.trials, taken=["strategy"]),
        "classifier": top.classifier.to_dataset().assign(envelope.to_dataset()),
        "observed_data": study.trials.to_dataset(name="trials"),
        "scaling": study.scaling.to_dataset(),
    }
    for number, node in enumerate(nodes):
        if node.fit is not None:
            groups[f"nodes/{number}"] = _node(study, node, node.fit)
    return groups


def _typical_trials(profiled: Profiled, top: Split, weights: Floats) -> list[int]:
    """In each strategy, the position of the trial nearest to its mean."""
    points = _points(profiled)
    means = weights.T @ points / weights.sum(axis=0)[:, None]
    distance = np.linalg.norm(points - means[top.labels], axis=1)
    return [int(np.where(top.labels == k, distance, np.inf).argmin()) for k in range(len(means))]


def _points(profiled: Profiled) -> Floats:
    """Each trial's state means, in their channels' SDs."""
    return profiled.state_rows * profiled.units.ravel()


def _posterior(
    study: Study, profiled: Profiled, weights: Floats, rng: np.random.Generator
) -> xr.Dataset:
    unit, units = independent_units(study.trials)
    shares = draw_shares(weights, units, _CHAINS * _DRAWS, rng)
    means = draw_means(profiled.state_rows, weights, units, _CHAINS * _DRAWS, rng)
    curves = study.scaling.restore(profiled.profiler.profiles(means))
    dims = ("chain", "draw", "strategy", "state", "channel")
    curves = curves.reshape(_CHAINS, _DRAWS, *curves.shape[1:])
    return xr.Dataset(
        {"share": (dims[:3], shares.reshape(_CHAINS, _DRAWS, -1)), "mean_curve": (dims, curves)},
        {
            **{dim: np.arange(size) for dim, size in zip(dims[:4], curves.shape, strict=False)},
            "channel": study.scaling.channel,
        },
        {"independent_unit": unit},
    )


def _tree(nodes: list[Node[NodeFit]]) -> xr.Dataset:
    splits = [node.fit.split if node.fit else None for node in nodes]
    return tree_group(
        nodes,
        support=[split.support if split else 0.0 for split in splits],
        one_strategy=[1 - split.support if split else np.nan for split in splits],
        gap=[split.gap if split else np.nan for split in splits],
    )


def _node(study: Study, node: Node[NodeFit], fit: NodeFit) -> xr.Dataset:
    profiled = fit.profiled
    if fit.split is not None and node.children:
        group = fit.split.classifier.to_dataset().assign(
            child_probability=(("node_trial", "child"), fit.split.probability),
        )
        group = group.assign_coords(child=node.children)
    else:
        group = profiled.profiler.to_dataset()
    scores, axis = _main_variation(profiled)
    scaling = study.scaling
    change = (profiled.profiler.profiles(axis) - profiled.profiler.centre)[:, scaling.source]
    group = group.assign(
        outlier=("node_trial", profiled.outlier),
        variation_score=("node_trial", scores),
        variation_axis=(("state", "channel"), change * scaling.scale),
    ).assign_coords(node_trial=node.members, channel=scaling.channel)
    if (gpdm := profiled.gpdm) is None:
        return group

    order = np.argsort(profiled.typical)
    positions = node.members[profiled.typical[order]]
    shape = (len(order), -1, gpdm.latent.shape[1])
    latent, latent_sd = (values.reshape(shape)[order] for values in (gpdm.latent, gpdm.latent_sd))
    return group.merge(
        latent_group(study.trials, positions, gpdm, latent=latent, latent_sd=latent_sd)
    )


def _main_variation(profiled: Profiled) -> tuple[Floats, Floats]:
    """Each trial's score on the first principal axis, and what one SD of it adds to a row."""
    points = _points(profiled)
    scores, variances = principal_scores(points[profiled.typical], 1)
    if not len(variances):
        return np.zeros(len(points)), np.zeros(points.shape[1])
    axis = scores[:, 0] @ points[profiled.typical] / len(scores)
    return points @ axis / variances[0], axis / profiled.units.ravel()
