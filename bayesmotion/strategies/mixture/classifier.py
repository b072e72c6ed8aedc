"""Assigning trials that a mixture has not seen."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from bayesmotion.arrays import Floats, Integers
from bayesmotion.strategies.kernels.factor_mixture import Mixture, start_mixture
from bayesmotion.strategies.kernels.gap import balanced_folds
from bayesmotion.strategies.mixture.profiles import Profiler

_LEAST_TEMPERATURE, _MOST_TEMPERATURE, _FOLDS = 0.25, 1e4, 5


@dataclass(frozen=True)
class Classifier:
    """All that it takes to assign any curves to a node's children."""

    profiler: Profiler
    mixture: Mixture
    temperature: float = 1.0
    pooled_over: int = 0  # trials, if the variances are pooled and widened before use

    def probability(self, rows: Floats) -> Floats:
        """Calibrated `(trial, child)` memberships of the profiler's rows."""
        mixture = _pooled(self.mixture, self.pooled_over) if self.pooled_over else self.mixture
        return softmax(mixture.log_joint(rows) / self.temperature, axis=1)

    def to_dataset(self) -> xr.Dataset:
        """The form in which a result stores it."""
        mixture = self.mixture
        return self.profiler.to_dataset().assign(
            mixture_share=("child", mixture.shares),
            mixture_mean=(("child", "feature"), mixture.means),
            mixture_variance=(("child", "feature"), mixture.variances),
            mixture_loading=(("feature", "axis"), mixture.loadings),
            temperature=self.temperature,
            pooled_over=self.pooled_over,
        )

    @classmethod
    def from_dataset(cls, stored: xr.Dataset | xr.DataTree) -> "Classifier":
        """The inverse of `to_dataset`."""
        values = stored.variables
        # In one layout, so that a fresh result rounds as a loaded one does.
        names = ("share", "mean", "variance", "loading")
        parts = (np.ascontiguousarray(values[f"mixture_{name}"].values) for name in names)
        temperature = float(values["temperature"].values)
        return cls(
            Profiler.from_dataset(stored),
            Mixture(*parts),
            temperature,
            int(values["pooled_over"].values),
        )


def fit_classifier(
    profiler: Profiler, rows: Floats, labels: Integers, target: Floats, n_axes: int
) -> Classifier:
    """The groups' moments, calibrated so that cross-validated probabilities are near `target`.

    A variance per strategy suits a tight and a loose one. Where strategies overlap, those variances
    are mostly noise, and a pooled, widened one does better.
    """
    mixture = start_mixture(rows, labels, n_axes)
    if np.bincount(labels).min() < 2:
        return Classifier(profiler, mixture)
    folds, log_joints = balanced_folds(labels, _FOLDS), np.empty((2, *target.shape))
    for fold in np.unique(folds):
        held = folds == fold
        part = start_mixture(rows[~held], labels[~held], n_axes)
        log_joints[:, held] = [
            m.log_joint(rows[held]) for m in (part, _pooled(part, (~held).sum()))
        ]

    def loss(log_temperature: float, log_joint: Floats) -> float:
        return -float((target * log_softmax(log_joint / np.exp(log_temperature), axis=1)).sum())

    bounds = (np.log(_LEAST_TEMPERATURE), np.log(_MOST_TEMPERATURE))
    own, pooled = (
        minimize_scalar(loss, bounds=bounds, args=(log_joint,), options={"xatol": 1e-2})
        for log_joint in log_joints
    )
    if pooled.fun < own.fun:
        return Classifier(profiler, mixture, float(np.exp(pooled.x)), len(rows))
    return Classifier(profiler, mixture, float(np.exp(own.x)))


def _pooled(mixture: Mixture, n_trials: int) -> Mixture:
    """One variance for all groups, with the ridge of the gap test's discriminant added."""
    variances = mixture.shares @ mixture.variances
    ridge = len(variances) / n_trials * (variances + (mixture.loadings**2).sum(axis=1))
    return replace(mixture, variances=np.tile(variances + ridge, (len(mixture.shares), 1)))
