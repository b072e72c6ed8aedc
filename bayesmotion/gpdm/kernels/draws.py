"""Random draws of a GPDM, with each GP as random Fourier features so that cost is linear."""

from collections.abc import Callable

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.gpdm.kernels.density import ChannelMapping, LatentDynamics, lagged
from bayesmotion.gpdm.kernels.gaussian_process import rbf

# Draws have exactly the kernel's covariance, and come nearer to Gaussian with more features.
_N_FEATURES = 256
_FARTHEST = 1e6  # the prior allows unstable linear dynamics, which a long trial would overflow


def draw_latent(
    dynamics: LatentDynamics, logs: Floats, n_latent: int, rng: np.random.Generator
) -> Floats:
    """Latent paths `(frame, latent)`, all under one draw of the dynamics."""
    scales, noise, (first, second, _) = np.exp(logs), dynamics.noise(logs), dynamics.frames
    lengthscale, linear_sd = scales[1:3].repeat(n_latent), scales[3:5].repeat(n_latent)
    smooth = _random_function(2 * n_latent, n_latent, rng)
    linear = linear_sd[:, None] * rng.standard_normal((2 * n_latent, n_latent))
    linear = dynamics.prior_transition(n_latent) + noise * linear
    latent = rng.standard_normal((len(dynamics.time), n_latent))
    latent[second] = latent[second - 1] + dynamics.step_sd * latent[second]
    lengths = np.diff(first, append=len(latent))
    for time in range(2, lengths.max()):
        frames = first[lengths > time] + time
        past = lagged(latent, frames)
        moved = past @ linear + noise * (scales[0] * smooth(past / lengthscale) + latent[frames])
        latent[frames] = np.clip(moved, -_FARTHEST, _FARTHEST)
    return latent


def draw_channels(latent: Floats, logs: Floats, rng: np.random.Generator) -> Floats:
    """Standardised channels `(frame, channel)` at `latent`, under one draw of the mapping."""
    (amplitude, lengthscale), noise = np.exp(logs[:2]), ChannelMapping.noise(logs)
    signal = amplitude * _random_function(latent.shape[1], len(noise), rng)(latent / lengthscale)
    return noise * (signal + rng.standard_normal(signal.shape))


def redraw_channels(
    mapping: ChannelMapping, latent: Floats, logs: Floats, rng: np.random.Generator
) -> Floats:
    """Like `draw_channels`, with the mapping drawn given the observed channels.

    A function from the prior is moved by the regression of what it leaves (Matheron's rule).
    """
    (amplitude, lengthscale), noise = np.exp(logs[:2]), ChannelMapping.noise(logs)
    inputs = latent / lengthscale
    signal = amplitude * _random_function(latent.shape[1], len(noise), rng)(inputs)
    old_noise, new_noise = rng.standard_normal((2, *signal.shape))
    left = ChannelMapping(mapping.values - noise * (signal + old_noise), mapping.clusters)
    correction = left(latent, logs).function
    return noise * (signal + rbf(inputs, correction.centres) @ correction.weights + new_noise)


def _random_function(
    n_inputs: int, n_outputs: int, rng: np.random.Generator
) -> Callable[[Floats], Floats]:
    frequency = rng.standard_normal((n_inputs, _N_FEATURES))
    phase = rng.uniform(0, 2 * np.pi, _N_FEATURES)
    weights = rng.normal(0, np.sqrt(2 / _N_FEATURES), (_N_FEATURES, n_outputs))
    return lambda inputs: np.cos(inputs @ frequency + phase) @ weights
