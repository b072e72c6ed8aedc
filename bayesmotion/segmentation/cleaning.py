"""Tracking faults that would pass for boundaries. They become gaps, and the result says so."""

import numpy as np

from bayesmotion.numerics.compiled import Flags, Floats
from bayesmotion.trials.prepare.series import runs

_SPIKE_SIZE = 12.0  # median steps, which is 11 SDs of white noise
_SPIKE_ISOLATION = 3.0  # times the movement just before, across and just after it
_LEAST_STEP = 1e-3  # of the SD: the median step of a noiseless or coarsely rounded channel is 0
_HELD_FRAMES = 20  # identical values in a row, which no noisy sensor gives
_NOISY = 1e-9  # SDs of an eighth difference, which is 0 for any polynomial that can be fitted


def _spikes(series: Floats) -> Flags:
    """Single frames that leave the curve and come straight back."""
    seen = np.flatnonzero(~np.isnan(series))
    flags = np.zeros(len(series), dtype=bool)
    if len(seen) < 5:
        return flags
    values = np.pad(series[seen], 2, mode="reflect")  # so the first and last frames are tested too
    steps = np.abs(np.diff(values))
    size = np.minimum(steps[1:-2], steps[2:-1])
    around = np.maximum.reduce([steps[:-3], steps[3:], np.abs(values[3:-1] - values[1:-3])])
    least = _SPIKE_SIZE * max(float(np.median(steps)), _LEAST_STEP)
    flags[seen] = (size > least) & (size > _SPIKE_ISOLATION * around)
    return flags


def _held(values: Floats) -> Flags:
    """Stretches in which a noisy channel stands perfectly still while another goes on."""
    flags, same = np.zeros(values.shape, dtype=bool), np.diff(values, axis=0) == 0
    for channel in np.flatnonzero(same.sum(axis=0) >= _HELD_FRAMES):
        roughness = np.abs(np.diff(values[1:, channel][~same[:, channel]], 8))
        roughness = roughness[~np.isnan(roughness)]
        if len(roughness) < _HELD_FRAMES or np.median(roughness) < _NOISY:
            continue
        for run in runs(same[:, channel]):
            if run.stop - run.start >= _HELD_FRAMES and same[run].mean(axis=0).min() < 0.5:
                flags[run.start : run.stop + 1, channel] = True
    return flags


def cleaned(sequences: list[Floats], *, held: bool) -> tuple[list[Floats], list[str]]:
    """Standardised recordings without their spikes and, if asked, their held values."""
    result, n_spikes, n_held = [], 0, 0
    for values in sequences:
        spikes = np.transpose([_spikes(series) for series in np.ascontiguousarray(values.T)])
        stuck = _held(values) if held else np.False_
        n_spikes, n_held = n_spikes + int(spikes.sum()), n_held + int(stuck.sum())
        result.append(np.where(spikes | stuck, np.nan, values))
    counts = {"one-frame spikes": n_spikes, "held by a channel while others moved": n_held}
    return result, [f"Values left out as {what}: {n:,}." for what, n in counts.items() if n]
