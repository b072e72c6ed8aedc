"""Leaving one-frame tracking spikes out of trials."""

import numpy as np
import xarray as xr

from bayesmotion.arrays import Flags
from bayesmotion.trials.angles import unwrap_channels
from bayesmotion.trials.container import unpad
from bayesmotion.trials.spike_detection import find_spikes


def without_spikes(trials: xr.DataArray) -> tuple[xr.DataArray, list[str]]:
    """The trials with gaps in place of their spikes, and a sentence if there were any."""
    spikes = _spikes(trials)
    if not spikes.any():
        return trials, []
    note = f"Values left out as one-frame spikes: {spikes.sum():,}."
    return trials.copy(data=np.where(spikes, np.nan, trials.values)), [note]


def _spikes(trials: xr.DataArray) -> Flags:
    recorded, spikes = unpad(trials), np.zeros(trials.shape, dtype=bool)
    frames = np.concatenate(recorded)
    seen = ~np.isnan(frames)
    scale = frames.std(axis=0, where=seen | ~seen.any(axis=0))
    scale = np.where(scale > 0, scale, 1)
    flags = [own[: len(values)] for own, values in zip(spikes, recorded, strict=True)]  # views
    for own, values in zip(flags, recorded, strict=True):
        own[:] = find_spikes(values / scale)
    if not spikes.any():
        return spikes

    # A spike can pass for a wrap, so angles are unwrapped without them. A wrap that lasts one frame
    # can pass for a spike, so each is then judged again on the turn of its neighbours.
    rest = [np.where(own, np.nan, values) for own, values in zip(flags, recorded, strict=True)]
    unwrapped, period = unwrap_channels(rest, trials["unit"].values)
    for c in np.flatnonzero(~np.isnan(period)):
        for own, values, smooth in zip(flags, recorded, unwrapped, strict=True):
            if len(known := np.flatnonzero(~np.isnan(smooth[:, c]))):
                near = np.interp(np.arange(len(values)), known, smooth[known, c])
                turned = values[:, c] - period[c] * np.round((values[:, c] - near) / period[c])
                own[:, c] = find_spikes(turned[:, None] / scale[c])[:, 0]
    return spikes
