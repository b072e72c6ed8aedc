"""Eq. 7 as printed: one Laplace approximation over sources, weights and delays together."""

import math

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.primitives.kernels.log_evidence import Evidence
from bayesmotion.primitives.kernels.mixtures import rows
from bayesmotion.primitives.kernels.mixtures.densities import sparse_derivatives
from bayesmotion.primitives.kernels.mixtures.design import Design, Own, Shared
from bayesmotion.primitives.kernels.mixtures.gaussian import Gaussian

_STEPS = 200
_TOLERANCE = 1e-5  # nats


def printed(design: Design, shared: Shared, own: Own) -> Evidence:
    """The terms at the joint mode nearest the fit, with noise, smoothness and spread held.

    Raises `LinAlgError` if the Hessian there is indefinite.
    """
    damping, value = 1e-3, sum(_density(design, shared, own))
    for _ in range(_STEPS):
        stop_if_cancelled()
        gradient, own_gradient, sources, cross, blocks = _derivatives(design, shared, own)
        gain = -1.0
        while gain < 0 and damping < 1e8:
            inverse = np.linalg.inv(_damped(blocks, damping))
            reduced, carried = _eliminated(_damped(sources, damping), cross, inverse)
            step = np.linalg.solve(
                reduced, gradient - np.einsum("ipk,ip->k", carried, own_gradient)
            )
            own_step = (inverse @ own_gradient[..., None])[..., 0] - carried @ step
            innovations = shared.innovations + step.reshape(shared.innovations.shape)
            trial = shared._replace(innovations=innovations), rows.moved(design, own, own_step)
            gain = sum(_density(design, *trial)) - value
            damping *= 0.1 if gain >= 0 else 10
        if gain >= 0:
            (shared, own), value = trial, value + gain
        if gain < _TOLERANCE:
            break
    _, _, sources, cross, blocks = _derivatives(design, shared, own)
    factors = np.einsum("ipp->ip", np.linalg.cholesky(blocks))
    reduced = _eliminated(sources, cross, np.linalg.inv(blocks))[0]
    gaussian = Gaussian(design, shared.innovations, design.scales(shared.spectrum)[1], reduced)
    log_volume = gaussian.log_volume + factors.size * math.log(math.tau) / 2 - np.log(factors).sum()
    return Evidence(*_density(design, shared, own), float(log_volume))


def _density(design: Design, shared: Shared, own: Own) -> tuple[float, float]:
    mixture = design.mixture(shared)
    log_prior = design.source_prior(shared.innovations, design.scales(shared.spectrum)[1])[0].sum()
    log_prior += rows.own_log_prior(design, mixture, own).sum()
    return float(rows.conditional_log_likelihoods(design, mixture, own).sum()), float(log_prior)


def _derivatives(design: Design, shared: Shared, own: Own) -> tuple[Floats, ...]:
    """Gradients in the innovations and the rows' parameters, then the negative Hessian's blocks."""
    basis, mixture = design.basis, design.mixture(shared)
    (n_rows, n_sources), (scale, prior_sd) = own.weights.shape, design.scales(shared.spectrum)
    jacobian, precision, weighted, own_gradient, blocks = rows.expand(design, mixture, own)
    each, weights = np.arange(n_sources), own.weights[..., None]
    # A delay is orthogonal on coefficients, so its transpose is the opposite delay.
    pulled = basis.delayed(basis.project(weighted)[:, None], -own.delays)
    projected = basis.project(jacobian * precision[:, None])[:, :, None]
    cross = weights[:, None] * basis.delayed(projected, -own.delays[:, None])
    cross[:, each, each] -= pulled
    if design.delayed:
        delay, slope = each + blocks.shape[1] - n_sources, basis.slope(mixture.coefficients)
        cross[:, delay, each] += weights * basis.slope(pulled)
        blocks[:, each, delay] -= (pulled * slope).sum(axis=-1)
        blocks[:, delay, each] = blocks[:, each, delay]
        blocks[:, delay, delay] -= (weights * pulled * basis.slope(slope)).sum(axis=-1)
        sources = np.zeros((shared.innovations.size,) * 2)
        functions = basis.values(np.eye(basis.size)).T
        for i in range(n_rows):
            columns = weights[i] * basis.delayed(functions[:, None], -own.delays[i])
            columns = columns.reshape(len(functions), -1)
            sources += columns.T * precision[i] @ columns
    else:
        pooled = np.einsum("ij,ik,it->jkt", own.weights, own.weights, precision, optimize=True)
        sources = np.block([[basis.gram(entry) for entry in line] for line in pooled])
    by_prior = design.source_prior(shared.innovations, prior_sd)[1]
    bend = (
        sparse_derivatives(shared.innovations, prior_sd)[1]
        if design.sparse_sources
        else prior_sd**-2.0
    )
    scales = np.tile(scale, n_sources)
    sources = sources * np.outer(scales, scales) + np.diag(
        np.broadcast_to(bend, by_prior.shape).ravel()
    )
    gradient = (scale * (weights * pulled).sum(axis=0) + by_prior).ravel()
    return gradient, own_gradient, sources, cross.reshape(n_rows, -1, len(scales)) * scales, blocks


def _damped(matrices: Floats, damping: float) -> Floats:
    return matrices + damping * np.abs(matrices) * np.eye(matrices.shape[-1])


def _eliminated(sources: Floats, cross: Floats, inverse: Floats) -> tuple[Floats, Floats]:
    """Schur's complement of the rows' blocks, and those blocks solved against `cross`."""
    carried = inverse @ cross
    return sources - cross.reshape(-1, len(sources)).T @ carried.reshape(-1, len(sources)), carried
