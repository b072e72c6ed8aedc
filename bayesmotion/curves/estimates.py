"""A posterior over phases and channels as labelled estimates, intervals, bands and peaks."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.checks import check_choice
from bayesmotion.curves.marginals import Student
from bayesmotion.inference.intervals import CI_PROB, check_probability, with_interval
from bayesmotion.trials.names import listed

type SmallestEffect = float | Mapping[str, float]

POINT = "phase", "channel"


@dataclass(frozen=True)
class Reading:
    """How a posterior is reported. The fields are arguments of `regress`."""

    ci_prob: float = CI_PROB
    bands: str = "all"
    smallest_effect: SmallestEffect = 0.0

    def __post_init__(self) -> None:
        check_probability(self.ci_prob)
        check_choice("bands", self.bands, ("all", "channel"))
        given = self.smallest_effect
        for size in given.values() if isinstance(given, Mapping) else [given]:
            if not isinstance(size, int | float | np.number) or not size >= 0:
                raise ValueError(f"smallest_effect must be 0 or more, not {size!r}")

    def smallest(self, grid: xr.Dataset) -> Floats:
        """For each channel: by its own name, else its joint's, else its unit's, else 0."""
        if not isinstance(self.smallest_effect, Mapping):
            return np.full(grid.sizes["channel"], float(self.smallest_effect))
        sizes = np.zeros(grid.sizes["channel"])
        labels = [grid[name].values for name in ("unit", "channel_joint", "channel")]
        if unknown := set(self.smallest_effect) - set(np.concatenate(labels)):
            raise ValueError(
                f"smallest_effect names {listed(sorted(map(str, unknown)))}, "
                "which is no channel, joint or unit of these trials"
            )
        for values in labels:
            for name, size in self.smallest_effect.items():
                sizes[values == name] = size
        return sizes

    def maybe_zero(self, probability_real: float) -> bool:
        """Whether an effect that is real with this probability has zero within its intervals."""
        return 1 - probability_real > (1 - self.ci_prob) / 2

    def estimates(
        self, posterior: Student, grid: xr.Dataset, real: float = 1.0, n_together: int = 1
    ) -> xr.Dataset:
        """Of an effect that is exactly zero with the probability `1 - real`.

        Its band holds together with those of a factor's other levels, `n_together` in all, by
        Sidak's inequality.
        """
        per_channel = self.bands == "channel"
        lower, upper = posterior.interval(self.ci_prob)
        band_lower, band_upper = posterior.band(self.ci_prob ** (1 / n_together), per_channel)
        if self.maybe_zero(real):
            lower, band_lower = np.minimum([lower, band_lower], 0)
            upper, band_upper = np.maximum([upper, band_upper], 0)
        smallest = self.smallest(grid)
        variables = {
            "estimate": (POINT, posterior.location),
            "lower": (POINT, lower),
            "upper": (POINT, upper),
            "band_lower": (POINT, band_lower),
            "band_upper": (POINT, band_upper),
            "differs": (POINT, (band_lower > 0) | (band_upper < 0)),
            "probability": real * posterior.probability_beyond(smallest).max() ** n_together,
            "channel_probability": (
                "channel",
                real * posterior.probability_beyond(smallest, per_channel) ** n_together,
            ),
        }
        return grid.assign(variables)


def grid_of(phase: Floats, channel: np.ndarray, joint: np.ndarray, unit: np.ndarray) -> xr.Dataset:
    """The coordinates of estimates."""
    labels = {"channel_joint": ("channel", joint), "unit": ("channel", unit)}
    return xr.Dataset(coords={"phase": phase, "channel": channel, **labels})


def blocks_of(grid: xr.Dataset, by: str) -> tuple[np.ndarray, list[Integers]]:
    """The joints' or channels' names in their own order, and the channels of each."""
    check_choice("by", by, ("joint", "channel"))
    codes, names = pd.factorize(grid["channel_joint" if by == "joint" else by].values)
    members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    return np.asarray(names, dtype=str), members


def with_peaks(estimates: xr.Dataset, by: str = "joint", size: Floats | None = None) -> xr.Dataset:
    """Add each joint's or channel's largest estimate, or that of largest `size`, with its band.

    Channels of one joint in different units are weighed by the widths of their intervals.
    """
    names, blocks = blocks_of(estimates, by)
    value, lower, upper = (estimates[n].values for n in ("estimate", "band_lower", "band_upper"))
    units, places = estimates["unit"].values, []
    for own in blocks:
        block = np.abs(value[:, own]) if size is None else size[:, own]
        if size is None and len(set(units[own])) > 1:
            block = block / (np.nansum(upper[:, own] - lower[:, own], axis=0) + 1e-300)
        phase, channel = divmod(int(np.nan_to_num(block, nan=-1).argmax()), len(own))
        places.append((phase, own[channel]))
    at = tuple(np.transpose(places))
    peaks = with_interval("peak", by, value[at], lower[at], upper[at]) | {
        "peak_phase": (by, estimates["phase"].values[at[0]]),
        "peak_channel": (by, estimates["channel"].values[at[1]]),
    }
    return estimates.assign_coords({by: names}).assign(peaks)


def with_ranks(estimates: xr.Dataset) -> xr.Dataset:
    """Add each joint's `rank` by the size of its peak, from 1, among the joints in its unit."""
    units = estimates["unit"].sel(channel=estimates["peak_channel"]).values
    sizes = pd.Series(np.abs(estimates["peak"].fillna(0).values))
    ranks = sizes.groupby(units).rank(method="first", ascending=False)
    return estimates.assign(rank=("joint", ranks.to_numpy(dtype=np.int64)))
