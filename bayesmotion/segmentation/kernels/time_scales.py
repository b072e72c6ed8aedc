"""Time scales of recordings: of their noise, of a fit's residuals and of the movement."""

import math

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from bayesmotion.arrays import Floats

_DIFFERENCES = 4  # remove a move's trend, and still span few enough frames to fit inside it
_LAG_RATIO = 1.4  # between the lags that are tried
_FLAT = 0.25  # the log-log slope below which a spread has levelled off; a random walk's is 0.5
_KNEE = 0.8  # a rise in that slope which noise shows by chance in under 5% of short recordings
_DOMINANT = 0.2  # SDs of a channel: "noise" as large as this may be the movement itself
_MEDIAN_DIFFERENCE = 0.6745 * math.sqrt(math.comb(2 * _DIFFERENCES, _DIFFERENCES))  # of unit noise
_SPEED_LAGS = 8  # speeds are taken over this fraction of the lag at which a spread levels off
_GAUSSIAN_TAIL = 1.96 / 0.6745  # the 95th percentile of a Gaussian's magnitude over its median
_TAIL_TOLERANCE = 0.12  # in the log of that ratio; recorded movement is 0.4 to 1 above it
_TAIL_ERROR = 1.5  # about two standard errors of that log, times the root of the sample size
_SPEED_ERROR = 2.0  # the same for speeds, which few recordings of noise exceed
_ROUNDING = 1e-12  # of standardised values
_FEWEST = 4  # times that a lag must fit in a recording
_MOST_VALUES = 200_000  # that a quantile is taken over


def residual_time(residuals: list[Floats], floor: float = 0.0) -> float:
    """The integrated autocorrelation time, up to the first zero and averaged over channels.

    White noise with an SD of `floor` is taken to lie on top, so residuals far below it count as
    independent.
    """
    longest = max(map(len, residuals))
    size, power = next_fast_len(2 * longest), np.zeros(1)
    scale = np.sqrt(sum(np.nansum(values**2 + floor**2, axis=0) for values in residuals))
    scale[scale == 0] = np.inf
    pairs = np.zeros(1)
    for values in residuals:
        white = np.nan_to_num(values) / scale
        power = power + (np.abs(rfft(white, size, axis=0)) ** 2).sum(axis=1)
        power += np.sum(np.count_nonzero(~np.isnan(values), axis=0) * (floor / scale) ** 2)
        pairs = pairs + (np.abs(rfft(~np.isnan(values), size, axis=0)) ** 2).sum(axis=1)
    if not power.any():
        return 1.0
    n_pairs = irfft(pairs, size)[:longest]
    lags = np.flatnonzero(n_pairs > 0.5)  # gaps at a regular interval leave some lags unseen
    covariance = irfft(power, size)[lags] / n_pairs[lags]
    positive = np.argmax(np.append(covariance, 0.0) <= 0)
    area = np.trapezoid(
        np.append(covariance[:positive], 0.0), np.append(lags, longest)[: positive + 1]
    )
    return max(2 * float(area / covariance[0]), 1.0)


def _lags(longest: float) -> list[int]:
    n_lags = math.floor(math.log(max(longest, 1), _LAG_RATIO)) + 1
    return sorted({round(_LAG_RATIO**i) for i in range(n_lags)})


def _differences(sequences: list[Floats], lag: int, order: int) -> Floats:
    stride = math.ceil(sum(values.size for values in sequences) / _MOST_VALUES)
    parts = []
    for values in sequences:
        n = max(len(values) - order * lag, 0)
        terms = (values[k * lag : k * lag + n : stride] for k in range(order + 1))
        parts.append(sum((-1) ** k * math.comb(order, k) * term for k, term in enumerate(terms)))
    return np.concatenate(parts)


def _sizes(sequences: list[Floats], lag: int, order: int) -> tuple[Floats, float]:
    """Each channel's median absolute difference, and the log of their tails over a Gaussian's."""
    sizes = np.sort(np.abs(_differences(sequences, lag, order)), axis=0)
    if not len(sizes):
        return np.full(1, np.nan), np.nan
    ranks = (np.array([[0.5], [0.95]]) * (~np.isnan(sizes)).sum(axis=0)).astype(int)
    median, high = np.take_along_axis(sizes, ranks, axis=0)
    if not (median > _ROUNDING).any():
        return median, np.nan
    median = np.where(median > _ROUNDING, median, np.nan)
    return median, math.log(np.nanmedian(high / median) / _GAUSSIAN_TAIL)


def noise_time(sequences: list[Floats]) -> float | None:
    """The lag beyond which the noise is independent, or None if no stationary noise is evident.

    High differences of filtered noise grow ever more slowly with their lag, until they level off or
    the movement takes over and they grow faster again. Unlike the movement's, they are Gaussian all
    the way. If they are still growing when the recording runs out, the last lag is the best that
    can be said. A run of moves levels off too, and is told from noise by its rests.
    """
    lags: list[int] = []
    tails: list[float] = []
    slopes: list[float] = []
    last = np.array(np.nan)
    for lag in _lags(max(map(len, sequences)) / (2 * _DIFFERENCES)):
        median, tail = _sizes(sequences, lag, _DIFFERENCES)
        if np.isnan(median).all():
            continue
        if np.isnan(tail):
            return None
        growth = np.log(median / last)
        slope = np.inf
        if np.isfinite(growth).any():
            slope = np.nanmedian(growth) / math.log(lag / lags[-1])
            if slope < _FLAT:
                break
            if slope > min(slopes) + _KNEE:
                n_lags = int(np.argmin(slopes)) + 1
                lags, tails, last = lags[:n_lags], tails[:n_lags], np.zeros(1)
                break
        lags.append(lag)
        tails.append(tail)
        slopes.append(slope)
        last = median
    if not lags:
        return None
    n_independent = sum(np.count_nonzero(~np.isnan(values)) for values in sequences) / lags[-1]
    error = _TAIL_ERROR / math.sqrt(n_independent)
    if np.nanmedian(last) > _DOMINANT * _MEDIAN_DIFFERENCE:
        speed_tail = _sizes(sequences, max(lags[-1] // _SPEED_LAGS, 1), 1)[1]
        if speed_tail > max(_TAIL_TOLERANCE, _SPEED_ERROR / math.sqrt(n_independent)):
            return None
    return float(lags[-1]) if abs(np.mean(tails)) < _TAIL_TOLERANCE + error else None


def movement_time(sequences: list[Floats]) -> float:
    """The lag at which poses diverge fastest per frame: about a third of a cycle, or half a move.

    Drift and changes of posture add a constant to that rate, and so do not shift its peak. The
    peak is taken as a weighted mean of lags, which is steadier than the highest of them.
    """
    lags = np.array(_lags(max(map(len, sequences)) / _FEWEST))
    squares = np.zeros(len(lags))
    for i, lag in enumerate(lags):
        steps = _differences(sequences, lag, 1)
        squares[i] = np.nansum(steps**2) / max(int(np.count_nonzero(~np.isnan(steps))), 1)
    rate = np.maximum(squares - squares[0], 0.0) / lags  # white noise adds the same at every lag
    if not rate.any():
        return 1.0
    return float(np.exp(np.average(np.log(lags), weights=(rate / rate.max()) ** 8)))


def time_to_change(sequences: list[Floats], change: float) -> float:
    """The lag, of a frame or more, at which half the squared step of a channel reaches `change`.

    Each frame's step is weighted by its size, so that rests do not make the movement seem slower.
    """
    lags, halves = [], []
    for lag in _lags(max(map(len, sequences)) / _FEWEST):
        steps = _differences(sequences, lag, 1)
        if (n_seen := np.count_nonzero(~np.isnan(steps), axis=1)).any():
            sizes = np.sqrt(np.nansum(steps**2, axis=1) / np.maximum(n_seen, 1))
            lags.append(lag)
            halves.append((sizes @ sizes / (sizes.sum() + _ROUNDING) + _ROUNDING) ** 2 / 2)
            if halves[-1] >= change:
                break
    if not lags:
        return 1.0
    return float(np.exp(np.interp(math.log(change), np.log(halves[-2:]), np.log(lags[-2:]))))
