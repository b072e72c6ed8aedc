"""The two explanations without cycles: the chain without its ring, and filtered noise.

Filtered noise swings back and forth, which the chain can describe only by a ring. It is a Gaussian
process with a broad spectrum, whose level changes from one block of steps to the next. Both come
from finite sets, so its evidence is an exact sum.
"""

from functools import lru_cache
from itertools import product

import numpy as np
from scipy.special import logsumexp

from bayesmotion.arrays import Floats
from bayesmotion.segmentation.cycles.chain import make_chain
from bayesmotion.segmentation.cycles.em import maximise, starting_point
from bayesmotion.segmentation.cycles.features import STEPS_PER_CYCLE, UnbrokenStretch
from bayesmotion.segmentation.cycles.priors import CyclePriors

N_LAGS = 8
_BLOCK = 4 * STEPS_PER_CYCLE
_SLOPES = (-2, 0)  # of the log spectrum below the cutoff: of a random walk, and of white noise
_CUTOFFS = np.pi * 2 ** -np.arange(0, 4, 0.25)  # radians a step
_ORDERS = (2, 6)  # of the low-pass filter
_WHITE = (0.0, 0.03, 0.3)  # the variance of unfiltered noise, over that of the filtered
_LEVELS = 2.0 ** np.arange(-7, 3)  # the variance of the filtered noise
_DRIFT = 1e-3  # the variance of a step of the mean, which follows a random walk
_ITERATIONS, _TOLERANCE = 40, 5e-4  # of EM; nats a step


@lru_cache(maxsize=4)
def noise_filters(resolution: float) -> Floats:
    """`(spectrum, level, lag)` filters that turn each process into noise of variance 1."""
    frequency = np.pi * (np.arange(1024) + 0.5) / 1024
    shapes = np.array(
        [
            (frequency**2 + 0.01) ** (slope / 2) / (1 + (frequency / cutoff) ** (2 * order))
            for slope, cutoff, order in product(_SLOPES, _CUTOFFS, _ORDERS)
        ]
    )
    shapes = np.concatenate([shapes / shapes.mean(axis=1)[:, None] + white for white in _WHITE])
    lags = np.arange(N_LAGS + 1)
    waves = np.cos(np.outer(frequency, lags)) / len(frequency)
    background = (resolution**2 + _DRIFT / frequency**2) @ waves
    autocovariance = (shapes @ waves)[:, None] * _LEVELS[:, None] + background
    first_row = np.linalg.inv(autocovariance[..., abs(lags[:, None] - lags)])[..., 0, :]
    return first_row / np.sqrt(first_row[..., :1])


def noise_log_likelihoods(stretches: list[UnbrokenStretch], resolution: float) -> Floats:
    """Of the first axis, as `(spectrum, level, block)`."""
    counts, products, lags = [], [], np.arange(N_LAGS + 1)
    for stretch in stretches:
        steps = 1 + np.flatnonzero(stretch.seen[1:])
        for block in np.array_split(steps, max(round(len(steps) / _BLOCK), 1)):
            past = stretch.values[np.maximum(block[:, None] - lags, 0), 0]
            counts.append(len(block))
            products.append(past.T @ past + len(block) * resolution**2 * np.eye(len(lags)))
    filters = noise_filters(resolution)
    squares = np.tensordot(filters[..., None] * filters[..., None, :], np.transpose(products))
    return np.log(filters[..., :1] / np.sqrt(2 * np.pi)) * counts - squares / 2


def noise_evidence(stretches: list[UnbrokenStretch], resolution: float) -> float:
    """The first axis' log evidence, where all spectra are equally probable, and all levels."""
    blocks = noise_log_likelihoods(stretches, resolution)
    spectra = logsumexp(blocks - np.log(len(_LEVELS)), axis=1).sum(axis=1)
    return float(logsumexp(spectra) - np.log(len(spectra)))


def evidence_without_cycles(
    stretches: list[UnbrokenStretch], spread: Floats, priors: CyclePriors
) -> float:
    """The log evidence that the chain has no ring, with or without filtered noise."""
    chain = make_chain(0, priors)

    def of_axes_from(first: int) -> float:
        if not len(own := spread[first:]):
            return 0.0
        parts = [part.axes_from(first) for part in stretches]
        start = starting_point(chain, own, np.zeros((1, len(own))))
        return maximise(chain, parts, own, start, _ITERATIONS, _TOLERANCE).log_evidence

    both = of_axes_from(0), noise_evidence(stretches, priors.resolution) + of_axes_from(1)
    return float(logsumexp(both, b=[1 - priors.filtered_noise, priors.filtered_noise]))
