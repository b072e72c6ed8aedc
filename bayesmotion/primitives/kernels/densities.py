"""The densities in models of primitives that are not Gaussian: of sparse values and of delays."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, polygamma

from bayesmotion.arrays import Floats

DELAY_SHAPE = 4  # the density exp(-|delay / spread|^4) is nearly flat, like a range, but smooth
TOTAL_SHAPE = 10.0  # of the gamma size of all non-negative sources together: an SD of a third

# A sparse value of SD 1 has the density sech(rate * x) ** power, which is Laplace's with a smooth
# peak. At a power of 1 it is so like a Gaussian that 200 Gaussian values prefer it one time in 16.
_POWER = 0.5
_RATE = math.sqrt(polygamma(1, _POWER / 2) / 2)
_CONSTANT = float(math.log(2 * _RATE) - betaln(_POWER / 2, _POWER / 2))
SPARSE_INFORMATION = (_POWER * _RATE) ** 2 / (_POWER + 1)  # about its location; a Gaussian's is 1


def delay_log_density(delays: Any, spread: Any, xp: Any = np) -> Any:
    """The prior of a delay. `xp` is NumPy or `pytensor.tensor`."""
    normaliser = 2 * math.gamma(1 + 1 / DELAY_SHAPE)
    return -((delays / spread) ** DELAY_SHAPE) - xp.log(normaliser * spread)


def draw_delays(spread: Any, rng: np.random.Generator, size: Any = None) -> Floats:
    """Draws from `delay_log_density`."""
    reach = rng.gamma(1 + 1 / DELAY_SHAPE, size=size) ** (1 / DELAY_SHAPE)
    return spread * reach * rng.uniform(-1, 1, size)


def sparse_log_density(values: Any, sd: Any, xp: Any = np) -> Any:
    """The prior of a sparse value. `xp` is NumPy or `pytensor.tensor`."""
    size = _RATE * values / sd
    return _CONSTANT - _POWER * xp.logaddexp(size, -size) - xp.log(sd)


def sparse_slope(values: Floats, sd: Floats | float) -> Floats:
    """The derivative of `sparse_log_density`."""
    return -_POWER * _RATE / sd * np.tanh(_RATE * values / sd)


class Normal(NamedTuple):
    """Independent normal values. The other priors have the same methods."""

    mean: Any
    sd: Any
    shape: tuple[int, ...]

    def log_density(self, values: Any, xp: Any = np) -> Any:
        """Of each value."""
        return -(((values - self.mean) / self.sd) ** 2 + math.log(math.tau)) / 2 - xp.log(self.sd)

    def slope(self, values: Floats) -> Floats:
        """The derivative of `log_density`."""
        return (self.mean - values) / np.square(self.sd)

    def precision(self) -> Floats:
        """Each value's information about its location."""
        return np.full(self.shape, 1 / np.square(self.sd))

    def draw(self, rng: np.random.Generator, size: Any) -> Floats:
        """Values of this size."""
        return rng.normal(self.mean, self.sd, size)


class Sparse(Normal):
    """Heavy-tailed values with this SD, whose mean is 0."""

    def log_density(self, values: Any, xp: Any = np) -> Any:
        return sparse_log_density(values, self.sd, xp)

    def slope(self, values: Floats) -> Floats:
        return sparse_slope(values, self.sd)

    def precision(self) -> Floats:
        return SPARSE_INFORMATION * super().precision()

    def draw(self, rng: np.random.Generator, size: Any) -> Floats:
        odds = rng.standard_gamma(_POWER / 2, size) / rng.standard_gamma(_POWER / 2, size)
        return self.sd * np.log(odds) / (2 * _RATE)


class LogGamma(Normal):
    """The logarithms of gamma values, whose mean is `exp(mean)` and whose shape is `1 / sd**2`."""

    def log_density(self, values: Any, xp: Any = np) -> Any:
        shape, logs = self.sd**-2, values - self.mean
        log_gamma = math.lgamma if xp is np else xp.gammaln
        return shape * (logs - xp.exp(logs) + xp.log(shape)) - log_gamma(shape)

    def slope(self, values: Floats) -> Floats:
        return -np.expm1(values - self.mean) / self.sd**2

    def draw(self, rng: np.random.Generator, size: Any) -> Floats:
        return self.mean + np.log(rng.gamma(self.sd**-2, self.sd**2, size) + 1e-300)


class LogShares(LogGamma):
    """The logarithms of a gamma total times Dirichlet shares, whose concentration is `1 / sd**2`.

    Any one value may be near zero, but not all of them.
    """

    def log_density(self, values: Any, xp: Any = np) -> Any:
        """Independent gamma values, with the density of their mean replaced."""
        count = values.shape[-1]
        log_mean = xp.log(xp.exp(values).sum(axis=-1, keepdims=True) / count)
        wanted = LogGamma(self.mean, TOTAL_SHAPE**-0.5, ()).log_density(log_mean, xp)
        implied = LogGamma(self.mean, self.sd / count**0.5, ()).log_density(log_mean, xp)
        return super().log_density(values, xp) + (wanted - implied) / count

    def slope(self, values: Floats) -> Floats:
        sizes = np.exp(values - self.mean)
        excess = TOTAL_SHAPE - len(sizes) / self.sd**2
        return super().slope(values) + excess * sizes * (1 / sizes.sum() - 1 / len(sizes))

    def precision(self) -> Floats:
        count = self.shape[-1]
        return super().precision() * (1 - 1 / count) + TOTAL_SHAPE / count**2

    def draw(self, rng: np.random.Generator, size: Any) -> Floats:
        sizes = np.exp(super().draw(rng, size))
        mean = rng.gamma(TOTAL_SHAPE, 1 / TOTAL_SHAPE, (*sizes.shape[:-1], 1))
        return self.mean + np.log(mean * sizes / sizes.mean(axis=-1, keepdims=True))


def log_prior(
    priors: dict[str, Normal], point: dict[str, Floats]
) -> tuple[float, dict[str, Floats]]:
    """The log density of the variables in `priors`, and its gradient."""
    total = sum(float(prior.log_density(point[name]).sum()) for name, prior in priors.items())
    return total, {name: prior.slope(point[name]) for name, prior in priors.items()}


def sparsest_rotation(values: Floats, rng: np.random.Generator, n_restarts: int) -> Floats:
    """The rotation `R` that makes `R @ values` most probable under `sparse_log_density`."""
    variances, axes = np.linalg.eigh(values @ values.T / values.shape[1])
    white = (axes / np.sqrt(np.maximum(variances, 1e-12))) @ axes.T @ values
    rotations = np.linalg.qr(rng.standard_normal((n_restarts, len(values), len(values))))[0]
    for _ in range(60):  # FastICA's fixed-point iteration, at half steps so that it cannot cycle
        tanh = np.tanh(_RATE * rotations @ white)
        pull = _RATE * (1 - tanh**2).mean(axis=-1, keepdims=True) * rotations
        left, _, right = np.linalg.svd(pull - tanh @ white.T / white.shape[1] + 0.3 * rotations)
        rotations = left @ right
    return rotations[sparse_log_density(rotations @ white, 1.0).sum(axis=(1, 2)).argmax()]


class WeightShape(NamedTuple):
    """A log density of the shape of the weights, with its gradient and information."""

    value: float
    gradient: Floats  # (set, source, column)
    weights: Floats  # (set, source, row)
    curvatures: Floats  # in each of the weights
    projectors: Floats  # (set, source, column)

    def information(self, i: int) -> Floats:
        """Gauss and Newton's curvature in one set's `(source, column)` values."""
        weights, projectors = self.weights[i], self.projectors[i]
        curvatures = (self.curvatures[i][:, None] * weights) @ weights.T
        outer = projectors[:, :, None] * projectors[:, None, :]
        matrix = np.tensordot(curvatures, outer, (0, 0)).swapaxes(1, 2)
        return matrix.reshape(projectors.size, -1)


def weight_shape(
    sources: Floats,
    rows: Floats,
    scales: Floats,
    ridge: float,
    *,
    tolerance: float = 0.0,
    slack: Floats | float = 0.0,
    count: float = 0,
) -> WeightShape:
    """How well the weights of `(set, row, column)` values suit their prior.

    Weights come from a ridge regression with the columns times `scales`, and are divided by their
    root mean square. With a `tolerance` they should be non-negative: the root mean square of what
    lies over `slack` standard errors below zero has a half-normal density with that scale.
    Otherwise `count` of them are sparse in place of Gaussian.
    """
    weighted, diagonal = sources * scales**2, np.eye(sources.shape[1])
    inverse = np.linalg.inv(weighted @ sources.mT + ridge * diagonal)
    projectors = inverse @ weighted
    weights = projectors @ rows.mT  # (set, source, row)
    n_rows = weights.shape[-1]
    errors = np.sqrt(np.diagonal(inverse, axis1=1, axis2=2))[..., None]
    size = np.sqrt(np.vecdot(weights, weights)[..., None] / n_rows + 1e-12)
    scaled = (weights + slack * errors) / size
    if tolerance:
        curvature = (scaled < 0) / (n_rows * tolerance**2)
        slope = -curvature * scaled
        value = float(np.vdot(slope, scaled)) / 2
    else:
        ratio = sparse_log_density(scaled, 1.0) + (scaled**2 + math.log(math.tau)) / 2
        value = count / n_rows * float(ratio.sum())
        slope = count / n_rows * (sparse_slope(scaled, 1.0) + scaled)
        curvature = np.full_like(scaled, count / n_rows * (SPARSE_INFORMATION - 1) / 2)
    by_weights = (slope - np.vecdot(slope, scaled)[..., None] * weights / (n_rows * size)) / size
    by_variances = (slope * slack).sum(axis=-1, keepdims=True) / (2 * size * errors)
    pulled = by_weights @ rows
    by_gram = inverse @ (weighted @ pulled.mT + by_variances * diagonal) @ inverse
    gradient = inverse @ pulled * scales**2 - (by_gram + by_gram.mT) @ weighted
    return WeightShape(value, gradient, weights, curvature / size**2, projectors)
