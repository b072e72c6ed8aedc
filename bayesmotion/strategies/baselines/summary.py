"""What `summary` says of a result of `jcv` or `kinematic_synergies`."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from bayesmotion.display.fit_summary import describe_data, headline
from bayesmotion.io.results import group, kind_of, settings_of

_MOST_NAMED = 3


def describe(result: xr.DataTree) -> str:
    """The clusters, what was clustered, and where the clusters differ most."""
    strategies = group(result, "strategies")
    labels = strategies["label"].values
    counted = "" if settings_of(result)["n_strategies"] else ", counted by subtractive clustering"
    lines = [
        headline(result),
        *(_jcv(result) if kind_of(result) == "jcv" else _synergies(result)),
        f"Clusters by k-means{counted}. They come with no probabilities or intervals.",
        f"The MDS map distorts distances by {float(strategies['stress']):.0%}.",
        "",
        "strategy  trials  share",
        *(f"{k:>8}  {n:>6}  {n / len(labels):>5.2f}" for k, n in enumerate(np.bincount(labels))),
    ]
    if labels.any():
        lines += ["", "Largest differences between the clusters' means:", *_differences(result)]
    notes = [*describe_data(result)[1:], *strategies.attrs.get("notes", "").splitlines()]
    return "\n".join([*lines, "", *notes] if notes else lines)


def _jcv(result: xr.DataTree) -> Iterator[str]:
    settings, count = settings_of(result), group(result, "contributions")["percent"].shape[2]
    parts = "joints" if settings["by"] == "joint" else "degrees of freedom"
    fixed = f", with {settings['fixed']} fixed" if settings["fixed"] else ""
    yield (
        f"Joint contribution vectors: {count} {parts} that move {settings['end_effector']} "
        f"along {', '.join(settings['axes'])}{fixed}."
    )


def _synergies(result: xr.DataTree) -> Iterator[str]:
    table = group(result, "synergies")
    chosen = table.sel(order=table.sizes["synergy"])
    worst = chosen.isel(channel=chosen["channel_vaf"].values.argmin())
    how = "as asked" if settings_of(result)["n_synergies"] else "by the VAF rule"
    yield (
        f"Kinematic synergies: {table.sizes['synergy']}, {how}. VAF {float(chosen['vaf']):.1%}, "
        f"and least in {worst['channel'].item()}, {float(worst['channel_vaf']):.1%}."
    )


def _differences(result: xr.DataTree) -> Iterator[str]:
    if kind_of(result) == "jcv":
        values, wording = group(result, "contributions")["percent"], "{} along {}: {:.1f} points"
    else:
        values, wording = group(result, "synergies")["weights"], "{} in synergy {}: {:.2f}"
    labels = group(result, "strategies")["label"].values
    change = np.ptp([values.values[labels == k].mean(axis=0) for k in np.unique(labels)], axis=0)
    rows, columns = (values[dim].values for dim in values.dims[1:])
    for flat in np.argsort(-change, axis=None, kind="stable")[:_MOST_NAMED]:
        row, column = np.unravel_index(flat, change.shape)
        yield "  " + wording.format(columns[column], rows[row], change[row, column])
