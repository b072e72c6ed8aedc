"""A fitted GPDM's two Gaussian processes, which predict at new latent positions."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesmotion.arrays import Floats, Integers
from bayesmotion.gpdm.kernels.density import LatentDynamics, lagged
from bayesmotion.gpdm.kernels.gaussian_process import (
    PosteriorMean,
    Targets,
    inverse_factor,
    rbf,
    rbf_pull,
    rbf_slopes,
    whitening_transform,
)
from bayesmotion.gpdm.kernels.posterior import GPDMPosterior
from bayesmotion.inference.threads import stop_if_cancelled


class PredictiveDensity(NamedTuple):
    """A log density of rows that are predicted one by one, and its gradient."""

    log_density: float
    d_inputs: Floats
    d_targets: Floats


@dataclass(frozen=True)
class LearntFunction:
    """A GP given its data. Inputs `(row, input)` and outputs `(row, column)` are unscaled."""

    function: PosteriorMean
    lengthscale: Floats  # (input,)
    linear_sd: Floats  # (input,), or empty without a linear kernel
    amplitude: float
    noise: Floats  # (column,)
    # For each group of columns, the quadratic form in `_basis` that adds to the RBF's variance
    forms: tuple[tuple[Integers, Floats], ...] = ()

    def given(self, inputs: Floats, targets: Targets, exact: bool) -> "LearntFunction":
        """This function, with the variance that is left after seeing `targets` at `inputs`."""
        basis, m = self._basis(inputs), len(self.function.centres)
        is_rbf = np.arange(basis.shape[1]) < m
        if exact:
            transform = np.hstack([self.amplitude**2 * np.eye(m), basis[:, m:]])
        else:
            transform = whitening_transform(self.function.centres, self.amplitude, len(is_rbf) - m)
        features, forms = basis @ transform.T, []
        for columns, missing in targets.groups:
            seen = np.delete(features, missing, axis=0)
            if exact:
                root = inverse_factor(np.delete(seen, missing, axis=1) + np.eye(len(seen)))[0]
                root = root @ np.delete(transform, missing, axis=0)
                forms.append((columns, np.diag(~is_rbf) - root.T @ root))
            else:
                root = inverse_factor(seen.T @ seen + np.eye(len(is_rbf)))[0] @ transform
                forms.append((columns, root.T @ root - transform[:m].T @ transform[:m]))
        return replace(self, forms=tuple(forms))

    def moments(self, inputs: Floats) -> tuple[Floats, Floats]:
        """The function's mean and variance, without the noise."""
        basis = self._basis(inputs)
        mean, variance, _ = self._moments(basis)
        return mean * self.noise, variance * self.noise**2

    def slopes(self, inputs: Floats) -> Floats:
        """The Jacobian `(row, column, input)` of the mean's RBF part."""
        slopes = rbf_slopes(inputs / self.lengthscale, self.function.centres, self.function.weights)
        return slopes.T * self.noise[:, None] / self.lengthscale

    def score(self, inputs: Floats, targets: Floats) -> PredictiveDensity:
        """The log density of noisy `targets`, in which NaN marks a gap."""
        basis, centres, seen = self._basis(inputs), self.function.centres, ~np.isnan(targets)
        mean, variance, pushed = self._moments(basis)
        variance += 1
        pull = np.where(seen, (targets / self.noise - mean) / variance, 0)
        terms = pull**2 * variance + seen * np.log(2 * np.pi * variance * self.noise**2)
        d_variance = pull**2 - seen / variance  # twice the derivative
        d_basis = pull @ self._weights.T
        for (columns, _), product in zip(self.forms, pushed, strict=True):
            d_basis += d_variance[:, columns].sum(axis=1, keepdims=True) * product
        m = len(centres)
        d_inputs = rbf_pull((d_basis * basis)[:, :m], inputs / self.lengthscale, centres)
        d_inputs /= self.lengthscale
        d_inputs[:, : len(self.linear_sd)] += d_basis[:, m:] * self.linear_sd
        return PredictiveDensity(-0.5 * float(terms.sum()), d_inputs, -pull / self.noise)

    @property
    def _weights(self) -> Floats:
        return np.vstack([self.function.weights, self.function.linear_weights])

    def _basis(self, inputs: Floats) -> Floats:
        smooth = rbf(inputs / self.lengthscale, self.function.centres)
        return np.hstack([smooth, inputs[:, : len(self.linear_sd)] * self.linear_sd])

    def _moments(self, basis: Floats) -> tuple[Floats, Floats, list[Floats]]:
        variance = np.full((len(basis), len(self.noise)), self.amplitude**2)
        pushed = [basis @ form for _, form in self.forms]
        for (columns, _), product in zip(self.forms, pushed, strict=True):
            variance[:, columns] += np.einsum("nf,nf->n", basis, product)[:, None]
        return basis @ self._weights, np.maximum(variance, 0), pushed


@dataclass(frozen=True)
class LearntGPDM:
    """A GPDM with its latents and hyperparameters held at one point."""

    posterior: GPDMPosterior
    point: Floats
    transition: LearntFunction  # from two lagged frames to the next, less its prior mean
    mapping: LearntFunction

    @classmethod
    def at(cls, posterior: GPDMPosterior, point: Floats) -> "LearntGPDM":
        """Condition both GPs on the latents in `point`."""
        dynamics, channels = posterior.density.dynamics, posterior.density.mapping
        (latent, dynamics_logs, logs), (of_dynamics, of_mapping) = (
            posterior.split(point),
            posterior.terms(point),
        )
        d, scales, past = latent.shape[1], np.exp(dynamics_logs), lagged(latent, dynamics.frames[2])
        noise = np.full(d, dynamics.noise(dynamics_logs))
        transition = LearntFunction(
            of_dynamics.function, scales[1:3].repeat(d), scales[3:5].repeat(d), scales[0], noise
        ).given(past, Targets.of(past[:, :d]), exact=not len(dynamics.clusters))
        mapping = LearntFunction(
            of_mapping.function,
            np.exp(logs[1]).repeat(d),
            np.empty(0),
            np.exp(logs[0]),
            channels.noise(logs),
        ).given(latent, channels.targets, exact=not len(channels.clusters))
        return cls(posterior, point, transition, mapping)

    @property
    def latent(self) -> Floats:
        """The latent positions of the fitted frames."""
        return self.posterior.split(self.point)[0]

    @property
    def dynamics(self) -> LatentDynamics:
        """The factor whose function `transition` is."""
        return self.posterior.density.dynamics

    def continued(self, starts: Floats, n_frames: int, rng: np.random.Generator | None) -> Floats:
        """Paths `(path, frame, latent)` from `(path, 2, latent)` starts, a frame at a time.

        Each step is drawn from its predictive distribution. Without `rng` it is the mean.
        """
        n_paths, _, d = starts.shape
        paths, transition_mean = (
            np.empty((n_paths, max(n_frames, 2), d)),
            self.dynamics.prior_transition(d),
        )
        paths[:, :2] = starts
        for time in range(2, n_frames):
            stop_if_cancelled()
            past = np.hstack([paths[:, time - 1], paths[:, time - 2]])
            step, variance = self.transition.moments(past)
            if rng is not None:
                step += rng.normal(0, np.sqrt(variance + self.transition.noise**2))
            paths[:, time] = past @ transition_mean + step
        return paths[:, :n_frames]
