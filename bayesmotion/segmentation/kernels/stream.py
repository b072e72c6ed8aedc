"""One recording, as the kernels take it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmotion.arrays import Floats, Integers


@dataclass(frozen=True)
class Block:
    """Channels that are missing in the same frames."""

    channels: Integers
    values: Floats  # (time, channel), contiguous
    seen: Integers  # (time + 1,) observed frames before each
    weights: Floats  # (time,) of each frame's squared error


@dataclass(frozen=True)
class Stream:
    """One recording, as the kernels take it."""

    values: Floats  # (time, channel), NaN where missing
    spacing: float = 1.0  # time between frames, which scales the odds of a boundary
    weight: float = 1.0  # what a frame counts for: below 1, the likelihood is tempered
    shortest: int = 1  # frames of a segment
    longest: int | None = None
    precision: Floats | None = None  # (time,) of each frame's noise, relative to its segment's
    power: float = 1.0  # of each segment's evidence: below 1, the posterior is flattened

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def blocks(self) -> list[Block]:
        """The channels by their pattern of gaps. Only the diagonal form takes more than one."""
        observed = ~np.isnan(self.values)
        weights = self.weight * (np.ones(len(self)) if self.precision is None else self.precision)
        patterns: dict[bytes, list[int]] = {}
        for channel, column in enumerate(observed.T):
            patterns.setdefault(column.tobytes(), []).append(channel)
        return [
            Block(
                np.array(channels),
                np.ascontiguousarray(
                    self.values if len(patterns) == 1 else self.values[:, channels]
                ),
                np.concatenate([[0], np.cumsum(observed[:, channels[0]])]),
                weights,
            )
            for channels in patterns.values()
            if observed[:, channels[0]].any()
        ]


def durations(stream: Stream) -> tuple[int, int]:
    """The fewest and the most frames of a segment."""
    return stream.shortest, min(stream.longest or len(stream), len(stream))


def allowed_counts(stream: Stream) -> range:
    """The numbers of segments into which the stream can be cut."""
    shortest, longest = durations(stream)
    return range(math.ceil(len(stream) / longest), len(stream) // shortest + 1)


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
