"""Small operations inside the compiled kernels.

The kernels use these and loops, since each array expression adds a tenth of a second to compiling.
Arrays are C-contiguous.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesmotion.arrays import Floats, kernel
from bayesmotion.inference.triangular import inverse_cholesky

_NEGLIGIBLE = 700.0  # nats, beyond which an exponential underflows


@kernel
def inner(first: Floats, second: Floats) -> float:
    """`(first * second).sum()`."""
    total = 0.0
    for i in range(first.size):
        total += first.flat[i] * second.flat[i]
    return total


@kernel
def covariance_roots(precisions: Floats) -> Floats:
    """For `(m, d, d)` precisions, the upper triangles whose `root @ root.T` are their inverses."""
    roots = np.zeros(precisions.shape)
    for m in range(len(roots)):
        if not math.isfinite(inverse_cholesky(precisions[m], 0.0, roots[m])):
            raise np.linalg.LinAlgError("a precision is not positive definite")
        for i in range(roots.shape[1]):
            for j in range(i):
                roots[m, j, i], roots[m, i, j] = roots[m, i, j], 0.0
    return roots


@kernel
def normalise(weights: Floats) -> float:
    """Turn log weights into probabilities, and return the logarithm of the weights' sum."""
    largest, total = -np.inf, 0.0
    for weight in weights:
        largest = weight if weight > largest else largest
    for i in range(len(weights)):
        weights[i] = math.exp(weights[i] - largest) if weights[i] > largest - _NEGLIGIBLE else 0.0
        total += weights[i]
    for i in range(len(weights)):
        weights[i] /= total
    return largest + math.log(total)


@kernel
def pick(probabilities: Floats, rng: Generator) -> int:
    """A draw of a position."""
    left = rng.random()
    for i in range(len(probabilities) - 1):
        left -= probabilities[i]
        if left < 0:
            return i
    return len(probabilities) - 1


@kernel
def digamma(x: float) -> float:
    """By the recurrence up to 10, and then the asymptotic series."""
    total = 0.0
    while x < 10:
        total, x = total - 1 / x, x + 1
    r = 1 / (x * x)
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    return total + math.log(x) - 0.5 / x - series
