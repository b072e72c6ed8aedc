"""Stretches of a recording that may be faults: spikes, and channels that stand exactly still.

Recorded values are data, so finding a stretch changes nothing. Summaries name all of them.
`without_glitches` leaves out only those that a movement cannot explain, and the steps of
`prepare` leave out more for those who ask.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import xarray as xr

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.trials.container import trial_name, unpad
from bayesmotion.trials.names import listed, unit_factor
from bayesmotion.trials.spikes import Frames, find_spikes

# A constant stretch is suspect from 20 frames, or from 15% of a short trial but at least 8 frames.
_LONG, _LONG_SHARE, _LONG_AT_LEAST = 20, 0.15, 8
_TIMES_USUAL = 3  # it is also this much longer than nearly all of the channel's other runs
_LEAST_FRAMES = 4  # of a trial that is suspect for being flat throughout
_LEAST_LEVELS = 8  # that a live channel takes in a trial; one with fewer is a switch, and can rest
_NOISY = 1e-9  # ranges of an eighth difference, which is 0 for any polynomial that can be fitted
_RECURS = 3  # stretches at one level, the fewest that show a pattern
_MOST, _RESTING_SHARE = 0.8, 0.1  # a channel rests where most trials spend a tenth of their frames
_MOST_LIKE = 60  # other trials, drawn at random, which are enough to show what is usual
_CHANNELS_NAMED = 4  # in a summary


@dataclass(frozen=True)
class Stretch:
    """The frames `start:stop` of one channel in one trial, which are given by position.

    Its `kind` is `spike`, or says why the channel may be constant there:

    - `rest`: it rests at that level in most trials, as an unloaded plate does, or all of the
      recording stands still, or the channel is free of noise and so can.
    - `silence`: it is off, as a silent muscle is, but a failed sensor would look the same.
    - `dropout`: nothing in the movement explains it, as when a tracker freezes.
    """

    trial: int
    channel: int
    start: int
    stop: int
    kind: Literal["spike", "rest", "silence", "dropout"]


def find_stretches(trials: xr.DataArray, like: xr.DataArray | None = None) -> list[Stretch]:
    """The suspect stretches, channel by channel. The trials `like` also show what is usual."""
    sequences, units = unpad(trials), trials["unit"].values.tolist()
    frames = Frames.of(sequences)
    if like is None:
        return [
            s for channel, unit in enumerate(units) for s in _stretches_in(frames, channel, unit)
        ]
    # Other trials matter only where something is found, or where a channel never moves.
    starts = frames.lengths.cumsum() - frames.lengths
    flat = np.fmax.reduceat(frames.values, starts) == np.fmin.reduceat(frames.values, starts)
    doubtful = [
        channel
        for channel, unit in enumerate(units)
        if flat[:, channel].any() or any(_stretches_in(frames, channel, unit))
    ]
    if not doubtful:
        return []
    columns = like.indexes["channel"].get_indexer(trials["channel"].values)
    others = unpad(like)
    others = [others[i] for i in np.random.default_rng(0).permutation(len(like))[:_MOST_LIKE]]
    sequences += [np.where(columns >= 0, values[:, columns], np.nan) for values in others]
    frames = Frames.of(sequences)
    found = [s for channel in doubtful for s in _stretches_in(frames, channel, units[channel])]
    return [stretch for stretch in found if stretch.trial < len(trials)]


def _stretches_in(frames: Frames, channel: int, unit: str) -> Iterator[Stretch]:
    spikes = find_spikes(frames, channel, unit)
    starts_anew = (np.diff(spikes) > 1) | (frames.time[spikes[1:]] == 0)
    for rows in np.split(spikes, np.flatnonzero(starts_anew) + 1) if len(spikes) else ():
        start, last = frames.time[rows[[0, -1]]].tolist()
        yield Stretch(int(frames.trial[rows[0]]), channel, start, last + 1, "spike")
    yield from _constant_stretches(frames, channel, unit)


def without_glitches(
    trials: xr.DataArray, like: xr.DataArray | None = None
) -> tuple[xr.DataArray, list[str]]:
    """The trials with gaps at their spikes and dropouts, and a sentence on each kind that occurs.

    An impact that recurs in the movement, a resting level and a silent muscle are kept.
    """
    found = find_stretches(trials, like)
    spikes, dropouts = ([s for s in found if s.kind == kind] for kind in ("spike", "dropout"))
    notes = []
    if dropouts:
        names = dict.fromkeys(str(trials["channel"].values[s.channel]) for s in dropouts)
        notes.append(
            "Left out where exactly constant, as a dead sensor is, "
            f"in {len({s.trial for s in dropouts})} of the trials: {listed(names)}."
        )
    if spikes:
        notes.append(f"Values left out as spikes: {sum(s.stop - s.start for s in spikes):,}.")
    return with_gaps_at(trials, spikes + dropouts), notes


def with_gaps_at(trials: xr.DataArray, stretches: list[Stretch]) -> xr.DataArray:
    """The trials with NaN in these stretches. The given trials are not changed."""
    if not stretches:
        return trials
    values = trials.values.copy()
    for stretch in stretches:
        values[stretch.trial, stretch.start : stretch.stop, stretch.channel] = np.nan
    return trials.copy(data=values)


def suspect_notes(trials: xr.DataArray) -> list[str]:
    """A sentence that names the spikes, and one that names the constant stretches, if any."""
    found = find_stretches(trials)
    kinds = {
        "Spikes that may be tracking glitches": [s for s in found if s.kind == "spike"],
        "Exactly constant, so check that no sensor failed": [s for s in found if s.kind != "spike"],
    }
    return [f"{what}: {_places(trials, own)}." for what, own in kinds.items() if own]


def _places(trials: xr.DataArray, stretches: list[Stretch]) -> str:
    """Such as `knee in trial 3 at frames 18 to 41, and in trials 5, 8; hip in trial 0 at ...`."""
    by_channel: dict[int, list[Stretch]] = {}
    for stretch in stretches:
        by_channel.setdefault(stretch.channel, []).append(stretch)
    places = []
    for channel, (first, *others) in list(by_channel.items())[:_CHANNELS_NAMED]:
        place = f"{trials['channel'].values[channel]} in {trial_name(trials, first.trial)} at "
        last = first.stop - 1
        place += f"frame {last}" if last == first.start else f"frames {first.start} to {last}"
        if n_later := sum(stretch.trial == first.trial for stretch in others):
            place += f" and {n_later:,} more"
        if rest := sorted({stretch.trial for stretch in others} - {first.trial}):
            labels = [str(label) for label in trials["trial"].values[rest]]
            place += f", and in trial{'s' * (len(rest) > 1)} {listed(labels, 8)}"
        places.append(place)
    if (n_more := len(by_channel) - _CHANNELS_NAMED) > 0:
        places.append(f"and {n_more:,} more, which bm.prepare.suspect_stretches lists")
    return "; ".join(places)


def _constant_stretches(frames: Frames, channel: int, unit: str) -> Iterator[Stretch]:
    """Where a channel that otherwise moves freely repeats one value. Gaps are stepped over."""
    rows, values, trial = frames.observed(channel)
    steps, inside = np.abs(np.diff(values)), trial[1:] == trial[:-1]
    same = inside & (steps == 0)
    if np.count_nonzero(same) < _LEAST_FRAMES - 1 or same.sum() == inside.sum():
        return

    # Each run of equal values, of which most are single frames.
    starts = np.flatnonzero(np.append(True, ~same))
    lengths = np.diff(starts, append=len(values))
    if lengths.max() < _LEAST_FRAMES:
        return
    levels, owner = values[starts], trial[starts]
    n_observed = np.bincount(trial)[owner]
    flat = lengths == n_observed
    long = lengths >= np.clip(_LONG_SHARE * n_observed, _LONG_AT_LEAST, _LONG)
    # A rounded channel also stands still, but it arrives and leaves by its smallest step.
    jumps = np.r_[False, inside & (steps > 1.5 * steps[inside & ~same].min()), False]
    abrupt = jumps[starts] | jumps[starts + lengths]
    if (long & abrupt).any():
        # A slow or coarse sensor repeats its values all the time, so a run must stand out.
        usual = max(np.median(lengths), np.quantile(np.append(lengths[~long & ~flat], 1), 0.99))
        long &= lengths > _TIMES_USUAL * usual
    suspect = np.flatnonzero(np.where(flat, lengths >= _LEAST_FRAMES, long & abrupt))
    if not len(suspect) or _typical_levels(levels[~flat], owner[~flat]) < _LEAST_LEVELS:
        return

    first, last = rows[starts], rows[starts + lengths - 1]
    live = np.delete(levels, suspect)
    noisy = _is_noisy(live)
    can_be_silent = not (unit_factor(unit, "deg") or unit_factor(unit, "m"))
    low, high = np.quantile(live, [0.02, 0.98]) if len(live) else (np.nan, np.nan)
    for level in np.unique(levels[suspect]):
        stays = (levels == level) & (lengths > 1) & ~flat
        share = np.bincount(owner[stays], (lengths / n_observed)[stays])
        n_moving = np.count_nonzero(np.bincount(owner[~flat]))
        rests = stays.sum() >= _RECURS and np.sum(share >= _RESTING_SHARE) >= _MOST * n_moving

        own = suspect[levels[suspect] == level]
        # A muscle or a plate is off at the foot of its range, and at the same level each time.
        at_floor = can_be_silent and -0.5 * (high - low) <= level - low <= 0.05 * (high - low)
        is_off = at_floor and (level == 0 or len(own) > 1)
        # Elsewhere in its range, it must pause at one point of the movement, and then come back.
        pauses = own[frames.phase(last[own]) < 1]
        recurs = _share_a_phase(frames.phase(first[pauses]), frames.phase(last[pauses]))
        for run in own:
            kind: Literal["rest", "silence", "dropout"] = "dropout"
            if rests or not (noisy or flat[run]) or _all_still(frames, first[run], last[run]):
                kind = "rest"
            elif is_off or (recurs and run in pauses):
                kind = "silence"
            start, stop = int(frames.time[first[run]]), int(frames.time[last[run]]) + 1
            yield Stretch(int(owner[run]), channel, start, stop, kind)


def _typical_levels(levels: Floats, trial: Integers) -> float:
    """The median number of distinct values in a trial, judged by up to about twenty of them."""
    parts = list(pairwise([0, *(np.flatnonzero(np.diff(trial)) + 1), len(trial)]))
    return float(
        np.median([len(np.unique(levels[a:b])) for a, b in parts[:: len(parts) // 20 + 1]])
    )


def _is_noisy(values: Floats) -> bool:
    """Whether the values have measurement noise, without which a true rest is exactly constant."""
    roughness = np.abs(np.diff(values, 8))
    return len(roughness) >= 8 and bool(np.median(roughness) > _NOISY * np.ptp(values))


def _share_a_phase(starts: Floats, ends: Floats) -> bool:
    """Whether several stretches nearly all cover one point of the movement."""
    if len(starts) < _RECURS:
        return False
    middle = np.median(starts + ends) / 2
    return bool(np.mean((starts <= middle) & (middle <= ends)) >= _MOST)


def _all_still(frames: Frames, first: int, last: int) -> bool:
    """Whether no channel changes in even half of the steps between these frames."""
    changes: Flags = np.abs(np.diff(frames.values[first : last + 1], axis=0)) > 0
    return bool(changes.mean(axis=0).max() <= 0.5)
