"""New trials under a fitted GPDM: their latent paths, and cross-validation by those paths.

These functions use the posterior mode, and work on saved results as on fresh ones.
"""

import warnings

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.checks import check_count
from bayesmotion.gpdm.fit import GPDMProblem
from bayesmotion.gpdm.kernels.density import GPDMDensity
from bayesmotion.gpdm.kernels.fit import find_mode
from bayesmotion.gpdm.kernels.posterior import GPDMPosterior
from bayesmotion.gpdm.kernels.prediction import LearntGPDM
from bayesmotion.gpdm.kernels.projection import Projection, Projector
from bayesmotion.gpdm.model import GPDM
from bayesmotion.gpdm.priors import GPDMPriors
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
def project(fit: xr.DataTree, trials: TrialsLike, *, progressbar: bool = True) -> xr.Dataset:
    """The most probable paths of new trials through a fitted GPDM's latent space.

    Returns
    -------
    xarray.Dataset
        `latent` and `latent_sd` over `(trial, time, latent_dim)`, on the axes of the fit's mode;
        `log_likelihood(trial)`, with the path integrated out; and `converged(trial)`.
    """
    problem, learnt = restore_fit(fit)
    trials, sequences, paths = project_trials(problem, learnt, trials, progressbar)
    latent = np.concatenate([path.latent for path in paths])
    variance = np.concatenate([path.covariance.diagonal(axis1=1, axis2=2) for path in paths])
    log_likelihood = problem.scaling.log_jacobian(sequences) + [p.log_likelihood for p in paths]
    dims = ("trial", "time", "latent_dim")
    variables = {
        "latent": (dims, frames_as_trials(trials, latent)),
        "latent_sd": (dims, frames_as_trials(trials, np.sqrt(variance))),
        "log_likelihood": ("trial", log_likelihood),
        "converged": ("trial", [path.converged for path in paths]),
    }
    coords = {"time": trials["time"].values, "latent_dim": np.arange(latent.shape[1])}
    return with_trial_coords(xr.Dataset(variables, coords), trials)


@serial_blas()
def kfold(
    fit: xr.DataTree,
    n_folds: int = 5,
    *,
    by: str = "trial",
    random_seed: RandomSeed = 0,
    progressbar: bool = True,
) -> xr.Dataset:
    """How well a GPDM predicts trials that it was not fitted on.

    Each fold is left out of a fresh MAP fit with the same settings, and projected into it.

    Parameters
    ----------
    fit
        A fit of `GPDM`.
    n_folds
        The number of folds, which is at most the number of units.
    by
        The coordinate of the trials whose units stay together, such as `"subject"`.
    random_seed
        Assigns the units to folds. Fits that are to be compared need the same seed.
    progressbar
        As in PyMC.

    Returns
    -------
    xarray.Dataset
        `elpd`, the sum of the held-out `log_likelihood(trial)`, with its standard error `se` over
        the units; the `rmse(trial, channel)` of the reconstructions; `fold` and `converged`.
    """
    check_count("n_folds", n_folds, least=2)
    problem, learnt = restore_fit(fit)
    trials, scaling = problem.trials, problem.scaling
    if by not in trials["trial"].coords:
        raise ValueError(f"by must name a coordinate of the trials, not {by!r}")
    units, names = pd.factorize(trials[by].values, sort=True, use_na_sentinel=False)
    if len(names) < 2:
        raise ValueError(f"cross-validation needs at least two values of {by}")
    folds = (np.random.default_rng(random_seed).permutation(len(names)) % n_folds)[units]
    sequences, n_latent = problem.sequences, learnt.latent.shape[1]
    scores, converged = scaling.log_jacobian(sequences), np.zeros(len(folds), dtype=bool)
    errors = np.zeros((len(folds), sequences[0].shape[1]))

    with progress("Cross-validating", folds.max() + 1, progressbar) as advance:

        def score(fold: int) -> None:
            training = [sequences[i] for i in np.flatnonzero(folds != fold)]
            density = GPDMDensity.of(training, n_latent, problem.n_inducing)
            joint = GPDMPosterior.of(density, problem.priors)
            mode = find_mode(joint, problem.max_iterations)
            projector = Projector(LearntGPDM.at(joint, mode.point))
            for i in np.flatnonzero(folds == fold):
                path = projector(sequences[i])
                residuals = sequences[i] - projector.learnt.mapping.moments(path.latent)[0]
                errors[i] = np.ma.masked_invalid(residuals**2).mean(axis=0).filled(np.nan)
                scores[i] += path.log_likelihood
                converged[i] = mode.converged and path.converged
            advance(1)

        map_threads(score, range(folds.max() + 1))

    if not converged.all():
        text = f"The fit or the path of {(~converged).sum()} held-out trials did not converge."
        warnings.warn(f"{text} Raise max_iterations.", FitWarning, stacklevel=3)
    variables = {
        "elpd": scores.sum(),
        "se": np.sqrt(len(names)) * np.bincount(units, scores).std(ddof=1),
        "log_likelihood": ("trial", scores),
        "rmse": (("trial", "channel"), scaling.restore_spread(np.sqrt(errors))),
        "fold": ("trial", folds),
        "converged": ("trial", converged),
    }
    return with_trial_coords(xr.Dataset(variables, scaling.coords()), trials)


def restore_fit(fit: xr.DataTree) -> tuple[GPDMProblem, LearntGPDM]:
    """The problem that a fit solved, and its functions at the mode."""
    kind_of(fit, "gpdm")
    mode, specification = group(fit, "mode"), settings_of(fit)["specification"]
    priors = GPDMPriors(**{name: tuple(pair) for name, pair in specification["priors"].items()})
    model = GPDM(**specification | {"priors": priors, "n_latent": mode.sizes["latent_dim"]})
    problem = model.bind(group(fit, "observed_data")["y"])
    parts = [mode[name].values.ravel() for name in ("latent", "log_dynamics", "log_mapping")]
    return problem, LearntGPDM.at(problem.joint, np.concatenate(parts))


def project_trials(
    problem: GPDMProblem, learnt: LearntGPDM, given: TrialsLike, progressbar: bool
) -> tuple[xr.DataArray, list[Floats], list[Projection]]:
    """The trials at the fit's rate, their standardised values, and each one's latent path."""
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


def frames_as_trials(trials: xr.DataArray, frames: Floats) -> Floats:
    """Lay `(frame, column)` values out as `(trial, time, column)`, padded like `trials`."""
    padded = np.full((*trials.shape[:2], frames.shape[1]), np.nan)
    padded[np.arange(trials.shape[1]) < trials["n_frames"].values[:, None]] = frames
    return padded
