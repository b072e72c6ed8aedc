"""What `summary` says of a result of `find_strategies`."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from bayesmotion.io.results import settings_of
from bayesmotion.reporting.fits import describe_data
from bayesmotion.reporting.published import describe_published
from bayesmotion.strategies.tree import SUPPORTED
from bayesmotion.trials.container import subjects_of, trial_name

_UNSURE = 0.9  # a trial whose best strategy is less probable than this is counted as uncertain
_MOST_LEVELS, _MOST_NAMED, _MOST_CHANNELS = 3, 5, 3
_LOYAL = 0.9  # of trials lie with their person's others, in a split that separates people


def describe(result: xr.DataTree) -> str:
    """The strategies, how sure they are and how they differ, the tree, and notes on the data."""
    if settings_of(result).get("method") == "published":
        return describe_published(result)
    trials = result["observed_data"].to_dataset()["trials"]
    strategies, tree = result["strategies"].to_dataset(), result["tree"].to_dataset()
    source = f" ({trials.attrs['source']})" if "source" in trials.attrs else ""
    n_strategies, support = strategies.sizes["strategy"], float(tree["support"][0])
    count = "1 strategy" if n_strategies == 1 else f"{n_strategies} strategies"
    given = ", as asked," if settings_of(result)["n_strategies"] else ""
    lines = [
        f"{count}{given} in {len(trials)} trials of {trials.sizes['channel']} channels{source}"
    ]
    if np.isnan(tree["gap"][0]):
        lines.append("The trials are too few or too alike to test for distinct strategies.")
    else:
        lines.append(
            "Probability of distinct strategies, against one that varies continuously: "
            + _probability(support)
        )
    lines += ["", *_table(result, trials), "", *_differences(result)]
    if tree["supported"].sum() > 1:
        lines += [
            "",
            "Motion tree",
            *_branch(tree, strategies["strategy_node"].values.tolist(), 0, "", ""),
        ]
    notes = [*describe_data(result)[1:], *strategies.attrs.get("notes", "").splitlines()]
    if notes := [*_doubts(strategies, trials), *notes]:
        lines += ["", *notes]
    return "\n".join(lines)


def _probability(value: float) -> str:
    return ">0.99" if value > 0.99 else "<0.01" if value < 0.01 else f"{value:.2f}"


def _table(result: xr.DataTree, trials: xr.DataArray) -> Iterator[str]:
    strategies, shares = result["strategies"].to_dataset(), np.asarray(result["posterior/share"])
    yield "strategy  trials  share (90% interval)  most typical"
    for k, typical in enumerate(strategies["typical_trial"].values):
        low, high = np.quantile(shares[..., k], [0.05, 0.95])
        share = f"{shares[..., k].mean():.2f} ({low:.2f} to {high:.2f})"
        size = int((strategies["label"] == k).sum())
        yield f"{k:>8}  {size:>6}  {share:<20}  {trial_name(trials, typical)}"


def _differences(result: xr.DataTree) -> Iterator[str]:
    """The channels that differ most: between strategies, or along the one strategy's axis."""
    posterior, scaling = result["posterior"].to_dataset(), result["scaling"].to_dataset()
    curves = posterior["mean_curve"].values.mean(axis=(0, 1))
    if len(curves) > 1:
        change, heading = np.ptp(curves, axis=0), "Largest differences between strategies"
    else:
        change = np.abs(np.asarray(result["nodes/0/variation_axis"]))
        heading = "Main axis of variation: largest changes per SD along it"
    kept, units = np.flatnonzero(scaling["kept"].values), scaling["unit"].values
    size = change[:, kept].max(axis=0)
    comparable = len(set(units[kept])) == 1 and units[kept[0]]
    if not comparable:
        size = size / scaling["scale"].values[kept]
    yield heading + (":" if comparable else ", ranked in SDs of each channel:")
    for rank in np.argsort(-size, kind="stable")[:_MOST_CHANNELS]:
        c = kept[rank]
        state = change[:, c].argmax()
        amount = f"{change[state, c]:.3g} {units[c]}".strip()
        amount += "" if comparable else f" ({size[rank]:.1f} SD)"
        when = np.asarray(result["strategies/phase"])[state]
        yield f"  {scaling['channel'].values[c]}: {amount}, {when:.0%} through the movement"


def _branch(tree: xr.Dataset, top: list[int], node: int, own: str, below: str) -> Iterator[str]:
    children = np.flatnonzero((tree["parent_node"].values == node) & tree["supported"].values)
    name = f"strategy {top.index(node)} (node {node})" if node in top else f"node {node}"
    text = f"{own}{name}: {tree['n_trials'].values[node]} trials"
    support, gap = tree["support"].values[node], tree["gap"].values[node]
    if len(children):
        text += f", split with probability {_probability(support)}"
        text += "" if np.isnan(gap) else f" (gap {gap:.1f} SD)"
        if _separates_people(tree, children):
            yield f"{text}, which merely separates people: {_people(tree, children)}"
            if node:
                return
            text = ""
    elif support > SUPPORTED:
        reason = "not followed" if node in tree["parent_node"].values else "beyond max_depth"
        text += f", would split with probability {_probability(support)} ({reason})"
    elif not np.isnan(gap):
        text += f", one strategy with probability {_probability(1 - support)}"
    if len(children) and tree["depth"].values[node] == _MOST_LEVELS:
        yield f"{text} ..."
        return
    if text:
        yield text
    for child in children:
        last = child == children[-1]
        yield from _branch(
            tree,
            top,
            int(child),
            below + ("`- " if last else "|- "),
            below + ("   " if last else "|  "),
        )


def _separates_people(tree: xr.Dataset, children: np.ndarray) -> bool:
    people = subjects_of(tree)
    if people is None:
        return False
    counts = np.array(
        [
            np.bincount(people[m], minlength=people.max() + 1)
            for m in tree["member"].values[children]
        ]
    )
    repeated = counts[:, counts.sum(axis=0) > 1]  # one trial each would agree with any split
    return (
        len(np.unique(repeated.argmax(axis=0))) > 1
        and repeated.max(axis=0).sum() >= _LOYAL * repeated.sum()
    )


def _people(tree: xr.Dataset, children: np.ndarray) -> str:
    """Each child's people: those who have most of their trials in it."""
    people, coords = subjects_of(tree), tree["trial"].coords
    assert people is not None
    names = next(
        np.asarray(coords[name])
        for name in sorted(coords, key=lambda name: name != "subject")
        if subjects_of(tree.drop_vars(set(coords) - {name, "trial"})) is not None
    )
    member = tree["member"].values[children]
    sides: list[list[str]] = [[] for _ in children]
    for person in np.unique(people[member.any(axis=0)]):
        own = people == person
        sides[member[:, own].sum(axis=1).argmax()].append(str(names[own][0]))
    return " | ".join(_listed(side) for side in sides if side)


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _doubts(strategies: xr.Dataset, trials: xr.DataArray) -> Iterator[str]:
    doubts = {
        f"Uncertain of their strategy (probability under {_UNSURE})": strategies[
            "probability"
        ].values.max(axis=1)
        < _UNSURE,
        "Outlying, and left out of the fit": strategies["outlier"].values,
    }
    for what, which in doubts.items():
        if which.any():
            names = [trial_name(trials, int(i)) for i in np.flatnonzero(which)]
            yield f"{what}: {_listed(names)}."
