"""The HMM's likelihood as a PyMC distribution."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from bayesmotion.hmm.kernels import paths as hmm_paths
from bayesmotion.hmm.kernels.density import log_likelihood_and_gradients
from bayesmotion.hmm.kernels.em import Chain
from bayesmotion.hmm.kernels.emissions import pairs_for
from bayesmotion.inference.ops import KernelOp

_log_likelihood = KernelOp(log_likelihood_and_gradients, shared=(False, True, True))


def LeftToRightHMM(
    name: str,
    mean: Any,
    precision: Any,
    stay: Any,
    *,
    observed: ArrayLike,
    lengths: ArrayLike | None = None,
    dims: tuple[str, str, str] | None = None,
) -> Any:
    """Observe trials in the current PyMC model as draws of an HMM, with its states summed out.

    Parameters
    ----------
    name
        The name of the observed variable, whose log-likelihood has one value per trial. PyMC's
        copy of the data has zeros for NaN. The likelihood skips them, and `<name>_seen` is 0 there.
    mean
        `(state, channel)`, or `(trial, state, channel)` where trials or subjects have their own.
    precision
        `(state, channel, channel)` inverse covariances, or `(state, channel)` inverse variances.
    stay
        `(state - 1,)` probabilities of staying. The last state absorbs.
    observed
        `(trial, time, channel)`. NaN marks gaps and padding, and is left out of the likelihood.
    lengths
        Each trial's frames. This saves the work on its padding, and does not change the result.
    dims
        The model's names for the three axes.
    """
    values = np.asarray(observed, dtype=float)
    if values.ndim != 3:
        raise ValueError(f"observed must be (trial, time, channel), not of shape {values.shape}")
    n_trials, n_frames, n_channels = values.shape
    frames = np.full(n_trials, n_frames) if lengths is None else np.asarray(lengths, dtype=np.int64)
    if frames.shape != (n_trials,) or frames.min() < 1 or frames.max() > n_frames:
        raise ValueError(f"lengths must be {n_trials} numbers between 1 and {n_frames}")
    mean, precision, stay = map(pt.as_tensor_variable, (mean, precision, stay))
    pairs = pairs_for(n_channels, diagonal=precision.ndim == 2)
    if precision.ndim == 2:
        precision = precision[:, :, None] * np.eye(n_channels)
    # These are data and not constants, so that one compiled graph serves any trials. PyMC would
    # impute NaN, so gaps are stored as zeros and masked by `seen`.
    seen = pm.Data(f"{name}_seen", (~np.isnan(values)).astype(float))
    filled = pm.Data(f"{name}_values", np.nan_to_num(values))
    constants = (seen, pt.cast(pm.Data(f"{name}_lengths", frames), "int64"), pairs)
    mean = pt.broadcast_to(mean, (filled.shape[0], mean.shape[-2], n_channels))
    return pm.CustomDist(
        name,
        mean,
        precision,
        stay,
        pt.zeros((filled.shape[1],)),  # tells PyMC the length of the time axis
        logp=partial(_logp, constants=constants),
        random=_random,
        signature="(k,d),(k,d,d),(m),(t)->(t,d)",
        observed=filled,
        dims=dims,
    )


def _logp(
    value: Any, mean: Any, precision: Any, stay: Any, _time: Any, constants: tuple[Any, ...]
) -> Any:
    precision = precision[(0,) * (precision.ndim - 3)]  # PyMC gives every parameter a trial axis
    return _log_likelihood(mean, precision, stay[(0,) * (stay.ndim - 1)], value, *constants)


def _random(
    mean: Any, precision: Any, stay: Any, time: Any, rng: np.random.Generator, size: Any = None
) -> Any:
    chain = Chain(mean, precision.reshape(precision.shape[-3:]), stay.ravel())
    return hmm_paths.sample(chain, len(mean), time.shape[-1], rng)
