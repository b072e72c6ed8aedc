"""Non-negative matrix factorisation by least squares: coordinate descent with momentum.

A sweep is two matrix products and never forms the residuals. Factors are `(source, block)`, so that
each update runs along contiguous memory.
"""

import numpy as np

from bayesmotion.arrays import Floats, kernel
from bayesmotion.inference.threads import stop_if_cancelled

_CHUNK = 512  # blocks that are updated together, while they stay in the processor's cache
_INNER_SWEEPS = 2  # over one factor, before the products are taken again
_WINDOW = 10  # sweeps over which progress is judged
_TINY = 1e-12  # stands for zero, so that a source that has died can return


def factorise(
    matrix: Floats, sources: Floats, weights: Floats, tolerance: float, max_iterations: int
) -> tuple[Floats, Floats, bool]:
    """The factors of `matrix ~ sources.T @ weights` from a start, and whether they converged.

    They have when ten sweeps lower the squared error by less than the share `tolerance`.
    """
    matrix = np.ascontiguousarray(matrix)
    power, errors, streak = np.vdot(matrix, matrix), [np.inf], 0
    now = before = np.ascontiguousarray(sources), np.ascontiguousarray(weights)
    for _ in range(max_iterations):
        stop_if_cancelled()
        momentum = max(streak - 1, 0) / (streak + 2)
        explained, new = _sweep(matrix, now, before, momentum)
        if momentum and power - explained > errors[-1]:
            (explained, new), streak = _sweep(matrix, now, before, 0.0), 0
        before, now, streak = now, new, streak + 1
        errors.append(max(power - explained, _TINY * power))
        if len(errors) > _WINDOW and errors[-1 - _WINDOW] < (1 + tolerance) * errors[-1]:
            return *now, True
    return *now, False


@kernel
def _sweep(
    matrix: Floats, now: tuple[Floats, Floats], before: tuple[Floats, Floats], momentum: float
) -> tuple[float, tuple[Floats, Floats]]:
    """The sum of squares that the next factors explain, and those factors."""
    sources, weights = _ahead(now[0], before[0], momentum), _ahead(now[1], before[1], momentum)
    descend(sources @ sources.T, sources @ matrix, weights)
    gram, linear = weights @ weights.T, weights @ matrix.T
    descend(gram, linear, sources)
    return np.sum(sources * (2 * linear - gram @ sources)), (sources, weights)


@kernel
def _ahead(now: Floats, before: Floats, momentum: float) -> Floats:
    ahead = np.empty_like(now)
    for i in range(len(now)):
        for block in range(now.shape[1]):
            ahead[i, block] = max(
                (1 + momentum) * now[i, block] - momentum * before[i, block], _TINY
            )
    return ahead


@kernel
def descend(gram: Floats, linear: Floats, factor: Floats) -> None:
    """Coordinate descent on every block of `factor`, in place."""
    slopes = np.empty(_CHUNK)
    for start in range(0, factor.shape[1], _CHUNK):
        stop = start + _CHUNK
        for _ in range(_INNER_SWEEPS):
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
                    own[block] = max(own[block] + length * slopes[block], _TINY)
