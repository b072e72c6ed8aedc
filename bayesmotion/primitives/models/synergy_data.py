"""Signals as synergies see them: scaled, with each channel's zero where it was."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmotion.arrays import Flags, Floats
from bayesmotion.primitives.models.signals import Signals

# Of the sum of squares. Noise and filters push a silent muscle a little below zero, and the
# Gaussian likelihood allows for that. Signals that swing both ways have several times as much.
_MOST_NEGATIVE = 0.05


def with_mirrors(signals: Signals) -> tuple[Signals, Flags]:
    """`signals` with mirrored copies put back, and which of the kept channels those are.

    A channel that falls as another rises cannot be restored from it by non-negative loadings.
    """
    scaling = signals.scaling
    mirrored = scaling.scale < 0
    if mirrored.any():
        kept = scaling.kept | mirrored
        originals = np.flatnonzero(scaling.kept)[scaling.source]
        source = (np.cumsum(kept) - 1)[np.where(mirrored, np.arange(len(kept)), originals)]
        scaling = replace(scaling, scale=np.abs(scaling.scale), source=source, kept=kept)
        signals = Signals.from_trials(signals.trials, scaling, signals.n_frames)
    return signals, mirrored[scaling.kept]


@dataclass(frozen=True)
class Envelopes:
    """The user's channel `c` is `offset[c] + gain[c] * values[..., scaling.source[c]]`.

    Only a channel that was left out, as constant or as a copy, can have an offset.
    """

    signals: Signals
    units: Floats  # of each kept channel of `values`, in its standard deviations

    @classmethod
    def of(cls, signals: Signals, common_unit: bool) -> "Envelopes":
        """At a mean square of 1 in each channel or, with a `common_unit`, over all of them."""
        scale = signals.scaling.scale[signals.scaling.kept]
        squares = np.nanmean((signals.values + signals.baseline) ** 2, axis=(0, 1))
        pooled = np.mean(squares * scale**2) / scale**2
        return cls(signals, np.sqrt(pooled if common_unit else squares))

    def __post_init__(self) -> None:
        squares = np.nan_to_num(self.values) ** 2
        negative = np.sum(squares, axis=(0, 1), where=self.values < 0)
        power, scaling = squares.sum(axis=(0, 1)), self.signals.scaling
        # Scaled by itself, a silent muscle's noise would pass for a signal that swings both ways.
        recorded = (self.units * scaling.scale[scaling.kept]) ** 2
        share = np.fmin(negative.sum() / power.sum(), negative @ recorded / (power @ recorded))
        if share > _MOST_NEGATIVE:
            raise ValueError(
                f"synergies need non-negative signals such as EMG envelopes, and "
                f"{share:.0%} of this power is below zero (most in "
                f"{scaling.channel[scaling.kept][negative.argmax()]}); rectify them, or use PPCA"
            )

    @cached_property
    def values(self) -> Floats:
        return (self.signals.values + self.signals.baseline) / self.units

    @property
    def gain(self) -> Floats:
        return self.signals.scaling.restore_spread(self.units) * np.sign(self.signals.scaling.scale)

    @property
    def offset(self) -> Floats:
        offset = self.signals.scaling.restore(-self.signals.baseline)
        return np.where(np.abs(offset) < 1e-9 * np.abs(self.gain), 0.0, offset)

    @property
    def log_jacobian(self) -> Floats:
        """What to add to each trial's log density to have it in the user's units."""
        return self.signals.log_jacobian - (~np.isnan(self.values)).sum(axis=1) @ np.log(self.units)

    def standardised(self, values: Floats) -> Floats:
        """Values like `self.values`, on the scale of `signals.values`."""
        return values * self.units - self.signals.baseline

    def by_channel(self, loadings: Floats, axis: int = -1) -> Floats:
        """Loadings on the kept channels as loadings on the user's, in their units."""
        restored = np.moveaxis(loadings, axis, -1)[..., self.signals.scaling.source] * self.gain
        return np.moveaxis(restored, -1, axis)

    def notes(self) -> list[str]:
        """What was done to the trials, and what is unusual in them."""
        notes = self.signals.notes()
        if n_negative := int(np.sum(self.values < -1e-9)):
            notes.append(f"{n_negative:,} negative values were taken as noise around zero.")
        return notes
