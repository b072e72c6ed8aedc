"""`find_strategies(method="published")`: the motion tree as Choudry's thesis grows it."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.curves.resampling import RESOLUTION, central_first, resample
from bayesmotion.gpdm.kernels.fit import GPDMFit
from bayesmotion.hmm.kernels.em import MAX_CHANNELS
from bayesmotion.inference.running import progress
from bayesmotion.inference.threads import map_threads
from bayesmotion.strategies.preparation import Study, indivisible
from bayesmotion.strategies.published.divisive import Division, PublishedMethod, divide_curves
from bayesmotion.strategies.published.space import Space, channel_gains
from bayesmotion.strategies.published.subtractive import by_size
from bayesmotion.strategies.tree import Branch, latent_group, leaves_of, tree_group
from bayesmotion.trials.container import with_trial_coords

_LEAST_EXAMINED = 6  # trials


@dataclass(frozen=True)
class _Fit:
    """What was found in a node. Arrays over its trials are in the order of its `members`."""

    space: Space
    division: Division
    gpdm: GPDMFit | None
    latent: Floats | None  # (trial, time, latent)


@dataclass
class _Cluster(Branch):
    """A node of the tree."""

    fit: _Fit | None = None  # None if it is too small to examine


def find_published(
    study: Study,
    method: PublishedMethod,
    n_strategies: int | None,
    max_depth: int | None,
    n_latent: int | None,
    progressbar: bool,
) -> dict[str, xr.Dataset]:
    """The groups of a result of `find_strategies`, by Fig. 4.3. Nothing in them is random."""
    study.scaling.check_width(MAX_CHANNELS, "the published method")
    curves = np.array([resample(curve, method.n_frames) for curve in study.curves])
    gain = channel_gains(curves, method.discount_offsets)

    def examine(node: _Cluster) -> None:
        if node.depth == 0 or len(node.members) >= _LEAST_EXAMINED:
            given = None if node.depth else n_strategies
            node.fit = _fit(curves[node.members], gain, method, given, n_latent)
        advance(1)

    nodes, done = [_Cluster(np.arange(len(curves)))], 0
    with progress("Finding strategies", None, progressbar) as advance:
        while level := nodes[done:]:
            map_threads(examine, level)
            for number, node in enumerate(level, done):
                if node.fit and node.depth != max_depth and node.fit.division.labels.any():
                    for label in range(node.fit.division.labels.max() + 1):
                        node.children.append(len(nodes))
                        members = node.members[node.fit.division.labels == label]
                        nodes.append(_Cluster(members, number, node.depth + 1))
            done += len(level)
    if n_strategies and max(len(nodes[0].children), 1) < n_strategies:
        raise indivisible(n_strategies)
    return _groups(study, nodes, method.n_states)


def _fit(
    curves: Floats, gain: Floats, method: PublishedMethod, given: int | None, n_latent: int | None
) -> _Fit:
    # An order of the trials' own, since the GPDM's path would carry rounding errors forward.
    order = central_first(curves)
    back = np.argsort(order)
    space, paths, gpdm = Space.fit(curves[order], gain, n_latent, method.gpdm_iterations)
    alike = np.ptp(curves, axis=0).max() < RESOLUTION
    division = divide_curves(paths, method, 1 if alike else given)
    found = division.labels[back]
    labels = by_size(found)
    division = division._replace(
        labels=labels,
        chains=[division.chains[found[labels == k][0]] for k in range(labels.max() + 1)],
        likelihood_space=division.likelihood_space[back],
    )
    return _Fit(space, division, gpdm, gpdm.latent.reshape(paths.shape)[back] if gpdm else None)


def _groups(study: Study, nodes: list[_Cluster], n_states: int) -> dict[str, xr.Dataset]:
    curves, n_frames = study.curves, study.curves.shape[1]
    untested = np.full(len(nodes), np.nan)
    tree = tree_group(nodes, support=untested, gap=untested)
    member = tree["member"].values
    top = nodes[0].children or [0]
    labels, numbers = member[top].argmax(axis=0), np.arange(len(top))
    # Means over equal parts, since HMMs at the covariance floor blur their states.
    parts = np.eye(n_frames).repeat(n_states, axis=0).reshape(n_states, n_frames, -1).mean(axis=1)
    whole = np.array([curves[own].mean(axis=0) for own in member[top]])
    means, distance = parts @ whole, np.linalg.norm(curves - whole[labels], axis=(1, 2))

    posterior = xr.Dataset(
        {
            "share": ("strategy", member[top].mean(axis=1)),
            "mean_curve": (("strategy", "state", "channel"), study.scaling.restore(means)),
        },
        {"strategy": numbers, "state": np.arange(n_states), "channel": study.scaling.channel},
    )
    strategies = xr.Dataset(
        {
            "label": ("trial", labels),
            "probability": (("trial", "strategy"), member[top].T.astype(float)),
            "outlier": ("trial", np.zeros(len(curves), dtype=bool)),
            "filled": ("trial", study.filled),
            "typical_trial": ("strategy", np.where(member[top], distance, np.inf).argmin(axis=1)),
            "leaf": ("trial", leaves_of(tree)),
            "strategy_node": ("strategy", top),
            "phase": ("state", (np.arange(n_states) + 0.5) / n_states),
        },
        {"strategy": numbers},
        {"notes": "\n".join(study.notes())},
    )
    strategies["probability"].attrs["note"] = "hard assignments: the method gives no probabilities"
    fits = {
        f"nodes/{number}": _node_group(study, node, node.fit)
        for number, node in enumerate(nodes)
        if node.fit is not None
    }
    fits["nodes/0"] = fits["nodes/0"].assign(
        strategy_curve=(("strategy", "curve_frame", "kept_channel"), whole), reach=distance.max()
    )
    return {
        "posterior": posterior.expand_dims(chain=[0], draw=[0]),
        "strategies": with_trial_coords(strategies, study.trials),
        "tree": with_trial_coords(tree, study.trials, taken=["strategy"]),
        "scaling": study.scaling.to_dataset(),
        **fits,
    }


def _node_group(study: Study, node: _Cluster, fit: _Fit) -> xr.Dataset:
    division = fit.division
    group = (
        fit.space.to_dataset()
        .assign(
            likelihood_space=("node_trial", division.likelihood_space),
            outlier=("node_trial", np.zeros(len(node.members), dtype=bool)),
            n_centres=division.n_centres,
            reallocation_converged=division.settled,
        )
        .assign_coords(node_trial=node.members)
    )
    if node.children:
        means, precisions, stay = map(np.array, zip(*division.chains, strict=True))
        group = group.assign(
            child_probability=(("node_trial", "child"), np.eye(len(means))[division.labels]),
            child_state_mean=(("child", "state", "space_dim"), means),
            child_state_precision=(("child", "state", "space_dim", "space_dim_bis"), precisions),
            child_stay=(("child", "transition"), stay),
        ).assign_coords(child=node.children)
    if fit.gpdm is None or fit.latent is None:
        return group
    return group.merge(latent_group(study.trials, node.members, fit.gpdm, latent=fit.latent))
