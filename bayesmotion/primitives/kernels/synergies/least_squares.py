"""Plain non-negative least squares of a complete matrix: the quick way into a basin of NMF.

Without priors, gaps or noise scales, a sweep is two matrix products and never forms the residuals.
Factors are `(primitive, block)` here, so that each update runs along contiguous memory.
"""

import numpy as np

from bayesmotion.arrays import Floats, kernel
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.primitives.kernels.synergies.fit import INNER_SWEEPS, TINY, WINDOW

_CHUNK = 512  # blocks that are updated together, while they stay in the processor's cache


def factorise(
    matrix: Floats, sources: Floats, weights: Floats, tolerance: float, max_iterations: int
) -> tuple[float, Floats, Floats]:
    """The mean squared error and the factors of `matrix ~ sources.T @ weights`, from a start.

    It stops as `Ascent.run` does, when ten sweeps gain less than `tolerance` nats a value.
    """
    power, errors, streak = np.vdot(matrix, matrix), [np.inf], 0
    now = before = sources, weights
    for _ in range(max_iterations):
        stop_if_cancelled()
        momentum = max(streak - 1, 0) / (streak + 2)
        explained, new = _sweep(matrix, now, before, momentum)
        if momentum and power - explained > errors[-1]:
            (explained, new), streak = _sweep(matrix, now, before, 0.0), 0
        before, now, streak = now, new, streak + 1
        errors.append(max(power - explained, TINY * power))
        if len(errors) > WINDOW and np.log(errors[-1 - WINDOW] / errors[-1]) < 2 * tolerance:
            break
    return errors[-1] / matrix.size, *now


@kernel
def _sweep(
    matrix: Floats, now: tuple[Floats, Floats], before: tuple[Floats, Floats], momentum: float
) -> tuple[float, tuple[Floats, Floats]]:
    """The sum of squares that the next factors explain, and those factors."""
    sources, weights = _ahead(now[0], before[0], momentum), _ahead(now[1], before[1], momentum)
    _descend(sources @ sources.T, sources @ matrix, weights)
    gram, linear = weights @ weights.T, weights @ matrix.T
    _descend(gram, linear, sources)
    return np.sum(sources * (2 * linear - gram @ sources)), (sources, weights)


@kernel
def _ahead(now: Floats, before: Floats, momentum: float) -> Floats:
    ahead = np.empty_like(now)
    for i in range(len(now)):
        for block in range(now.shape[1]):
            ahead[i, block] = max(
                (1 + momentum) * now[i, block] - momentum * before[i, block], TINY
            )
    return ahead


@kernel
def _descend(gram: Floats, linear: Floats, factor: Floats) -> None:
    """Coordinate descent on every block of `factor`, in place."""
    slopes = np.empty(_CHUNK)
    for start in range(0, factor.shape[1], _CHUNK):
        stop = start + _CHUNK
        for _ in range(INNER_SWEEPS):
            for i in range(len(factor)):
                own, pull = factor[i, start:stop], linear[i, start:stop]
                for block in range(len(own)):
                    slopes[block] = pull[block]
                for j in range(len(factor)):
                    other, overlap = factor[j, start:stop], gram[i, j]
                    for block in range(len(own)):
                        slopes[block] -= overlap * other[block]
                length = 1 / gram[i, i]
                for block in range(len(own)):
                    own[block] = max(own[block] + length * slopes[block], TINY)
