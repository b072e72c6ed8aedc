"""Leaving out what would set a trial apart although its movement does not."""

import xarray as xr

from bayesmotion.trials.dead import without_dead
from bayesmotion.trials.prepare import place
from bayesmotion.trials.spikes import without_spikes


def cleaned(trials: xr.DataArray, remove_place: bool) -> tuple[xr.DataArray, list[str]]:
    """Without dead sensors, spikes and, if asked, their place in the room; and notes on faults."""
    trials, dead = without_dead(trials)  # first, since it would also misplace them
    trials, spikes = without_spikes(place.remove_place(trials) if remove_place else trials)
    return trials, dead + spikes
