"""The negative Hessian of a log density, factorised as `L @ L.T`."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import stop_if_cancelled

MAX_DENSE = 12_000  # parameters: a dense Hessian of this size takes 1.2 GB
STEP = 1e-5  # of central differences of an exact gradient, on standardised parameters


class Curvature(Protocol):
    """What Laplace needs of a Hessian. Making one raises `LinAlgError` if it is indefinite."""

    @property
    def log_determinant(self) -> float:
        """The log determinant of the negative Hessian."""

    def colour(self, white: Floats) -> Floats:
        """`L^-T white` along the last axis: from standard normal draws to posterior deviations."""

    def whiten_gradient(self, gradient: Floats) -> Floats:
        """`L^-1 gradient`, the transpose of `colour`."""


class DenseCurvature:
    """A Cholesky factor of the whole matrix, which it overwrites."""

    def __init__(self, negative_hessian: Floats) -> None:
        if not np.isfinite(negative_hessian).all():
            raise np.linalg.LinAlgError("the Hessian is not finite")
        self._factor = cholesky(
            negative_hessian.T, lower=True, overwrite_a=True, check_finite=False
        )
        self.log_determinant = 2 * float(np.log(np.diag(self._factor)).sum())

    def colour(self, white: Floats) -> Floats:
        return solve_triangular(self._factor, white.T, lower=True, trans="T", check_finite=False).T

    def whiten_gradient(self, gradient: Floats) -> Floats:
        return solve_triangular(self._factor, gradient, lower=True, check_finite=False)


def check_dense(size: int, advice: str = "use a smaller model") -> None:
    """Refuse a dense Hessian that would not fit in memory."""
    if size > MAX_DENSE:
        raise ValueError(
            f"Laplace takes up to {MAX_DENSE:,} parameters, and this model has {size:,}: "
            f'{advice}, or method="map"'
        )


def negative_hessian(gradient: Callable[[Floats], Floats], vector: Floats) -> Floats:
    """The negative Hessian at `vector`, by central differences of the gradient."""
    check_dense(len(vector))
    matrix = np.empty((len(vector), len(vector)))
    for i in range(len(vector)):
        stop_if_cancelled()
        step = np.zeros(len(vector))
        step[i] = STEP
        matrix[i] = (gradient(vector - step) - gradient(vector + step)) / (2 * STEP)
    return (matrix + matrix.T) / 2


def dense_curvature(
    density: Callable[[Floats], tuple[float, Floats]], vector: Floats
) -> DenseCurvature:
    """The curvature at `vector` of a log density that also returns its gradient."""
    return DenseCurvature(negative_hessian(lambda moved: density(moved)[1], vector))
