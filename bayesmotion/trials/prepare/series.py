"""What every step of preparation needs: continuous series in, and labelled trials out."""

from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr

from bayesmotion.arrays import Flags, Floats
from bayesmotion.trials.angles import unwrap_channels
from bayesmotion.trials.container import as_trials, trial_name, unpad
from bayesmotion.trials.padding import DIMS, pad


def continuous(trials: xr.DataArray) -> list[Floats]:
    """A copy of each trial, with its angles unwrapped."""
    return unwrap_channels(unpad(trials), trials["unit"].values)[0]


def rates_of(trials: xr.DataArray, purpose: str) -> Floats:
    """Each trial's rate, which `purpose` cannot do without."""
    rates = trials["rate"].values
    if np.isnan(rates).any():
        name = trial_name(trials, int(np.isnan(rates).argmax()))
        raise ValueError(
            f"{purpose} needs the frame rate, and {name} has none: pass rate= to read or as_trials"
        )
    return rates


def runs(flags: Flags) -> list[slice]:
    """The stretches in which `flags` is true."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2)]


def by_stretch(values: Floats, function: Callable[[Floats], Floats]) -> Floats:
    """Apply `function` to each `(time, channel)` stretch without gaps, so that no gap spreads."""
    result, seen = values.copy(), ~np.isnan(values)
    for columns in alike_columns(seen):
        for run in runs(seen[:, columns[0]]):
            result[run, columns] = function(values[run, columns])
    return result


def alike_columns(seen: Flags) -> list[list[int]]:
    """The channels, grouped by where their gaps are."""
    groups: dict[bytes, list[int]] = {}
    for column, pattern in enumerate(seen.T):
        groups.setdefault(pattern.tobytes(), []).append(column)
    return list(groups.values())


def rebuilt(
    trials: xr.DataArray, sequences: Sequence[Floats], note: str, **coords: object
) -> xr.DataArray:
    """Trials with the labels of `trials` and new values, one sequence for each."""
    lengths = [len(values) for values in sequences]
    kept = {name: c.variable for name, c in trials.coords.items() if "time" not in c.dims}
    kept |= {
        name: xr.Variable("trial", value) for name, value in {"n_frames": lengths, **coords}.items()
    }
    notes = "\n".join([*trials.attrs.get("notes", "").splitlines(), note])
    return as_trials(
        xr.DataArray(pad(sequences), kept, DIMS, attrs={**trials.attrs, "notes": notes})
    )
