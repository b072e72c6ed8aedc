"""A node's posterior predictive distribution of new trials, as a result stores it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.curves.resampling import spaced
from bayesmotion.strategies.description import Describer
from bayesmotion.strategies.kernels.conditionals import log_student_plus_normal
from bayesmotion.strategies.kernels.variational import State
from bayesmotion.strategies.mixture import StrategyDivision
from bayesmotion.strategies.priors import StrategyPriors

_DRAWS = 40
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
    def of(cls, division: StrategyDivision, states: Sequence[State]) -> "Classifier":
        """From posterior draws, of which it keeps a few dozen."""
        data, kept = division.fit.data, [states[i] for i in spaced(len(states), _DRAWS)]
        drift = (data.cosines**2).sum(axis=1).mean() * np.diag(data.variances)
        effects = np.array([state.drift_sd**2 * drift for state in kept])
        if data.has_people:
            effects += np.linalg.inv([state.person_precision for state in kept])
            effects += [state.interaction_sd**2 * np.eye(len(drift)) for state in kept]
        fields = (
            np.array([getattr(s, n) for s in kept]) for n in ("share", "location", "precision")
        )
        shares, locations, precisions = fields
        describer, grouping = division.node.describer, division.grouping
        return cls(describer, grouping, shares, locations, precisions, effects)

    def probability(self, scores: Floats, priors: StrategyPriors) -> Floats:
        """`(trial, strategy)`, given that a trial is no outlier."""
        draws = zip(self.locations, self.precisions, self.effects, strict=True)
        joint = np.log(self.shares)[:, None] + [
            log_student_plus_normal(scores - location[:, None], precision, effect, priors)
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
