"""The Gaussian at a GPDM's mode, from products with the true Hessian, at a cost linear in frames.

The latents are coupled through two functions that have few effective weights. So once the Hessian
is whitened by the banded precision, all but a few hundred of its eigenvalues are near 1,
however many frames there are. Lanczos' method finds those few, and stochastic Lanczos quadrature
estimates the log determinant of the rest. The hyperparameters' rows are computed in full. Each
product is a finite difference of the exact gradient: a central one, but for the bulk of a large
fit's products, where a forward one is accurate enough at half the cost.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import gammaln

from bayesmotion.arrays import Floats
from bayesmotion.gpdm.kernels.banded import BandFactor
from bayesmotion.gpdm.kernels.fit import refine
from bayesmotion.gpdm.kernels.gaussian_process import inverse_factor
from bayesmotion.gpdm.kernels.posterior import GPDMPosterior
from bayesmotion.inference.laplace import laplace_log_evidence
from bayesmotion.inference.threads import map_threads, run_pair, stop_if_cancelled

_RANK_PER_AXIS = 130  # eigenvalues that are found, for each latent dimension
_N_PROBES, _PROBE_STEPS = 8, 8  # for the rest, whose eigenvalues are near 1
_LATENT_STEP, _FORWARD_STEP = 1e-2, 3e-4  # of central and forward differences, in the band's SDs
_SMALL_EIGENVALUE = 2e-3  # forward differences err by about 1e-5, so smaller ones are found again
_LOG_STEP = 1e-4
_VALUES_FOR_THREADS = 500_000  # a larger basis is multiplied in halves, on a thread each

AT_MODE = 0.1  # posterior SDs left to the peak, in all directions together, which is 0.005 nats
_TOLERANCES = (1e-5, 1e-8)  # of the optimiser before each attempt, in nats
_ITERATIONS = 2000
# With many channels on few frames, fewer eigenvalues are near 1. If the evidence then has a Monte
# Carlo error above this many nats, a fit of up to this many parameters finds every eigenvalue.
_LARGEST_ERROR, _FULL_RANK = 1.0, 1500

type Operator = Callable[[Floats], Floats]


class WhitenedPosterior:
    """Coordinates in which the posterior is nearly standard normal, with the rotation fixed.

    Rotations of the latents make the Hessian singular. `colour` therefore maps onto the plane
    through the mode that is orthogonal to them in the band's metric, and `log_density` counts each
    point of it for its whole orbit. Raises `LinAlgError` if the Hessian is indefinite there.

    Attributes
    ----------
    log_evidence, log_evidence_error
        Laplace's approximation, and its Monte Carlo error: 0 where every eigenvalue was found.
    distance
        From `point` to the peak of the Gaussian, in SDs.
    """

    def __init__(self, posterior: GPDMPosterior, point: Floats, rank: int | None = None) -> None:
        self.posterior, self.point = posterior, point
        latent = posterior.split(point)[0]
        self._n, d = latent.size, latent.shape[1]
        self._gradient = posterior(point)[1]
        self._factor = BandFactor(np.add(*posterior.bands(point)))
        self._pairs = np.triu_indices(d, 1)
        self._gauge, self._normals = self._rotations(latent)

        steps = np.eye(len(point) - self._n, len(point), self._n)
        border = np.array([self._product(step, _LOG_STEP) for step in steps])
        corner = border[:, self._n :]
        self._root, half_log_det = inverse_factor((corner + corner.T) / 2)
        self._coupling = self._root @ border[:, : self._n]

        rng = np.random.default_rng(0)  # the evidence should not change with the draws' seed
        free, rank = self._n - len(self._gauge), rank or _RANK_PER_AXIS * d
        rank = free if free <= rank + _N_PROBES * _PROBE_STEPS else rank
        operator = partial(self._whitened, one_sided=rank < free)
        basis, projected, beyond = _lanczos(operator, self._gauge, rank, rng)
        if rank < free:
            projected += _correction(self._whitened, basis, projected)
        eigenvalues, vectors = _positive_eigen(projected)
        self._axes = np.vstack([self._gauge, vectors.T @ basis])
        self._stretch = np.concatenate([np.zeros(len(self._gauge)), eigenvalues**-0.5]) - 1

        rest = np.zeros(_N_PROBES)
        if rank < free:
            reach = np.sum(vectors[-1] ** 2 / eigenvalues)

            def complement(vector: Floats) -> Floats:  # the Schur complement of the axes found
                return operator(vector) - reach * (beyond @ vector) * beyond

            for probe in range(_N_PROBES):
                nodes, weights = _positive_eigen(
                    _lanczos(complement, self._axes, _PROBE_STEPS, rng)[1]
                )
                rest[probe] = (free - rank) * weights[0] ** 2 @ np.log(nodes)

        half_log_det += np.log(self._factor.lower[0]).sum() + np.log(eigenvalues).sum() / 2
        self._log_volume = log_orthogonal_volume(d) - half_log_det
        self._log_volume -= len(self._gauge) * math.log(math.tau) / 2
        peak = self.log_density(np.zeros_like(point))[0]
        self.log_evidence = laplace_log_evidence(peak, float(rest.mean()), len(point))
        self.log_evidence_error = float(rest.std(ddof=1) / (2 * math.sqrt(_N_PROBES)))
        self.distance = float(np.linalg.norm(self.whiten_gradient(self._gradient)))

    def colour(self, white: Floats) -> Floats:
        """From standard normal values `(..., size)` to deviations from the mode."""
        latent = self._factor.solve(self._stretched(white[..., : self._n]), forward=False)
        logs = (white[..., self._n :] - latent @ self._coupling.T) @ self._root
        return np.concatenate([latent, logs], axis=-1)

    def whiten_gradient(self, gradient: Floats) -> Floats:
        """The transpose of `colour`."""
        logs = self._root @ gradient[self._n :]
        latent = self._factor.solve(gradient[: self._n] - logs @ self._coupling, backward=False)
        return np.concatenate([self._stretched(latent), logs])

    def log_densities(self, white: Floats) -> Floats:
        """The values of `log_density` for `(draw, size)`, which share one pass over the axes."""
        points = self.point + self.colour(white)

        def value(i: int) -> float:
            with np.errstate(all="ignore"):
                return self.posterior(points[i])[0] + self._orbit(points[i], white[i])[0]

        return np.array(map_threads(value, range(len(white))))

    def log_density(self, white: Floats) -> tuple[float, Floats]:
        """The joint density in white coordinates, whose integral is the evidence; its gradient.

        The coordinates along the rotations, which `colour` ignores, are standard normal.
        """
        point = self.point + self.colour(white)
        value, gradient = self.posterior(point)
        orbit, crossing, idle = self._orbit(point, white)
        pulls = np.zeros((len(crossing), *[self._normals.shape[2]] * 2))
        pulls[:, *self._pairs] = np.linalg.inv(crossing).T
        gradient[: self._n] += (self._normals @ (pulls.mT - pulls)).sum(axis=0).ravel()
        gradient = self.whiten_gradient(gradient)
        gradient[: self._n] -= idle @ self._gauge
        return value + orbit, gradient

    def _orbit(self, point: Floats, white: Floats) -> tuple[float, Floats, Floats]:
        """The term that fixing the rotation adds to the log density, and two parts of it."""
        # How fast rotations carry this point through the plane: the Faddeev-Popov determinant.
        moments = self.posterior.split(point)[0].T @ self._normals
        crossing, idle = (moments - moments.mT)[:, *self._pairs], self._gauge @ white[: self._n]
        value = np.linalg.slogdet(crossing)[1] - idle @ idle / 2 + self._log_volume
        return float(value), crossing, idle

    def _rotations(self, latent: Floats) -> tuple[Floats, Floats]:
        """Orthonormal whitened directions of rotation, and the same as normals of the plane."""
        turns = np.zeros((len(self._pairs[0]), *latent.shape))
        for turn, a, b in zip(turns, *self._pairs, strict=True):
            turn[:, a], turn[:, b] = -latent[:, b], latent[:, a]
        flat = turns.reshape(-1, self._n)
        whitened, normals = np.zeros_like(flat), np.zeros_like(flat)
        diagonals = [(k, row[: self._n - k]) for k, row in enumerate(self._factor.lower)]
        for k, diagonal in diagonals:
            whitened[:, : self._n - k] += diagonal * flat[:, k:]
        gauge = np.linalg.qr(whitened.T)[0].T
        for k, diagonal in diagonals:
            normals[:, k:] += diagonal * gauge[:, : self._n - k]
        return gauge, normals.reshape(turns.shape)

    def _stretched(self, white: Floats) -> Floats:
        return white + (white @ self._axes.T * self._stretch) @ self._axes

    def _product(self, direction: Floats, step: float, one_sided: bool = False) -> Floats:
        stop_if_cancelled()
        ahead, behind = (partial(self.posterior, self.point + s * direction) for s in (step, -step))
        if one_sided:
            after, before = ahead(), (0.0, self._gradient)
        else:
            after, before = self.posterior.side_by_side(ahead, behind)
        if not np.isfinite(before[0] + after[0]):
            raise np.linalg.LinAlgError("the Hessian is not finite")
        return (before[1] - after[1]) / (step if one_sided else 2 * step)

    def _whitened(self, vector: Floats, one_sided: bool = False) -> Floats:
        """The product with the latents' whitened precision, the hyperparameters integrated out."""
        move = self._factor.solve(vector, forward=False)
        step = _FORWARD_STEP if one_sided else _LATENT_STEP
        pushed = self._product(np.pad(move, (0, len(self._root))), step, one_sided)[: self._n]
        return self._factor.solve(pushed - (self._coupling @ move) @ self._coupling, backward=False)


def whitened_at_mode(posterior: GPDMPosterior, point: Floats) -> WhitenedPosterior | None:
    """The posterior whitened at the mode near `point`, or None if its Hessian is indefinite."""
    whitened = None
    for tolerance in _TOLERANCES:
        point = refine(posterior, point, _ITERATIONS, tolerance).point
        try:
            whitened = WhitenedPosterior(posterior, point)
            if whitened.log_evidence_error > _LARGEST_ERROR and len(point) <= _FULL_RANK:
                whitened = WhitenedPosterior(posterior, point, rank=len(point))
        except np.linalg.LinAlgError:
            whitened = None  # the full rank can show a negative eigenvalue that was missed
            continue
        if whitened.distance < AT_MODE:
            break
    return whitened


def log_orthogonal_volume(d: int) -> float:
    """The log volume of all rotations and reflections: that of spheres in 1 to `d` dimensions."""
    halves = np.arange(1, d + 1) / 2
    return float(np.sum(math.log(2) + halves * math.log(math.pi) - gammaln(halves)))


def _lanczos(
    operator: Operator, excluded: Floats, steps: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """A Krylov basis orthogonal to `excluded`, the operator in it, and the part that leaves it."""
    basis, projected = np.empty((steps, excluded.shape[1])), np.zeros((steps, steps))

    def outside(vector: Floats, known: Floats) -> Floats:
        length = np.inf
        while np.linalg.norm(vector) < length / 2:  # where much cancels, rounding errors are left
            length = np.linalg.norm(vector)
            vector = vector - _along(excluded, vector) - _along(known, vector)
        return vector

    beyond = outside(rng.standard_normal(basis.shape[1:]), basis[:0])
    for i in range(steps):
        basis[i] = beyond / np.linalg.norm(beyond)
        product = operator(basis[i])
        near = slice(max(i - 1, 0), i + 1)
        projected[i, near] = basis[near] @ product
        beyond = outside(product - projected[i, near] @ basis[near], basis[: i + 1])
    return basis, projected, beyond


def _correction(operator: Operator, basis: Floats, projected: Floats) -> Floats:
    """What `projected` lacks to agree with `operator` among its smallest eigenvalues' vectors."""
    values, vectors = np.linalg.eigh(projected)
    small = values < _SMALL_EIGENVALUE
    axes = vectors[:, small].T @ basis
    block = axes @ np.reshape([operator(axis) for axis in axes], axes.shape).T
    error = (block + block.T) / 2 - np.diag(values[small])
    return vectors[:, small] @ error @ vectors[:, small].T


def _along(axes: Floats, vector: Floats) -> Floats:
    """The projection of `vector` on orthonormal rows."""
    if axes.size < _VALUES_FOR_THREADS:
        return (axes @ vector) @ axes
    first, second = np.array_split(axes, 2)
    return np.add(*run_pair(lambda: (first @ vector) @ first, lambda: (second @ vector) @ second))


def _positive_eigen(lower: Floats) -> tuple[Floats, Floats]:
    values, vectors = np.linalg.eigh(lower)
    if not values[0] > 0:
        raise np.linalg.LinAlgError("the Hessian is indefinite")
    return values, vectors
