"""Whether a new trial is unlike all the fitted ones, which the description's few axes cannot show.

A trial's distance is that to the nearest fitted trial of another person, in the channel where their
aligned movements differ most. Its logarithm is normal, with a flat prior on its mean and log SD.
"""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist
from scipy.special import stdtr, stdtrit

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.curves.resampling import RESOLUTION, spaced

_MOST_REFERENCES = 300
_LEAST_DISTANCE = 0.1  # SDs, so that identical trials have a finite logarithm
_STORED = {
    "reference_movement": ("reference", "state", "kept_channel"),
    "movement_sd": ("kept_channel",),
    "reference_log_distance": ("reference",),
}


@dataclass(frozen=True)
class Novelty:
    """Fitted trials, and how far each lies from the others."""

    movements: Floats  # (reference, state, channel) state means about their own mean, in SDs
    sd: Floats  # (channel,) of those, between trials
    log_distances: Floats  # (reference,)

    @classmethod
    def of(cls, state_means: Floats, people: Integers | None) -> "Novelty":
        """Without `people`, each trial is compared with all the others."""
        kept = spaced(len(state_means), _MOST_REFERENCES)
        movements = state_means[kept] - state_means[kept].mean(axis=1, keepdims=True)
        sd = np.hypot(np.sqrt(movements.var(axis=0).mean(axis=0)), RESOLUTION)
        movements, units = movements / sd, kept if people is None else people[kept]
        excluded = (units[:, None] == units) & (np.ptp(units) > 0)
        return cls(movements, sd, np.log(_to_nearest(movements, movements, excluded).max(axis=1)))

    def distances(self, state_means: Floats) -> Floats:
        """`(trial, channel)` RMS distances of new trials from their nearest references, in SDs."""
        movements = (state_means - state_means.mean(axis=1, keepdims=True)) / self.sd
        return _to_nearest(movements, self.movements)

    def p_values(self, distances: Floats) -> Floats:
        """The posterior predictive probabilities of larger distances."""
        freedom, centre, scale = self._predictive()
        return np.asarray(stdtr(freedom, (centre - np.log(distances)) / scale))

    def limit(self, p_value: float) -> float:
        """The distance that has this p-value."""
        freedom, centre, scale = self._predictive()
        return float(np.exp(min(centre - scale * stdtrit(freedom, p_value), 700)))

    def _predictive(self) -> tuple[int, float, float]:
        """The degrees of freedom, centre and scale of Student's t for a new log distance."""
        n, freedom = len(self.log_distances), max(len(self.log_distances) - 1, 1)
        variance = self.log_distances.var() * (n + 1) / freedom
        return freedom, self.log_distances.mean(), np.hypot(np.sqrt(variance), RESOLUTION)

    def to_dataset(self) -> xr.Dataset:
        """The form in which a result stores it."""
        stored = zip(_STORED.items(), vars(self).values(), strict=True)
        return xr.Dataset({name: (dims, values) for (name, dims), values in stored})

    @classmethod
    def from_dataset(cls, stored: xr.Dataset) -> "Novelty":
        """The inverse of `to_dataset`."""
        return cls(*(stored.variables[name].values for name in _STORED))


def _to_nearest(movements: Floats, references: Floats, excluded: Flags | bool = False) -> Floats:
    """`(trial, channel)` distances from the reference whose largest is least.

    `excluded` are the `(trial, reference)` pairs that do not count.
    """
    largest = np.where(excluded, np.inf, np.zeros((len(movements), len(references))))
    for own, others in zip(
        movements.transpose(2, 0, 1), references.transpose(2, 0, 1), strict=True
    ):
        np.maximum(largest, cdist(own, others, "sqeuclidean"), out=largest)
    squares = ((movements - references[largest.argmin(axis=1)]) ** 2).mean(axis=1)
    return np.hypot(np.sqrt(squares), _LEAST_DISTANCE)
