"""One-frame tracking spikes: single frames that leave a curve and come straight back."""

import numpy as np

from bayesmotion.arrays import Flags, Floats

_SIZE = 12.0  # median steps, which is 11 SDs of white noise
_ISOLATION = 3.0  # times the movement just before, across and just after it
_LEAST_STEP = 1e-3  # of the SD: the median step of a noiseless or coarsely rounded channel is 0
_LEAST_FRAMES = 5  # a frame, and two on each side


def find_spikes(values: Floats) -> Flags:
    """Flag the spikes of a standardised `(time, channel)` array. Gaps are stepped over."""
    seen, flags = ~np.isnan(values), _among_complete(values)
    for c in np.flatnonzero(~seen.all(axis=0)):
        flags[seen[:, c], c] = _among_complete(values[seen[:, c], c])
    return flags


def _among_complete(values: Floats) -> Flags:
    if len(values) < _LEAST_FRAMES:
        return np.zeros(values.shape, dtype=bool)
    mirrored = np.concatenate([values[2:0:-1], values, values[-2:-4:-1]])  # to test the ends too
    steps = np.abs(np.diff(mirrored, axis=0))
    size = np.minimum(steps[1:-2], steps[2:-1])
    steps_beside = steps.copy()
    steps_beside[[1, -2]] = 0  # mirror images of the second and last but one frames' own jumps
    around = np.maximum.reduce(
        [steps_beside[:-3], steps_beside[3:], np.abs(mirrored[3:-1] - mirrored[1:-3])]
    )
    flags = size > np.maximum(_ISOLATION * around, _SIZE * _LEAST_STEP)
    return flags & (size > _SIZE * np.median(steps, axis=0)) if flags.any() else flags
