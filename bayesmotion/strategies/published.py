"""`find_strategies(method="published")`: the motion tree as Choudry's thesis grows it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field

import numpy as np
import xarray as xr

from bayesmotion.inference.running import progress
from bayesmotion.io.results import make_result
from bayesmotion.models.strategy_mixture.study import Study, indivisible
from bayesmotion.numerics.compiled import Floats, Integers
from bayesmotion.numerics.curves import RESOLUTION, resample
from bayesmotion.numerics.gpdm.fit import GPDMFit
from bayesmotion.numerics.hmm.divisive import Division, PublishedMethod, divide_curves
from bayesmotion.numerics.parallel import map_threads, serial_blas
from bayesmotion.numerics.subtractive import by_size
from bayesmotion.strategies.published_space import Space, unit_gains
from bayesmotion.trials.container import with_trial_coords

__all__ = ["PublishedMethod", "find_published"]

_LEAST_TO_DIVIDE = 6  # trials in a node below the top: fewer show no density for centres to follow


@dataclass(frozen=True)
class _Fit:
    """What was found in a node. Arrays over its trials are in the order of its `members`."""

    space: Space
    division: Division
    gpdm: GPDMFit | None
    latent: Floats | None  # (trial, time, latent)


@dataclass
class _Node:
    members: Integers
    parent: int = -1
    depth: int = 0
    fit: _Fit | None = None
    children: list[int] = field(default_factory=list)


def find_published(
    trials: xr.DataArray,
    method: PublishedMethod,
    n_strategies: int | None,
    max_depth: int | None,
    n_latent: int | None,
    seed: int,
    progressbar: bool,
) -> xr.DataTree:
    """The result of `find_strategies` for checked arguments. Nothing in it is random."""
    with serial_blas():
        study = Study.of(trials, n_strategies)
        curves = np.array([resample(curve, method.n_frames) for curve in study.curves])
        gain = unit_gains(curves, study.scaling)

        def examine(node: _Node) -> _Fit:
            given = n_strategies if node.depth == 0 else None
            return _fit(curves[node.members], gain, method, given, n_latent)

        with progress("Finding strategies", len(curves), progressbar) as advance:
            nodes = _grow(len(curves), examine, max_depth, advance)
        if n_strategies and max(len(nodes[0].children), 1) < n_strategies:
            raise indivisible(n_strategies)
        groups = _groups(study, nodes, method.n_states)
    settings = {"n_strategies": n_strategies, "max_depth": max_depth, "n_latent": n_latent}
    settings |= {"random_seed": seed}
    return make_result(
        "strategies", {"method": "published", **settings, "constants": asdict(method)}, groups
    )


def _fit(
    curves: Floats, gain: Floats, method: PublishedMethod, given: int | None, n_latent: int | None
) -> _Fit:
    # An order of the trials' own, since the GPDM's path would carry rounding errors forward.
    order = np.argsort(((curves - np.median(curves, axis=0)) ** 2).sum(axis=(1, 2)), kind="stable")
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


def _grow(
    n_trials: int,
    examine: Callable[[_Node], _Fit],
    max_depth: int | None,
    advance: Callable[[float], None],
) -> list[_Node]:
    """The nodes, breadth first (Fig. 4.3). The calls of `advance` sum to the number of trials."""

    def visit(node: _Node) -> None:
        if node.depth == 0 or len(node.members) >= _LEAST_TO_DIVIDE:
            node.fit = examine(node)
        advance(len(node.members) * 0.25 * 0.75**node.depth)

    nodes, done = [_Node(np.arange(n_trials))], 0
    while level := nodes[done:]:
        map_threads(visit, level)
        for number, node in enumerate(level, done):
            if node.fit is None or node.depth == max_depth or not node.fit.division.labels.any():
                advance(len(node.members) * 0.75 ** (node.depth + 1))
                continue
            labels = node.fit.division.labels
            for label in range(labels.max() + 1):
                node.children.append(len(nodes))
                nodes.append(_Node(node.members[labels == label], number, node.depth + 1))
        done += len(level)
    return nodes


def _groups(study: Study, nodes: list[_Node], n_states: int) -> dict[str, xr.Dataset]:
    curves, n_frames = study.curves, study.curves.shape[1]
    member = np.zeros((len(nodes), len(curves)), dtype=bool)
    for row, node in zip(member, nodes, strict=True):
        row[node.members] = True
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
            "leaf": ("trial", len(nodes) - 1 - member[::-1].argmax(axis=0)),
            "strategy_node": ("strategy", top),
            "phase": ("state", (np.arange(n_states) + 0.5) / n_states),
        },
        {"strategy": numbers},
        {"notes": "\n".join(study.notes())},
    )
    strategies["probability"].attrs["note"] = "hard assignments: the method gives no probabilities"
    tree = xr.Dataset(
        {
            "member": (("node", "trial"), member),
            "parent_node": ("node", [node.parent for node in nodes]),
            "depth": ("node", [node.depth for node in nodes]),
            "n_trials": ("node", member.sum(axis=1)),
            "support": ("node", np.full(len(nodes), np.nan)),
            "gap": ("node", np.full(len(nodes), np.nan)),
            "supported": ("node", np.ones(len(nodes), dtype=bool)),
        },
        {"node": np.arange(len(nodes))},
    )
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
        "observed_data": study.trials.to_dataset(name="trials"),
        "scaling": study.scaling.to_dataset(),
        **fits,
    }


def _node_group(study: Study, node: _Node, fit: _Fit) -> xr.Dataset:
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

    n_frames = fit.latent.shape[1]
    last = study.trials["n_frames"].values[node.members, None] - 1
    times = (last * (np.arange(n_frames) + 0.5) / n_frames).round().astype(np.int64)
    return group.assign(
        latent=(("frame", "latent_dim"), np.concatenate(fit.latent)),
        variance_share=("latent_dim", fit.gpdm.variance_share),
        gpdm_converged=fit.gpdm.converged,
    ).assign_coords(
        frame_trial=("frame", np.repeat(node.members, n_frames)),
        frame_time=("frame", times.ravel()),
    )
