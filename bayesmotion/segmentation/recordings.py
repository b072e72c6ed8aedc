"""From recordings to the streams that the kernels take: clocks, durations and gaps."""

import math
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from bayesmotion.arrays import Flags, Floats
from bayesmotion.segmentation.kernels.projection import bridge_gaps
from bayesmotion.segmentation.kernels.stream import Stream, allowed_counts, durations
from bayesmotion.segmentation.repeats import without_repeats
from bayesmotion.segmentation.settings import SegmentSettings
from bayesmotion.trials.container import TrialsLike, as_trials, trial_name, unpad
from bayesmotion.trials.faults import without_glitches
from bayesmotion.trials.prepare.series import rates_of
from bayesmotion.trials.scaling import Scaling

FEWEST_FRAMES = 8  # two of the shortest moves
MAX_SEGMENTS_SCORED = 2_000_000_000  # without pruning: a few minutes a pass at 12 channels
FEW_PARTIAL = 0.05  # the share of partly missing frames that may be left out unasked
_ROUNDING = 1e-9  # frames, so that 0.1 s at 120 Hz is 12


@dataclass(frozen=True)
class Recordings:
    """The user's recordings, and the standardised streams that a model of segments starts from."""

    trials: xr.DataArray  # as they were given
    scaling: Scaling
    streams: list[Stream]
    notes: list[str]
    rate: float  # of the streams whose spacing is 1, or NaN
    typical: float | None  # the user's typical duration, in frames at that rate


def prepare_recordings(
    recording: TrialsLike, settings: SegmentSettings, *, mend_repeats: bool
) -> Recordings:
    """Check, clean and standardise recordings, and put the user's durations in frames."""
    trials = as_trials(recording)
    kept, glitches = without_glitches(trials) if settings.clean else (trials, [])
    for i, values in enumerate(unpad(kept)):
        if (n_observed := np.count_nonzero(~np.isnan(values).all(axis=1))) < FEWEST_FRAMES:
            raise ValueError(
                f"{trial_name(trials, i)} has {n_observed} observed frames, and segmenting needs "
                f"at least {FEWEST_FRAMES}; a recording is (time, channel)"
            )
    scaling = Scaling.fit(kept)
    sequences, notes = scaling.apply(kept), scaling.notes() + glitches
    if settings.clean and mend_repeats:
        sequences, mended = without_repeats(sequences)
        notes += mended
    streams = as_streams(trials, sequences, settings.min_duration, settings.max_duration)
    rate = float(np.fmax.reduce(trials["rate"].values * [s.spacing for s in streams]))
    typical = None
    if settings.typical_duration is not None:
        rates = trials["rate"].values
        if np.isnan(rates).any() and not np.isnan(rate):
            rates_of(trials, "a duration in seconds")
        typical = settings.typical_duration * (1.0 if np.isnan(rate) else rate)
        if typical < 2:
            raise ValueError(f"typical_duration is {typical:.2g} frames, and must be 2 or more")
        notes += ["The rate is unknown, so typical_duration counts frames."] * math.isnan(rate)
    return Recordings(trials, scaling, streams, notes, rate, typical)


def as_streams(
    trials: xr.DataArray, sequences: list[Floats], shortest: float | None, longest: float | None
) -> list[Stream]:
    """Streams with durations in their own frames, on the clock of the rate with most frames."""
    rates = trials["rate"].values
    if shortest or longest:
        rates_of(trials, "a duration in seconds")
    spacing = np.ones(len(rates))
    if (known := ~np.isnan(rates)).any():
        distinct, which = np.unique(rates[known], return_inverse=True)
        frames = np.bincount(which, trials["n_frames"].values[known])
        spacing[known] = distinct[frames.argmax()] / rates[known]
    streams = []
    for i, (values, rate) in enumerate(zip(sequences, rates, strict=True)):
        fewest = max(math.ceil(shortest * rate - _ROUNDING), 1) if shortest else 1
        most = math.floor(longest * rate + _ROUNDING) if longest else None
        streams.append(Stream(values, float(spacing[i]), shortest=fewest, longest=most))
        if most == 0 or not allowed_counts(streams[-1]):
            limits = f"{fewest} to {most}" if longest else f"at least {fewest}"
            raise ValueError(
                f"{trial_name(trials, i)} has {len(values)} frames, which cannot be cut into "
                f"segments of {limits} frames: widen min_duration and max_duration"
            )
    return streams


def check_unpruned(streams: list[Stream], limit: int = MAX_SEGMENTS_SCORED) -> None:
    """Refuse an exact pass that would take too long or hold too much."""
    if (size := max(len(stream) * durations(stream)[1] for stream in streams)) > limit:
        raise ValueError(
            f"without pruning there are {size:,} segments to score, and the limit is {limit:,}: "
            "set a shorter max_duration, or prune under the Bernoulli prior"
        )


def partly_missing(values: Floats) -> Flags:
    """The frames that have some of a recording's channels, but not all."""
    missing = np.isnan(values)
    missing = missing[:, ~missing.all(axis=0)]  # a channel that a recording lacks spoils no frame
    return missing.any(axis=1) & ~missing.all(axis=1)


def mostly_whole(streams: list[Stream]) -> bool:
    """Whether leaving out the partly missing frames would lose little."""
    return all(partly_missing(stream.values).mean() <= FEW_PARTIAL for stream in streams)


def whole_frames(streams: list[Stream]) -> tuple[list[Stream], list[str]]:
    """The streams without their partly missing frames, and a note if there were any."""
    partial = [partly_missing(stream.values) for stream in streams]
    if not (n_partial := sum(map(np.count_nonzero, partial))):
        return streams, []
    kept = [
        replace(stream, values=np.where(flags[:, None], np.nan, stream.values))
        for stream, flags in zip(streams, partial, strict=True)
    ]
    if any(np.isnan(stream.values).all() for stream in kept):
        raise ValueError('a full covariance needs some whole frames: use covariance="diagonal"')
    return kept, [f"Partly missing frames were left out: {n_partial:,}."]


def partial_note(streams: list[Stream]) -> list[str]:
    """What to say when the diagonal form meets partly missing frames."""
    if any(partly_missing(stream.values).any() for stream in streams):
        return ["Partly missing frames count through their observed channels (diagonal form)."]
    return []


def completed(streams: list[Stream], n_axes: int) -> tuple[list[Stream], list[str]]:
    """The streams with their partly missing frames completed, and a note if there were any."""
    if not (n_partial := sum(int(partly_missing(stream.values).sum()) for stream in streams)):
        return streams, []
    sequences = bridge_gaps([stream.values for stream in streams], n_axes)
    bridged = [replace(s, values=own) for s, own in zip(streams, sequences, strict=True)]
    return bridged, [
        f"Partly missing frames were completed from their other channels: {n_partial:,}."
    ]
