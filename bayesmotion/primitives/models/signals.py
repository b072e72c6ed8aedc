"""The data as every model of primitives sees them: standardised, and on one time grid."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr
from scipy.fft import dct
from scipy.interpolate import CubicSpline

from bayesmotion.arrays import Floats
from bayesmotion.trials.container import trial_coords, trial_name
from bayesmotion.trials.scaling import Scaling

MIN_FRAMES = 4
_FAINTEST_NOISE = 0.005  # share of variance: a white floor below it is rounding or sensor jitter
_MOST_NOISE = 0.6  # share of variance
_WORTH_THINNING = 0.8  # share of frames: with more, neighbours are nearly independent
_WHITE = 0.35  # of the plateau: the fastest quarter of a white spectrum is not this low by chance
_MARGIN = 0.75  # of the noise's bandwidth. At all of it, neighbours share enough to add a source
_FEWEST_KEPT = 16  # frames: fewer could not tell a handful of sources apart
_SHORT = 0.1  # quantile of the trials' lengths, so that one stray trial does not thin all others
_SEAM = 2.0  # a step from the last frame to the first this much larger, in power, is a break


@dataclass(frozen=True)
class Signals:
    """Trials of one length, with each kept channel at mean 0 and SD 1, and NaN at gaps."""

    values: Floats  # (trial, time, kept channel)
    trials: xr.DataArray
    scaling: Scaling
    n_frames: int  # of the full grid, on which results are reported
    positions: Floats  # of the frames of `values` on that grid

    @classmethod
    def from_trials(
        cls, trials: xr.DataArray, scaling: Scaling | None = None, n_frames: int | None = None
    ) -> "Signals":
        """Time-normalise to the median length. New trials take a fit's `scaling` and `n_frames`."""
        lengths = trials["n_frames"].values
        if lengths.min() < MIN_FRAMES:
            raise ValueError(
                f"{trial_name(trials, int(lengths.argmin()))} has {lengths.min()} frames, "
                f"and primitives need at least {MIN_FRAMES}"
            )
        scaling = scaling or Scaling.fit(trials)
        n_frames = n_frames or int(np.median(lengths))
        values = [at_frames(v, np.linspace(0, len(v) - 1, n_frames)) for v in scaling.apply(trials)]
        positions = np.arange(n_frames, dtype=float)
        return cls(np.stack(values), trials, scaling, n_frames, positions)

    @property
    def baseline(self) -> Floats:
        """What to add to `values` to put each channel's zero back, for non-negative models."""
        return (self.scaling.centre / np.where(self.scaling.kept, self.scaling.scale, 1))[
            self.scaling.kept
        ]

    @cached_property
    def log_jacobian(self) -> Floats:
        """What to add to each trial's log density to have it in the user's units."""
        return self.scaling.log_jacobian(list(self.values))

    @cached_property
    def periodic(self) -> bool:
        """Whether the last frame leads on to the first as smoothly as frames near them do."""
        steps = np.diff(self.values[:, [-2, -1, 0, 1]], axis=1) ** 2
        before, seam, after = np.nansum(steps * np.isfinite(steps).all(axis=1)[:, None], (0, 2))
        return bool(seam < _SEAM * (before + after) / 2)

    @cached_property
    def spectrum(self) -> Floats:
        """The mean power of the signals' cosine transform, at 1/2, 1, 3/2, ... cycles a trial."""
        rows = self.values.transpose(0, 2, 1).reshape(-1, self.values.shape[1]).copy()
        rows = rows[~np.isnan(rows).all(axis=1)]
        frames = np.arange(rows.shape[1])
        for i in np.flatnonzero(np.isnan(rows).any(axis=1)):
            seen = ~np.isnan(rows[i])
            rows[i] = np.interp(frames, frames[seen], rows[i, seen])
        return (dct(rows, norm="ortho")[:, 1:] ** 2).mean(axis=0)

    @cached_property
    def n_independent(self) -> int:
        """How many frames of a trial carry noise of their own, whatever the model.

        A short trial has no more than were recorded. Stretched, its noise would pass for sources.
        """
        recorded = int(np.quantile(self.trials["n_frames"].values, _SHORT, method="lower"))
        if recorded > _WORTH_THINNING * self.values.shape[1]:
            return self._n_by_spectrum()
        return min(self._n_by_spectrum(), max(recorded, _FEWEST_KEPT))

    def _n_by_spectrum(self) -> int:
        """The independent frames that the mean spectrum shows.

        The noise is the widest plateau of the spectrum, by participation ratio, and the slower
        components before it may be signal. White noise reaches the last frequency. Filtered noise
        counts by its bandwidth, which does not grow when the same movement is sampled more finely.
        """
        length, power = self.values.shape[1], self.spectrum
        rest, squares = (np.cumsum(power[::-1] ** exponent)[::-1] for exponent in (1, 2))
        starts = np.flatnonzero(rest > _FAINTEST_NOISE * rest[0])
        if length <= _FEWEST_KEPT or not len(starts):
            return int(length)
        widths = rest[starts] ** 2 / squares[starts]
        start = widths.argmax()
        level = power[start : start + math.ceil(widths[start] / 4)].mean()
        count = start + rest[start] / level
        if rest[start] > _MOST_NOISE * rest[0]:  # that plateau is the signal, so keep all of it
            count = np.max(starts + widths)
        if count > _WORTH_THINNING * length or power[-length // 4 :].mean() > _WHITE * level:
            return int(length)
        if rest[start] <= _MOST_NOISE * rest[0]:
            count = start + _MARGIN * (count - start)
        return max(math.ceil(count) + 1, _FEWEST_KEPT)

    def thinned(self, n_kept: int | None = None) -> "Signals":
        """At `n_kept` evenly spread frames, by default `n_independent`. Criteria use these."""
        n_kept, length = n_kept or self.n_independent, self.values.shape[1]
        if n_kept == length:
            return self
        # Recorded frames are taken as they are, since interpolation would smooth their noise.
        frames = ((np.arange(n_kept) + 0.5) * length / n_kept).astype(int)
        return replace(self, values=self.values[:, frames], positions=self.positions[frames])

    def labelled(self, standardised: Floats, leading: tuple[str, ...] = ()) -> xr.DataArray:
        """Values `(*leading, trial, time, kept channel)` on the full grid, in the user's units."""
        dims = (*leading, "trial", "time", "channel")
        return xr.DataArray(self.scaling.restore(standardised), self.coords(), dims)

    def coords(self) -> dict[str, object]:
        """The coordinates of trials, of the full grid and of the user's channels."""
        grid = {"time": np.arange(self.n_frames)}
        return {**trial_coords(self.trials), **grid, **self.scaling.coords()}

    def notes(self) -> list[str]:
        """What was done to the trials."""
        notes, lengths = self.scaling.notes(), self.trials["n_frames"].values
        if (lengths != self.n_frames).any():
            notes.append(
                f"Trials of {lengths.min()} to {lengths.max()} frames were time-normalised to "
                f"{self.n_frames}."
            )
        if len(self.positions) < self.n_frames:
            notes.append(
                f"Neighbouring frames share their noise, so the likelihood counts "
                f"{len(self.positions)} of each trial's {self.n_frames}."
            )
        return notes


def at_frames(values: Floats, positions: Floats) -> Floats:
    """`(time, channel)` values at fractional frames, by cubic splines. Next to a gap is a gap."""
    if np.array_equal(positions, np.arange(len(values))):
        return values
    frames, gaps = np.arange(len(values)), np.isnan(values)
    filled = np.where(gaps, 0.0, values)
    for c in np.flatnonzero(gaps.any(axis=0) & ~gaps.all(axis=0)):
        filled[:, c] = np.interp(frames, frames[~gaps[:, c]], values[~gaps[:, c], c])
    before, after = np.floor(positions).astype(int), np.ceil(positions).astype(int)
    # A spline overshoots at corners, which would make a rectified signal negative.
    result = np.clip(CubicSpline(frames, filled)(positions), filled.min(axis=0), filled.max(axis=0))
    return np.where(gaps[before] | gaps[after], np.nan, result)
