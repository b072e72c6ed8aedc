"""The fitted curve of all the recorded channels, averaged over drawn segmentations."""

from dataclasses import replace

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.segmentation.binning.kernels.moments import Weighted, mean_curve
from bayesmotion.segmentation.binning.kernels.polynomials import SegmentPrior
from bayesmotion.segmentation.kernels.stream import Stream, coarsened
from bayesmotion.segmentation.results import Found

_DRAWS = 32  # segmentations that the curve is averaged over
_SMALL_NOISE = 1e-6  # the prior's scatter, so that each channel's band is its own residuals'
_FREEDOM = 3.0  # the fewest whole degrees of freedom with which that band is finite


def fitted_curve(
    values: Floats,
    found: Found,
    gain: Floats,
    weight: float,
    rng: np.random.Generator,
    stroke_gains: tuple[float, float] = (0.0, 0.0),
) -> tuple[Floats, Floats]:
    """The `(time, channel)` mean and SD of polynomials whose coefficients have the prior `gain`.

    `weight` is what each scored frame counts for.
    """
    starts, n_scored, step = (
        found.posterior.draw(_DRAWS, rng),
        found.posterior.frame[-1],
        found.step,
    )
    stops = np.append(starts[:, 1:], np.full((len(starts), 1), -1), axis=1)
    pairs = np.array([starts, np.where(stops < 0, n_scored, stops)])[:, starts >= 0]
    (start, stop), counts = np.unique(pairs, axis=1, return_counts=True)
    n_frames, n_channels = values.shape
    coarse = coarsened(Stream(values), step, average=True)[0]
    coarse = replace(coarse, weight=weight)
    prior = SegmentPrior(gain, np.full(n_channels, _SMALL_NOISE), _FREEDOM, False, *stroke_gains)
    segments = Weighted(start, stop, counts / len(starts))
    moments = mean_curve(coarse, prior, segments)
    if np.isnan(coarse.values).any():  # with no residuals, the variance is the channel's own, 1
        moments = moments[0], np.sqrt(moments[1] ** 2 + _unseen(coarse.values, segments))
    if step == 1:
        return moments
    place = np.clip((np.arange(n_frames) - (step - 1) / 2) / step, 0, n_scored - 1)
    below = np.minimum(place.astype(int), n_scored - 2)
    share = (place - below)[:, None]
    mean, sd = (values[below] * (1 - share) + values[below + 1] * share for values in moments)
    return mean, sd


def _unseen(values: Floats, segments: Weighted) -> Floats:
    """The `(time, channel)` probability that a frame's segment has no value of the channel."""
    start, stop, probability = segments
    seen = np.pad(np.cumsum(~np.isnan(values), axis=0), ((1, 0), (0, 0)))
    empty, changes = probability[:, None] * (seen[stop] == seen[start]), np.zeros(seen.shape)
    np.add.at(changes, start, empty)
    np.subtract.at(changes, stop, empty)
    return np.maximum(changes.cumsum(axis=0)[:-1], 0.0)
