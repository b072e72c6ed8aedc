"""From recordings to the posterior mode of the best ring, and the probability of any cycles."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import expit, logit

from bayesmotion.arrays import Floats
from bayesmotion.segmentation.cycles.em import RingFit, maximise
from bayesmotion.segmentation.cycles.features import (
    STEPS_PER_CYCLE,
    Features,
    make_features,
    stretches_of,
)
from bayesmotion.segmentation.cycles.landmarks import Landmark
from bayesmotion.segmentation.cycles.priors import CyclePriors
from bayesmotion.segmentation.cycles.proposals import LEAST_STEPS, Excerpts, Proposal
from bayesmotion.segmentation.cycles.search import Clock, search
from bayesmotion.trials.container import TrialsLike, as_trials
from bayesmotion.trials.faults import without_glitches
from bayesmotion.trials.prepare.series import rates_of
from bayesmotion.trials.scaling import Scaling

type Example = tuple[float, float] | TrialsLike

_FEWEST_FRAMES = 5  # in a cycle
_SHORTEST = (
    0.25  # s: by default nothing faster is a cycle, such as mains hum or an impact's ringing
)
_AROUND_TYPICAL = 1.5  # the factor within which a typical duration is taken to be right
_TURNING = 2.0  # whole turns
_ITERATIONS, _TOLERANCE = 60, 3e-4  # of the last EM; nats a step


class Rhythm(NamedTuple):
    """The best ring, fitted to all of the recordings."""

    features: Features
    ring: RingFit
    landmark: Landmark
    log_bayes_factor: float  # against no cycles

    @property
    def probability(self) -> float:
        """That the recordings hold cycles."""
        return float(expit(self.log_bayes_factor + logit(self.ring.chain.priors.cyclic)))


@dataclass(frozen=True)
class CycleFit:
    """The recordings, and what was found in them."""

    trials: xr.DataArray  # as they were given
    scaling: Scaling
    sequences: list[Floats]  # standardised
    rates: Floats  # 1 if they are unknown, so that durations count frames
    notes: list[str]
    found: Rhythm | None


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
    fit = CycleFit(trials, scaling, scaling.apply(kept), rates, scaling.notes() + glitches, None)
    if example is None:
        limits = _duration_limits(trials["n_frames"].values / rates, rates, timed, *durations)
        proposal = search(_clock(fit.sequences, rates, scaling), *limits, priors)
    elif any(durations):
        raise ValueError("an example sets the cycle's duration, so give no other duration with it")
    else:
        proposal = _from_example(fit, example, priors)
    return replace(fit, found=_fit_whole(proposal)) if proposal else fit


def _clock(sequences: list[Floats], rates: Floats, scaling: Scaling) -> Clock:
    # An angle that keeps turning, as a crank's does, is a ramp once unwrapped. Its cosine repeats.
    scale, centre, period = (
        a[scaling.kept] for a in (scaling.scale, scaling.centre, scaling.period)
    )
    spans = np.fmax.reduce([np.fmax.reduce(own) - np.fmin.reduce(own) for own in sequences])
    if (turning := spans * scale > _TURNING * period).any():
        sequences = [own.copy() for own in sequences]
        for own in sequences:
            turns = (centre + scale * own)[:, turning] / period[turning]
            own[:, turning] = np.sqrt(2) * np.cos(2 * np.pi * turns)

    def features_for(duration: float) -> Features | None:
        return make_features(sequences, rates, max(duration / STEPS_PER_CYCLE, 1 / rates.min()))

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


def _from_example(fit: CycleFit, example: Example, priors: CyclePriors) -> Proposal | None:
    """The ring that EM reaches from the user's example, with its gate at the example's start."""
    sequences, rates, recording = fit.sequences, fit.rates, 0
    if isinstance(example, tuple | list) and len(example) == 2 and np.ndim(example[0]) == 0:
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
    if (features := _clock(sequences, rates, fit.scaling)(stop - start)) is None:
        return None
    n_steps = max(round((stop - start) / features.step), LEAST_STEPS)
    times = start + (np.arange(n_steps) + 0.5) / n_steps * (stop - start)
    cycle = features.at(recording, times / features.step)
    own = [stretch for stretch in features.stretches if stretch.recording < len(fit.sequences)]
    if not own:
        return None
    excerpts = Excerpts(replace(features, stretches=own), priors, iterations=10)
    return excerpts.propose(cycle, n_steps, stretches_of(recording, cycle)[0])


def _example_values(fit: CycleFit, example: TrialsLike) -> tuple[Floats, float]:
    """The example, standardised as the recordings are, and its rate, by default the first one's."""
    own, names = as_trials(example), fit.trials["channel"].values
    if len(own) != 1:
        raise ValueError(f"example must be one cycle, not {len(own)} trials")
    if isinstance(example, np.ndarray | list):
        if own.sizes["channel"] != len(names):
            raise ValueError(f"example has {own.sizes['channel']} channels, not {len(names)}")
        own = own.assign_coords(channel=names)
    rate = float(own["rate"][0] * fit.rates[0] / fit.trials["rate"][0])
    return fit.scaling.apply(own)[0], fit.rates[0] if np.isnan(rate) else rate


def _fit_whole(proposal: Proposal) -> Rhythm:
    features = proposal.excerpts.features
    ring, none = (
        maximise(
            own.chain, features.stretches, features.spread, own.parameters, _ITERATIONS, _TOLERANCE
        )
        for own in (proposal.ring, proposal.excerpts.without_cycles)
    )
    log_bayes_factor = ring.log_evidence - none.log_evidence if ring.moves else -np.inf
    return Rhythm(features, ring, proposal.landmark, log_bayes_factor)
