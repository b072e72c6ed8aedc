"""Subtractive clustering with Chiu's stopping rule, and hard c-means from its centres."""

import numpy as np
from scipy.spatial.distance import cdist

from bayesmotion.arrays import Floats, Integers

RADIUS = 0.5  # of a centre's neighbourhood, as a share of the largest distance between points
_SQUASH = 1.5  # a centre lowers potentials over this many radii, which keeps centres apart
_ACCEPT, _REJECT = 0.5, 0.15  # shares of the first centre's potential
_BLOCK = 256  # points whose distances are held at once, so that memory stays linear
_MOST_ITERATIONS = 300


def subtractive_centres(points: Floats, radius: float = RADIUS, least: int = 1) -> Integers:
    """Positions of the `(point, dim)` rows that are cluster centres, in the order found.

    A point's potential is `sum_j exp(-4 |x - x_j|^2 / radius^2)`. The highest is a centre, and its
    share is taken from the others. A later peak is accepted above half of the first, and ends the
    search below 0.15 of it. In between it is accepted if that share and its distance to the nearest
    centre, in radii, add up to 1.

    If that gives fewer than `least`, the highest remaining peaks follow while distinct points last.
    """
    blocks = np.array_split(points, -(-len(points) // _BLOCK))
    diameter = max(cdist(block, points).max() for block in blocks)
    if diameter == 0:
        return np.zeros(1, dtype=np.int64)
    reach = radius * diameter
    potential = np.concatenate(
        [np.exp(-4 * (cdist(block, points) / reach) ** 2).sum(axis=1) for block in blocks]
    )
    potential /= potential.max()
    centres: list[int] = []
    nearest = np.full(len(points), np.inf)
    while True:
        acceptable = (potential > _ACCEPT) | ((potential >= _REJECT) & (potential + nearest >= 1))
        if not acceptable.any() and len(centres) < least:
            acceptable = nearest > 0
        if not acceptable.any():
            return np.array(centres, dtype=np.int64)
        centres.append(int(np.where(acceptable, potential, -np.inf).argmax()))
        distance = np.linalg.norm(points - points[centres[-1]], axis=1) / reach
        potential -= max(potential[centres[-1]], 0) * np.exp(-4 * (distance / _SQUASH) ** 2)
        nearest = np.minimum(nearest, distance)


def hard_c_means(points: Floats, centres: Floats) -> Integers:
    """Labels by c-means with exponent 1, which is k-means. It stops before a cluster empties."""
    labels = cdist(points, centres).argmin(axis=1)
    for _ in range(_MOST_ITERATIONS):
        means = [points[labels == k].mean(axis=0) for k in range(len(centres))]
        nearest = cdist(points, means).argmin(axis=1)
        if np.array_equal(nearest, labels) or len(np.unique(nearest)) < len(centres):
            break
        labels = nearest
    return labels


def by_size(labels: Integers) -> Integers:
    """The same groups, numbered from 0 by falling size and then by first member."""
    _, first, dense, sizes = np.unique(labels, True, True, True)
    return np.argsort(np.lexsort((first, -sizes)))[dense]
