"""Wording that figures and summaries share, for sources, probabilities and trials' metadata."""

import re
import textwrap
from collections.abc import Mapping

import numpy as np
import xarray as xr

from bayesmotion.io.results import group

type Sourced = xr.DataTree | xr.Dataset | xr.DataArray

_LONGEST_CREDIT = 45  # characters


def observed_trials(result: xr.DataTree) -> xr.DataArray | None:
    """The trials that a result keeps."""
    kept = group(result, "observed_data").data_vars.values() if "observed_data" in result else ()
    return next((values for values in kept if "n_frames" in values.coords), None)


def source_in(data: Sourced) -> str:
    """Where the trials, or those behind a result, came from: simulated data always say so."""
    holders: list[Mapping] = [data.attrs]
    if isinstance(data, xr.DataTree):
        for node in data.subtree:
            if node.name == "observed_data":
                holders += [node.attrs, *(values.attrs for values in node.data_vars.values())]
    return next((str(attrs["source"]) for attrs in holders if "source" in attrs), "")


def credited(text: str, data: Sourced) -> str:
    """`text` with the source of `data`. A long source is shortened to its first name."""
    source = source_in(data)
    if len(source) > _LONGEST_CREDIT:
        name = textwrap.wrap(re.split(r"[:;] | \(", source)[0], _LONGEST_CREDIT)
        source = "".join(name[:1]) + "…" * (len(name) > 1)
    return f"{text} ({source})" if source else text


def probability(value: float) -> str:
    """A probability to two decimals, which is never shown as exactly 0 or 1."""
    return ">0.99" if value > 0.99 else "<0.01" if value < 0.01 else f"{value:.2f}"


def trial_values(data: xr.Dataset, name: str) -> np.ndarray:
    """The coordinate `name` along a group's ``trial``, for a plot's ``by``."""
    coords = data["trial"].coords
    if f"given_{name}" in coords:  # results add this prefix if they use the name themselves
        name = f"given_{name}"
    if name not in coords:
        raise ValueError(f"by={name!r} is not among the trials' {', '.join(map(str, coords))}")
    return coords[name].values
