"""From recordings to the posterior modes of their rings, and the probability of any cycles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.special import expit, logit

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import map_threads
from bayesmotion.segmentation.cycles.em import RingFit, maximise
from bayesmotion.segmentation.cycles.features import (
    STEPS_PER_CYCLE,
    Features,
    make_features,
    stretches_of,
)
from bayesmotion.segmentation.cycles.landmarks import Landmark
from bayesmotion.segmentation.cycles.priors import CyclePriors
from bayesmotion.segmentation.cycles.proposals import LEAST_STEPS, Clock, Excerpts, Proposal
from bayesmotion.segmentation.cycles.rivals import evidence_without_cycles
from bayesmotion.segmentation.cycles.search import search
from bayesmotion.trials.container import TrialsLike, as_trials
from bayesmotion.trials.faults import without_glitches
from bayesmotion.trials.prepare.series import rates_of
from bayesmotion.trials.scaling import Scaling

type Example = tuple[float, float] | TrialsLike

_FEWEST_FRAMES = 5  # in a cycle
_SHORTEST = 0.25  # s: by default nothing faster is a cycle, such as mains hum or ringing
_AROUND_TYPICAL = 1.5  # the factor within which a typical duration is taken to be right
_TURNING = 2.0  # whole turns
_LEAST_SHARE = 1 / 3  # of a recording's movement: with less on the ring, it may have another
_ITERATIONS, _TOLERANCE = 60, 3e-4  # of the last EM; nats a step


type Proposer = Callable[[set[int], int | None], Proposal | None]


class SharedRing(NamedTuple):
    """A ring, fitted to the whole of the recordings that share it."""

    features: Features
    ring: RingFit
    landmark: Landmark
    rival_evidence: float  # the log evidence that the same features hold no cycles

    @property
    def log_bayes_factor(self) -> float:
        """Against no cycles."""
        return self.ring.log_evidence - self.rival_evidence if self.ring.moves else -np.inf

    @property
    def probability(self) -> float:
        """That the recordings hold cycles."""
        return float(expit(self.log_bayes_factor + logit(self.ring.chain.priors.cyclic)))

    @property
    def log_evidence(self) -> float:
        """Of its features, with or without cycles."""
        cyclic = self.ring.chain.priors.cyclic
        gain = np.logaddexp(self.log_bayes_factor + np.log(cyclic), np.log1p(-cyclic))
        return self.rival_evidence + float(gain)

    @property
    def recordings(self) -> set[int]:
        """Their positions."""
        return {stretch.recording for stretch in self.features.stretches}

    def shares(self) -> dict[int, float]:
        """The share of each recording's movement, in squared steps, that lies on the ring."""
        sums = {recording: np.array([0.0, 1e-12]) for recording in self.recordings}
        for own, states in zip(self.features.stretches, self.ring.expected.states, strict=True):
            movement = np.sum(np.diff(own.values, axis=0) ** 2, axis=1)
            sums[own.recording] += movement @ states[1:, :-2].sum(axis=1), movement.sum()
        return {recording: on_ring / total for recording, (on_ring, total) in sums.items()}


@dataclass(frozen=True)
class CycleFit:
    """The recordings, and what was found in them."""

    trials: xr.DataArray  # as they were given
    scaling: Scaling
    sequences: list[Floats]  # standardised
    rates: Floats  # 1 if they are unknown, so that durations count frames
    notes: list[str]
    rings: list[SharedRing]  # no recording has more than one


def fit_cycles(
    trials: xr.DataArray,
    example: Example | None,
    durations: tuple[float | None, float | None, float | None],
    priors: CyclePriors,
    *,
    clean: bool,
) -> CycleFit:
    """`durations` are the user's shortest, typical and longest for the mean cycle."""
    timed = not np.isnan(trials["rate"].values).all()
    rates = rates_of(trials, "comparing their cycles") if timed else np.ones(len(trials))
    if durations[0] or durations[2]:
        rates_of(trials, "a duration in seconds")
    kept, glitches = without_glitches(trials) if clean else (trials, [])
    scaling = Scaling.fit(kept)
    fit = CycleFit(trials, scaling, scaling.apply(kept), rates, scaling.notes() + glitches, [])
    if example is not None and any(durations):
        raise ValueError("an example sets the cycle's duration, so give no other duration with it")
    lengths = trials["n_frames"].values / rates

    def propose(recordings: set[int], leading: int | None) -> Proposal | None:
        if example is not None:
            return _from_example(fit, recordings, example, priors)
        shortest, longest = _duration_limits(lengths, rates, timed, *durations)
        clock = _clock(fit.sequences, rates, scaling, recordings, leading)
        return search(clock, shortest, longest, priors)

    return replace(fit, rings=_rings_for_all(propose, set(range(len(trials))))[0])


def _rings_for_all(
    propose: Proposer, recordings: set[int], leading: int | None = None
) -> tuple[list[SharedRing], float]:
    """One ring, or several if that has the larger evidence; and its log ratio to that of none.

    Another person's squat, or a jog among walks, can be too unlike the first mean cycle to count as
    one. Those with little of their movement on the ring are proposed as a group of their own. That
    group gets its own features, so its evidence on the shared ones is taken to be that without
    cycles, times the ratio on its own.
    """
    if (proposal := propose(recordings, leading)) is None:
        return [], 0.0
    shared = _fit_whole(proposal, recordings)
    rings, evidence = [shared], shared.log_evidence
    unlike = {i for i, share in shared.shares().items() if share < _LEAST_SHARE}
    if unlike and unlike != shared.recordings:
        if shared.landmark.kind == "lowest":  # so that all the rings start at the same phase
            leading = shared.landmark.channel
        alike, rest = _fit_whole(proposal, recordings - unlike), shared.features.of(unlike)
        others, gain = _rings_for_all(propose, unlike, leading)
        without = evidence_without_cycles(rest.stretches, rest.spread, shared.ring.chain.priors)
        if (apart := alike.log_evidence + without + gain) > evidence:
            rings, evidence = [alike, *others], apart
    return rings, evidence - shared.rival_evidence


def _clock(
    sequences: list[Floats],
    rates: Floats,
    scaling: Scaling,
    recordings: set[int],
    leading: int | None = None,
) -> Clock:
    """The features of some of the recordings, for any duration of a cycle."""
    # An angle that keeps turning, as a crank's does, is a ramp once unwrapped. Its cosine repeats.
    scale, centre, period = np.array([scaling.scale, scaling.centre, scaling.period])[
        :, scaling.kept
    ]
    spans = np.fmax.reduce([np.fmax.reduce(own) - np.fmin.reduce(own) for own in sequences])
    sequences = [own if i in recordings else own[:0] for i, own in enumerate(sequences)]
    if (turning := spans * scale > _TURNING * period).any():
        sequences = [own.copy() for own in sequences]
        for own in sequences:
            turns = (centre + scale * own)[:, turning] / period[turning]
            own[:, turning] = np.sqrt(2) * np.cos(2 * np.pi * turns)

    def features_for(duration: float) -> Features | None:
        features = make_features(sequences, rates, max(duration / STEPS_PER_CYCLE, 1 / rates.min()))
        return features and replace(features, leading=leading)

    return features_for


def _duration_limits(
    lengths: Floats,
    rates: Floats,
    timed: bool,
    shortest: float | None,
    typical: float | None,
    longest: float | None,
) -> tuple[float, float]:
    """The range of the mean cycle's duration, in which its logarithm has a uniform prior."""
    low, high = shortest or 0.0, longest or np.inf
    if typical:
        low, high = max(low, typical / _AROUND_TYPICAL), min(high, typical * _AROUND_TYPICAL)
    if low > high:
        raise ValueError("min_duration, typical_duration and max_duration must be in that order")
    if timed and not low:
        low = min(_SHORTEST, high / 2)
    least, most = _FEWEST_FRAMES / rates.min(), min(lengths.max(), lengths.sum() / 2)
    if high < least or low > most or least > most:
        unit = "s" if timed else "frames"
        raise ValueError(
            f"a cycle needs {_FEWEST_FRAMES} frames and room to occur twice, so here it would have "
            f"to last at least {max(low, least):.3g} and at most {min(high, most):.3g} {unit}"
        )
    return max(low, least), min(high, most)


def _from_example(
    fit: CycleFit, recordings: set[int], example: Example, priors: CyclePriors
) -> Proposal | None:
    """The ring that EM reaches from the user's example, with its gate at the example's start."""
    sequences, rates, recording = fit.sequences, fit.rates, 0
    if isinstance(example, tuple | list | np.ndarray) and _is_pair(example):
        start, stop = np.array(example, dtype=float)
        if not 0 <= start < stop <= (end := len(sequences[0]) / rates[0]):
            raise ValueError(f"example=(start, stop) must lie in the first recording: 0 to {end:g}")
    else:
        values, rate = _example_values(fit, example)
        sequences, rates, recording = [*sequences, values], np.append(rates, rate), len(sequences)
        start, stop = 0.0, len(values) / rate
    frames = sequences[recording][round(start * rates[recording]) : round(stop * rates[recording])]
    if np.count_nonzero(~np.isnan(frames).all(axis=1)) < _FEWEST_FRAMES:
        raise ValueError(f"an example needs at least {_FEWEST_FRAMES} observed frames")
    features = _clock(sequences, rates, fit.scaling, recordings | {recording})(stop - start)
    if features is None:
        return None
    n_steps = max(round((stop - start) / features.step), LEAST_STEPS)
    times = start + (np.arange(n_steps) + 0.5) / n_steps * (stop - start)
    cycle = features.at(recording, times / features.step)
    if not (own := features.of(recordings)).stretches:
        return None
    excerpts = Excerpts(own, priors, iterations=10)
    return excerpts.propose(cycle, n_steps, stretches_of(recording, cycle)[0])


def _is_pair(example: Sequence[Any] | np.ndarray) -> bool:
    """Whether it is a start and a stop. Two frames are too few for a cycle."""
    return len(example) == 2 and np.ndim(example[0]) == 0


def _example_values(fit: CycleFit, example: TrialsLike) -> tuple[Floats, float]:
    """The example, standardised as the recordings are, and its rate, by default the first one's."""
    own, names = as_trials(example), fit.trials["channel"].values
    if len(own) != 1:
        raise ValueError(f"example must be one cycle, not {len(own)} trials")
    if isinstance(example, np.ndarray | list | tuple):
        if own.sizes["channel"] != len(names):
            raise ValueError(
                "example must be (start, stop) or the frames of one cycle, but it has "
                f"{own.sizes['channel']} channels, not {len(names)}"
            )
        own = own.assign_coords(channel=names)
    rate = float(own["rate"][0] * fit.rates[0] / fit.trials["rate"][0])
    return fit.scaling.apply(own)[0], fit.rates[0] if np.isnan(rate) else rate


def _fit_whole(proposal: Proposal, recordings: set[int]) -> SharedRing:
    features = proposal.excerpts.features.of(recordings)
    chain, start = proposal.ring.chain, proposal.ring.parameters
    data = features.stretches, features.spread
    jobs: list[Callable[[], Any]] = [
        lambda: maximise(chain, *data, start, _ITERATIONS, _TOLERANCE),
        lambda: evidence_without_cycles(*data, chain.priors),
    ]
    ring, rival = map_threads(lambda job: job(), jobs)
    return SharedRing(features, ring, proposal.landmark, rival)
