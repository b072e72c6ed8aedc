"""Where on the ring a cycle starts.

A ring without a gate fits equally well however it is turned, so its zero is a convention: the rest
if there is one, or else the lowest point of a leading channel, or the start of the user's example.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, label

from bayesmotion.arrays import Flags, Floats
from bayesmotion.segmentation.cycles.chain import PACE, fourier_basis
from bayesmotion.segmentation.cycles.em import RingFit, expectations
from bayesmotion.segmentation.cycles.features import Features, UnbrokenStretch

_SLOW = 0.3  # of the mean cycle's mean speed
_RESTING = 0.1  # of a repetition's greatest speed
_LEAST_PAUSES = 0.25  # a phase is the rest if the movement pauses there in this share of cycles
_LEAST_DWELL = 0.15  # or if the mean cycle is slow there for this share of its time
_LEADING = 0.7  # of the largest amplitude at the cycle's own frequency


class Landmark(NamedTuple):
    """The start of a cycle."""

    phase: float  # from 0 to 1
    kind: Literal["pause", "rest", "lowest", "example"]
    channel: int = -1  # that is lowest there


def find_landmark(ring: RingFit, features: Features) -> Landmark:
    """The phase of the pauses, or the end of the rest, or the lowest point of a channel."""
    if features.leading is not None:
        return _lowest_point(ring, features)
    n, slow = ring.chain.n_phases, _slow_phases(ring.mean_cycle)
    pauses = _nearby(_pause_counts(ring))
    # A recording that starts or ends at a slow phase was probably started or stopped at the rest.
    firsts, lasts = (sum(own[i, :n] for own in ring.expected.states) for i in (0, -1))
    ends = _nearby(np.roll(firsts, -1) + np.roll(lasts, 1)) * (_nearby(slow.astype(float)) > 0.5)
    if pauses_often(ring):
        weight = np.where(pauses >= pauses.max() / 2, pauses + 2 * ends, 0)
        return Landmark((np.argmax(weight) + 0.5) / n, "pause")

    shift = int(np.argmin(slow))  # so that no slow run is divided
    runs, n_runs = label(np.roll(slow, -shift))
    rests = [(np.flatnonzero(runs == run + 1) + shift) % n for run in range(n_runs)]
    support = [max(len(rest) / (_LEAST_DWELL * n), ends[rest].max()) for rest in rests]
    if rests and max(support) > 1:
        rest = rests[int(np.argmax(support))]
        return Landmark((rest[-1] + 1 - min(len(rest) / 2, 1)) / n, "rest")
    return _lowest_point(ring, features)


def _lowest_point(ring: RingFit, features: Features) -> Landmark:
    cosine, sine = ring.parameters.harmonics[1:3] @ features.loadings.T
    amplitude = np.hypot(cosine, sine)
    first_large = int(np.argmax(amplitude >= _LEADING * amplitude.max()))
    channel = first_large if features.leading is None else features.leading
    lowest = np.arctan2(-sine[channel], -cosine[channel]) / (2 * np.pi) % 1
    return Landmark(float(lowest), "lowest", channel)


def pauses_often(ring: RingFit) -> bool:
    """Whether there is a phase at which the movement often pauses."""
    return bool(_nearby(_pause_counts(ring)).max() >= max(_LEAST_PAUSES * ring.n_turns, 1.0))


def example_landmark(ring: RingFit, example: UnbrokenStretch) -> Landmark:
    """The phase at which an example of one cycle starts and ends."""
    n, states = ring.chain.n_phases, expectations(ring.tables, [example]).states[0]
    at_phase = states[:, :n] + states[:, n : 2 * n]
    circle = np.exp(2j * np.pi * (np.arange(n) + 0.5) / n)
    half_step = np.exp(1j * np.pi / len(states))
    mean = at_phase[0] @ circle / half_step + at_phase[-1] @ circle * half_step
    return Landmark(float(np.angle(mean) / (2 * np.pi) % 1), "example")


def from_rest_to_rest(curve: Floats, start: int, stop: int) -> slice:
    """The rows of a `(row, axis)` curve over which the movement between those two is under way.

    On each side it ends where it first comes to rest, or else where it is slowest.
    """
    speed = np.linalg.norm(gaussian_filter1d(curve, 1, axis=0, order=1, mode="nearest"), axis=1)
    resting = _RESTING * speed[start:stop].max()
    moving = start + np.flatnonzero(speed[start:stop] >= resting)
    speed = np.maximum(speed, resting)
    before, after = np.argmin(speed[moving[0] :: -1]), np.argmin(speed[moving[-1] :])
    return slice(moving[0] - before, moving[-1] + after + 1)


def _slow_phases(cycle: Floats) -> Flags:
    """Where a `(phase, axis)` cycle hardly moves."""
    speed = np.linalg.norm(np.roll(cycle, -1, axis=0) - np.roll(cycle, 1, axis=0), axis=1)
    return speed < _SLOW * speed.mean()


def with_rest_last(cycle: Floats) -> Floats:
    """A `(phase, axis)` cycle that starts in its rest, turned to start as it sets off."""
    return np.roll(cycle, -np.argmin(_slow_phases(cycle)), axis=0)


def turned(ring: RingFit, phase: float) -> Floats:
    """The ring's mean cycle `(phase, axis)`, with that phase as its zero."""
    chain = ring.chain
    phases = (np.arange(chain.n_phases) + 0.5) / chain.n_phases + phase
    return fourier_basis(phases, chain.basis.shape[1] // 2) @ ring.parameters.harmonics


def _pause_counts(ring: RingFit) -> Floats:
    """The expected number of pauses at each phase: half for stopping, and half for setting off."""
    chain, n, uses = ring.chain, ring.chain.n_phases, ring.expected.sums.transitions
    stops, starts = (
        (chain.source < n) & (chain.target >= n),
        (chain.source >= n) & (chain.target < n),
    )
    stopped = np.bincount((chain.source[stops] + 1) % n, uses[stops], n)
    return (stopped + np.bincount((chain.target[starts] - 1) % n, uses[starts], n)) / 2


def _nearby(counts: Floats) -> Floats:
    """Sums over about a step on each side."""
    return gaussian_filter1d(counts, PACE, mode="wrap") * PACE * np.sqrt(2 * np.pi)
