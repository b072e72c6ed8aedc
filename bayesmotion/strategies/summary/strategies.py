"""What `summary` says of a result of `find_strategies`."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from bayesmotion.display.fit_summary import describe_data, headline
from bayesmotion.display.labels import probability
from bayesmotion.display.text import first_few
from bayesmotion.io.results import settings_of
from bayesmotion.strategies.published.summary import describe_published
from bayesmotion.strategies.summary.outline import outline
from bayesmotion.trials.container import trial_name

_UNSURE = 0.9  # a trial whose best strategy is less probable than this is counted as uncertain
_MOST_NAMED, _MOST_CHANNELS = 5, 3


def describe(result: xr.DataTree) -> str:
    """The strategies, how sure they are and how they differ, the tree, and notes on the data."""
    if settings_of(result).get("method") == "published":
        return describe_published(result)
    trials = result["observed_data"].to_dataset()["trials"]
    strategies, tree = result["strategies"].to_dataset(), result["tree"].to_dataset()
    lines = [headline(result)]
    if np.isnan(tree["gap"][0]):
        lines.append("The trials are too few or too alike to test for distinct strategies.")
    else:
        lines.append(
            "Probability of distinct strategies, against one that varies continuously: "
            + probability(float(tree["support"][0]))
        )
    lines += ["", *_table(result, trials), "", *_differences(result)]
    if tree["supported"].sum() > 1:
        lines += [
            "",
            "Motion tree",
            *outline(tree, strategies["strategy_node"].values.tolist()),
        ]
    notes = [*describe_data(result)[1:], *strategies.attrs.get("notes", "").splitlines()]
    if notes := [*_doubts(strategies, trials), *notes]:
        lines += ["", *notes]
    return "\n".join(lines)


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


def _doubts(strategies: xr.Dataset, trials: xr.DataArray) -> Iterator[str]:
    unsure = strategies["probability"].values.max(axis=1) < _UNSURE
    doubts = {
        f"Uncertain of their strategy (probability under {_UNSURE})": unsure,
        "Outlying, and left out of the fit": strategies["outlier"].values,
    }
    for what, which in doubts.items():
        if which.any():
            names = [trial_name(trials, int(i)) for i in np.flatnonzero(which)]
            yield f"{what}: {first_few(names, _MOST_NAMED)}."
