"""Cross-validation of a GPDM over whole trials."""

import warnings

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.gpdm.fitted import restored
from bayesmotion.gpdm.kernels.density import GPDMDensity
from bayesmotion.gpdm.kernels.fit import find_mode
from bayesmotion.gpdm.kernels.posterior import GPDMPosterior
from bayesmotion.gpdm.kernels.prediction import LearntGPDM
from bayesmotion.gpdm.kernels.projection import Projector
from bayesmotion.inference.model import FitWarning, check_count
from bayesmotion.inference.running import RandomSeed, progress
from bayesmotion.inference.threads import map_threads, serial_blas
from bayesmotion.trials.container import with_trial_coords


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
        At most one for each unit.
    by
        The coordinate of the trials whose units stay together, such as `"subject"`.
    random_seed
        Deals the units into folds. Fits to be compared need the same one.
    progressbar
        As in PyMC.

    Returns
    -------
    xarray.Dataset
        `elpd`, the sum of the held-out `log_likelihood(trial)`, with its standard error `se` over
        the units; the `rmse(trial, channel)` of the reconstructions; `fold` and `converged`.
    """
    check_count("n_folds", n_folds, least=2)
    problem, learnt = restored(fit)
    trials, scaling, settings = problem.trials, problem.scaling, problem.settings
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
            joint = GPDMPosterior.of(density, settings.priors)
            mode = find_mode(joint, settings.max_iterations)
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
