"""The groups and notes of a GPDM's result."""

import numpy as np
import xarray as xr

from bayesmotion.gpdm.kernels.density import GPDMDensity
from bayesmotion.gpdm.kernels.fit import GPDMFit
from bayesmotion.gpdm.priors import CHANNEL_NOISE_FLOOR, PROCESS_NOISE_FLOOR
from bayesmotion.inference.supports import Point
from bayesmotion.trials.scaling import Scaling

type Coords = dict[str, tuple[str, np.ndarray]]

_AT_FLOOR = 1.05  # a noise SD within this ratio of its floor is reported


def latent_coords(trials: xr.DataArray, density: GPDMDensity) -> Coords:
    """Each frame's `trial` and `time` as labels, and as positions in the observed data."""
    frame_time = density.dynamics.time
    frame_trial = np.cumsum(frame_time == 0) - 1
    return {
        "frame": ("frame", np.arange(len(frame_trial))),
        "trial": ("frame", trials["trial"].values[frame_trial]),
        "time": ("frame", trials["time"].values[frame_time]),
        "frame_trial": ("frame", frame_trial),
        "frame_time": ("frame", frame_time),
        "latent_dim": ("latent_dim", np.arange(density.start.shape[1])),
    }


def latents_and_hyperparameters(
    draws: Point, density: GPDMDensity, scaling: Scaling, coords: Coords
) -> xr.Dataset:
    """Draws of the free variables as latents, scales and noise SDs in the user's units."""
    latent, lead = draws["latent"], ("chain", "draw")
    dynamics, mapping = np.exp(draws["log_dynamics"]), np.exp(draws["log_mapping"])
    channel_noise = scaling.restore_spread(density.mapping.noise(draws["log_mapping"]))
    process_noise = density.dynamics.noise(draws["log_dynamics"])
    n_frames = latent.shape[-2]
    means = np.ones(n_frames) @ latent / n_frames  # `latent.var` would copy all of the draws
    variance = (latent.mT @ latent).diagonal(axis1=-2, axis2=-1) / n_frames - means**2
    variables = {
        "latent": ((*lead, "frame", "latent_dim"), latent),
        "variance_share": ((*lead, "latent_dim"), variance / variance.sum(-1, keepdims=True)),
        "channel_scale": ((*lead, "channel"), mapping[..., :1] * channel_noise),
        "channel_noise": ((*lead, "channel"), channel_noise),
        "lengthscale": (lead, mapping[..., 1]),
        "dynamics_scale": (lead, dynamics[..., 0] * process_noise),
        "dynamics_lengthscale": ((*lead, "lag"), dynamics[..., 1:3]),
        "dynamics_linear": ((*lead, "lag"), dynamics[..., 3:5] * process_noise[..., None]),
        "process_noise": (lead, process_noise),
    }
    return xr.Dataset(variables, {**coords, **scaling.coords(), "lag": [1, 2]})


def latent_mode_group(fit: GPDMFit, density: GPDMDensity, coords: Coords) -> xr.Dataset:
    """The result's `mode` group, from which the functions that use a fit rebuild it."""
    dims = ("frame", "latent_dim")
    variables = {
        "latent": (dims, fit.latent),
        "latent_sd": (dims, fit.latent_sd),
        "variance_share": ("latent_dim", fit.variance_share),
        "log_dynamics": ("dynamics_term", fit.dynamics),
        "log_mapping": ("mapping_term", fit.mapping),
    }
    if len(density.mapping.clusters):
        variables["inducing_points"] = (("inducing", "latent_dim"), fit.inducing_points)
    return xr.Dataset(variables, coords)


def fit_notes(fit: GPDMFit, density: GPDMDensity, selection: xr.Dataset | None) -> list[str]:
    """Sentences for `summary` on the latent space, the inducing points and the noise floors."""
    shares = ", ".join(f"{share:.0%}" for share in fit.variance_share)
    notes = [f"Latent dimensions: {len(fit.variance_share)}. Shares of variance: {shares}."]
    if selection is not None:
        notes.append(selection.attrs["note"])
    if len(density.mapping.clusters):
        notes.append(
            f"The likelihood is a lower bound, from {len(fit.inducing_points)} inducing points."
        )
    if floored := int(np.sum(fit.channel_noise < _AT_FLOOR * CHANNEL_NOISE_FLOOR)):
        notes.append(
            f"Channels with noise at its floor, {CHANNEL_NOISE_FLOOR:.0%} of the SD: {floored}."
        )
    if fit.process_noise < _AT_FLOOR * PROCESS_NOISE_FLOOR * density.dynamics.prediction_error:
        notes.append("At the mode the process noise is on its floor. Only NUTS estimates it.")
    return notes
