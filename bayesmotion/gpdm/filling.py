"""Joining a GPDM's predictions, `(trial, time, channel)` in the user's units, to the recording."""

import numpy as np

from bayesmotion.arrays import Flags, Floats
from bayesmotion.gpdm.kernels.start import interpolate
from bayesmotion.trials.angles import may_wrap, wrapping_period
from bayesmotion.trials.scaling import Scaling

# RMS differences that a file's rounding explains: of a copy in its SDs, and of a constant.
_COPY_ROUNDING, _CONSTANT_ROUNDING = 1e-2, 1e-6
_TURN_ROUNDING = 1e-3  # of a period


def to_recorded_turns(filled: Floats, recorded: Floats, scaling: Scaling) -> Floats:
    """The whole turns to add to the unwrapped angles in `filled`, so that they wrap as recorded."""
    shift, offset = np.zeros_like(filled), recorded - filled
    for c in may_wrap(np.fmax.reduce(np.abs(offset), axis=(0, 1)), scaling.unit):
        values, period = recorded[..., c], scaling.period[c]
        if np.isnan(period):
            period = wrapping_period([scaling.centre[c, None], *values], str(scaling.unit[c]))
        if np.isnan(period):
            continue
        turns = np.nan_to_num(np.round(interpolate(offset[..., c].T).T / period))
        for middle in (0, period / 2):  # the two usual ranges, which gaps should keep to
            if np.nanmax(np.abs(values - middle)) <= (0.5 + _TURN_ROUNDING) * period:
                within = np.round((middle - filled[..., c]) / period)
                turns = np.where(np.isnan(values), within, turns)
                break
        shift[..., c] = period * turns
    return shift


def unknown_channels(
    filled: Floats, filled_sd: Floats, recorded: Floats, scaling: Scaling
) -> Flags:
    """Channels that the fit left out as constants or copies, and that are neither in `recorded`."""
    offset = np.ma.masked_invalid(np.where(filled_sd == 0, recorded - filled, np.nan))
    error = np.sqrt((offset**2).mean(axis=(0, 1)).filled(0))
    rounding = _COPY_ROUNDING * np.abs(scaling.scale) + _CONSTANT_ROUNDING * np.abs(scaling.centre)
    return ~scaling.kept & (error > rounding)
