"""What `summary` says of a result of the published method."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from bayesmotion.display.fit_summary import headline
from bayesmotion.io.results import group, settings_of
from bayesmotion.trials.container import trial_name

_MOST_LEVELS = 2


def describe_published(result: xr.DataTree) -> str:
    """The strategies and the top of the tree, with no claim of how sure they are."""
    trials, strategies = group(result, "observed_data")["trials"], group(result, "strategies")
    space = "the channels" if settings_of(result)["n_latent"] is None else "GPDM latent spaces"
    lines = [
        headline(result),
        f"Published method: divisive HMM clustering in {space}.",
        "It gives no probabilities or intervals, and it divides a single strategy too.",
        "",
        "strategy  trials  share  most typical",
    ]
    sizes = np.bincount(strategies["label"].values)
    for k, typical in enumerate(strategies["typical_trial"].values):
        share = sizes[k] / len(trials)
        lines.append(f"{k:>8}  {sizes[k]:>6}  {share:>5.2f}  {trial_name(trials, typical)}")
    if (tree := group(result, "tree")).sizes["node"] > 1:
        lines += ["", f"Motion tree of {tree.sizes['node']} nodes", *_branch(tree, 0)]
    notes = strategies.attrs.get("notes", "").splitlines()
    fits = result["nodes"].children.items()
    if unsettled := [name for name, fit in fits if not fit["reallocation_converged"].item()]:
        notes.append(
            f"Reallocation stopped with trials still moving, in node {', '.join(unsettled)}."
        )
    if any("gpdm_converged" in fit and not fit["gpdm_converged"].item() for _, fit in fits):
        limit = settings_of(result)["constants"]["gpdm_iterations"]
        notes.append(f"GPDMs were stopped at {limit} iterations, short of their mode.")
    return "\n".join([*lines, "", *notes] if notes else lines)


def _branch(tree: xr.Dataset, node: int) -> Iterator[str]:
    children, depth = np.flatnonzero(tree["parent_node"].values == node), tree["depth"].values[node]
    name = f"strategy {node - 1} (node {node})" if depth == 1 else f"node {node}"
    more = " ..." if len(children) and depth == _MOST_LEVELS else ""
    yield f"{'  ' * depth}{name}: {tree['n_trials'].values[node]} trials{more}"
    for child in [] if more else children.tolist():
        yield from _branch(tree, child)
