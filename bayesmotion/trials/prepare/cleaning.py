"""Listing suspect stretches, and removing spikes and dead sensors for those who want that."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.trials.container import TrialsLike, as_trials
from bayesmotion.trials.faults import find_stretches, with_gaps_at
from bayesmotion.trials.names import listed


def suspect_stretches(trials: TrialsLike) -> pd.DataFrame:
    """A row for each spike and each exactly constant stretch. Nothing is changed.

    Returns
    -------
    pandas.DataFrame
        The `trial`, the `channel`, the frames `start:stop` and the `kind`. That is `spike`, or for
        a constant stretch `rest` (the channel's usual resting level, as of an unloaded plate),
        `silence` (off, as a silent muscle or a failed sensor is) or `dropout` (frozen or lost).
    """
    trials = as_trials(trials)
    labels, channels = trials["trial"].values, trials["channel"].values
    found = sorted(find_stretches(trials), key=lambda s: (s.trial, s.channel, s.start))
    return pd.DataFrame(
        [(labels[s.trial], channels[s.channel], s.start, s.stop, s.kind) for s in found],
        columns=["trial", "channel", "start", "stop", "kind"],
    )


def remove_spikes(trials: TrialsLike, *, channels: Sequence[str] | None = None) -> xr.DataArray:
    """Turn tracking spikes of up to three frames into gaps, in all channels or those named.

    A peak that comes again at the same point of the movement, such as a heel strike, is kept.
    """
    return _removed(as_trials(trials), ("spike",), channels, "spikes")


def remove_dead_sensors(
    trials: TrialsLike, *, channels: Sequence[str] | None = None
) -> xr.DataArray:
    """Turn into gaps the stretches where a channel is exactly constant while others move.

    This also removes a muscle that is truly silent in some trials, so name the `channels` whose
    sensors failed. A level at which a channel rests in most trials, as an unloaded plate does, is
    kept.
    """
    return _removed(as_trials(trials), ("dropout", "silence"), channels, "dead sensors")


def _removed(
    trials: xr.DataArray, kinds: Collection[str], channels: Sequence[str] | None, what: str
) -> xr.DataArray:
    names = trials["channel"].values.tolist()
    wanted = set(names if channels is None else np.atleast_1d(channels).tolist())
    if unknown := wanted.difference(names):
        raise ValueError(f"the trials have no channel {listed(sorted(map(str, unknown)))}")
    found = [s for s in find_stretches(trials) if s.kind in kinds and names[s.channel] in wanted]
    where = listed(dict.fromkeys(names[s.channel] for s in found))
    n_values = sum(s.stop - s.start for s in found)
    note = f"Removed {n_values:,} values as {what}, in {where}." if found else f"Found no {what}."
    notes = "\n".join([*trials.attrs.get("notes", "").splitlines(), note])
    removed = with_gaps_at(trials, found) if found else trials.copy()
    return removed.assign_attrs(notes=notes)
