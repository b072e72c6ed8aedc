"""Rings that are fitted to excerpts of the features, as candidates for the cycle."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import center_of_mass, label, maximum_filter1d, uniform_filter1d

from bayesmotion.arrays import Floats
from bayesmotion.segmentation.cycles.chain import PACE, Form, make_chain
from bayesmotion.segmentation.cycles.em import RingFit, maximise, starting_point
from bayesmotion.segmentation.cycles.features import STEPS_PER_CYCLE, Features, UnbrokenStretch
from bayesmotion.segmentation.cycles.landmarks import (
    Landmark,
    example_landmark,
    find_landmark,
    from_rest_to_rest,
    pauses_often,
    turned,
    with_rest_last,
)
from bayesmotion.segmentation.cycles.priors import CyclePriors
from bayesmotion.segmentation.cycles.rivals import evidence_without_cycles

type Clock = Callable[[float], Features | None]  # the features that suit a cycle of that duration

LEAST_STEPS, MOST_STEPS = 3, 4 * STEPS_PER_CYCLE  # in a ring
_BLOCK, _MOST_BLOCKS = 10 * STEPS_PER_CYCLE, 6  # the excerpts of a long recording
_MOST_WINDOWS = 120  # that are tried as the first example
_MOVING = 0.82  # of a cycle with a rest: the part that gets the usual number of steps
_CLEAR = 0.5  # nats a step, by which a rhythm beats the models without cycles
_TOLERANCE = 2e-3  # nats a step, at which EM on a proposal stops


@dataclass(frozen=True)
class Excerpts:
    """Enough of the recordings to try proposals on."""

    features: Features
    priors: CyclePriors
    iterations: int  # of EM, at most

    @cached_property
    def stretches(self) -> list[UnbrokenStretch]:
        """All of short recordings, and else blocks chosen in proportion to their movement."""
        if self.features.n_steps <= _BLOCK * _MOST_BLOCKS:
            return self.features.stretches
        blocks = [
            stretch.part(start, start + _BLOCK)
            for stretch in self.features.stretches
            for start in range(0, len(stretch.seen) - 2, _BLOCK)
        ]
        movement = np.cumsum([np.sum(np.diff(block.values, axis=0) ** 2) for block in blocks])
        n_wanted = -(-_BLOCK * _MOST_BLOCKS * len(blocks) // self.features.n_steps)
        marks = (np.arange(n_wanted) + 0.5) / n_wanted * movement[-1]
        return [blocks[i] for i in np.unique(np.searchsorted(movement, marks))]

    @cached_property
    def rival_evidence(self) -> float:
        """The log evidence that they hold no cycles."""
        return evidence_without_cycles(self.stretches, self.features.spread, self.priors)

    def fit(self, cycle: Floats, n_steps: float, form: Form, *, rests: bool = False) -> RingFit:
        """A ring that lasts about `n_steps`, started from `cycle` `(time, axis)`."""
        n_phases = PACE * int(np.clip(round(n_steps), LEAST_STEPS, MOST_STEPS))
        chain, spread = make_chain(n_phases, self.priors, form, rests=rests), self.features.spread
        start = starting_point(chain, spread, cycle)
        return maximise(chain, self.stretches, spread, start, self.iterations, _TOLERANCE)

    def is_clear(self, rhythm: RingFit) -> bool:
        """Whether a rhythm describes them so well that no loose one is proposed.

        A loose ring can take half of a clear cycle for the whole, and the rest for deviations.
        """
        n_steps = sum(len(own.seen) for own in self.stretches)
        return rhythm.log_evidence - self.rival_evidence > _CLEAR * n_steps

    def propose_from(self, cycle: Floats, n_steps: float, landmark: Landmark) -> "Proposal":
        """The best form of ring for a cycle that starts at its landmark."""
        fit = partial(self.fit, cycle, n_steps, rests=landmark.kind == "rest")
        rings = [fit("rhythm")]
        if landmark.kind in ("pause", "example"):
            rings.append(fit("repetitions"))
        if landmark.kind != "pause" and not self.is_clear(rings[0]):
            rings.append(fit("loose"))
        best = max(rings, key=lambda ring: (ring.moves, ring.log_evidence))
        return Proposal(self, best, landmark)

    def propose(
        self, cycle: Floats, n_steps: float, example: UnbrokenStretch | None = None
    ) -> "Proposal":
        """The same for a cycle that starts anywhere: a ring without a gate finds the landmark."""
        ring = self.fit(cycle, n_steps, "ungated")
        found = example_landmark(ring, example) if example else find_landmark(ring, self.features)
        return self.propose_from(turned(ring, found.phase), n_steps, found)

    def propose_recurring(self, duration: float) -> "Proposal | None":
        """A ring started from the window of that duration that recurs best, if there is one."""
        n_steps = round(duration / self.features.step)
        if not LEAST_STEPS <= n_steps <= MOST_STEPS:
            return None
        series = [stretch.values for stretch in self.stretches]
        window = recurring_window(series, n_steps, self.priors.resolution)
        return None if window is None else self.propose(window, n_steps)


@dataclass(frozen=True)
class Proposal:
    """A ring with its gate at a landmark."""

    excerpts: Excerpts
    ring: RingFit
    landmark: Landmark

    @property
    def duration(self) -> float:
        """Of its mean cycle."""
        return self.ring.period * self.excerpts.features.step

    @property
    def log_bayes_factor(self) -> float:
        """Against no cycles. What the excerpts gain by the ring is scaled up to the whole."""
        excerpts = self.excerpts
        share = sum(len(own.seen) for own in excerpts.stretches) / excerpts.features.n_steps
        gain = self.ring.log_evidence - excerpts.rival_evidence
        return max(gain, gain / share)

    def spacings(self) -> Floats:
        """The times from the middle of each cycle to that of the next, with any pause."""
        n, gaps = self.ring.chain.n_phases, []
        for states in self.ring.expected.states:
            middle = (states[:, :n] @ -self.ring.chain.basis[:, 1] - 0.3).clip(0)  # a cosine
            runs, n_runs = label(middle)
            times = np.ravel(center_of_mass(middle, runs, range(1, n_runs + 1)))
            gaps += list(np.diff(times) * self.excerpts.features.step)
        return np.array(gaps or [self.duration])

    def mean_cycle_in(self, features: Features, margin: int = 0) -> Floats:
        """`(phase, axis)` means of other features of the same recordings.

        `margin` more rows on each side follow, at the same pace, what comes before and after.
        """
        n, ratio = self.ring.chain.n_phases, self.excerpts.features.step / features.step
        rows = np.arange(-margin, n + margin)
        phases = np.where(rows < 0, PACE, np.where(rows >= n, n - 1 - PACE, rows))
        lags = (rows - phases) * self.ring.period / n  # in steps
        sums, weights = np.zeros((len(rows), len(features.spread))), np.full(len(rows), 1e-9)
        for own, states in zip(self.excerpts.stretches, self.ring.expected.states, strict=True):
            shares = uniform_filter1d(states[:, :n], PACE + 1, axis=1, mode="constant")[:, phases]
            shares[:, margin : margin + n] = states[:, :n]
            times = (own.first + np.arange(len(states))[:, None] + 0.5 + lags) * ratio
            values = features.at(own.recording, times.ravel()).reshape(*times.shape, -1)
            sums += np.einsum("tr,tra->ra", shares, values)
            weights += shares.sum(axis=0)
        return sums / weights[:, None]

    def movement_in(self, features: Features) -> Floats:
        """The mean cycle in other features. Between pauses it reaches from rest to rest."""
        if self.landmark.kind != "pause":
            return self.mean_cycle_in(features)
        n = self.ring.chain.n_phases
        curve = self.mean_cycle_in(features, margin=n)
        return curve[from_rest_to_rest(curve, n, 2 * n)]

    def duration_of(self, cycle: Floats) -> float:
        """Of that many phases."""
        return self.duration * len(cycle) / self.ring.chain.n_phases

    def moved_to(self, excerpts: Excerpts) -> "Proposal":
        """The ring refitted to other features."""
        cycle = self.movement_in(excerpts.features)
        n_steps = self.duration_of(cycle) / excerpts.features.step
        if self.landmark.kind == "pause":
            moved = excerpts.propose_from(cycle, n_steps, self.landmark)
            if pauses_often(moved.ring):  # else it was only a part of the cycle that paused
                return moved
        return excerpts.propose(cycle, n_steps)

    def with_brief_rest(self, clock: Clock) -> "Proposal":
        """A ring with a rest, or with brief and regular pauses, refitted to hold them.

        This is a convention, like the landmark: a foot's time on the ground belongs to its stride.
        """
        priors, spacings, duration = self.excerpts.priors, self.spacings(), self.duration
        if self.landmark.kind == "pause" and len(spacings) >= max(self.ring.n_turns / 2, 2):
            duration, change = np.median(spacings), np.median(np.abs(np.diff(np.log(spacings))))
            if duration > (1 + priors.brief_rest) * self.duration or change > priors.regular_rest:
                return self
        elif self.landmark.kind != "rest":
            return self
        features = clock(_MOVING * duration) or self.excerpts.features
        cycle, excerpts = self.mean_cycle_in(features), replace(self.excerpts, features=features)
        n_resting = max(round(len(cycle) * (duration / self.duration - 1)), 0)
        longer = np.concatenate([cycle, np.linspace(cycle[-1], cycle[0], n_resting)])
        n_steps = duration / features.step
        return excerpts.propose_from(with_rest_last(longer), n_steps, Landmark(0.0, "rest"))


def recurring_window(series: list[Floats], n_steps: int, resolution: float) -> Floats | None:
    """The window that ends where it began, and whose copies elsewhere are closest and most."""
    parts = [sliding_window_view(own, n_steps, axis=0) for own in series if len(own) >= n_steps]
    if not parts:
        return None
    windows = np.concatenate(parts)  # (window, axis, step)
    centred = (windows - windows.mean(axis=2, keepdims=True)).reshape(len(windows), -1)
    energy, floor = np.sum(centred**2, axis=1), centred.shape[1] * resolution**2
    lively = np.flatnonzero(energy >= np.quantile(energy, 0.3))
    tried = lively[:: -(-len(lively) // _MOST_WINDOWS)]
    # The log of the factor by which subtracting the tried window reduces another's variance.
    distance = energy + energy[tried, None] - 2 * centred[tried] @ centred.T
    gain = np.maximum(np.log((energy + floor) / (distance + floor)), 0)
    peaks = gain == maximum_filter1d(gain, n_steps | 1, axis=1)
    gain[np.arange(len(tried)), tried] *= 1e-3  # its match with itself only breaks ties
    jump = np.sum((windows[tried, :, 0] - windows[tried, :, -1]) ** 2, axis=1)
    closure = np.exp(-jump * n_steps / (2 * (energy[tried] + floor)))
    return windows[tried[np.argmax(closure * np.sum(gain, axis=1, where=peaks))]].T
