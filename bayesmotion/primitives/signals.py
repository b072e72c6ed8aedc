"""The data as every model of primitives sees them: standardised, and on one grid of frames."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from scipy.fft import dct
from scipy.interpolate import CubicSpline
from scipy.ndimage import uniform_filter1d

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.trials.container import trial_coords, trial_name
from bayesmotion.trials.scaling import Scaling
from bayesmotion.trials.subjects import subject_name, subjects_of

MIN_FRAMES = 4
MAX_CHANNELS = 1024  # above the largest grids of electrodes
BAND_SHARE = 0.98  # of the median signal's variance: the modelled frames can hold this much
_FEWEST_MODELLED = 16  # frames: fewer could not tell a handful of sources apart
_SEAM = 2.0  # a step from the last frame to the first this much larger, in power, is a break
# Noise and filters push a silent muscle a little below zero. Signals that swing both ways have
# several times this share of their power there.
_MOST_NEGATIVE = 0.05
_BAND_LOSS = 0.002  # of the noise's variance: what may be left of the signal beyond `n_cycles`
_FEWEST_CYCLES = 5
_MOST_LEVELS = 12  # of a coordinate whose synergies are compared


@dataclass(frozen=True)
class Signals:
    """Trials of one length, with each kept channel at mean 0 and SD 1, and NaN at gaps."""

    trials: xr.DataArray
    scaling: Scaling
    values: Floats  # (trial, kept channel, frame)
    most_frames: int = 256  # that the likelihood takes of each trial
    given_stride: int | None = None  # a fit's
    are_new: bool = False  # whether these trials are to be scored by a fit of others

    @classmethod
    def of(
        cls, trials: xr.DataArray, most_frames: int = 256, *, keep_mirrors: bool = False
    ) -> "Signals":
        """Time-normalise to the median length.

        A mirrored copy of a channel is left out like any copy, unless `keep_mirrors`: non-negative
        loadings cannot restore it from its original.
        """
        if trials.sizes["channel"] > MAX_CHANNELS:
            raise ValueError(
                f"primitives take up to {MAX_CHANNELS:,} channels, and these trials have "
                f"{trials.sizes['channel']:,}: select some, or average neighbouring ones"
            )
        _check_lengths(trials)
        scaling = Scaling.fit(trials)
        if keep_mirrors and (mirrored := scaling.scale < 0).any():
            kept = scaling.kept | mirrored
            originals = np.flatnonzero(scaling.kept)[scaling.source]
            source = (np.cumsum(kept) - 1)[np.where(mirrored, np.arange(len(kept)), originals)]
            scaling = replace(scaling, scale=np.abs(scaling.scale), source=source, kept=kept)
        n_frames = int(np.median(trials["n_frames"].values))
        return cls(trials, scaling, _on_grid(scaling.apply(trials), n_frames), most_frames)

    def like(self, trials: xr.DataArray) -> "Signals":
        """New trials, on the same scale and frames as these."""
        _check_lengths(trials)
        values = _on_grid(self.scaling.apply(trials), self.n_frames)
        return replace(self, trials=trials, values=values, given_stride=self.stride, are_new=True)

    def subset(self, kept: Integers | Flags) -> "Signals":
        """Some of the trials, on the same scale and frames."""
        trials, values = self.trials[kept], self.values[kept]
        return replace(self, trials=trials, values=values, given_stride=self.stride)

    @property
    def n_frames(self) -> int:
        """Of the grid on which results are reported."""
        return self.values.shape[2]

    @property
    def baseline(self) -> Floats:
        """What to add to `values` to put each channel's zero back."""
        kept = self.scaling.kept
        return (self.scaling.centre[kept] / self.scaling.scale[kept])[:, None]

    def restored(self, values: Floats) -> Floats:
        """From values like `self.values` to `(..., channel, frame)` in the user's units."""
        return self.scaling.restore(values.mT).mT

    @cached_property
    def recorded(self) -> Floats:
        """`(trial, channel, frame)` in the user's units, with every channel and every gap."""
        values = self.restored(self.values)
        return np.where(np.isnan(self.values[:, self.scaling.source]), np.nan, values)

    @cached_property
    def people(self) -> Integers | None:
        """Each trial's person."""
        return subjects_of(self.trials)

    @property
    def person_names(self) -> np.ndarray:
        """The people's labels, in the order of their numbers."""
        labels = np.broadcast_to(self.trials[subject_name(self.trials)], len(self.values))
        return labels[np.unique(np.asarray(self.people), return_index=True)[1]]

    def levels(self, by: str) -> tuple[Integers, list[str]]:
        """Each trial's level of a coordinate, and the levels' names in sorted order."""
        if by not in trial_coords(self.trials):
            known = ", ".join(map(str, trial_coords(self.trials)))
            raise ValueError(f"by={by!r} is not among the trials' coordinates: {known}")
        codes, names = pd.factorize(np.broadcast_to(self.trials[by], len(self.values)), sort=True)
        if (codes < 0).any():
            raise ValueError(f"{by!r} is missing for some trials: label them, or fit without them")
        if not 2 <= len(names) <= _MOST_LEVELS:
            raise ValueError(f"{by!r} must have 2 to {_MOST_LEVELS} levels, and has {len(names)}")
        return codes, list(map(str, names))

    @cached_property
    def spectrum(self) -> Floats:
        """Each signal's power in the cosine transform, at 1/2, 1, ... cycles a trial."""
        return np.concatenate(dct(bridged(self.values), norm="ortho")[..., 1:] ** 2)

    @cached_property
    def stride(self) -> int:
        """The step between modelled frames. Sampling a movement more finely adds none of them."""
        if self.given_stride:
            return self.given_stride
        summed = np.cumsum(self.spectrum, axis=1)
        summed = summed[summed[:, -1] >= 1e-12 * summed.max()]  # flat signals have no band
        n_components = 2 + float(np.median(np.sum(summed < BAND_SHARE * summed[:, -1:], axis=1)))
        stride = min(round(self.n_frames / n_components), self.n_frames // _FEWEST_MODELLED)
        return max(stride, math.ceil(self.n_frames / self.most_frames))

    @cached_property
    def frames(self) -> Integers:
        """The frames that the likelihood takes."""
        return np.arange((self.n_frames - 1) % self.stride // 2, self.n_frames, self.stride)

    @cached_property
    def modelled(self) -> Floats:
        """`values` at `frames`."""
        return self.values[..., self.frames]

    @cached_property
    def repeatability(self) -> float:
        """The correlation between two trials of one person, averaged over the data's components.

        A component is a cosine in time on a principal axis of the channels, so all count alike,
        from the movement's shape down to its noise. Without people, all trials are one person's.
        """
        sizes = np.bincount(self._person)
        if sizes.max() < 2:
            return 0.0
        components = dct(bridged(self.modelled), norm="ortho")[..., 1:]
        axes = np.linalg.eigh(np.tensordot(components, components, ((0, 2), (0, 2))))[1]
        components = axes.T @ components
        products, squares = np.zeros((2, *components.shape[1:]))
        for person in np.flatnonzero(sizes > 1):
            own = components[self._person == person]
            products += (own.sum(axis=0) ** 2 - (own**2).sum(axis=0)) / (len(own) - 1)
            squares += (own**2).sum(axis=0)
        return max(float(np.mean(products / (squares + 1e-12))), 0.0)

    @cached_property
    def counts(self) -> Floats:
        """What each trial is worth: one over Kish's design effect for its person's repetitions."""
        if self.are_new:  # each is scored on its own
            return np.ones(len(self.values))
        return 1 / (1 + (np.bincount(self._person)[self._person] - 1) * self.repeatability)

    @property
    def _person(self) -> Integers:
        return np.zeros(len(self.values), dtype=np.int64) if self.people is None else self.people

    @cached_property
    def log_jacobian(self) -> Floats:
        """What to add to each trial's log density to have it in the user's units."""
        return self.scaling.log_jacobian(list(self.modelled.mT))

    @cached_property
    def periodic(self) -> bool:
        """Whether the last frame leads on to the first as smoothly as frames near them do."""
        steps = np.diff(self.values[..., [-2, -1, 0, 1]]) ** 2
        before, seam, after = steps[np.isfinite(steps).all(axis=-1)].sum(axis=0)
        return bool(seam < _SEAM * (before + after) / 2)

    def n_cycles(self, *, periodic: bool) -> int:
        """The cycles a trial beyond which the mean spectrum is no higher than its floor."""
        power = self.spectrum.mean(axis=0)
        if periodic:  # cosines alone would leak at the ends
            power = np.abs(np.fft.rfft(bridged(self.values), norm="ortho")) ** 2
            power = np.repeat(power.mean(axis=(0, 1))[1:], 2)
        floor = power[-max(len(power) // 4, 1) :]
        # Smoothed over three cycles, since a few white sources give a flat but ragged spectrum.
        excess = np.maximum(uniform_filter1d(power, 6) - floor.mean() - 3 * floor.std(), 0)
        beyond = np.cumsum(excess[::-1])[::-1]
        half_cycles = np.sum(beyond > _BAND_LOSS * floor.mean() * len(power))
        return max(math.ceil(half_cycles / 2) + 1, _FEWEST_CYCLES)

    def check_nonnegative(self) -> None:
        """Refuse signals that swing both ways, both as recorded and as standardised."""
        values, scaling = np.nan_to_num(self.values + self.baseline), self.scaling
        negative, power = (np.minimum(values, 0) ** 2).sum((0, 2)), (values**2).sum((0, 2))
        units = scaling.scale[scaling.kept] ** 2
        share = min(negative.sum() / power.sum(), negative @ units / (power @ units))
        if share > _MOST_NEGATIVE:
            raise ValueError(
                f"synergies need non-negative signals such as EMG envelopes, and "
                f"{share:.0%} of this power is below zero (most in "
                f"{scaling.channel[scaling.kept][negative.argmax()]}); rectify them, or use PPCA"
            )

    def notes(self) -> list[str]:
        """What was done to the trials."""
        notes, lengths = self.scaling.notes(), self.trials["n_frames"].values
        if (lengths != self.n_frames).any():
            notes.append(
                f"Trials of {lengths.min()} to {lengths.max()} frames were time-normalised to "
                f"{self.n_frames}."
            )
        return notes

    def likelihood_notes(self) -> list[str]:
        """How much of the trials the likelihood counts."""
        notes = []
        if self.stride > 1:
            notes.append(f"The likelihood takes {len(self.frames)} of {self.n_frames} frames.")
        if (worth := self.counts.sum()) < 0.95 * len(self.counts):
            notes.append(
                f"Repetitions resemble each other (correlation {self.repeatability:.2f}), so "
                f"{len(self.counts)} trials count as {worth:.1f}."
            )
        return notes


def bridged(values: Floats) -> Floats:
    """With gaps along the last axis crossed by straight lines. An empty signal becomes 0."""
    gaps = np.isnan(values)
    filled, frames = np.where(gaps, 0.0, values), np.arange(values.shape[-1])
    for signal in zip(*np.nonzero(gaps.any(axis=-1) & ~gaps.all(axis=-1)), strict=True):
        seen = ~gaps[signal]
        filled[signal] = np.interp(frames, frames[seen], values[signal][seen])
    return filled


def _check_lengths(trials: xr.DataArray) -> None:
    lengths = trials["n_frames"].values
    if lengths.min() < MIN_FRAMES:
        raise ValueError(
            f"{trial_name(trials, int(lengths.argmin()))} has {lengths.min()} frames, "
            f"and primitives need at least {MIN_FRAMES}"
        )


def _on_grid(sequences: list[Floats], n_frames: int) -> Floats:
    """`(time, channel)` trials as `(trial, channel, frame)`, by splines. Beside a gap is a gap."""
    grid = np.empty((len(sequences), sequences[0].shape[1], n_frames))
    for out, sequence in zip(grid, sequences, strict=True):
        if len(sequence) == n_frames:
            out[:] = sequence.T
            continue
        positions, filled = np.linspace(0, len(sequence) - 1, n_frames), bridged(sequence.T)
        out[:] = CubicSpline(np.arange(len(sequence)), filled, axis=1)(positions)
        # A spline overshoots at corners, which would make a rectified signal negative.
        np.clip(out, filled.min(axis=1)[:, None], filled.max(axis=1)[:, None], out=out)
        around = (
            sequence[np.floor(positions).astype(int)] + sequence[np.ceil(positions).astype(int)]
        )
        out[np.isnan(around.T)] = np.nan
    return grid
