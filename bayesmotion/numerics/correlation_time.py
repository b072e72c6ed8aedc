"""How many frames make one independent observation."""

import math

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from bayesmotion.numerics.compiled import Floats

_DIFFERENCES = 4  # remove a move's trend, and still span few enough frames to fit inside it
_LAG_RATIO = 1.4  # between the lags that are tried
_FLAT = 0.25  # the log-log slope below which a spread has levelled off; a random walk's is 0.5
_GAUSSIAN_TAIL = 1.96 / 0.6745  # the 95th percentile of a Gaussian's magnitude over its median
_TAIL_TOLERANCE = 0.12  # in the log of that ratio; recorded movement is 0.4 to 1 above it
_TAIL_ERROR = 1.5  # about two standard errors of that log, times the root of the sample size
_ROUNDING = 1e-12  # of standardised values
_FEWEST = 4  # times that a lag must fit in a recording
_MOST_VALUES = 200_000  # that a quantile is taken over


def residual_time(residuals: list[Floats]) -> float:
    """The integrated autocorrelation time, up to the first zero and averaged over channels."""
    longest = max(map(len, residuals))
    size, power = next_fast_len(2 * longest), np.zeros(1)
    scale = np.sqrt(sum(np.nansum(values**2, axis=0) for values in residuals))
    pairs = np.zeros(1)
    for values in residuals:
        white = np.nan_to_num(values) / np.where(scale > 0, scale, 1)
        power = power + (np.abs(rfft(white, size, axis=0)) ** 2).sum(axis=1)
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


def noise_time(sequences: list[Floats]) -> float | None:
    """The lag beyond which the noise is independent, or None if no stationary noise is evident.

    High differences of filtered noise grow with their lag until that point and then level off,
    before the movement takes over. Unlike the movement's, they are Gaussian all the way. If they
    are still growing when the recording runs out, the last lag is the best that can be said.
    """
    tails, found, last = [], 1, np.array(np.nan)
    for lag in _lags(max(map(len, sequences)) / (2 * _DIFFERENCES)):
        sizes = np.sort(np.abs(_differences(sequences, lag, _DIFFERENCES)), axis=0)
        n_seen = (~np.isnan(sizes)).sum(axis=0)
        if not n_seen.any():
            continue
        ranks = (np.array([[0.5], [0.95]]) * n_seen).astype(int)
        median, high = np.take_along_axis(sizes, ranks, axis=0)
        if not (median > _ROUNDING).any():
            return None
        median = np.where(median > _ROUNDING, median, np.nan)
        growth = np.log(median / last)
        if np.isfinite(growth).any() and np.nanmedian(growth) < _FLAT * math.log(lag / found):
            break
        tails.append(np.nanmedian(high / median) / _GAUSSIAN_TAIL)
        found, last = lag, median
    if not tails:
        return None
    n_independent = sum(np.count_nonzero(~np.isnan(values)) for values in sequences) / found
    tolerance = _TAIL_TOLERANCE + _TAIL_ERROR / math.sqrt(n_independent)
    return float(found) if abs(np.mean(np.log(tails))) < tolerance else None


def movement_time(sequences: list[Floats]) -> float:
    """The lag at which poses diverge fastest per frame: about a third of a cycle, or half a move.

    Drift and changes of posture add a constant to that rate, and so do not shift its peak. The
    peak is taken as a weighted mean of lags, which is steadier than the highest of them.
    """
    lags = np.array(_lags(max(map(len, sequences)) / _FEWEST))
    squares = np.zeros(len(lags))
    for i, lag in enumerate(lags):
        steps = _differences(sequences, lag, 1)
        squares[i] = np.nansum(steps**2) / max(np.count_nonzero(~np.isnan(steps)), 1)
    rate = np.maximum(squares - squares[0], 0.0) / lags  # white noise adds the same at every lag
    if not rate.any():
        return 1.0
    return float(np.exp(np.average(np.log(lags), weights=(rate / rate.max()) ** 8)))
