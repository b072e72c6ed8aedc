"""Least-squares polynomials through given segments."""

import numpy as np

from bayesmotion.arrays import Floats, Integers
from bayesmotion.segmentation.kernels.stream import Stream


def legendre_basis(n_frames: int, order: int) -> Floats:
    """`(time, term)` Legendre polynomials over a segment's frames."""
    return np.polynomial.legendre.legvander(np.linspace(-1, 1, n_frames), order).astype(float)


def least_squares(values: Floats, order: int) -> Floats:
    """`(term, channel)` Legendre coefficients of one segment. An unseen channel's are NaN."""
    basis = legendre_basis(len(values), order)
    coefficients = np.full((order + 1, values.shape[1]), np.nan)
    for block in Stream(values).blocks:
        seen = np.diff(block.seen) > 0
        coefficients[:, block.channels] = 0.0
        n_terms = min(order + 1, block.seen[-1])
        solution = np.linalg.lstsq(basis[seen, :n_terms], block.values[seen])[0]
        coefficients[:n_terms, block.channels] = solution
    return coefficients


def least_squares_curve(values: Floats, edges: Integers, order: int) -> Floats:
    """The best piecewise polynomial through `(time, channel)` values."""
    pieces = np.split(values, edges[1:-1])
    return np.concatenate([legendre_basis(len(p), order) @ least_squares(p, order) for p in pieces])
