"""What the two scales share: the user's options, and the model that each one sets up."""

from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.segmentation.binning.model import Covariance, Order
from bayesmotion.segmentation.kernels.segment_prior import SegmentPrior
from bayesmotion.segmentation.kernels.stream import Stream, allowed_counts


@dataclass(frozen=True)
class Options:
    """The arguments of `segment` that shape the model."""

    order: Order
    covariance: Covariance | None
    min_duration: float | None
    max_duration: float | None
    thin: bool
    temper: bool
    project: bool
    prune: bool


@dataclass(frozen=True)
class Task:
    """One recording's final pass."""

    stream: Stream  # what is scored
    prior: SegmentPrior
    log_odds: float
    step: int  # recorded frames per scored one
    correlation_time: float  # recorded frames per independent observation


@dataclass(frozen=True)
class Plan:
    """A task for each recording, and what to tell the user about them."""

    tasks: list[Task]
    notes: list[str]
    groups: dict[str, xr.Dataset] = field(default_factory=dict)


def coarsened(stream: Stream, step: int, *, average: bool = False) -> tuple[Stream, int]:
    """Every `step`-th frame, or block means, and the step that the durations allowed.

    Durations keep two steps in hand, so that they still hold once boundaries are put on frames.
    """
    step = min(step, len(stream) // 4)
    if step <= 1:
        return stream, 1
    n_blocks = len(stream) // step
    blocks = stream.values[: n_blocks * step].reshape(n_blocks, step, -1)
    shortest = min(-(-(stream.shortest - 1) // step) + 1, n_blocks)
    longest = None if stream.longest is None else (stream.longest + 2) // step - 2
    coarse = replace(
        stream,
        values=_means(blocks) if average else _middles(blocks),
        spacing=stream.spacing * step,
        weight=stream.weight * step,
        shortest=shortest,
        longest=longest,
    )
    if longest is not None and (longest < shortest or not allowed_counts(coarse)):
        return coarsened(stream, step // 2, average=average)
    return coarse, step


def _means(blocks: Floats) -> Floats:
    n_seen = (~np.isnan(blocks)).sum(axis=1)
    return np.nansum(blocks, axis=1) / np.where(n_seen > 0, n_seen, np.nan)


def _middles(blocks: Floats) -> Floats:
    """The middle frame of each block or, where that is empty, the nearest one that is not."""
    step = blocks.shape[1]
    distance = np.abs(np.arange(step) - step // 2) + step * np.isnan(blocks).all(axis=2)
    return blocks[np.arange(len(blocks)), distance.argmin(axis=1)]


def with_shortest(stream: Stream, n_frames: float) -> Stream:
    """A default shortest duration, as far as the length and the longest duration leave room."""
    room = len(stream) if stream.longest is None else min(stream.longest // 2, len(stream))
    return replace(stream, shortest=max(min(round(n_frames), room), 1))
