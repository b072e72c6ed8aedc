"""Trials as curves of one length: resampling them, and filling their gaps."""

import numpy as np

from bayesmotion.arrays import Floats, Integers, kernel

RESOLUTION = 0.02  # in SDs of a channel: smaller differences are rounding or resampling error
_DONORS = 3  # similar trials that shape a gap; one alone would make two trials into twins
_MOST_REFERENCES = 600  # trials that each is compared with, so that the cost stays linear


def spaced(n: int, most: int) -> Integers:
    """At most `most` positions, spread evenly over `range(n)`."""
    return np.linspace(0, n - 1, min(n, most)).round().astype(np.int64)


def central_first(curves: Floats) -> Integers:
    """An order that does not depend on the given one: by distance from the median curve."""
    return np.argsort(((curves - np.median(curves, axis=0)) ** 2).sum(axis=(1, 2)), kind="stable")


def resample(sequence: Floats, n_frames: int) -> Floats:
    """Means over `n_frames` equal parts of a `(time, channel)` array; NaN where none is seen."""
    return _resample(np.require(sequence, np.float64, ["C", "W"]), n_frames)


@kernel
def _resample(sequence: Floats, n_frames: int) -> Floats:
    length, n_channels = sequence.shape
    per_part = 2 * -(-length // n_frames)
    sums, counts = np.zeros((n_frames, n_channels)), np.zeros((n_frames, n_channels))
    for step in range(n_frames * per_part):
        time = (step + 0.5) * (length - 1) / (n_frames * per_part)
        before, part = int(time), step // per_part
        after, weight = min(before + 1, length - 1), time - before
        for c in range(n_channels):
            left, right = sequence[before, c], sequence[after, c]
            value = left + weight * (right - left)
            value = right if np.isnan(left) else left if np.isnan(right) else value
            sums[part, c] += 0.0 if np.isnan(value) else value
            counts[part, c] += 0.0 if np.isnan(value) else 1.0
    return sums / counts


def group_means(values: np.ndarray, groups: Integers) -> Floats:
    """For each row, the mean of the rows in its group."""
    groups, counts = np.unique(groups, return_inverse=True, return_counts=True)[1:]
    sums = np.add.reduceat(values[np.argsort(groups, kind="stable")], counts.cumsum() - counts)
    return (sums.T / counts).T[groups]


def fill_gaps(curves: Floats, references: Floats) -> Floats:
    """Fill `(trial, time, channel)` curves from the references most like their observed parts.

    A gap takes the shape of its donors, moved to meet the trial's own values at both edges.
    Filling it with the mean of all trials would put the trial between strategies.
    """
    filled = curves.copy()
    references = references[spaced(len(references), _MOST_REFERENCES)]
    times = np.arange(curves.shape[1])
    for i in np.flatnonzero(np.isnan(curves).any(axis=(1, 2))):
        squares = (references - curves[i]) ** 2
        shared = (~np.isnan(squares)).sum(axis=(1, 2))
        distance = np.where(shared, np.nansum(squares, axis=(1, 2)) / np.maximum(shared, 1), np.inf)
        nearest = np.argsort(distance, kind="stable")
        for c in np.flatnonzero(np.isnan(curves[i]).any(axis=0)):
            own, others = curves[i, :, c], references[nearest, :, c]
            usable = ~np.isnan(others)
            usable &= usable.cumsum(axis=0) <= _DONORS
            known = usable.any(axis=0)
            shape = np.zeros(len(times))
            if known.any():
                means = np.where(usable, others, 0).sum(axis=0)[known] / usable.sum(axis=0)[known]
                shape = np.interp(times, times[known], means)
            seen = ~np.isnan(own)
            shift = np.interp(times, times[seen], (own - shape)[seen]) if seen.any() else 0.0
            filled[i, :, c] = shape + shift
    return filled
