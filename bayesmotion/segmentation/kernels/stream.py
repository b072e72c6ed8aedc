"""One recording, as the kernels take it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesmotion.arrays import Floats, Integers


@dataclass(frozen=True)
class Block:
    """Channels that are missing in the same frames."""

    channels: Integers
    values: Floats  # (time, channel), contiguous
    seen: Integers  # (time + 1,) observed frames before each


@dataclass(frozen=True)
class Stream:
    """One recording, as the kernels take it."""

    values: Floats  # (time, channel), NaN where missing
    spacing: float = 1.0  # time between frames, which scales the odds of a boundary
    weight: float = 1.0  # what a frame counts for: below 1, the likelihood is tempered
    shortest: int = 1  # frames of a segment
    longest: int | None = None
    power: float = 1.0  # of each segment's evidence: below 1, the posterior is flattened

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def blocks(self) -> list[Block]:
        """The channels by their pattern of gaps. Only the diagonal form takes more than one."""
        observed = ~np.isnan(self.values)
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
