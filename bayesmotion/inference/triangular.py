"""Cholesky's method inside kernels, for matrices so small that calling LAPACK takes longer."""

import math

import numpy as np

from bayesmotion.arrays import Floats, kernel


@kernel
def inverse_cholesky(matrix: Floats, ridge: float, inverse: Floats) -> float:
    """Write the inverse Cholesky factor of `matrix + ridge * I` into a lower triangle.

    Returns half the log determinant. No pivot falls below `ridge`, so with no ridge the result is
    not finite unless the matrix is positive definite.
    """
    size, half_log_determinant = len(matrix), 0.0
    factor = np.zeros((size, size))
    for j in range(size):
        for k in range(j + 1):
            value = matrix[j, k]
            for m in range(k):
                value -= factor[j, m] * factor[k, m]
            factor[j, k] = value / factor[k, k] if k < j else math.sqrt(max(value, 0.0) + ridge)
        half_log_determinant += math.log(factor[j, j])
        for k in range(j + 1):
            value = 1.0 if k == j else 0.0
            for m in range(k, j):
                value -= factor[j, m] * inverse[m, k]
            inverse[j, k] = value / factor[j, j]
    return half_log_determinant
