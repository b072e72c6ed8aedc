"""Assigning trials that a mixture has not seen."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from bayesmotion.models.strategy_mixture.profiles import Profiler
from bayesmotion.numerics.compiled import Floats, Integers
from bayesmotion.numerics.factor_mixture import Mixture, start_mixture
from bayesmotion.numerics.gap import balanced_folds

_MOST_TEMPERATURE, _FOLDS = 1e4, 5


@dataclass(frozen=True)
class Classifier:
    """All that it takes to assign any curves to a node's children."""

    profiler: Profiler
    mixture: Mixture
    temperature: float = 1.0

    def probability(self, rows: Floats) -> Floats:
        """Calibrated `(trial, child)` memberships of the profiler's rows."""
        return softmax(self.mixture.log_joint(rows) / self.temperature, axis=1)

    def to_dataset(self) -> xr.Dataset:
        """The form in which a result stores it."""
        mixture = self.mixture
        return self.profiler.to_dataset().assign(
            mixture_share=("child", mixture.shares),
            mixture_mean=(("child", "feature"), mixture.means),
            mixture_variance=(("child", "feature"), mixture.variances),
            mixture_loading=(("feature", "axis"), mixture.loadings),
            temperature=self.temperature,
        )

    @classmethod
    def from_dataset(cls, stored: xr.Dataset | xr.DataTree) -> "Classifier":
        """The inverse of `to_dataset`."""
        values = stored.variables
        parts = (values[f"mixture_{n}"].values for n in ("share", "mean", "variance", "loading"))
        temperature = float(values["temperature"].values)
        return cls(Profiler.from_dataset(stored), Mixture(*parts), temperature)


def fit_temperature(rows: Floats, labels: Integers, target: Floats, n_axes: int) -> float:
    """What to divide the mixture's log odds for a new trial by, found by cross-validation."""
    if np.bincount(labels).min() < 2:
        return 1.0
    folds, log_joint = balanced_folds(labels, _FOLDS), np.empty_like(target)
    for fold in np.unique(folds):
        held = folds == fold
        log_joint[held] = start_mixture(rows[~held], labels[~held], n_axes).log_joint(rows[held])

    def loss(log_temperature: float) -> float:
        return -float((target * log_softmax(log_joint / np.exp(log_temperature), axis=1)).sum())

    bounds = (0, np.log(_MOST_TEMPERATURE))
    return float(np.exp(minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-2}).x))
