"""Putting trials on another time base."""

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.trials.container import TrialsLike, as_trials, trial_name
from bayesmotion.trials.padding import check_size
from bayesmotion.trials.prepare.series import (
    alike_columns,
    by_stretch,
    continuous,
    rates_of,
    rebuilt,
    runs,
)

_SAME_RATE = 0.01  # relative difference that rounded time stamps can explain
# The filter against aliasing is flat over most of the new band, and steep at its end.
_ALIAS_CUTOFF, _ALIAS_ORDER = 0.4, 6


def resample(trials: TrialsLike, rate: float) -> xr.DataArray:
    """Trials at `rate` frames per second, by cubic splines, low-passed first if that is slower.

    Gaps stay gaps, and angles are unwrapped.
    """
    trials = as_trials(trials)
    if not 0 < rate < np.inf:
        raise ValueError(f"rate must be a positive number of frames per second, not {rate}")
    steps = rates_of(trials, "resampling") / rate
    lengths = np.floor(np.round((trials["n_frames"].values - 1) / steps, 6)).astype(int) + 1
    moved = _on_grids(trials, steps, lengths)
    return rebuilt(
        trials, moved, f"Resampled to {rate:g} Hz.", rate=np.full(len(moved), float(rate))
    )


def normalise_time(trials: TrialsLike, n_frames: int = 101) -> xr.DataArray:
    """Stretch each trial to `n_frames`, as `resample` does. Its `rate` then keeps its duration."""
    trials = as_trials(trials)
    if n_frames < 2:
        raise ValueError(f"n_frames must be at least 2, not {n_frames}")
    steps = (trials["n_frames"].values - 1) / (n_frames - 1)
    if not steps.all():
        raise ValueError(
            f"{trial_name(trials, int(steps.argmin()))} has one frame, which cannot be stretched"
        )
    moved = _on_grids(trials, steps, np.full(len(steps), n_frames))
    normalised = rebuilt(
        trials, moved, f"Time-normalised to {n_frames} frames.", rate=trials["rate"].values / steps
    )
    return normalised.assign_attrs(time_normalised=1)


def on_one_clock(trials: xr.DataArray, like: xr.DataArray | None = None) -> xr.DataArray:
    """For models that count frames: trials at the slowest of their rates, or at that of `like`.

    Trials of unknown rate stay as they are, and so do those whose time was normalised.
    """
    reference = trials if like is None else like
    rates, target = trials["rate"].values, float(reference["rate"].min())
    if trials.attrs.get("time_normalised") or reference.attrs.get("time_normalised"):
        return trials
    if not np.any(np.abs(rates / target - 1) > _SAME_RATE):
        return trials
    rates_of(trials, "comparing trials at different rates")
    return resample(trials, target)


def _on_grids(trials: xr.DataArray, steps: Floats, lengths: np.ndarray) -> list[Floats]:
    check_size((len(lengths), int(lengths.max()), trials.sizes["channel"]))
    return [_on_grid(*task) for task in zip(continuous(trials), steps, lengths, strict=True)]


def _on_grid(values: Floats, step: float, length: int) -> Floats:
    """The values at every `step` frames."""
    from scipy.interpolate import CubicSpline

    from bayesmotion.trials.prepare.filtering import zero_phase

    if step > 1 + _SAME_RATE:
        values = by_stretch(values, zero_phase(_ALIAS_CUTOFF / step, "lowpass", _ALIAS_ORDER, 1.0))
    grid, seen = np.round(step * np.arange(length), 9), ~np.isnan(values)
    result = np.full((length, values.shape[1]), np.nan)
    for columns in alike_columns(seen):
        for run in runs(seen[:, columns[0]]):
            inside = slice(
                np.searchsorted(grid, run.start), np.searchsorted(grid, run.stop - 1, "right")
            )
            stretch = values[run, columns]
            result[inside, columns] = (
                CubicSpline(np.arange(run.start, run.stop), stretch)(grid[inside])
                if len(stretch) > 1
                else stretch
            )
    return result
