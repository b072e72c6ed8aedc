"""Trials as a fitted GPDM reconstructs them at its mode, with their gaps filled."""

import warnings
from functools import partial

import numpy as np
import xarray as xr

from bayesmotion.arrays import Flags, Floats
from bayesmotion.gpdm.kernels import reconstruction as kernels
from bayesmotion.gpdm.kernels.prediction import LearntGPDM
from bayesmotion.gpdm.kernels.projection import Projection, Projector
from bayesmotion.gpdm.kernels.start import interpolate
from bayesmotion.gpdm.projection import frames_as_trials, project_trials, restore_fit
from bayesmotion.inference.model import FitWarning
from bayesmotion.inference.running import RandomSeed, progress
from bayesmotion.inference.threads import serial_blas
from bayesmotion.trials.angles import may_wrap, wrapping_period
from bayesmotion.trials.container import (
    TrialsLike,
    with_trial_coords,
)
from bayesmotion.trials.scaling import Scaling

# A file's rounding explains RMS differences up to these shares of a copy's SD and of a constant.
_COPY_ROUNDING, _CONSTANT_ROUNDING = 1e-2, 1e-6
_TURN_ROUNDING = 1e-3  # of a period


@serial_blas()
def reconstruct(
    fit: xr.DataTree,
    trials: TrialsLike | None = None,
    *,
    adjust: bool = True,
    random_seed: RandomSeed = 0,
    progressbar: bool = True,
) -> xr.Dataset:
    """Trials as a fitted GPDM reconstructs them, with their gaps filled.

    Parameters
    ----------
    fit
        A fit of `GPDM`.
    trials
        New trials, which are brought to the fit's rate and projected. By default, the fitted ones.
    adjust
        Scale the SDs so that 90% intervals cover 90% of known values that are hidden in gaps like
        the real ones. Off, they are the model's own, which can be too narrow or too wide.
    random_seed
        Decides where those gaps are placed.
    progressbar
        As in PyMC.

    Returns
    -------
    xarray.Dataset
        Over `(trial, time, channel)`: `reconstruction`, the mapping's mean at each latent position;
        `filled`, the data with each gap predicted from that and from the residuals around it; and
        `reconstruction_sd` and `filled_sd`, the SDs of a recorded value about each.
        `sd_inflation(version, kind)` records the adjustment.
    """
    problem, learnt = restore_fit(fit)
    if trials is None:
        trials, values, time = problem.trials, problem.density.mapping.values, learnt.dynamics.time
        found = kernels.of_fitted(learnt)
        again = partial(
            kernels.refitted,
            time=time,
            n_latent=learnt.latent.shape[1],
            n_inducing=problem.n_inducing,
            priors=problem.priors,
        )
    else:
        trials, sequences, paths = project_trials(problem, learnt, trials, progressbar)
        values, time = (
            np.concatenate(sequences),
            np.concatenate([np.arange(len(s)) for s in sequences]),
        )
        found, again = (
            _reconstructed_along(learnt, paths, values, time),
            partial(_projected_again, learnt, paths, time),
        )

    kinds, factors = kernels.kinds_of(values), np.full((2, len(kernels.KINDS)), np.nan)
    if adjust:
        with progress("Checking intervals", None, progressbar):
            factors = kernels.inflation(
                found, values, time, again, np.random.default_rng(random_seed)
            )
    sd = found.sd * np.nan_to_num(factors, nan=1.0)[:, kinds]
    mean, sd = problem.scaling.restore(found.mean), problem.scaling.restore_spread(sd)
    (mean, filled), (sd, filled_sd) = (
        [frames_as_trials(trials, v) for v in pair] for pair in (mean, sd)
    )

    recorded = trials.reindex(channel=problem.scaling.channel).values
    turns = _recorded_turns(filled, recorded, problem.scaling)
    mean, filled = mean + turns, filled + turns
    if (unknown := _unknown_channels(filled, filled_sd, recorded, problem.scaling)).any():
        names = ", ".join(problem.scaling.channel[unknown])
        text = (
            f"The fit left out {names} as constant or copied, which these trials contradict, "
            "so no values are predicted there. Include these trials in the fit."
        )
        warnings.warn(text, FitWarning, stacklevel=3)
        mean[..., unknown] = filled[..., unknown] = np.nan
    sd[np.isnan(mean)] = filled_sd[np.isnan(mean)] = np.nan
    # Recorded values are returned exactly, also in a channel that the fit treated as a copy.
    filled = np.where(np.isnan(recorded), filled, recorded)
    filled_sd[~np.isnan(recorded)] = 0
    variables = {
        "reconstruction": mean,
        "reconstruction_sd": sd,
        "filled": filled,
        "filled_sd": filled_sd,
    }
    result = xr.Dataset(
        {name: (trials.dims, array, trials.attrs) for name, array in variables.items()},
        {"time": trials["time"].values, **problem.scaling.coords()},
    )
    labels = {"version": ["reconstruction", "filled"], "kind": list(kernels.KINDS)}
    result["sd_inflation"] = xr.DataArray(factors, labels, tuple(labels))
    return with_trial_coords(result, trials)


def _reconstructed_along(
    learnt: LearntGPDM, paths: list[Projection], values: Floats, time: np.ndarray
) -> kernels.Reconstruction:
    latent = np.concatenate([path.latent for path in paths])
    covariance = np.concatenate([path.covariance for path in paths])
    return kernels.reconstruction(learnt, latent, covariance, values, time)


def _projected_again(
    learnt: LearntGPDM, paths: list[Projection], time: np.ndarray, values: Floats
) -> kernels.Reconstruction:
    projector, sequences = Projector(learnt), np.split(values, np.flatnonzero(time == 0)[1:])
    paths = [projector(s, path.latent) for s, path in zip(sequences, paths, strict=True)]
    return _reconstructed_along(learnt, paths, values, time)


def _recorded_turns(filled: Floats, recorded: Floats, scaling: Scaling) -> Floats:
    """The whole turns to add to the unwrapped angles in `filled`, so that they wrap as recorded."""
    shift, offset = np.zeros_like(filled), recorded - filled
    for c in may_wrap(np.fmax.reduce(np.abs(offset), axis=(0, 1)), scaling.unit):
        values, period = recorded[..., c], scaling.period[c]
        if np.isnan(period):
            period = wrapping_period([scaling.centre[c, None], *values], str(scaling.unit[c]))
        if np.isnan(period):
            continue
        turns = np.nan_to_num(np.round(interpolate(offset[..., c].T).T / period))
        for middle in (0, period / 2):  # the two usual ranges, which gaps should keep to
            if np.nanmax(np.abs(values - middle)) <= (0.5 + _TURN_ROUNDING) * period:
                within = np.round((middle - filled[..., c]) / period)
                turns = np.where(np.isnan(values), within, turns)
                break
        shift[..., c] = period * turns
    return shift


def _unknown_channels(
    filled: Floats, filled_sd: Floats, recorded: Floats, scaling: Scaling
) -> Flags:
    """Channels that the fit left out as constants or copies, and that are neither in `recorded`."""
    offset = np.ma.masked_invalid(np.where(filled_sd == 0, recorded - filled, np.nan))
    error = np.sqrt((offset**2).mean(axis=(0, 1)).filled(0))
    rounding = _COPY_ROUNDING * np.abs(scaling.scale) + _CONSTANT_ROUNDING * np.abs(scaling.centre)
    return ~scaling.kept & (error > rounding)
