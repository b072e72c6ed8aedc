"""The information matrix of a model of primitives, factorised block by block."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.sparse import block_diag, coo_array

from bayesmotion.arrays import Floats


class PopulationCurvature:
    """The curvature in shared parameters and in each person's deviations from them.

    A person's data inform the sum of the two, so `informations[person]` is the whole of their part.
    With no `deviation_precision` there are no deviations. Time and memory are linear in the people.
    """

    def __init__(
        self, informations: Floats, precision: Floats, deviation_precision: Floats | None
    ) -> None:
        shared, self._size = informations.sum(axis=0), len(precision)
        self.ratios = np.diag(shared) / precision  # of the data's information to the prior's
        shared[np.diag_indices(self._size)] += precision
        self._inverses = self._couplings = np.empty((0, self._size, self._size))
        if deviation_precision is not None:
            blocks = informations + deviation_precision[..., None] * np.eye(self._size)
            self._inverses = np.stack([_inverse_factor(block) for block in blocks])
            self._couplings = self._inverses @ informations
            stacked = np.concatenate(self._couplings)
            shared -= stacked.T @ stacked
        self._factor = _cholesky(shared)
        own = np.log(np.diagonal(self._inverses, axis1=1, axis2=2)).sum()
        self.log_determinant = 2 * float(np.log(np.diag(self._factor)).sum() - own)
        self.size = self._size * (1 + len(self._inverses))

    def colour(self, white: Floats) -> Floats:
        """From standard normal `(draw, size)` values to posterior deviations."""
        shared = self._solve(white[:, : self._size].T, "T")
        own = white[:, self._size :].T.reshape(len(self._inverses), *shared.shape)
        own = self._inverses.mT @ (own - self._couplings @ shared)
        return np.vstack([shared, *own]).T

    def whiten_gradient(self, gradient: Floats) -> Floats:
        """The transpose of `colour`."""
        own = np.matvec(
            self._inverses, gradient[self._size :].reshape(len(self._inverses), self._size)
        )
        shared = gradient[: self._size] - np.vecmat(own, self._couplings).sum(axis=0)
        return np.concatenate([self._solve(shared, "N"), own.ravel()])

    def variances(self) -> Floats:
        """The diagonal of the inverse."""
        root = _inverse_triangle(self._factor).T
        passed_on = self._inverses.mT @ (self._couplings @ root)
        own = (self._inverses**2).sum(axis=1) + (passed_on**2).sum(axis=2)
        return np.concatenate([(root**2).sum(axis=1), own.ravel()])

    def _solve(self, values: Floats, transposed: str) -> Floats:
        return solve_triangular(self._factor, values, transposed, lower=True, check_finite=False)


class BlockCurvature:
    """A `PopulationCurvature`, and after it dense blocks that are independent of it."""

    def __init__(self, first: PopulationCurvature, blocks: Sequence[Floats]) -> None:
        self.first = first
        self._inverse = block_diag([coo_array(_inverse_factor(block)) for block in blocks], "csr")
        self._transposed = self._inverse.T.tocsr()
        self.log_diagonal = -2 * np.log(self._inverse.diagonal())  # of the later blocks' factors
        self.log_determinant = first.log_determinant + float(self.log_diagonal.sum())

    def colour(self, white: Floats) -> Floats:
        """From standard normal values to posterior deviations, along the last axis."""
        first, rest = np.split(np.atleast_2d(white), [self.first.size], axis=1)
        parts = self.first.colour(first), (self._transposed @ rest.T).T
        return np.hstack(parts).reshape(white.shape)

    def whiten_gradient(self, gradient: Floats) -> Floats:
        """The transpose of `colour`."""
        first, rest = gradient[: self.first.size], gradient[self.first.size :]
        return np.concatenate([self.first.whiten_gradient(first), self._inverse @ rest])

    def solve(self, gradient: Floats) -> Floats:
        """Newton's step for `gradient`."""
        return self.colour(self.whiten_gradient(gradient))


def _cholesky(matrix: Floats) -> Floats:
    """By LAPACK itself: SciPy's wrapper takes far longer than a small factorisation does."""
    factor, failed = dpotrf(matrix.T, lower=True)
    if failed:
        raise np.linalg.LinAlgError("the information matrix is not positive definite")
    return factor


def _inverse_factor(matrix: Floats) -> Floats:
    return _inverse_triangle(_cholesky(matrix))


def _inverse_triangle(lower: Floats) -> Floats:
    return dtrtri(lower, lower=True)[0] if len(lower) else lower


def loading_log_volume(loadings: Floats, mixings: Floats) -> tuple[float, Floats, Floats]:
    """The log of the share of their prior's volume that log loadings keep, and its gradients.

    The `(set, source, channel)` loadings are scaled so that, were the weights known, each channel's
    would have the precision `I + (mixing * loadings).T @ (mixing * loadings)` times the prior's.
    Unknown weights give back the volume within the span, for which the mixing is left out.
    """
    order, columns = loadings.shape[1], loadings.mT[:, :, None]
    roots = mixings[:, None] * columns
    precisions = np.eye(order) + roots.mT @ roots
    by_roots = -roots @ np.linalg.inv(precisions)
    by_loadings, by_mixings = (
        (by_roots * mixings[:, None]).sum(axis=2).mT,
        (by_roots * columns).sum(axis=1),
    )

    kept = 1 / (1 + loadings**2)
    weighted = np.concatenate([loadings[:, None] * kept[:, :, None], loadings[:, None]], axis=1)
    grams = weighted @ loadings[:, None].mT + 1e-12 * np.eye(order)
    solved, signs = np.linalg.inv(grams) @ weighted, np.r_[np.ones(order), -order]
    by_loadings += (solved[:, :-1] * loadings[:, None]).sum(axis=2) * kept * loadings
    value = np.linalg.slogdet(precisions)[1].sum() + np.linalg.slogdet(grams)[1].sum(axis=0) @ signs
    return -float(value) / 2, by_loadings - np.tensordot(signs, solved, (0, 1)), by_mixings
