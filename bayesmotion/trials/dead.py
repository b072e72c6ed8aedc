"""Sensors that stop, for a stretch or for a whole trial, while the movement goes on."""

import textwrap
from collections import Counter

import numpy as np
import xarray as xr

from bayesmotion.arrays import Flags, Floats
from bayesmotion.trials.container import unpad
from bayesmotion.trials.prepare.series import runs

_HELD_FRAMES = 20  # identical values in a row, which no noisy sensor gives
_NOISY = 1e-9  # SDs of an eighth difference, which is 0 for any polynomial that can be fitted
_LEAST_DIFFERENCES = 8  # whose median says so
_LEAST_FRAMES = 4  # of a trial in which a flat channel is suspect
_LEAST_LEVELS = 8  # that a live channel takes in a trial; one with fewer is a switch, and can rest
# A value is a channel's resting level, as 0 is for an unloaded plate or a thresholded envelope, if
# this share of the trials in which it moves spend this share of their frames exactly there.
_RESTING_TRIALS, _RESTING_FRAMES = 0.8, 0.1
_LISTED = 80  # characters of channel names in a note


def find_held(values: Floats) -> Flags:
    """Where a noisy channel of a standardised `(time, channel)` array stops while another goes on.

    A rounded channel also stands still, but arrives and leaves by its smallest step.
    """
    steps = np.abs(np.diff(values, axis=0))
    flags, same = np.zeros(values.shape, dtype=bool), steps == 0
    for channel in np.flatnonzero(same.sum(axis=0) >= _HELD_FRAMES):
        roughness = np.abs(np.diff(values[1:, channel][~same[:, channel]], 8))
        roughness = roughness[~np.isnan(roughness)]
        if len(roughness) < _LEAST_DIFFERENCES or np.median(roughness) < _NOISY:
            continue
        own = steps[:, channel]
        jumps = own > 1.5 * own[own > 0].min()
        for run in runs(same[:, channel]):
            abrupt = jumps[max(run.start - 1, 0) : run.stop + 1].any()
            if run.stop - run.start >= _HELD_FRAMES and abrupt and same[run].mean(0).min() < 0.5:
                flags[run.start : run.stop + 1, channel] = True
    return flags


def without_dead(
    trials: xr.DataArray, like: xr.DataArray | None = None
) -> tuple[xr.DataArray, list[str]]:
    """The trials with gaps where a channel was dead, and a sentence if any was.

    A channel is dead where it is exactly constant although it moves in other trials, which are
    those of `like` if given, and does not rest on that value there.
    """
    recorded, channels = unpad(trials), trials["channel"].values
    dead = np.zeros(trials.shape, dtype=bool)
    for flags, values in zip(dead, recorded, strict=True):
        flags[: len(values)] = _standing(values)
    like = trials if like is None else like
    for c in np.flatnonzero(dead.any(axis=0).any(axis=0)):
        flags, known = dead[:, :, c], np.flatnonzero(like["channel"].values == channels[c])
        usual = like.values[:, :, known[0]] if len(known) else np.empty((0, 1))
        flags[flags] = _unusual(trials.values[:, :, c][flags], usual)  # writes to `dead`
    if not dead.any():
        return trials, []
    names = textwrap.shorten(", ".join(map(str, channels[dead.any(axis=0).any(axis=0)])), _LISTED)
    note = (
        "Left out where exactly constant, as a dead sensor is, "
        f"in {dead.any(axis=(1, 2)).sum()} of the trials: {names}."
    )
    return trials.copy(data=np.where(dead, np.nan, trials.values)), [note]


def _standing(values: Floats) -> Flags:
    """Where a trial's channel is flat throughout, or held, while another moves."""
    seen, reach = ~np.isnan(values), np.fmax.reduce(values) - np.fmin.reduce(values)
    moves = reach > 0
    flat = seen & ~moves & (seen.sum(axis=0) >= _LEAST_FRAMES) & moves.any()
    return flat | find_held(values / np.where(moves, reach, 1))


def _unusual(levels: Floats, usual: Floats) -> Flags:
    """Which levels a live channel does not stay on, going by its `(trial, time)` values."""
    ordered = np.sort(usual)  # gaps last
    n_levels = 1 + (ordered[:, 1:] > ordered[:, :-1]).sum(axis=1)
    moving = np.flatnonzero(n_levels > 1)
    if not len(moving) or np.median(n_levels[moving]) < _LEAST_LEVELS:
        return np.zeros(len(levels), dtype=bool)
    stays = np.maximum(np.ceil(_RESTING_FRAMES * (~np.isnan(ordered)).sum(axis=1)), 2).astype(int)
    rests: Counter[float] = Counter()
    for i in moving:
        first, last = ordered[i, : 1 - stays[i]], ordered[i, stays[i] - 1 :]
        rests.update(set(first[first == last].tolist()))
    return ~np.isin(levels, [v for v, n in rests.items() if n >= _RESTING_TRIALS * len(moving)])
