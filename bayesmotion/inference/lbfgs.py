"""Limited-memory BFGS with a preconditioner that is renewed along the way.

SciPy's version takes no preconditioner, and a latent trajectory is far too stiff to do without.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import stop_if_cancelled

_WINDOW = 10  # iterations over which progress is judged
_SUFFICIENT_GAIN = 1e-4  # Armijo's share of the gain that the slope promises
_BACKTRACKS = 25
_RENEWAL_GROWTH = 1.6  # the curvature changes fastest at first, so renewals come ever more rarely

type Preconditioner = Callable[[Floats], Floats]


class Maximum(NamedTuple):
    """Where the search ended."""

    point: Floats
    value: float
    n_iterations: int
    converged: bool


def maximise(
    objective: Callable[[Floats], tuple[float, Floats]],
    start: Floats,
    precondition: Callable[[Floats], Preconditioner],
    *,
    max_iterations: int,
    tolerance: float,
    max_step: float = 1.0,
    memory: int = 20,
    longest_renewal: int = 50,
    on_iteration: Callable[[], None] | None = None,
) -> Maximum:
    """Maximise `objective`, which returns a value (-inf where it has none) and a gradient.

    `precondition(point)` returns a function that multiplies by roughly the inverse of the negative
    Hessian there. No coordinate moves more than `max_step` at once. The search has converged when
    ten iterations together gain less than `tolerance`, or when the line search fails and the slope
    promises less than that. The last `memory` steps correct the preconditioner, which is renewed at
    least every `longest_renewal` iterations.
    """
    point = start
    value, gradient = objective(point)
    pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=memory)
    recent, renewal = deque([value], maxlen=_WINDOW + 1), 0
    for iteration in range(max_iterations):
        stop_if_cancelled()
        if iteration >= renewal:
            solve = precondition(point)
            renewal = min(int(_RENEWAL_GROWTH * iteration) + 4, iteration + longest_renewal)
        direction = _direction(gradient, pairs, solve)
        slope = float(gradient @ direction)
        length = max_step / max(float(np.abs(direction).max()), max_step)
        for _ in range(_BACKTRACKS):
            new_value, new_gradient = objective(point + length * direction)
            gain, promised = new_value - value, length * slope
            if gain > _SUFFICIENT_GAIN * promised:
                break
            length *= max(0.1, 0.5 * promised / (promised - gain)) if gain < promised else 0.1
        else:
            if slope < tolerance or not pairs:
                return Maximum(point, value, iteration, slope < tolerance)
            pairs.clear()
            continue
        step, change = length * direction, gradient - new_gradient
        if (curvature := float(step @ change)) > 0:
            pairs.append((step, change, curvature))
        point, value, gradient = point + step, new_value, new_gradient
        recent.append(value)
        if on_iteration is not None:
            on_iteration()
        if len(recent) > _WINDOW and value - recent[0] < tolerance:
            return Maximum(point, value, iteration + 1, True)
    return Maximum(point, value, max_iterations, False)


def _direction(
    gradient: Floats, pairs: deque[tuple[Floats, Floats, float]], solve: Preconditioner
) -> Floats:
    """The two-loop recursion, around the preconditioner scaled to the latest step."""
    direction, shares = gradient.copy(), []
    for step, change, curvature in reversed(pairs):
        shares.append(step @ direction / curvature)
        direction = daxpy(change, direction, a=-shares[-1])
    direction = solve(direction)
    if pairs:
        _, change, curvature = pairs[-1]
        direction *= curvature / (change @ solve(change))
    for (step, change, curvature), share in zip(pairs, reversed(shares), strict=True):
        direction = daxpy(step, direction, a=share - change @ direction / curvature)
    return direction
