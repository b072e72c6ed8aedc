"""The marginal likelihood of Gaussian process regression and its gradient, exact or sparse.

Column `c` of the targets is `Normal(0, noise[c]**2 * K)`, with

    K = amplitude**2 * exp(-|u - u'|**2 / 2) + l . l' + I

over inputs `u`, already divided by their length scales, and linear features `l`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from bayesmotion.arrays import Floats, Integers
from bayesmotion.gpdm.kernels.inducing_features import pull_back, whitened_features

# The inducing values carry this share of the RBF variance as noise. That is part of their
# definition and leaves the bound a bound, and it lets inducing points coincide.
INDUCING_NOISE = 1e-8

_LOG_2PI = float(np.log(2 * np.pi))
_NO_ROWS = np.empty(0, dtype=np.int64)


@dataclass(frozen=True)
class Targets:
    """Regression outputs `(row, column)`, with columns grouped by the rows that they lack."""

    values: Floats  # 0 where missing
    squares: Floats  # each column's sum of squares
    counts: Floats  # each column's number of observed rows
    groups: list[tuple[Integers, Integers]]  # (columns, missing rows)

    @classmethod
    def of(cls, values: Floats) -> "Targets":
        """Prepare `values`, in which NaN marks a gap."""
        gaps = np.isnan(values)
        counts = np.full(values.shape[1], float(len(values)))
        groups = [(np.arange(values.shape[1]), _NO_ROWS)]
        if gaps.any():
            values, counts = np.where(gaps, 0.0, values), counts - gaps.sum(axis=0)
            alike: dict[bytes, list[int]] = {}
            for column in np.flatnonzero(counts):
                alike.setdefault(gaps[:, column].tobytes(), []).append(int(column))
            groups = [(np.array(c), np.flatnonzero(gaps[:, c[0]])) for c in alike.values()]
        return cls(values, np.einsum("nc,nc->c", values, values), counts, groups)


@dataclass(frozen=True)
class PosteriorMean:
    """The regression function in units of each column's noise SD.

    At `(u, l)` it is `rbf(u, centres) @ weights + l @ linear_weights`.
    """

    centres: Floats
    weights: Floats
    linear_weights: Floats


class GPLikelihood(NamedTuple):
    """A log marginal likelihood, its gradient, and the function that was learnt."""

    log_density: float
    d_inputs: Floats
    d_linear: Floats
    d_log_amplitude: float
    d_log_noise: Floats
    d_targets: Floats | None  # given only with linear features, where the targets are unknown too
    function: PosteriorMean


def rbf(left: Floats, right: Floats) -> Floats:
    """`exp(-|left[i] - right[j]|**2 / 2)`, with the exponent from one matrix product."""
    first, second = (
        np.ones((left.shape[1] + 2, len(left))),
        np.ones((left.shape[1] + 2, len(right))),
    )
    first[:-2], second[:-2] = left.T, right.T
    first[-2] = -0.5 * np.einsum("kn,kn->n", first[:-2], first[:-2])
    second[-1] = -0.5 * np.einsum("kn,kn->n", second[:-2], second[:-2])
    exponent = first.T @ second
    return np.exp(exponent, out=exponent)


def gp_likelihood(
    inputs: Floats,
    linear: Floats,
    amplitude: float,
    noise: Floats,
    targets: Targets,
    averaging: sparse.csc_array | None,
) -> GPLikelihood:
    """The log density of `targets`: exact, or Titsias' lower bound if `averaging` is given.

    The bound's inducing points are `averaging @ inputs`, and its cost is linear in rows. The linear
    part of the kernel is exact in both.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the amplitude is so extreme that the noise is lost in rounding.
    """
    if averaging is None:
        return _exact(inputs, linear, amplitude, noise, targets)
    return _sparse(inputs, linear, amplitude, noise, targets, averaging)


def inverse_factor(matrix: Floats) -> tuple[Floats, float]:
    """The inverse of the lower Cholesky factor, and half the log determinant of `matrix`."""
    factor, failed = lapack.dpotrf(matrix, lower=True)
    if failed:
        raise np.linalg.LinAlgError("a kernel matrix is not positive definite")
    return lapack.dtrtri(factor, lower=True)[0], float(np.log(factor.diagonal()).sum())


def whitening_transform(centres: Floats, amplitude: float, n_linear: int) -> Floats:
    """From the RBF values at `centres` and the linear features, to features with unit priors."""
    m = len(centres)
    transform = np.eye(m + n_linear)
    among = rbf(centres, centres) + INDUCING_NOISE * transform[:m, :m]
    transform[:m, :m] = amplitude * inverse_factor(among)[0]
    return transform


def rbf_slopes(inputs: Floats, centres: Floats, weights: Floats) -> Floats:
    """The Jacobian `(input, output, row)` of `rbf(inputs, centres) @ weights`."""
    basis = rbf(centres, inputs)
    slopes = (weights.T * centres.T[:, None, :]) @ basis
    slopes -= inputs.T[:, None, :] * (weights.T @ basis)
    return slopes


def _exact(
    inputs: Floats, linear: Floats, amplitude: float, noise: Floats, targets: Targets
) -> GPLikelihood:
    n_rows = len(inputs)
    smooth = amplitude**2 * rbf(inputs, inputs)
    covariance = smooth + linear @ linear.T
    covariance.flat[:: n_rows + 1] += 1
    scaled = targets.values / noise
    solved, d_covariance, log_density = np.zeros_like(scaled), np.zeros_like(smooth), 0.0
    for columns, missing in targets.groups:
        block: Any = np.s_[:, :]
        cells: Any = np.s_[:, columns]
        if len(missing):
            rows = np.delete(np.arange(n_rows), missing)[:, None]
            block, cells = (rows, rows.T), (rows, columns)
        whitening, half_log_det = inverse_factor(covariance[block])
        precision = whitening.T @ whitening
        solved[cells] = whitening.T @ (whitening @ scaled[cells])
        d_covariance[block] -= len(columns) * precision
        log_density -= len(columns) * half_log_det
    d_covariance += solved @ solved.T  # twice the derivative
    misfit = np.einsum("nc,nc->c", scaled, solved)
    d_exponent = d_covariance * smooth
    return GPLikelihood(
        log_density + _gaussian_terms(misfit, noise, targets),
        rbf_pull(d_exponent, inputs, inputs),
        d_covariance @ linear,
        float(d_exponent.sum()),
        misfit - targets.counts,
        -solved / noise if linear.size else None,
        PosteriorMean(inputs, amplitude**2 * solved, linear.T @ solved),
    )


def _sparse(
    inputs: Floats,
    linear: Floats,
    amplitude: float,
    noise: Floats,
    targets: Targets,
    averaging: sparse.csc_array,
) -> GPLikelihood:
    """Bayesian linear regression on whitened features, less the variance that they leave out."""
    centres = averaging @ inputs
    m, n_features = len(centres), len(centres) + linear.shape[1]
    identity = np.eye(n_features)
    among = rbf(centres, centres)
    transform = whitening_transform(centres, amplitude, linear.shape[1])
    whitening = transform[:m, :m] / amplitude
    inputs, linear, values = map(np.ascontiguousarray, (inputs, linear, targets.values))
    table, rbfs = whitened_features(inputs, linear, centres, transform)
    features = table[:, : len(inputs)]  # whitening before squaring keeps the precision
    gram, projected = features @ features.T, features @ values / noise

    weights, log_density = np.zeros_like(projected), 0.0
    shrinkage, moment = np.zeros_like(gram), np.zeros_like(gram)
    has_gaps = any(len(missing) for _, missing in targets.groups)
    corrections = np.zeros((n_features if has_gaps else 0, table.shape[1]))
    for columns, missing in targets.groups:
        absent = features[:, missing]
        observed = gram - absent @ absent.T
        root, half_log_det = inverse_factor(observed + identity)
        own = weights[:, columns] = root.T @ (root @ projected[:, columns])
        left_out = amplitude**2 * (len(inputs) - len(missing)) - observed[:m, :m].trace()
        log_density -= len(columns) * (half_log_det + 0.5 * left_out)
        curvature = root.T @ root
        curvature[:m, :m] -= identity[:m, :m]
        curvature = len(columns) * curvature + own @ own.T
        shrinkage += curvature
        moment -= observed @ curvature
        if len(missing):
            corrections[:, missing] += transform.T @ curvature @ absent
    moment += projected @ weights.T  # features @ d_features.T
    misfit = targets.squares / noise**2 - np.einsum("fc,fc->c", projected, weights)

    basis_weights = transform.T @ weights
    mixing = np.hstack([-transform.T @ shrinkage, basis_weights / noise])  # to the basis' gradient
    if linear.size:  # and to that of the targets
        mixing = np.vstack([mixing, np.hstack([(weights / noise).T, -np.diag(noise**-2)])])
    d_inputs, d_centres, rest = pull_back(
        inputs, centres, rbfs, table, values, np.ascontiguousarray(mixing), corrections
    )
    d_among = whitening.T @ moment[:m, :m] @ whitening
    d_centres -= rbf_pull(0.5 * (d_among + d_among.T) * among, centres, centres)
    # `averaging.T @ d_centres`, without building the transpose: each input is in one cluster.
    d_inputs += averaging.data[:, None] * d_centres.take(averaging.indices, axis=0)
    return GPLikelihood(
        log_density + _gaussian_terms(misfit, noise, targets),
        d_inputs,
        rest[:, : linear.shape[1]],
        float(moment[:m, :m].trace() - amplitude**2 * targets.counts.sum()),
        misfit - targets.counts,
        rest[:, linear.shape[1] :] if linear.size else None,
        PosteriorMean(centres, basis_weights[:m], basis_weights[m:]),
    )


def _gaussian_terms(misfit: Floats, noise: Floats, targets: Targets) -> float:
    return float(-0.5 * misfit.sum() - targets.counts @ (np.log(noise) + 0.5 * _LOG_2PI))


def rbf_pull(d_exponent: Floats, left: Floats, right: Floats) -> Floats:
    """The gradient in `left`, given that in the exponents of `rbf(left, right)`."""
    with_ones = np.ones((len(right), right.shape[1] + 1))
    with_ones[:, :-1] = right
    sums = d_exponent @ with_ones
    return sums[:, :-1] - sums[:, -1:] * left
