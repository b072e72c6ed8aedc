"""Zero-phase filters, EMG envelopes, and filling short gaps."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import xarray as xr
from scipy.interpolate import PchipInterpolator
from scipy.signal import butter, sosfiltfilt

from bayesmotion.arrays import Floats
from bayesmotion.trials.container import TrialsLike, as_trials, unpad
from bayesmotion.trials.prepare.series import (
    alike_columns,
    by_stretch,
    continuous,
    rates_of,
    rebuilt,
    runs,
)

_SETTLING = 3.0  # periods of the lowest cut-off that pad each end, for the filter to settle in


def smooth(trials: TrialsLike, cutoff: float = 6.0, *, order: int = 2) -> xr.DataArray:
    """Low-pass trials without delay: a Butterworth filter, forwards and then backwards.

    Each stretch between gaps is filtered alone, so gaps stay as they are. Angles are unwrapped.

    Parameters
    ----------
    cutoff
        In Hz, of each pass. The two passes together halve the amplitude there.
    order
        Of each pass.
    """
    trials = as_trials(trials)
    pairs = zip(continuous(trials), rates_of(trials, "filtering"), strict=True)
    filtered = [
        by_stretch(values, zero_phase(cutoff, "lowpass", order, rate)) for values, rate in pairs
    ]
    return rebuilt(trials, filtered, f"Low-passed at {cutoff:g} Hz.")


def emg_envelope(
    trials: TrialsLike, *, high_pass: float = 20.0, low_pass: float = 6.0, normalise: bool = False
) -> xr.DataArray:
    """Raw EMG as envelopes: high-passed, rectified and low-passed without delay, and not below 0.

    Parameters
    ----------
    high_pass, low_pass
        Cut-offs in Hz. The first removes offsets and movement artefacts.
    normalise
        Divide each muscle by its peak over all of these trials.
    """
    trials = as_trials(trials)
    envelopes = []
    for values, rate in zip(unpad(trials), rates_of(trials, "an envelope"), strict=True):
        rectified = np.abs(by_stretch(values, zero_phase(high_pass, "highpass", 4, rate)))
        # Mirrored ends keep the mean level, where a point reflection would pin it to one sample.
        envelope = by_stretch(rectified, zero_phase(low_pass, "lowpass", 2, rate, "even"))
        envelopes.append(np.maximum(envelope, 0))
    note = (
        f"EMG envelopes: high-passed at {high_pass:g} Hz, rectified, low-passed at {low_pass:g} Hz"
    )
    if not normalise:
        return rebuilt(trials, envelopes, f"{note}.")
    peak = np.fmax.reduce(np.concatenate(envelopes))
    scaled = [values / np.where(peak > 0, peak, 1) for values in envelopes]
    return as_trials(rebuilt(trials, scaled, f"{note}, as shares of each peak."), units="")


def fill_gaps(trials: TrialsLike, longest: float = 0.1) -> xr.DataArray:
    """Bridge gaps of up to `longest` seconds with a cubic that does not overshoot.

    Longer gaps, and those at a trial's ends, stay missing. The models need no filling.
    """
    trials = as_trials(trials)
    sequences, n_filled = continuous(trials), 0
    for values, rate in zip(sequences, rates_of(trials, "filling gaps"), strict=True):
        seen = ~np.isnan(values)
        for columns in alike_columns(seen):
            known = seen[:, columns[0]]
            short = [
                np.arange(gap.start, gap.stop)
                for gap in runs(~known)
                if gap.start > 0
                and gap.stop < len(known)
                and gap.stop - gap.start <= round(longest * rate, 6)
            ]
            if short:
                frames = np.concatenate(short)
                curve = PchipInterpolator(np.flatnonzero(known), values[np.ix_(known, columns)])
                values[np.ix_(frames, columns)] = curve(frames)
                n_filled += len(frames) * len(columns)
    return rebuilt(trials, sequences, f"Filled {n_filled:,} values in gaps of up to {longest:g} s.")


@lru_cache(maxsize=64)
def zero_phase(
    cutoff: float, kind: str, order: int, rate: float, ends: str = "odd"
) -> Callable[[Floats], Floats]:
    """A forward-backward Butterworth filter of `(time, channel)` values of any length."""
    if not 0 < cutoff < rate / 2:
        raise ValueError(
            f"a cut-off of {cutoff:g} Hz must lie between 0 and half the rate, {rate / 2:g} Hz"
        )
    sections = butter(order, cutoff, kind, fs=rate, output="sos")
    padding = int(_SETTLING * rate / cutoff)

    def apply(values: Floats) -> Floats:
        return sosfiltfilt(
            sections, values, axis=0, padtype=ends, padlen=min(padding, len(values) - 1)
        )

    return apply
