"""Rotations of the sources: finding sparse ones, and integrating over all."""

import math
from itertools import combinations

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from bayesmotion.arrays import Floats
from bayesmotion.primitives.kernels.mixtures.densities import sparse_log_density

_ANGLES = np.linspace(-np.pi / 4, np.pi / 4, 32, endpoint=False)  # the rest repeat these
_MOST_VALUES = 2000  # of a source, to find a start from
_SWEEPS = 8


def sparsest(values: Floats) -> Floats:
    """The rotation of `(source, value)` with the highest sparse density, by Jacobi's sweeps."""
    values = values[:, :: math.ceil(values.shape[1] / _MOST_VALUES)]
    values, rotation = values / np.sqrt(np.mean(values**2)), np.eye(len(values))
    for _ in range(_SWEEPS):
        moved = False
        for pair in map(list, combinations(range(len(values)), 2)):
            angle = _ANGLES[np.argmax(_profile(values[pair], _ANGLES))]
            values[pair], rotation[pair] = (
                _turn(angle) @ values[pair],
                _turn(angle) @ rotation[pair],
            )
            moved |= abs(angle) > 1e-9
        if not moved:
            break
    return rotation


def log_group_volume(size: int) -> float:
    """Of the orthogonal group, measured in angles: 4 pi for two sources."""
    halves = np.arange(1, size + 1) / 2
    return float(np.sum(math.log(2) + halves * math.log(math.pi) - gammaln(halves)))


class SparseRotations:
    """The posterior of the rotation of sparse sources, as independent angles in each plane.

    That is exact for two sources. For more it is exact in the limit of many values, where the
    curvature of independent sources has no terms across planes.
    """

    def __init__(self, values: Floats) -> None:
        self._size, self._pairs = len(values), list(map(list, combinations(range(len(values)), 2)))
        n_angles = 2 * max(16, math.ceil(math.sqrt(values.shape[1])))  # a step is about one SD
        self._step = np.pi / 2 / n_angles
        self._angles = np.linspace(-np.pi / 4, np.pi / 4, n_angles, endpoint=False)
        profiles = [_profile(values[pair], self._angles) for pair in self._pairs]
        self._profiles = [profile - profile[n_angles // 2] for profile in profiles]
        self.log_volume = sum(logsumexp(p) + math.log(self._step) for p in self._profiles)

    def draw(self, rng: np.random.Generator) -> Floats:
        """A rotation matrix."""
        rotation = np.eye(self._size)
        for pair, profile in zip(self._pairs, self._profiles, strict=True):
            angle = rng.choice(self._angles, p=softmax(profile)) + self._step * (rng.random() - 0.5)
            rotation[pair] = _turn(angle) @ rotation[pair]
        return rotation


def tangents(sources: Floats) -> tuple[Floats, float]:
    """Orthonormal directions `(plane, source * coefficient)` in which rotations move `sources`.

    Also gives the log of the volume that a unit of each angle sweeps out.
    """
    left, strengths, right = np.linalg.svd(sources, full_matrices=False)
    first, second = np.triu_indices(len(strengths), 1)
    scaled = strengths[:, None] * right
    moves = (
        left.T[first, :, None] * scaled[second, None]
        - left.T[second, :, None] * scaled[first, None]
    )
    lengths = np.hypot(strengths[first], strengths[second])
    return moves.reshape(len(first), sources.size) / lengths[:, None], float(np.log(lengths).sum())


def log_stretch(sources: Floats, centre: Floats) -> Floats:
    """How much more rotations sweep out at `sources` than at `centre`, across the latter's orbit.

    It is -inf where another rotation of `sources` is nearer to `centre`, so each counts once.
    """
    first, second = np.triu_indices(len(centre), 1)
    here, there = (np.linalg.eigvalsh(values @ centre.T) for values in (sources, centre))
    ratios = np.abs(here[..., first] + here[..., second]) / (there[first] + there[second])
    return np.where(here[..., 0] > 0, np.log(ratios).sum(axis=-1), -np.inf)


def _turn(angle: float) -> Floats:
    return np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])


def _profile(pair: Floats, angles: Floats) -> Floats:
    """The sparse log density of two sources, turned by each angle."""
    both = np.concatenate([angles, angles + np.pi / 2])
    turned = np.column_stack([np.cos(both), np.sin(both)]) @ pair
    return sparse_log_density(turned, 1.0).sum(axis=1).reshape(2, -1).sum(axis=0)
