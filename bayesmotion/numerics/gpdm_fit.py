"""The posterior mode of a GPDM, from arrays."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from bayesmotion.numerics.compiled import Floats
from bayesmotion.numerics.gpdm import DYNAMICS, MAPPING, GPDMDensity, log_normal
from bayesmotion.numerics.gpdm_curvature import banded_variances, precision_factor
from bayesmotion.numerics.gpdm_priors import GPDMPriors
from bayesmotion.numerics.lbfgs import Preconditioner, maximise
from bayesmotion.numerics.parallel import serial_blas

TOLERANCE = 1e-3  # nats gained in ten iterations: far below any difference that matters


@dataclass(frozen=True)
class GPDMFit:
    """A fitted GPDM. Frames are the trials' frames, one trial after another.

    Attributes
    ----------
    latent, latent_sd
        `(frame, latent)`: the mode on its principal axes, and its SD given the two learnt
        functions and the hyperparameters.
    variance_share
        Each axis' share of the latents' variance, in falling order.
    inducing_points
        `(point, latent)` of the mapping. In an exact fit these are the latents.
    dynamics, mapping
        Logarithms of the hyperparameters, ordered as `DYNAMICS` and `MAPPING` with the channels.
    channel_noise, process_noise
        The noise SDs that they imply.
    log_likelihood, log_posterior
        Of the standardised channels given the latents, and of everything together.
    """

    latent: Floats
    latent_sd: Floats
    variance_share: Floats
    inducing_points: Floats
    dynamics: Floats
    mapping: Floats
    channel_noise: Floats
    process_noise: float
    log_likelihood: float
    log_posterior: float
    n_iterations: int
    converged: bool


@dataclass(frozen=True)
class GPDMPosterior:
    """The joint log density as a function of one vector: latents, dynamics, then mapping."""

    density: GPDMDensity
    prior_mean: Floats
    prior_sd: Floats

    @classmethod
    def of(cls, density: GPDMDensity, priors: GPDMPriors) -> "GPDMPosterior":
        """Join `density` and `priors`."""
        mean, sd = np.hstack([priors.dynamics(), priors.mapping(density)])
        return cls(density, mean, sd)

    def split(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        """The latents, the dynamics' logarithms and the mapping's."""
        start = self.density.start
        logs = point[start.size :]
        return (
            point[: start.size].reshape(start.shape),
            logs[: len(DYNAMICS)],
            logs[len(DYNAMICS) :],
        )

    def start(self) -> Floats:
        """The principal components, with the noise that a linear mapping from them leaves."""
        point = np.concatenate([self.density.start.ravel(), self.prior_mean])
        self.split(point)[2][len(MAPPING) :] = np.log(self.density.start_noise)
        return point

    def __call__(self, point: Floats) -> tuple[float, Floats]:
        """The log density and its gradient."""
        latent, dynamics, mapping = self.split(point)
        try:
            moved = self.density.dynamics(latent, dynamics)
            seen = self.density.mapping(latent, mapping)
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros_like(point)
        prior, d_prior = log_normal(point[latent.size :] - self.prior_mean, self.prior_sd)
        d_latent = moved.d_latent + seen.d_latent
        d_logs = np.concatenate([moved.d_logs, seen.d_logs]) + d_prior
        value = moved.log_density + seen.log_density + prior
        return value, np.concatenate([d_latent.ravel(), d_logs])

    def latent_factor(self, point: Floats) -> Floats:
        """The banded Cholesky factor of the latents' precision at `point`."""
        latent, dynamics, mapping = self.split(point)
        functions = (
            self.density.dynamics(latent, dynamics).function,
            self.density.mapping(latent, mapping).function,
        )
        return precision_factor(self.density, latent, dynamics, mapping, functions)

    def precondition(self, point: Floats) -> Preconditioner:
        """Banded curvature for the latents, and rough Fisher information for the rest."""
        factor = self.latent_factor(point)
        latent, dynamics, mapping = self.split(point)
        n_frames, d = latent.shape
        counts = self.density.mapping.targets.counts
        free = np.exp(mapping[len(MAPPING) :]) / self.density.mapping.noise(mapping)
        process = self.density.dynamics.prediction_error * np.exp(dynamics[-1])
        process /= self.density.dynamics.noise(dynamics)
        basis = min(n_frames, 30)
        information = np.concatenate(
            [
                d * np.array([basis, basis, basis, 2 * d, 2 * d, 2 * n_frames * process]),
                len(counts) * basis * np.array([2, 10]),
                2 * counts * free,
            ]
        )
        information += self.prior_sd**-2

        def solve(gradient: Floats) -> Floats:
            step = lapack.dpbtrs(factor, gradient[: latent.size], lower=True)[0]
            return np.concatenate([step, gradient[latent.size :] / information])

        return solve


def fit_gpdm(
    sequences: list[Floats],
    n_latent: int,
    *,
    n_inducing: int | None = 30,
    max_iterations: int = 50,
    tolerance: float = TOLERANCE,
    priors: GPDMPriors | None = None,
) -> GPDMFit:
    """Fit a GPDM to standardised `(time, channel)` arrays, in which NaN marks a gap.

    Nothing is random, and threads may call it at once. The defaults give a usable latent space
    quickly; reaching the mode takes some hundreds of iterations.

    Parameters
    ----------
    sequences
        The trials.
    n_latent
        Dimension of the latent space.
    n_inducing
        Inducing points for each GP. None, or at least the number of frames, fits the exact model.
    max_iterations, tolerance
        The fit has converged when ten iterations gain less than `tolerance` nats.
    priors
        The hyperparameters' priors.
    """
    with serial_blas():
        density = GPDMDensity.of(sequences, n_latent, n_inducing)
    return find_mode(GPDMPosterior.of(density, priors or GPDMPriors()), max_iterations, tolerance)


def find_mode(
    posterior: GPDMPosterior,
    max_iterations: int,
    tolerance: float = TOLERANCE,
    on_iteration: Callable[[], None] | None = None,
) -> GPDMFit:
    """Climb `posterior` from the principal components."""
    density = posterior.density
    with serial_blas():
        found = maximise(
            posterior,
            posterior.start(),
            posterior.precondition,
            max_iterations=max_iterations,
            tolerance=tolerance,
            on_iteration=on_iteration,
        )
        latent, dynamics, mapping = posterior.split(found.point)
        latent[:] = latent @ principal_rotation(latent, density.mapping.targets.values)
        variances = banded_variances(posterior.latent_factor(found.point))
        seen = density.mapping(latent, mapping)
    return GPDMFit(
        latent=latent,
        latent_sd=np.sqrt(variances).reshape(latent.shape),
        variance_share=latent.var(axis=0) / latent.var(axis=0).sum(),
        inducing_points=seen.function.centres * np.exp(mapping[1]),
        dynamics=dynamics,
        mapping=mapping,
        channel_noise=density.mapping.noise(mapping),
        process_noise=float(density.dynamics.noise(dynamics)),
        log_likelihood=seen.log_density,
        log_posterior=found.value,
        n_iterations=found.n_iterations,
        converged=found.converged,
    )


def principal_rotation(latent: Floats, channels: Floats) -> Floats:
    """The orthogonal matrix that makes the axes uncorrelated, in order of falling variance.

    Each axis then rises with the channel that it covaries with most.
    """
    centred = latent - latent.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1]
    covariance = channels.T @ centred @ axes
    strongest = covariance[np.abs(covariance).argmax(axis=0), np.arange(len(axes))]
    return axes * np.where(strongest < 0, -1, 1)
