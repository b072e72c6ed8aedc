"""Trials as curves of one length: resampling, filling gaps, and finding the odd ones out."""

import numpy as np
from scipy.spatial.distance import cdist

from bayesmotion.numerics.compiled import Flags, Floats, Integers

RESOLUTION = 0.02  # in SDs of a channel: smaller differences are rounding or resampling error
_DONORS = 3  # similar trials that shape a gap; one alone would make two trials into twins
_MOST_REFERENCES = 600  # trials that each is compared with, so that the cost stays linear
# A looser strategy's trials lie two to three times as far apart as a tight one's, and stay in.
_ISOLATION = 2.5


def spaced(n: int, most: int) -> Integers:
    """At most `most` positions, spread evenly over `range(n)`."""
    return np.linspace(0, n - 1, min(n, most)).round().astype(np.int64)


def resample(sequence: Floats, n_frames: int) -> Floats:
    """Means over `n_frames` equal parts of a `(time, channel)` array; NaN where none is seen."""
    length = len(sequence)
    per_part = 2 * -(-length // n_frames)
    times = (np.arange(n_frames * per_part) + 0.5) * (length - 1) / (n_frames * per_part)
    before = times.astype(np.int64)
    weight = (times - before)[:, None]
    left, right = sequence[before], sequence[np.minimum(before + 1, length - 1)]
    left, right = np.where(np.isnan(left), right, left), np.where(np.isnan(right), left, right)
    fine = (left + weight * (right - left)).reshape(n_frames, per_part, -1)
    with np.errstate(invalid="ignore"):
        return np.nansum(fine, axis=1) / (~np.isnan(fine)).sum(axis=1)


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


def isolated(curves: Floats) -> Flags:
    """Which curves lie far from all but at most one other.

    Far means several times the usual distance to a second neighbour, and more than the usual
    distance to the median curve, which spares the sparse ends of a continuum.
    """
    n = len(curves)
    if n < 5:  # too few to say what is usual
        return np.zeros(n, dtype=bool)
    deviation = curves - np.median(curves, axis=0)
    usual = np.quantile(np.sqrt((deviation**2).mean(axis=1)), 0.75, axis=0)
    points = (deviation / np.maximum(usual, RESOLUTION)).reshape(n, -1)
    chosen = spaced(n, _MOST_REFERENCES)
    distances = cdist(points, points[chosen])
    distances[chosen, np.arange(len(chosen))] = np.inf
    second = np.partition(distances, 1, axis=1)[:, 1]
    limit = max(
        _ISOLATION * np.quantile(second, 0.75),
        np.median(np.linalg.norm(points, axis=1)),
        np.sqrt(points.shape[1]),
    )
    return second > limit
