"""The prior over segmentations, normalised over those whose durations are allowed."""

import math

import numpy as np
from scipy.special import logsumexp

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.segmentation.kernels.stream import Stream, durations


@kernel
def _pooled(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    """Join two sets of segmentations, each given as its log weight and its mean count."""
    if a[0] < b[0]:
        a, b = b, a
    if b[0] == -np.inf:
        return a
    ratio = math.exp(b[0] - a[0])
    return a[0] + math.log1p(ratio), (a[1] + ratio * b[1]) / (1 + ratio)


@kernel
def _totals(n_frames: int, shortest: int, longest: int, log_odds: float) -> tuple[Floats, Floats]:
    """For each length, `log sum(odds ** segments)` over segmentations, and the mean of segments.

    The sum over a sliding window of starts is kept as a head and a tail, so nothing is subtracted.
    """
    total, mean = np.full(n_frames + 1, -np.inf), np.zeros(n_frames + 1)
    total[0] = 0.0
    width = longest - shortest + 1
    tail_total, tail_mean = np.full(width + 1, -np.inf), np.zeros(width + 1)
    head = (-np.inf, 0.0)
    for start in range(n_frames - shortest + 1):
        place = start % width
        if place == 0 and start > 0:
            head = (-np.inf, 0.0)
            for i in range(width - 1, -1, -1):
                earlier = (total[start - width + i], mean[start - width + i])
                tail_total[i], tail_mean[i] = _pooled(
                    earlier, (tail_total[i + 1], tail_mean[i + 1])
                )
        head = _pooled(head, (total[start], mean[start]))
        window = _pooled(head, (tail_total[place + 1], tail_mean[place + 1]))
        total[start + shortest], mean[start + shortest] = window[0] + log_odds, window[1] + 1
    return total, mean


def bernoulli_normaliser(stream: Stream, log_odds: float) -> tuple[float, float]:
    """`log sum(odds ** segments)` over allowed segmentations, and the prior mean of segments."""
    total, mean = _totals(len(stream), *durations(stream), log_odds)
    return float(total[-1]), float(mean[-1])


@kernel
def _log_ways(n_frames: int, shortest: int, longest: int, most: int) -> Floats:
    ways = np.full((most + 1, n_frames + 1), -np.inf)
    ways[0, 0] = 0.0
    for count in range(1, most + 1):
        for stop in range(shortest, n_frames + 1):
            earlier = ways[count - 1, max(stop - longest, 0) : stop - shortest + 1]
            peak = earlier.max()
            if peak > -np.inf:
                ways[count, stop] = peak + math.log(np.exp(earlier - peak).sum())
    return ways


def log_ways(stream: Stream, most: int) -> Floats:
    """`(segments, frames)`: the log number of allowed segmentations, for up to `most` segments."""
    return _log_ways(len(stream), *durations(stream), most)


def count_log_prior(stream: Stream, weights: Floats) -> Floats:
    """The log prior of one segmentation with 0, 1, ... segments, given weights for 1, 2, ..."""
    ways = log_ways(stream, len(weights))[:, -1]
    possible = np.isfinite(ways) & (np.append(0.0, weights) > 0)
    log_weights = np.log(weights[possible[1:]])
    log_prior = np.full(len(ways), -np.inf)
    log_prior[possible] = log_weights - logsumexp(log_weights) - ways[possible]
    return log_prior


def draw_edges(
    stream: Stream, log_odds: float, weights: Floats | None, rng: np.random.Generator
) -> Integers:
    """A segmentation from the prior, as 0, the boundaries and the length."""

    def choose(log_weights: Floats) -> int:
        return int(np.argmax(log_weights + rng.gumbel(size=len(log_weights))))

    shortest, longest = durations(stream)
    if weights is None:
        totals = _totals(len(stream), shortest, longest, log_odds)[0]
    else:
        ways = log_ways(stream, len(weights))
        count = choose(count_log_prior(stream, weights) + ways[:, -1])
    edges = [len(stream)]
    while edges[-1]:
        before = totals if weights is None else ways[count - len(edges)]
        first = max(edges[-1] - longest, 0)
        edges.append(first + choose(before[first : edges[-1] - shortest + 1]))
    return np.array(edges[::-1])
