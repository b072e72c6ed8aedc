"""A rough inverse of a GPDM's negative Hessian, at a cost linear in frames.

It starts from the banded precision, which holds the mapping fixed and so errs in two ways.

- It overstates the curvature along *warps*, which are smooth deformations of the whole latent space
  to which the mapping would adapt. A second, small solve over warps alone corrects that.
- It leaves out that the inducing points move with the frames. Where two of them nearly coincide,
  that makes a few directions up to a thousand times stiffer. A low-rank term corrects that.

Nothing here affects the density.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bayesmotion.arrays import Floats, Integers
from bayesmotion.gpdm.kernels.banded import (
    BandFactor,
    dynamics_band,
    mapping_band,
    mapping_slopes,
    transition_slopes,
)
from bayesmotion.gpdm.kernels.density import MAPPING, ChannelMapping, LatentDynamics
from bayesmotion.gpdm.kernels.gaussian_process import (
    PosteriorMean,
    inverse_factor,
    rbf,
    whitening_transform,
)
from bayesmotion.gpdm.kernels.posterior import GPDMPosterior
from bayesmotion.gpdm.kernels.start import averaging_matrix, cluster_labels
from bayesmotion.gpdm.priors import CHANNEL_NOISE_FLOOR, PROCESS_NOISE_FLOOR
from bayesmotion.inference.lbfgs import Preconditioner

_N_WARPS, _N_FINE_WARPS = 24, 50
_WARP_WIDTH, _FINE_WARP_WIDTH = 0.5, 0.7  # in the mapping's length scales
_WARP_STIFFNESS = 0.1  # roughly the share of curvature left once the mapping adapts to a warp
_LEAST_STIFFNESS = 1e-5  # the lower limit of that share, where it is computed
_STIFF_DIRECTIONS = 16  # of the inducing points
_MOST_CORRECTED = 600  # coordinates of inducing points, since the correction's cost is cubic
_SAMPLED_FRAMES, _FRAMES_PER_CENTRE = 700, 14  # warps are smooth, so a sample gives their curvature
_KERNEL_INFORMATION = 150  # the Fisher information of one output on a kernel's log scale


class Curvature(NamedTuple):
    """One factor's Gauss-Newton precision of the latents."""

    band: Floats
    in_warps: Floats  # the quadratic form in `c.ravel()`, for latents that move by `(c @ warps).T`
    in_centres: Floats | None = None  # that in `inducing_points.T.ravel()`


def precondition(posterior: GPDMPosterior, point: Floats, fine: bool = False) -> Preconditioner:
    """The preconditioner at `point`. Unless `fine`, it has rough warps and no low-rank term."""
    density, (latent, dynamics, mapping) = posterior.density, posterior.split(point)
    n_warps, width = (_N_FINE_WARPS, _FINE_WARP_WIDTH) if fine else (_N_WARPS, _WARP_WIDTH)
    inputs = latent / (width * np.exp(mapping[1]))
    sample = inputs[_sample(density.start, _SAMPLED_FRAMES)]
    centres = averaging_matrix(cluster_labels(sample, n_warps)) @ sample
    warps = np.vstack([rbf(centres, inputs), latent.T, np.ones(len(latent))])
    of_dynamics, of_mapping = posterior.side_by_side(
        partial(dynamics_curvature, density.dynamics, latent, dynamics, warps),
        partial(mapping_curvature, density.mapping, latent, mapping, warps, fine),
    )
    solve_band = BandFactor(of_dynamics.band + of_mapping.band).solve
    stiffness = of_dynamics.in_warps + of_mapping.in_warps
    stiffness.flat[:: len(stiffness) + 1] += 1e-8 * stiffness.diagonal().max()  # warps overlap
    root = inverse_factor(stiffness)[0]
    information = _information(posterior, dynamics, mapping, fine)

    def solve_warps(pull: Floats) -> Floats:
        warp = root.T @ (root @ (warps @ pull.reshape(latent.shape)).T.ravel())
        return (warps.T @ warp.reshape(latent.shape[1], -1).T).ravel()

    def solve_latent(pull: Floats) -> Floats:
        solves = partial(solve_warps, pull), partial(solve_band, pull)
        return np.add(*posterior.side_by_side(*solves))

    relief = np.empty((0, latent.size))
    if of_mapping.in_centres is not None:  # Woodbury's identity adds the stiff directions
        stiff = _stiff_directions(density.mapping.clusters, of_mapping, warps, root)
        relief = np.array([solve_latent(direction) for direction in stiff])
        relief = inverse_factor(np.eye(len(stiff)) + relief @ stiff.T)[0] @ relief

    def solve(gradient: Floats) -> Floats:
        pull = gradient[: latent.size]
        step = solve_latent(pull) - (relief @ pull) @ relief
        return np.concatenate([step, gradient[latent.size :] / information])

    return solve


def dynamics_curvature(
    dynamics: LatentDynamics, latent: Floats, logs: Floats, warps: Floats
) -> Curvature:
    """The curvature of the transitions, and of each trial's first two frames."""
    (first, second, later), d = dynamics.frames, latent.shape[1]
    slopes = transition_slopes(dynamics, latent, logs, dynamics(latent, logs).function)
    sample = _sample(latent[later], _SAMPLED_FRAMES)
    moved = warps.T[dynamics.triples[sample, ::-1]]  # (transition, frame, warp)
    errors = slopes[:, :, sample].reshape(3, d, d, -1).T.reshape(-1, d * d, 3) @ moved
    errors = errors.reshape(-1, d * len(warps))
    steps = (warps[:, second] - warps[:, second - 1]) / dynamics.step_sd
    initial = np.kron(np.eye(d), warps[:, first] @ warps[:, first].T + steps @ steps.T)
    in_warps = len(later) / len(sample) * (errors.T @ errors) + initial
    return Curvature(dynamics_band(dynamics, slopes), in_warps)


def mapping_curvature(
    mapping: ChannelMapping, latent: Floats, logs: Floats, warps: Floats, fine: bool
) -> Curvature:
    """The curvature of the channels. In warps, it is what remains once the mapping has adapted."""
    function, d = mapping(latent, logs).function, latent.shape[1]
    slopes = mapping_slopes(mapping, latent, logs, function)
    sample = _sample(latent, max(_SAMPLED_FRAMES, _FRAMES_PER_CENTRE * len(function.centres)))
    weight, band, warps = len(latent) / len(sample), mapping_band(slopes), warps[:, sample]
    blocks = [
        [(warps * band[abs(i - j), sample, min(i, j)]) @ warps.T for j in range(d)]
        for i in range(d)
    ]
    stiffness = weight * np.block(blocks)
    if not fine:
        return Curvature(band, _WARP_STIFFNESS * stiffness)
    amplitude, lengthscale = np.exp(logs[:2])
    features = rbf(function.centres, latent[sample] / lengthscale)
    features = whitening_transform(function.centres, amplitude, 0) @ features
    root = inverse_factor(weight * features @ features.T + np.eye(len(features)))[0]
    features = (weight * root @ features).T
    absorbed = np.vstack(
        [
            np.hstack([(warps * slope) @ features for slope in along_axis])
            for along_axis in slopes.take(sample, axis=2)
        ]
    )
    stiffness -= (1 - _LEAST_STIFFNESS) * (absorbed @ absorbed.T)
    if not len(mapping.clusters) or function.centres.size > _MOST_CORRECTED:
        return Curvature(band, stiffness)
    in_centres = centre_curvature(latent[sample] / lengthscale, weight, function, amplitude)
    return Curvature(band, stiffness, in_centres / lengthscale**2)


def centre_curvature(
    inputs: Floats, weight: float, function: PosteriorMean, amplitude: float
) -> Floats:
    """The sparse bound's curvature in `centres.T.ravel()`, if each input counts `weight` times.

    Moving a centre adds the derivative of its basis function to the function. Only the part of that
    derivative which the other basis functions cannot express changes the bound: in the data's norm
    for the misfit, and in the kernel's norm for the variance that the centres leave out.
    """
    centres, weights = function.centres, function.weights
    (m, d), whitening = centres.shape, whitening_transform(centres, 1.0, 0)
    among, basis = rbf(centres, centres), rbf(centres, inputs)
    offsets = centres.T[:, :, None] - centres.T[:, None, :]
    features, inside = whitening @ basis, np.hstack([*whitening @ (among * offsets)])
    outside = (basis * (inputs.T[:, None, :] - centres.T[:, :, None])).reshape(d * m, -1)
    outside -= inside.T @ features
    gram = weight * amplitude**2 * (features @ features.T)
    fitted = weight * amplitude * outside @ features.T @ inverse_factor(gram + np.eye(m))[0].T
    in_data = weight * (outside @ outside.T) - fitted @ fitted.T
    in_kernel = among * (np.eye(d)[:, :, None, None] - offsets[:, None] * offsets)
    in_kernel = in_kernel.swapaxes(1, 2).reshape(d * m, -1) - inside.T @ inside
    left_out = weights.shape[1] * whitening.T @ gram @ whitening
    return in_data * np.tile(weights @ weights.T, (d, d)) + in_kernel * np.tile(left_out, (d, d))


def _stiff_directions(
    clusters: Integers, curvature: Curvature, warps: Floats, root: Floats
) -> Floats:
    """Rows `R` for which `R.T @ R` is the part of `in_centres` that the two solves miss most."""
    assert curvature.in_centres is not None
    averaging, d = averaging_matrix(clusters), curvature.band.shape[2]
    # The covariance that the two solves give the inducing points: by warps, and cluster by cluster.
    by_warps = np.kron(np.eye(d), averaging @ warps.T) @ root.T
    own = averaging @ curvature.band[0] * np.bincount(clusters)[:, None] + 1
    whitening = inverse_factor(by_warps @ by_warps.T + np.diag(1 / own.T.ravel()))[0]
    factor = np.linalg.inv(whitening)
    ratios, axes = np.linalg.eigh(factor.T @ curvature.in_centres @ factor)
    rows = ((axes * np.sqrt(np.maximum(ratios, 0))).T @ whitening)[-_STIFF_DIRECTIONS:]
    return np.array([(averaging.T @ row.reshape(d, -1).T).ravel() for row in rows])


def _sample(points: Floats, most: int) -> Integers:
    """Up to `most` points, at even ranks of their distance from 0, which ignores their order."""
    if len(points) <= most:
        return np.arange(len(points))
    ranked = np.argsort(np.einsum("nk,nk->n", points, points))
    return np.sort(ranked[np.linspace(0, len(points) - 1, most).astype(np.int64)])


def _information(posterior: GPDMPosterior, dynamics: Floats, mapping: Floats, fine: bool) -> Floats:
    """Rough Fisher information of the logarithms. A noise term has less near its floor."""
    counts, (n_frames, d) = posterior.density.mapping.targets.counts, posterior.density.start.shape
    channel = expit(mapping[len(MAPPING) :] - np.log(CHANNEL_NOISE_FLOOR))
    process = expit(dynamics[-1] - np.log(PROCESS_NOISE_FLOOR))
    per_output = min(n_frames, _KERNEL_INFORMATION)
    linear = d if fine else 10 * d
    dynamics_terms = d * np.array([*[per_output] * 3, linear, linear, 2 * n_frames * process])
    mapping_terms = [per_output * len(counts)] * len(MAPPING)
    likelihood = np.concatenate([dynamics_terms, mapping_terms, 2 * counts * channel])
    return likelihood + posterior.prior_sd**-2
