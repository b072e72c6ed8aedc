"""The jackknife, for the intervals of statistics that describe a latent space."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from bayesmotion.arrays import Flags, Floats, Integers

_MOST_FOLDS = 50  # of a jackknife


@dataclass(frozen=True)
class JackknifeEstimate:
    """A statistic of any shape, with each fold's influence on it."""

    value: Floats
    influence: Floats  # (fold, ...): its squares sum to the variance of `value`
    freedom: float

    @property
    def error(self) -> Floats:
        """The standard error."""
        return np.sqrt((self.influence**2).sum(axis=0))

    def interval(self, probability: float) -> tuple[Floats, Floats]:
        """The central interval of each element."""
        reach = stdtrit(self.freedom, (1 + probability) / 2) * self.error
        return self.value - reach, self.value + reach


def folds_of(units: Integers, most: int = _MOST_FOLDS) -> Integers:
    """A fold for each trial, numbered from 0, that keeps every unit whole.

    Units are shuffled first: dealt out in a study's own order, the folds would be too alike.
    """
    numbers = np.unique(units, return_inverse=True)[1]
    return np.random.default_rng(0).permutation(numbers.max() + 1)[numbers] % most


def jackknife(statistic: Callable[[Flags], Floats], n_folds: int) -> JackknifeEstimate:
    """A smooth statistic of the folds that are flagged, with its error from leaving out each."""
    value = statistic(np.ones(n_folds, dtype=bool))
    if n_folds < 2:
        return JackknifeEstimate(value, np.full((1, *value.shape), np.nan), 1.0)
    without = np.array([statistic(kept) for kept in ~np.eye(n_folds, dtype=bool)])
    influence = (without - without.mean(axis=0)) * np.sqrt((n_folds - 1) / n_folds)
    return JackknifeEstimate(value, influence, n_folds - 1.0)
