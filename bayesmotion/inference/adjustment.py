"""Cluster-robust intervals by half-sampling, for a model without effects for trials or people.

A likelihood that treats frames as independent gives a posterior that is too narrow. Refitting on
random halves of the independent units, which are subjects or trials, shows how much the estimate
really varies, and the draws are stretched to that covariance. The ordinary jackknife understates
it, since leaving out one unit seldom moves a model with many modes to another mode.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.intervals import student_factor
from bayesmotion.inference.supports import Coordinates, Point, Real
from bayesmotion.inference.threads import map_threads
from bayesmotion.trials.subjects import subjects_of

_MIN_SUBJECTS = 5  # fewer cannot estimate the spread between people, so trials are the units
_MIN_UNITS = 3
_N_HALVES = 32  # each SD is then estimated to about 12%
# The refits span only as many directions as there are units. The other directions keep this share
# of their spread, so that the covariance has full rank.
_RESIDUAL = 0.3


class PrecisionBySpread(Real):
    """Precision matrices by their log SDs and the matrix logarithm of their correlations.

    Stretching a Cholesky factor instead makes it nearly singular, and the SDs explode.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._rows, self._columns = np.tril_indices(size)

    def unconstrain(self, value: Floats) -> Floats:
        covariance = np.linalg.inv(value)
        sd = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
        lengths, axes = np.linalg.eigh(covariance / sd[..., None] / sd[..., None, :])
        logarithm = axes * np.log(lengths)[..., None, :] @ axes.mT
        return np.concatenate([np.log(sd), logarithm[..., self._rows, self._columns]], axis=-1)

    def constrain(self, free: Floats) -> Floats:
        logarithm = np.zeros((*free.shape[:-1], self.size, self.size))
        logarithm[..., self._rows, self._columns] = free[..., self.size :]
        logs, axes = np.linalg.eigh(logarithm)
        implied_sd = np.sqrt((axes**2 * np.exp(logs)[..., None, :]).sum(axis=-1))
        axes = axes * (implied_sd / np.exp(free[..., : self.size]))[..., None]
        return axes * np.exp(-logs)[..., None, :] @ axes.mT


def independent_units(trials: xr.DataArray) -> tuple[str, Integers]:
    """What counts as one independent observation, and the number of each trial's unit."""
    subjects = subjects_of(trials)
    if subjects is not None and subjects.max() + 1 >= _MIN_SUBJECTS:
        return "subject", subjects
    return "trial", np.arange(trials.sizes["trial"])


def adjust_by_half_sampling(
    draws: Point,
    estimate: Point,
    refit: Callable[[Integers], Point],
    supports: Mapping[str, Real],
    trials: xr.DataArray,
    rng: np.random.Generator,
) -> tuple[Point, dict[str, Any]]:
    """The draws stretched to a cluster-robust covariance, and a record of that for the result.

    `estimate` comes from all `trials`, and `refit` gives it for the trials at given positions.
    The draws are stretched in the unconstrained coordinates that `supports` define.
    """
    unit, units = independent_units(trials)
    n_units = int(units.max()) + 1
    if n_units < _MIN_UNITS:
        return draws, {"adjustment": f"none, since it takes {_MIN_UNITS} trials"}
    coordinates = Coordinates(estimate, supports)
    n_kept = (n_units + 1) // 2

    def on_half(order: Integers) -> Floats:
        return coordinates.unconstrain(refit(np.flatnonzero(order[units] < n_kept)))

    refits = np.array(map_threads(on_half, [rng.permutation(n_units) for _ in range(_N_HALVES)]))
    factor = refits - coordinates.unconstrain(estimate)
    factor *= np.sqrt(n_kept / (n_units - n_kept) / _N_HALVES)  # the delete-d jackknife's scale
    factor *= student_factor(n_units)
    vectors = coordinates.unconstrain(draws)
    stretched, inflation = stretch(vectors.reshape(-1, coordinates.size), factor)
    scope = ""
    if unit == "trial" and (subjects := subjects_of(trials)) is not None and subjects.any():
        scope = f", so they are about these {subjects.max() + 1} people alone"
    record = {
        "adjustment": f"half-sampling of {n_units} {unit}s{scope}",
        "sd_inflation": float(np.median(inflation)),
    }
    return coordinates.constrain(stretched.reshape(vectors.shape)), record


def stretch(vectors: Floats, factor: Floats) -> tuple[Floats, Floats]:
    """Map `(draw, parameter)` linearly, so that their covariance is close to `factor.T @ factor`.

    The mean stays, and no parameter's SD shrinks: one that only the prior determines does not move
    when data are left out. Also returns the ratio of the SDs after and before.
    """
    centre, spread = vectors.mean(axis=0), vectors.std(axis=0)
    spread = np.where(spread > 0, spread, 1.0)
    deviations, factor = (vectors - centre) / spread, factor / spread
    _, lengths, directions = np.linalg.svd(factor, full_matrices=False)
    left, _, right = np.linalg.svd(deviations @ directions.T, full_matrices=False)
    white = left @ right * np.sqrt(len(vectors))  # the deviations along each direction, whitened
    residual = deviations - left @ (left.T @ deviations)
    mapped = white * np.maximum(lengths, _RESIDUAL) @ directions + _RESIDUAL * residual
    inflation = np.maximum(np.linalg.norm(factor, axis=0), 1.0)
    scale = np.divide(inflation, mapped.std(axis=0), out=np.zeros_like(spread), where=mapped.any(0))
    return centre + mapped * scale * spread, inflation
