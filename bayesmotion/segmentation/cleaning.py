"""Tracking faults that would pass for boundaries. They become gaps, and the result says so."""

import numpy as np

from bayesmotion.numerics.compiled import Flags, Floats
from bayesmotion.numerics.spikes import find_spikes
from bayesmotion.trials.prepare.series import runs

_HELD_FRAMES = 20  # identical values in a row, which no noisy sensor gives
_NOISY = 1e-9  # SDs of an eighth difference, which is 0 for any polynomial that can be fitted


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
        spikes = find_spikes(values)
        stuck = _held(values) if held else np.False_
        n_spikes, n_held = n_spikes + int(spikes.sum()), n_held + int(stuck.sum())
        result.append(np.where(spikes | stuck, np.nan, values))
    counts = {"one-frame spikes": n_spikes, "held by a channel while others moved": n_held}
    return result, [f"Values left out as {what}: {n:,}." for what, n in counts.items() if n]
