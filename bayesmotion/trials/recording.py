"""One trial as a reader finds it."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.trials.events import Event
from bayesmotion.trials.names import numbered_channels


@dataclass(frozen=True)
class Recording:
    """One trial before it joins the others."""

    values: Floats  # (time, channel)
    channels: list[str] | None = None
    rate: float = np.nan
    metadata: dict[str, Any] = field(default_factory=dict)
    units: list[str] | None = None
    joints: list[str] | None = None
    notes: tuple[str, ...] = ()  # what was left out or changed on the way
    events: tuple[Event, ...] = ()
    attrs: dict[str, str] = field(default_factory=dict)  # such as `skeleton` and `up`

    @property
    def names(self) -> list[str]:
        """The channels' names, or those that unnamed channels are given."""
        return self.channels or numbered_channels(self.values.shape[1])

    def take(self, positions: list[int]) -> Self:
        """The recording with only the channels at these positions."""
        if not positions:
            raise ValueError("it has none of the channels that were asked for")

        def taken(labels: list[str] | None) -> list[str] | None:
            return labels and [labels[i] for i in positions]

        return replace(
            self,
            values=self.values[:, positions],
            channels=taken(self.names),
            units=taken(self.units),
            joints=taken(self.joints),
        )

    def noted(self, *notes: str) -> Self:
        """The recording with further notes."""
        return replace(self, notes=self.notes + notes)

    def unpadded(self) -> Self:
        """The recording up to its last observed frame."""
        last = np.flatnonzero(~np.isnan(self.values).all(axis=1)).max(initial=0)
        return replace(self, values=self.values[: last + 1])

    def at_rate(self, rate: float) -> Self:
        """The same frames at another rate. Events stay on their frames."""
        factor = self.rate / rate if self.rate > 0 and rate > 0 else 1.0
        return replace(self, rate=rate, events=tuple((n, t * factor) for n, t in self.events))
