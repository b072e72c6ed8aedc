"""Choosing the GPDM's latent dimension by the reconstruction of held-out frames."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.gpdm.kernels.density import GPDMDensity
from bayesmotion.gpdm.kernels.fit import find_mode
from bayesmotion.gpdm.kernels.posterior import GPDMPosterior
from bayesmotion.gpdm.kernels.prediction import LearntGPDM
from bayesmotion.gpdm.problem import GPDMProblem
from bayesmotion.inference.threads import map_threads

if TYPE_CHECKING:
    from bayesmotion.gpdm.model import GPDM

_EVERY = 5  # one frame in this many is held out, so that its neighbours place it
_ENOUGH_FRAMES = 100  # held out in all; small data get there by taking turns
_ITERATIONS = 80  # the error settles long before the mode is reached
_NEGLIGIBLE = 0.01  # a share of the variance that does not earn a dimension
_PATIENCE = 2  # dimensions tried beyond the chosen one


def choose_dimension(settings: "GPDM", trials: xr.DataArray) -> GPDMProblem:
    """The problem with the chosen dimension, and the curve that chose it.

    A dimension is enough if none of the next two lowers the held-out error by more than both 1% of
    the variance and one standard error.
    """
    base = GPDMProblem(settings, trials, 1)
    values, time = base.density.mapping.values, base.density.dynamics.time
    inside = (time > 0) & (np.roll(time, -1) > 0) & ~np.isnan(values).all(axis=1)
    if inside.sum() < 2:
        raise ValueError(
            'n_latent="auto" needs two frames inside trials to hold out: give a number'
        )
    turn = np.where(inside, time % _EVERY, -1)
    masks = [turn == t for t in np.unique(turn[inside])]
    masks = masks[: 1 + np.searchsorted(np.cumsum([m.sum() for m in masks]), _ENOUGH_FRAMES)]

    def errors(task: tuple[int, np.ndarray]) -> Floats:
        n_latent, hidden = task
        shown = np.split(np.where(hidden[:, None], np.nan, values), np.flatnonzero(time == 0)[1:])
        joint = GPDMPosterior.of(GPDMDensity.of(shown, n_latent, base.n_inducing), settings.priors)
        mode = find_mode(joint, min(_ITERATIONS, settings.max_iterations))
        predicted = LearntGPDM.at(joint, mode.point).mapping.moments(mode.latent[hidden])[0]
        return np.nanmean((values[hidden] - predicted) ** 2, axis=1)

    most, chosen = min(settings.max_latent, len(time) - 1), 1
    curve: list[Floats] = []
    while True:
        wanted = range(len(curve) + 1, min(chosen + _PATIENCE, most) + 1)
        found = map_threads(errors, [(n_latent, hidden) for n_latent in wanted for hidden in masks])
        curve += [
            np.concatenate(found[i : i + len(masks)]) for i in range(0, len(found), len(masks))
        ]
        if not any(_is_gain(curve[chosen - 1] - more) for more in curve[chosen:]):
            break
        chosen += 1

    table = np.array(curve)
    note = f"n_latent = {chosen} was chosen on {table.shape[1]} held-out frames."
    if chosen == settings.max_latent:
        note += " That is max_latent, and more dimensions might do better."
    problem = GPDMProblem(settings, trials, chosen)
    problem.selection = xr.Dataset(
        {
            "held_out_error": ("n_latent", table.mean(axis=1), {"units": "share of the variance"}),
            "difference_se": (
                "n_latent",
                [_standard_error(row - table[chosen - 1]) for row in table],
            ),
        },
        {"n_latent": np.arange(1, len(table) + 1)},
        {"note": note},
    )
    return problem


def _is_gain(savings: Floats) -> bool:
    return bool(savings.mean() > max(_NEGLIGIBLE, _standard_error(savings)))


def _standard_error(values: Floats) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values)))
