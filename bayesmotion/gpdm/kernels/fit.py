"""The posterior mode of a GPDM, from arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import minimize

from bayesmotion.arrays import Floats
from bayesmotion.gpdm.kernels.banded import frame_covariances
from bayesmotion.gpdm.kernels.density import GPDMDensity
from bayesmotion.gpdm.kernels.posterior import GPDMPosterior
from bayesmotion.gpdm.kernels.preconditioner import precondition
from bayesmotion.gpdm.priors import GPDMPriors
from bayesmotion.inference.lbfgs import Maximum, maximise
from bayesmotion.inference.threads import serial_blas, stop_if_cancelled

TOLERANCE = 1e-3  # nats gained in ten iterations: far below any difference that matters
_ROUGH_ITERATIONS = 50  # with the cheap preconditioner, while the latents are far from any mode
_FINE_MEMORY = 25  # steps, which is also the longest that a preconditioner is kept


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

    @property
    def point(self) -> Floats:
        """As the vector that `GPDMPosterior` takes."""
        return np.concatenate([self.latent.ravel(), self.dynamics, self.mapping])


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
    """Maximise `posterior`, starting from the principal components."""
    with serial_blas():
        found = maximise(
            posterior,
            posterior.start(),
            partial(precondition, posterior),
            max_iterations=min(max_iterations, _ROUGH_ITERATIONS),
            tolerance=tolerance,
            on_iteration=on_iteration,
        )
        if not found.converged and (left := max_iterations - found.n_iterations):
            rest = refine(posterior, found.point, left, tolerance, on_iteration)
            found = rest._replace(n_iterations=found.n_iterations + rest.n_iterations)
    return _fit_at(posterior, found)


def fit_by_conjugate_gradients(posterior: GPDMPosterior, max_iterations: int) -> GPDMFit:
    """Leave the principal components by conjugate gradients, with no preconditioner.

    This smooths the paths, but hardly moves along the warps of the space that `find_mode` follows.
    So distances between trials stay near those in the channels, which at the mode they do not.
    """

    def loss(point: Floats) -> tuple[float, Floats]:
        stop_if_cancelled()
        value, gradient = posterior(point)
        return -value, -gradient

    options = {"maxiter": max_iterations}
    with serial_blas():
        end = minimize(loss, posterior.start(), jac=True, method="CG", options=options)
    return _fit_at(posterior, Maximum(end.x, -float(end.fun), int(end.nit), bool(end.success)))


def _fit_at(posterior: GPDMPosterior, found: Maximum) -> GPDMFit:
    density = posterior.density
    with serial_blas():
        latent, dynamics, mapping = posterior.split(found.point)
        latent[:] = latent @ principal_rotation(latent, density.mapping.targets.values)
        covariances = frame_covariances(np.add(*posterior.bands(found.point)))
        of_mapping = density.mapping(latent, mapping)
    return GPDMFit(
        latent=latent,
        latent_sd=np.sqrt(covariances.diagonal(axis1=1, axis2=2)),
        variance_share=latent.var(axis=0) / latent.var(axis=0).sum(),
        inducing_points=of_mapping.function.centres * np.exp(mapping[1]),
        dynamics=dynamics,
        mapping=mapping,
        channel_noise=density.mapping.noise(mapping),
        process_noise=float(density.dynamics.noise(dynamics)),
        log_likelihood=of_mapping.log_density,
        log_posterior=found.value,
        n_iterations=found.n_iterations,
        converged=found.converged,
    )


def refine(
    posterior: GPDMPosterior,
    point: Floats,
    max_iterations: int,
    tolerance: float = TOLERANCE,
    on_iteration: Callable[[], None] | None = None,
) -> Maximum:
    """Maximise `posterior` from a point that is already near a mode."""
    return maximise(
        posterior,
        point,
        partial(precondition, posterior, fine=True),
        max_iterations=max_iterations,
        tolerance=tolerance,
        memory=_FINE_MEMORY,
        longest_renewal=_FINE_MEMORY,
        on_iteration=on_iteration,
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
