"""What a fitted GPDM says: reconstructions, and the paths of new trials.

Both use the posterior mode, and work on saved results as on fresh ones.
"""

import warnings
from functools import partial

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.gpdm.filling import to_recorded_turns, unknown_channels
from bayesmotion.gpdm.kernels import reconstruction as rebuild
from bayesmotion.gpdm.kernels.prediction import LearntGPDM
from bayesmotion.gpdm.kernels.projection import Projection, Projector
from bayesmotion.gpdm.model import GPDM
from bayesmotion.gpdm.priors import GPDMPriors
from bayesmotion.gpdm.problem import GPDMProblem
from bayesmotion.inference.model import FitWarning
from bayesmotion.inference.running import RandomSeed, progress
from bayesmotion.inference.threads import map_threads, serial_blas
from bayesmotion.io.results import group, kind_of, settings_of
from bayesmotion.trials.container import (
    TrialsLike,
    as_trials,
    trial_name,
    with_trial_coords,
)
from bayesmotion.trials.prepare.timing import on_one_clock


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
        Places those gaps.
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
    problem, learnt = restored(fit)
    if trials is None:
        trials, values, time = problem.trials, problem.density.mapping.values, learnt.dynamics.time
        found = rebuild.of_fitted(learnt)
        again = partial(
            rebuild.refitted,
            time=time,
            n_latent=learnt.latent.shape[1],
            n_inducing=problem.n_inducing,
            priors=problem.settings.priors,
        )
    else:
        trials, sequences, paths = _projected(problem, learnt, trials, progressbar)
        values, time = (
            np.concatenate(sequences),
            np.concatenate([np.arange(len(s)) for s in sequences]),
        )
        found, again = _along(learnt, paths, values, time), partial(_again, learnt, paths, time)

    kinds, factors = rebuild.kinds_of(values), np.full((2, len(rebuild.KINDS)), np.nan)
    if adjust:
        with progress("Checking intervals", None, progressbar):
            factors = rebuild.inflation(
                found, values, time, again, np.random.default_rng(random_seed)
            )
    sd = found.sd * np.nan_to_num(factors, nan=1.0)[:, kinds]
    mean, sd = problem.scaling.restore(found.mean), problem.scaling.restore_spread(sd)
    (mean, filled), (sd, filled_sd) = ([_padded(trials, v) for v in pair] for pair in (mean, sd))

    recorded = trials.reindex(channel=problem.scaling.channel).values
    turns = to_recorded_turns(filled, recorded, problem.scaling)
    mean, filled = mean + turns, filled + turns
    if (unknown := unknown_channels(filled, filled_sd, recorded, problem.scaling)).any():
        names = ", ".join(problem.scaling.channel[unknown])
        text = (
            f"The fit left out {names} as constant or copied, which these trials contradict, "
            "so no values are predicted there. Include these trials in the fit."
        )
        warnings.warn(text, FitWarning, stacklevel=3)
        mean[..., unknown] = filled[..., unknown] = np.nan
    sd[np.isnan(mean)] = filled_sd[np.isnan(mean)] = np.nan
    # Recorded values come back as they were, and not remade from a copy.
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
    labels = {"version": ["reconstruction", "filled"], "kind": list(rebuild.KINDS)}
    result["sd_inflation"] = xr.DataArray(factors, labels, tuple(labels))
    return with_trial_coords(result, trials)


@serial_blas()
def project(fit: xr.DataTree, trials: TrialsLike, *, progressbar: bool = True) -> xr.Dataset:
    """The most probable paths of new trials through a fitted GPDM's latent space.

    Returns
    -------
    xarray.Dataset
        `latent` and `latent_sd` over `(trial, time, latent_dim)`, on the axes of the fit's mode;
        `log_likelihood(trial)`, with the path integrated out; and `converged(trial)`.
    """
    problem, learnt = restored(fit)
    trials, sequences, paths = _projected(problem, learnt, trials, progressbar)
    latent = np.concatenate([path.latent for path in paths])
    variance = np.concatenate([path.covariance.diagonal(axis1=1, axis2=2) for path in paths])
    log_likelihood = problem.scaling.log_jacobian(sequences) + [p.log_likelihood for p in paths]
    dims = ("trial", "time", "latent_dim")
    variables = {
        "latent": (dims, _padded(trials, latent)),
        "latent_sd": (dims, _padded(trials, np.sqrt(variance))),
        "log_likelihood": ("trial", log_likelihood),
        "converged": ("trial", [path.converged for path in paths]),
    }
    coords = {"time": trials["time"].values, "latent_dim": np.arange(latent.shape[1])}
    return with_trial_coords(xr.Dataset(variables, coords), trials)


def restored(fit: xr.DataTree) -> tuple[GPDMProblem, LearntGPDM]:
    """The problem that a fit solved, and its functions at the mode."""
    kind_of(fit, "gpdm")
    mode, specification = group(fit, "mode"), settings_of(fit)["specification"]
    priors = GPDMPriors(**{name: tuple(pair) for name, pair in specification["priors"].items()})
    settings = GPDM(**specification | {"priors": priors})
    trials = on_one_clock(group(fit, "observed_data")["y"])
    problem = GPDMProblem(settings, trials, mode.sizes["latent_dim"])
    parts = [mode[name].values.ravel() for name in ("latent", "log_dynamics", "log_mapping")]
    return problem, LearntGPDM.at(problem.joint, np.concatenate(parts))


def _projected(
    problem: GPDMProblem, learnt: LearntGPDM, given: TrialsLike, progressbar: bool
) -> tuple[xr.DataArray, list[Floats], list[Projection]]:
    trials = on_one_clock(as_trials(given), like=problem.trials)
    sequences, projector = problem.scaling.apply(trials), Projector(learnt)
    with progress("Projecting", len(sequences), progressbar) as advance:

        def path_of(values: Floats) -> Projection:
            path = projector(values)
            advance(1)
            return path

        paths = map_threads(path_of, sequences)
    if failed := [i for i, path in enumerate(paths) if not path.converged]:
        text = (
            f"The path of {trial_name(trials, failed[0])} did not converge, of {len(failed)} such."
        )
        warnings.warn(
            f"{text} Check that it resembles the fitted trials.", FitWarning, stacklevel=4
        )
    return trials, sequences, paths


def _along(
    learnt: LearntGPDM, paths: list[Projection], values: Floats, time: np.ndarray
) -> rebuild.Reconstruction:
    latent = np.concatenate([path.latent for path in paths])
    covariance = np.concatenate([path.covariance for path in paths])
    return rebuild.reconstruction(learnt, latent, covariance, values, time)


def _again(
    learnt: LearntGPDM, paths: list[Projection], time: np.ndarray, values: Floats
) -> rebuild.Reconstruction:
    projector, sequences = Projector(learnt), np.split(values, np.flatnonzero(time == 0)[1:])
    paths = [projector(s, path.latent) for s, path in zip(sequences, paths, strict=True)]
    return _along(learnt, paths, values, time)


def _padded(trials: xr.DataArray, frames: Floats) -> Floats:
    padded = np.full((*trials.shape[:2], frames.shape[1]), np.nan)
    padded[np.arange(trials.shape[1]) < trials["n_frames"].values[:, None]] = frames
    return padded
