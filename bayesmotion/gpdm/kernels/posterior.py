"""A GPDM's joint density as a function of one vector, and a preconditioner for maximising it."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.special import expit

from bayesmotion.arrays import Floats
from bayesmotion.gpdm.kernels.banded import (
    absorbed_by_mapping,
    band_cholesky,
    band_in_basis,
    dynamics_band,
    mapping_band,
)
from bayesmotion.gpdm.kernels.density import (
    DYNAMICS,
    MAPPING,
    FactorValue,
    GPDMDensity,
    log_normal,
)
from bayesmotion.gpdm.kernels.gaussian_process import PosteriorMean, inverse_factor, rbf
from bayesmotion.gpdm.kernels.start import averaging_matrix, cluster_labels
from bayesmotion.gpdm.priors import CHANNEL_NOISE_FLOOR, PROCESS_NOISE_FLOOR, GPDMPriors
from bayesmotion.inference.lbfgs import Preconditioner
from bayesmotion.inference.threads import map_threads

# These constants affect only the speed of the optimiser, and not the density. A warp is a smooth
# deformation of the whole latent space.
_N_WARPS, _N_FINE_WARPS = 24, 50
_WARP_WIDTH, _FINE_WARP_WIDTH = 0.5, 0.7  # in the mapping's length scales
_WARP_STIFFNESS = 0.1  # roughly the share of curvature left once the mapping adapts to a warp
_LEAST_STIFFNESS = 1e-5  # the lower limit of that share, where it is computed
_FRAMES_FOR_THREADS = 2000  # from this many frames, the two factors run on a thread each
_KERNEL_INFORMATION = 150  # the Fisher information of one output on a kernel's log scale


@dataclass(frozen=True)
class GPDMPosterior:
    """The joint log density as a function of one vector: latents, dynamics, then mapping."""

    density: GPDMDensity
    prior_mean: Floats
    prior_sd: Floats

    @classmethod
    def of(cls, density: GPDMDensity, priors: GPDMPriors) -> "GPDMPosterior":
        """Join `density` and `priors`."""
        mean, sd = np.hstack(
            [priors.dynamics(), priors.mapping(density.start.size, density.start_noise)]
        )
        return cls(density, mean, sd)

    def split(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        """The latents, the dynamics' logarithms and the mapping's, under any leading axes."""
        start = self.density.start
        latent, logs = point[..., : start.size], point[..., start.size :]
        latent = latent.reshape(point.shape[:-1] + start.shape)
        return latent, logs[..., : len(DYNAMICS)], logs[..., len(DYNAMICS) :]

    def start(self) -> Floats:
        """The principal components, with the noise that a linear mapping from them leaves."""
        point = np.concatenate([self.density.start.ravel(), self.prior_mean])
        self.split(point)[2][len(MAPPING) :] = np.log(self.density.start_noise)
        return point

    def terms(self, point: Floats) -> list[FactorValue]:
        """The dynamics' factor and the mapping's."""
        latent, dynamics, mapping = self.split(point)
        factors = [
            partial(self.density.dynamics, latent, dynamics),
            partial(self.density.mapping, latent, mapping),
        ]
        if len(latent) < _FRAMES_FOR_THREADS:
            return [factor() for factor in factors]
        return map_threads(lambda factor: factor(), factors)

    def __call__(self, point: Floats) -> tuple[float, Floats]:
        """The log density and its gradient."""
        latent = self.split(point)[0]
        try:
            of_dynamics, of_mapping = self.terms(point)
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros_like(point)
        prior, d_prior = log_normal(point[latent.size :] - self.prior_mean, self.prior_sd)
        d_latent = of_dynamics.d_latent + of_mapping.d_latent
        d_logs = np.concatenate([of_dynamics.d_logs, of_mapping.d_logs]) + d_prior
        value = of_dynamics.log_density + of_mapping.log_density + prior
        return value, np.concatenate([d_latent.ravel(), d_logs])

    def bands(self, point: Floats) -> tuple[Floats, Floats]:
        """The latents' banded precision from the dynamics, and from the channels."""
        return self._bands(point)[:2]

    def _bands(self, point: Floats) -> tuple[Floats, Floats, PosteriorMean]:
        latent, dynamics, mapping = self.split(point)
        of_dynamics, of_mapping = self.terms(point)
        return (
            dynamics_band(self.density.dynamics, latent, dynamics, of_dynamics.function),
            mapping_band(self.density.mapping, latent, mapping, of_mapping.function),
            of_mapping.function,
        )

    def precondition(self, point: Floats, fine: bool = False) -> Preconditioner:
        """A rough inverse of the negative Hessian, at a cost linear in frames.

        The banded part holds the mapping fixed, so it overstates the curvature along smooth warps
        of the latent space, to which the mapping would adapt. A second solve, over warps alone,
        corrects that. If `fine`, it computes how far the mapping adapts, which helps near the mode.
        """
        latent, dynamics, mapping = self.split(point)
        of_dynamics, of_mapping, function = self._bands(point)
        factor = band_cholesky(of_dynamics + of_mapping)
        inputs = latent / ((_FINE_WARP_WIDTH if fine else _WARP_WIDTH) * np.exp(mapping[1]))
        bumps = rbf((self._fine_warp_centres if fine else self._warp_centres) @ inputs, inputs)
        warps = np.vstack([bumps, latent.T, np.ones(len(latent))])
        stiffness = band_in_basis(
            of_dynamics + (1 if fine else _WARP_STIFFNESS) * of_mapping, warps
        )
        if fine:
            adapted = absorbed_by_mapping(self.density.mapping, latent, mapping, function, warps)
            stiffness -= (1 - _LEAST_STIFFNESS) * adapted
        stiffness.flat[:: len(stiffness) + 1] += 1e-8 * stiffness.diagonal().max()  # warps overlap
        root = inverse_factor(stiffness)[0]
        information = self._information(dynamics, mapping, fine)

        def solve(gradient: Floats) -> Floats:
            pull = gradient[: latent.size]
            warp = root.T @ (root @ (warps @ pull.reshape(latent.shape)).T.ravel())
            step = lapack.dpbtrs(factor, pull, lower=True)[0]
            step += (warps.T @ warp.reshape(latent.shape[1], -1).T).ravel()
            return np.concatenate([step, gradient[latent.size :] / information])

        return solve

    @cached_property
    def _warp_centres(self) -> sparse.csc_array:
        return averaging_matrix(cluster_labels(self.density.start, _N_WARPS))

    @cached_property
    def _fine_warp_centres(self) -> sparse.csc_array:
        return averaging_matrix(cluster_labels(self.density.start, _N_FINE_WARPS))

    def _information(self, dynamics: Floats, mapping: Floats, fine: bool) -> Floats:
        """Rough Fisher information of the logarithms. A noise term has less near its floor."""
        counts, (n_frames, d) = self.density.mapping.targets.counts, self.density.start.shape
        channel = expit(mapping[len(MAPPING) :] - np.log(CHANNEL_NOISE_FLOOR))
        process = expit(dynamics[-1] - np.log(PROCESS_NOISE_FLOOR))
        per_output = min(n_frames, _KERNEL_INFORMATION)
        linear = d if fine else 10 * d
        dynamics_terms = d * np.array([*[per_output] * 3, linear, linear, 2 * n_frames * process])
        mapping_terms = [per_output * len(counts)] * len(MAPPING)
        likelihood = np.concatenate([dynamics_terms, mapping_terms, 2 * counts * channel])
        return likelihood + self.prior_sd**-2
