"""The groups of a result of `find_strategies`."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.strategies.classifier import Classifier
from bayesmotion.strategies.growth import Examined, Fork
from bayesmotion.strategies.mixture import Node, StrategyDivision
from bayesmotion.strategies.novelty import Novelty
from bayesmotion.strategies.tree import latent_group, leaves_of, tree_group
from bayesmotion.trials.container import with_trial_coords

COMPONENT = "mixture_component"  # ArviZ's sensitivity analysis uses the name "component" itself
_MOST_CURVE_VALUES = 25_000_000  # in the draws of the mean curves, which are 200 MB
_LEAST_DRAWS = 10


def most_draws(division: StrategyDivision, n_chains: int, n_draws: int) -> int:
    """`n_draws`, or fewer if there are so many channels that the mean curves would fill memory."""
    n_states, n_channels = division.node.described.state_means.shape[1:]
    size = n_chains * division.n_strategies * n_states * n_channels
    return min(n_draws, max(_MOST_CURVE_VALUES // size, _LEAST_DRAWS))


def result_groups(
    forks: list[Fork], posterior: xr.Dataset, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """Every group by its path."""
    root = forks[0].examined
    assert root is not None
    node, study = root.mixture.node, root.mixture.node.settings.study
    tree = tree_group(
        forks,
        **{n: [getattr(fork, n) for fork in forks] for n in ("support", "one_strategy", "gap")},
    )
    shape = (posterior.sizes["chain"], posterior.sizes["draw"])
    curves = study.scaling.restore(_mean_curves(root, rng))
    posterior = posterior.assign(
        mean_curve=(
            ("chain", "draw", "strategy", "state", "channel"),
            curves.reshape(*shape, *curves.shape[1:]),
        )
    ).assign_coords(state=np.arange(curves.shape[2]), channel=study.scaling.channel)
    by_trial = np.argsort(node.rows)
    likelihood = xr.Dataset(
        {
            "description": (
                ("chain", "draw", "trial"),
                root.draws.log_likelihoods[:, by_trial].reshape(*shape, -1),
            )
        },
        {"chain": posterior["chain"], "draw": posterior["draw"]},
    )
    strategies = _strategies(root, forks).assign(leaf=("trial", leaves_of(tree)))
    groups = {
        "posterior": posterior,
        "log_likelihood": with_trial_coords(likelihood, study.trials["trial"][node.rows[by_trial]]),
        "counts": _counts(root),
        "strategies": with_trial_coords(strategies, study.trials).assign_attrs(
            notes="\n".join(study.notes())
        ),
        "tree": with_trial_coords(tree, study.trials, taken=["strategy"]),
        "classifier": classifier_group(root),
        "scaling": study.scaling.to_dataset(),
    }
    for number, fork in enumerate(forks):
        if (own := _node_group(fork, forks)).data_vars:
            groups[f"nodes/{number}"] = own
    return groups


def _counts(root: Examined) -> xr.Dataset:
    probability = root.mixture.partitions.count_probabilities()
    probability = np.pad(
        probability, (0, max(root.division.n_strategies + 1 - len(probability), 0))
    )
    evidence = [fit.log_evidence for fit in root.mixture.fits]
    return xr.Dataset(
        {"probability": ("n_strategies", probability), "log_evidence": ("n_components", evidence)},
        {
            "n_strategies": 1 + np.arange(len(probability)),
            "n_components": 1 + np.arange(len(evidence)),
        },
    )


def _strategies(root: Examined, forks: list[Fork]) -> xr.Dataset:
    node, labels, numbers = (
        root.mixture.node,
        root.labels,
        root.probability.shape[1],
    )
    study, scores, row = node.settings.study, node.described.scores, node.row_of
    means = root.probability.T @ scores / root.probability.sum(axis=0)[:, None]
    distance = np.linalg.norm(scores - means[labels], axis=1)
    own = labels == np.arange(numbers)[:, None]
    # Nodes come after their parents, so the first that holds just one strategy is the root's.
    single = [n for n, fork in enumerate(forks) if len(fork.strategies) == 1]
    at_top = {forks[n].strategies[0]: n for n in single if forks[forks[n].parent].split is root}
    return xr.Dataset(
        {
            "label": ("trial", labels[row]),
            "probability": (("trial", "strategy"), root.probability[row]),
            "outlier": ("trial", root.outlier[row]),
            "duplicate": ("trial", study.duplicate),
            "filled": ("trial", study.filled),
            "variation_score": ("trial", _main_variation(node)[0][row]),
            "typical_trial": (
                "strategy",
                node.rows[np.where(own, distance, np.inf).argmin(axis=1)],
            ),
            "strategy_node": ("strategy", [at_top.get(k, 0) for k in range(numbers)]),
            "component_strategy": (COMPONENT, root.division.joined),
            "phase": ("state", node.described.phases.mean(axis=0)),
        },
        {"strategy": np.arange(numbers)},
    )


def _mean_curves(root: Examined, rng: np.random.Generator) -> Floats:
    """`(draw, strategy, state, channel)`: the posterior of the members' mean in each draw.

    Given a draw's labels it is Student's t over people, or over trials where a strategy is one
    person's. A strategy that has no trial in a draw keeps its usual members.
    """
    data, means = root.mixture.data, root.mixture.node.described.state_means
    joined, usual = np.append(root.division.joined, -1), root.labels
    left = rng.random(root.draws.log_likelihoods.shape)
    component = np.zeros(left.shape, dtype=np.int64)
    for probability in root.draws.memberships.transpose(2, 0, 1)[:-1]:
        left -= probability
        component += left > 0
    labels = joined[component]
    curves = []
    for k in range(root.division.n_strategies):
        member = labels == k
        member[~member.any(axis=1)] = usual == k
        ever = np.flatnonzero(member.any(axis=0))
        units = data.person[ever] if np.ptp(data.person[usual == k]) else np.arange(len(ever))
        curves.append(np.tensordot(_mean_weights(units, member[:, ever], rng), means[ever], 1))
    return np.stack(curves, axis=1)


def _mean_weights(units: Integers, member: Flags, rng: np.random.Generator) -> Floats:
    """`(draw, trial)` weights whose sums are draws of the mean over the members' units."""
    sizes = member @ csr_array((np.ones(len(units)), (np.arange(len(units)), units)))
    used = sizes > 0
    n_units = used.sum(axis=1, keepdims=True)
    weights = used / n_units
    if len(member) > 1:  # a point estimate has no noise
        noise = np.zeros(used.shape)
        noise[used] = rng.standard_normal(n_units.sum())
        noise -= weights * noise.sum(axis=1, keepdims=True)
        weights += noise / np.sqrt(n_units * rng.chisquare(np.maximum(n_units - 1, 1)))
    return member * (weights / np.maximum(sizes, 1))[:, units]


def classifier_group(examined: Examined) -> xr.Dataset:
    """What `classify` needs of the root."""
    node, data, usual = examined.mixture.node, examined.mixture.data, ~examined.outlier
    usual = usual if usual.any() else ~usual
    people = data.person[usual] if data.has_people else None
    novelty = Novelty.of(node.described.state_means[usual], people).to_dataset()
    return Classifier.of(examined.division, examined.draws).to_dataset().assign(novelty)


def _node_group(fork: Fork, forks: list[Fork]) -> xr.Dataset:
    variables: dict[str, Any] = {}
    coords: dict[str, Any] = {"node_trial": fork.members}
    parts = []
    if (fit := fork.split or fork.examined) is not None:
        fitted = fit.mixture.node
        rows = fitted.row_of[np.searchsorted(fitted.members, fork.members)]
        variables["outlier"] = "node_trial", fit.outlier[rows]
    if (split := fork.split) is not None:
        numbers = np.arange(split.division.n_strategies)
        sides = np.array([np.isin(numbers, forks[child].strategies) for child in fork.children]).T
        chances = split.probability[rows] @ sides + 1e-300
        chances /= chances.sum(axis=1, keepdims=True)
        variables["child_probability"] = ("node_trial", "child"), chances
        variables["child_strategy"] = ("outcome", "child"), sides
        coords["child"] = fork.children
        if split is fork.examined and fork.supported and fork.depth:
            parts.append(Classifier.of(split.division, split.draws).to_dataset())
    if (node := fork.node) is not None:
        (scores, axis), study = _main_variation(node), node.settings.study
        change = axis[:, study.scaling.source] * study.scaling.scale
        variables["variation_score"] = "node_trial", scores[node.row_of]
        variables["variation_axis"] = ("state", "channel"), change
        coords["channel"] = study.scaling.channel
        if (gpdm := node.gpdm) is not None:
            order, shape = np.argsort(node.rows), (len(node.rows), -1, gpdm.latent.shape[1])
            paths = {n: getattr(gpdm, n).reshape(shape)[order] for n in ("latent", "latent_sd")}
            parts.append(latent_group(study.trials, node.rows[order], gpdm, **paths))
    for part in parts:
        variables |= {str(name): part.variables[name] for name in part.data_vars}
        coords |= {str(name): part.variables[name] for name in part.coords}
    return xr.Dataset(variables, coords)


def _main_variation(node: Node) -> tuple[Floats, Floats]:
    """Each row's score on the first axis, in SDs, and what one SD adds to the state means."""
    first = node.described.scores[:, 0]
    first = first / (first.std() or 1.0)
    return first, np.tensordot(first, node.described.state_means, 1) / len(first)
