"""A node's posterior predictive distribution of new trials, as a result stores it."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.special import gammaln, log_softmax

from bayesmotion.arrays import Floats
from bayesmotion.curves.resampling import spaced
from bayesmotion.strategies.description import Describer
from bayesmotion.strategies.kernels.state import State
from bayesmotion.strategies.mixture import StrategyDivision
from bayesmotion.strategies.priors import StrategyPriors

_DRAWS = 40
_LOG_TAILS = np.linspace(-10, 3, 40)  # on which the gamma weight of a Student's t is integrated
_BY_COMPONENT = ("stored_draw", "component")
_STORED = {
    "component_grouping": ("component", "outcome"),
    "component_share": _BY_COMPONENT,
    "component_location": (*_BY_COMPONENT, "axis"),
    "component_precision": (*_BY_COMPONENT, "axis", "axis_bis"),
    "effect_covariance": ("stored_draw", "axis", "axis_bis"),
}


@dataclass(frozen=True)
class Classifier:
    """Assigns a trial of a new person, at any point in their repetitions."""

    describer: Describer
    grouping: Floats  # (K, strategy)
    shares: Floats  # (draw, K)
    locations: Floats  # (draw, K, d)
    precisions: Floats  # (draw, K, d, d)
    effects: Floats  # (draw, d, d) the covariance of the person's effect, interaction and drift

    @classmethod
    def of(cls, division: StrategyDivision, draws: State) -> "Classifier":
        """From posterior draws, of which it keeps a few dozen."""
        data, kept = division.fit.data, draws.at(spaced(len(draws.share), _DRAWS))
        drift = (data.cosines**2).sum(axis=1).mean() * np.diag(data.variances)
        effects = kept.drift_sd[:, None, None] ** 2 * drift
        if data.has_people:
            effects += np.linalg.inv(kept.person_precision)
            effects += kept.interaction_sd[:, None, None] ** 2 * np.eye(len(drift))
        describer, grouping = division.node.describer, division.grouping
        return cls(describer, grouping, kept.share, kept.location, kept.precision, effects)

    def probability(self, scores: Floats, priors: StrategyPriors) -> Floats:
        """`(trial, strategy)`, given that a trial is no outlier."""
        freedom = priors.tail_freedom
        draws = zip(self.locations, self.precisions, self.effects, strict=True)
        joint = np.log(self.shares)[:, None] + [
            log_student_plus_normal(scores - location[:, None], precision, effect, freedom)
            for location, precision, effect in draws
        ]
        density = np.exp(joint - joint.max(axis=(0, 2))[:, None]).sum(axis=0) @ self.grouping
        return np.asarray(density / density.sum(axis=1, keepdims=True))

    def to_dataset(self) -> xr.Dataset:
        """The form in which a result stores it."""
        arrays = list(vars(self).values())[1:]
        own = {name: (dims, a) for (name, dims), a in zip(_STORED.items(), arrays, strict=True)}
        return self.describer.to_dataset().assign(own)

    @classmethod
    def from_dataset(cls, stored: xr.Dataset) -> "Classifier":
        """The inverse of `to_dataset`."""
        return cls(Describer.from_dataset(stored), *(stored.variables[n].values for n in _STORED))


def log_student_plus_normal(
    residuals: Floats, precision: Floats, covariance: Floats, freedom: float
) -> Floats:
    """`(n, K)` log densities of `(K, n, d)` sums of a component's Student's t and a normal."""
    root, n_axes = np.linalg.cholesky(precision), len(covariance)
    log_root = np.log(np.einsum("kaa->ka", root)).sum(axis=1)
    if not covariance.any():
        half, squares = (freedom + n_axes) / 2, ((residuals @ root) ** 2).sum(axis=2).T
        constant = gammaln(half) - gammaln(freedom / 2) - n_axes / 2 * np.log(freedom * np.pi)
        return constant + log_root - half * np.log1p(squares / freedom)
    # Where both covariances are diagonal, the t's gamma weight is integrated numerically.
    added, axes = np.linalg.eigh(root.mT @ covariance @ root)
    variances = added[:, :, None] + np.exp(-_LOG_TAILS)
    log_weights = log_softmax(freedom / 2 * (_LOG_TAILS - np.exp(_LOG_TAILS)))
    log_weights = log_weights - np.log(2 * np.pi * variances).sum(axis=1) / 2
    terms = (-0.5 / variances).mT @ ((residuals @ (root @ axes)) ** 2).mT + log_weights[..., None]
    largest = terms.max(axis=1)
    return (largest + np.log(np.exp(terms - largest[:, None]).sum(axis=1))).T + log_root
