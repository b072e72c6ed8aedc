"""Trials that are one recording twice: as it was, or filtered, rounded or trimmed in another way.

A model of independent trials would take a trial and its copies for a very tight strategy.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from bayesmotion.arrays import Floats, Integers
from bayesmotion.curves.resampling import central_first, spaced
from bayesmotion.strategies.description import principal_axes

# Distances are RMS, in SDs of the channels.
_FARTHEST = 0.1  # recorded repetitions lie 0.1 to 0.5 apart
_ROUNDING = 2e-3  # no two recordings agree this well, whatever their noise looks like
# Shares of the distance to the next trial. Recorded repetitions stay above 0.3 of it. Neighbours on
# a noiseless continuum come closer, but seldom as close as the second share.
_CLOSE, _BEYOND_CHANCE = 0.2, 0.02
_NEIGHBOURS, _MOST_SHARE = 16, 0.25  # more alike trials than either are a strategy
_AXES, _AXIS_TRIALS = 8, 200  # in more dimensions than these, no two trials are close by chance
_ALONG_AXES = 0.75  # of the squared difference between neighbours on a continuum, at least
# The roughness of a difference, over that of the rougher trial, is 1.41 if each has noise of its
# own, and about 1 or less if they share it.
_OWN_NOISE = 1.2
_FILTERED = 0.5  # of the other's roughness: repetitions in one session are about equally noisy


def first_copies(curves: Floats) -> Integers:
    """For each curve, the position of the first that is exactly the same: mostly its own."""
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(curve.tobytes(), i) for i, curve in enumerate(curves)])


def first_near_copies(curves: Floats) -> Integers:
    """The same for distinct, complete and standardised curves that are all but the same.

    Near-copies lie far closer to each other than to any other trial, differ in another way than
    trials do, and do not each have noise of their own.
    """
    n = len(curves)
    if (most := int(_MOST_SHARE * n)) < 2:
        return np.arange(n)
    rows = (curves - curves.mean(axis=0)).reshape(n, -1) / np.sqrt(curves[0].size)
    sample = rows[central_first(curves)[spaced(n, _AXIS_TRIALS)]]
    axes = principal_axes(sample - sample.mean(axis=0), _AXES)
    if not axes.size:
        return np.arange(n)
    points, variances = rows @ axes, (sample @ axes).var(axis=0)

    neighbours = KDTree(points).query(points, min(_NEIGHBOURS + 1, n))[1]
    closest = [_closest(rows, i, near[near != i], most) for i, near in enumerate(neighbours)]
    # A rare strategy's few trials stand apart too, but are no closer than other trials are.
    usual = np.median([beyond for *_, beyond in closest])
    pairs: list[tuple[int, int]] = []
    rough_pairs: list[tuple[int, int]] = []
    for i, (near, distances, beyond) in enumerate(closest):
        for j, distance in zip(near, distances, strict=True):
            along = ((points[i] - points[j])[variances > distance**2] ** 2).sum()
            limit = _CLOSE if along < _ALONG_AXES * distance**2 else _BEYOND_CHANCE
            if distance < limit * min(beyond, usual):
                (pairs if distance < _ROUNDING else rough_pairs).append((i, j))
    if rough_pairs and not _have_own_noise(curves, rough_pairs):
        pairs += rough_pairs
    links = coo_array((np.ones(len(pairs)), np.array(pairs, int).reshape(-1, 2).T), shape=(n, n))
    _, first, group = np.unique(connected_components(links, directed=False)[1], True, True)
    return first[group]


def _closest(rows: Floats, own: int, near: Integers, most: int) -> tuple[Integers, Floats, float]:
    """Those of `near` that stand out as close to a row, their distances, and that of the next."""
    distances = np.linalg.norm(rows[near] - rows[own], axis=1)
    order = np.argsort(distances, kind="stable")[:most]
    near, distances = near[order], distances[order]
    breaks = np.flatnonzero(distances[:-1] < np.minimum(_CLOSE * distances[1:], _FARTHEST))
    n_close = breaks[-1] + 1 if len(breaks) else 0
    return near[:n_close], distances[:n_close], float(distances[n_close])


def _have_own_noise(curves: Floats, pairs: list[tuple[int, int]]) -> bool:
    """Whether most of the pairs do. One pair of few channels would say too little.

    Fourth differences leave the noise, and their median ignores a movement's few corners.
    """
    ratios = []
    for i, j in pairs:
        noises = np.diff([curves[i] - curves[j], curves[i], curves[j]], 4, axis=1)
        difference, *each = np.median(np.abs(noises), axis=(1, 2))
        ratios.append(np.array([difference, min(each)]) / max(*each, 1e-300))
    difference, smoother = np.median(ratios, axis=0)
    return bool(difference > _OWN_NOISE and smoother > _FILTERED)
