"""The step before the model: from standardised channels to a few axes on a coarser clock."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.ndimage import uniform_filter1d

from bayesmotion.arrays import Flags, Floats, Integers, kernel

STEPS_PER_CYCLE = 9
_MOST_AXES = 4
_LEAST_AXIS = 0.1  # an axis' least SD: of the first axis', which must have this much of a channel's
# A channel is a carrier, as raw EMG is, if its means over a step keep less than this share of its
# variance and are less correlated than this from step to step.
_CARRIER_SHARE, _CARRIER_CORRELATION = 0.3, 0.3
_ENVELOPE_GAIN = 3.0  # gives the root of a bursting channel's RMS an SD of about 1
_DRIFT_STEPS = 4 * STEPS_PER_CYCLE + 1  # the window of the running mean
_DRIFT = 0.3  # a channel drifts if its SD about that mean is below this share of its whole SD
_LEAST_LOCAL = 0.02  # SDs: what is left of a pure ramp is not magnified beyond this
_LONGEST_GAP = STEPS_PER_CYCLE // 2  # a longer gap divides a recording
_LEAST_STEPS = 3
_LEAST_OBSERVED = 0.2  # of the first axis' squared loadings: a step with less is a gap
_USUAL_KURTOSIS, _MOST_SPARSITY = 4.0, 3.0  # a sine has a kurtosis of 1.5, and noise of 3
_RIDGE = 0.01  # keeps the scores of a partly observed step finite


class UnbrokenStretch(NamedTuple):
    """Part of a recording, with no long gap."""

    recording: int
    first: int  # its first step within the recording
    lagged: Floats  # (step, axis, 4): 1, the value, and the two values before it
    seen: Flags

    @property
    def values(self) -> Floats:
        """`(step, axis)`, interpolated where a step is unseen."""
        return self.lagged[:, :, 1]

    def axes_from(self, first: int) -> "UnbrokenStretch":
        """Without the axes before that one."""
        return self._replace(lagged=self.lagged[:, first:].copy())

    def part(self, start: int, stop: int) -> "UnbrokenStretch":
        """Its steps from `start` to `stop`."""
        steps = slice(start, stop)
        return UnbrokenStretch(
            self.recording, self.first + start, self.lagged[steps], self.seen[steps]
        )


@dataclass(frozen=True)
class Features:
    """What the model observes, and how it was made."""

    stretches: list[UnbrokenStretch]
    step: float  # its duration
    loadings: Floats  # (channel, axis)
    spread: Floats  # (axis,): SDs, of which the first is 1
    enveloped: Flags  # (channel,)
    detrended: Flags  # (channel,)
    leading: int | None = None  # the channel at whose lowest point cycles start, if that is settled

    def of(self, recordings: set[int]) -> "Features":
        """With only the stretches of these recordings."""
        return replace(self, stretches=[s for s in self.stretches if s.recording in recordings])

    @cached_property
    def n_steps(self) -> int:
        """In all the stretches."""
        return sum(len(stretch.seen) for stretch in self.stretches)

    def at(self, recording: int, times: Floats) -> Floats:
        """`(time, axis)` values of a recording, interpolated at times that are counted in steps."""
        own = [stretch for stretch in self.stretches if stretch.recording == recording]
        if not own:
            return np.zeros((len(times), len(self.spread)))
        centres = np.concatenate([part.first + 0.5 + np.arange(len(part.seen)) for part in own])
        values = np.concatenate([part.values for part in own])
        return np.column_stack([np.interp(times, centres, column) for column in values.T])


def make_features(sequences: list[Floats], rates: Floats, step: float) -> Features | None:
    """The principal axes of step means, or None if nothing varies on this clock."""
    averaged = [step_moments(*pair) for pair in zip(sequences, rates * step, strict=True)]
    bounds = np.cumsum([len(means) for means, _ in averaged])[:-1]
    values, within = map(np.concatenate, zip(*averaged, strict=True))
    if len(values) < _LEAST_STEPS:
        return None
    variance = _variance(values)
    correlation = 1 - _variance(np.diff(values, axis=0)) / np.maximum(2 * variance, 1e-300)
    enveloped = variance < _CARRIER_SHARE * (variance + _mean(within))
    enveloped &= correlation < _CARRIER_CORRELATION
    values[:, enveloped] = _ENVELOPE_GAIN * within[:, enveloped] ** 0.25
    local, detrended = _remove_drift(values, bounds)

    loadings, spread = _principal_axes(local)
    if not len(spread) or spread[0] < _LEAST_AXIS:
        return None
    scores = _scores(values - _mean(values), loadings)
    scale = spread[0] * _sparsity(_scores(local, loadings)[:, 0])
    stretches = [
        stretch
        for recording, own in enumerate(np.split(scores / scale, bounds))
        for stretch in stretches_of(recording, own)
    ]
    if not stretches:
        return None
    return Features(stretches, step, loadings, spread / spread[0], enveloped, detrended)


def _mean(values: Floats) -> Floats:
    """Of each column's observed values, and 0 if it has none."""
    seen = ~np.isnan(values)
    return values.sum(axis=0, where=seen) / np.maximum(seen.sum(axis=0), 1)


def _variance(values: Floats) -> Floats:
    return _mean((values - _mean(values)) ** 2)


@kernel
def step_moments(values: Floats, width: float) -> tuple[Floats, Floats]:
    """Each channel's mean and variance within steps of `width` frames, which need not be whole."""
    n_steps, n_channels = round(len(values) / width), values.shape[1]
    means, variances = np.empty((n_steps, n_channels)), np.empty((n_steps, n_channels))
    for step in range(n_steps):
        start, stop = step * width, min((step + 1) * width, len(values))
        for c in range(n_channels):
            count = total = squares = 0.0
            for frame in range(int(start), math.ceil(stop)):
                value = values[frame, c]
                if not math.isnan(value):
                    share = min(frame + 1, stop) - max(frame, start)
                    count += share
                    total += share * value
                    squares += share * value**2
            count = count if count > 1e-6 else np.nan
            means[step, c] = total / count
            variances[step, c] = abs(squares / count - (total / count) ** 2)
    return means, variances


def _remove_drift(values: Floats, bounds: Integers) -> tuple[Floats, Flags]:
    """The values about their running mean, and the channels that drift or travel.

    Those channels are standardised about their running mean, in `values` too.
    """
    recordings = [own for own in np.split(values, bounds) if len(own)]
    local = np.concatenate([own - _running_mean(own) for own in recordings])
    whole = np.concatenate([own - _mean(own) for own in recordings])
    variance = _variance(local)
    drifts = variance < _DRIFT**2 * _variance(whole)
    local[:, drifts] /= np.sqrt(variance[drifts] + _LEAST_LOCAL**2)
    values[:, drifts] = local[:, drifts]
    return local, drifts


def _running_mean(values: Floats) -> Floats:
    """A straight line fitted around each step, so that a ramp is followed to its ends."""
    seen, time = ~np.isnan(values), np.arange(len(values))[:, None] / _DRIFT_STEPS
    filled = np.where(seen, values, 0.0)
    total, t, tt, y, ty = (
        uniform_filter1d(terms, _DRIFT_STEPS, axis=0, mode="constant")
        for terms in (seen * 1.0, seen * time, seen * time**2, filled, filled * time)
    )
    total = np.where(seen, total, np.nan)
    slope = (ty - t * y / total) / (tt - t**2 / total + 1e-6)
    return y / total + slope * (time - t / total)


def _principal_axes(centred: Floats) -> tuple[Floats, Floats]:
    """The loadings `(channel, axis)`, and the SD along each axis."""
    filled = np.nan_to_num(centred)
    filled /= np.sqrt(np.sum(~np.isnan(centred).all(axis=1)) or 1)
    wide = filled.shape[1] > len(filled)
    gram = filled @ filled.T if wide else filled.T @ filled
    variances, vectors = eigh(gram, subset_by_index=(max(len(gram) - _MOST_AXES, 0), len(gram) - 1))
    kept = np.flatnonzero(variances > max(_LEAST_AXIS**2 * variances[-1], 1e-12))[::-1]
    spread = np.sqrt(variances[kept])
    return filled.T @ vectors[:, kept] / spread if wide else vectors[:, kept], spread


def _scores(centred: Floats, loadings: Floats) -> Floats:
    """A step with missing channels is scored on those that it has, unless they are too few."""
    seen, n_axes = ~np.isnan(centred), loadings.shape[1]
    scores, partial = np.nan_to_num(centred) @ loadings, ~seen.all(axis=1)
    outer = np.einsum("ca,cb->cab", loadings, loadings).reshape(len(loadings), -1)
    normal = (seen[partial] @ outer).reshape(-1, n_axes, n_axes)
    solved = np.linalg.solve(normal + _RIDGE * np.eye(n_axes), scores[partial][..., None])[..., 0]
    scores[partial] = np.where(normal[:, :1, 0] < _LEAST_OBSERVED, np.nan, solved)
    return scores


def _sparsity(scores: Floats) -> float:
    """The factor by which long pauses make the SD understate the movement's size."""
    second, fourth = _mean(scores[:, None] ** np.array([2, 4]))
    return float(np.clip(np.sqrt(fourth / _USUAL_KURTOSIS) / (second or 1), 1, _MOST_SPARSITY))


def stretches_of(recording: int, scores: Floats) -> list[UnbrokenStretch]:
    """A recording's `(step, axis)` scores, divided at their long gaps."""
    known = np.flatnonzero(~np.isnan(scores[:, 0]))
    stretches = []
    for steps in np.split(known, np.flatnonzero(np.diff(known) > _LONGEST_GAP + 1) + 1):
        if len(steps) >= _LEAST_STEPS:
            every = np.arange(steps[0], steps[-1] + 1)
            lagged = np.ones((len(every), scores.shape[1], 4))
            for axis, column in enumerate(scores[steps].T):
                lagged[:, axis, 1:] = np.interp(every[:, None] - np.arange(3), steps, column)
            stretches.append(
                UnbrokenStretch(recording, int(steps[0]), lagged, np.isin(every, steps))
            )
    return stretches
