"""How far a trial may lie from the strategies and still be like one of them."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from bayesmotion.arrays import Floats, Integers
from bayesmotion.curves.resampling import RESOLUTION, discount_posture, group_means
from bayesmotion.strategies.kernels.gap import balanced_folds

_FOLDS = 5
_USUAL = 0.995  # of new trials of the same strategies should lie within the limit
_LEAST_LIMIT = 3.0  # SDs: nearer than this is never unusual, however alike the fitted trials were


def with_ranges(profiles: Floats, curves: Floats) -> Floats:
    """Profiles with each channel's range of motion as a further channel.

    Alignment can hide a movement that is too small, by giving its frames to the early states.
    """
    return np.dstack([profiles, np.broadcast_to(np.ptp(curves, axis=1)[:, None], profiles.shape)])


@dataclass(frozen=True)
class Envelope:
    """The strategies' mean profiles, with the spread of trials about them."""

    means: Floats  # (strategy, state, channel), with posture discounted
    spread: Floats  # (channel,)
    limit: float = np.inf

    @classmethod
    def fit(cls, profiles: Floats, labels: Integers, people: Integers) -> "Envelope":
        """The envelope, with a prediction limit for the log distances of held-out trials.

        Whole people are held out where others show their strategies, since a new trial often comes
        from a new person.
        """
        folds = np.unique(people, return_inverse=True)[1] % _FOLDS
        if any(
            np.bincount(folds[labels == k]).max() > (labels == k).sum() / 2 for k in set(labels)
        ):
            folds = balanced_folds(labels, _FOLDS)
        logs = np.empty(len(profiles))
        for fold in np.unique(folds):
            held = folds == fold
            distances = cls._of(profiles[~held], labels[~held]).nearest(profiles[held])
            logs[held] = np.log(np.maximum(distances.max(axis=1), 1))
        reach = stdtrit(len(logs) - 1, _USUAL) * np.sqrt(1 + 1 / len(logs)) * logs.std(ddof=1)
        whole = cls._of(profiles, labels)
        return cls(whole.means, whole.spread, max(np.exp(logs.mean() + reach), _LEAST_LIMIT))

    @classmethod
    def _of(cls, profiles: Floats, labels: Integers) -> "Envelope":
        points = discount_posture(profiles).reshape(profiles.shape)
        means = group_means(points, labels)
        spread = np.hypot((points - means).std(axis=(0, 1)), RESOLUTION)
        return cls(means[np.unique(labels, return_index=True)[1]], spread)

    def nearest(self, profiles: Floats) -> Floats:
        """`(trial, channel)` RMS distances in SDs, from the strategy whose largest is least."""
        points = discount_posture(profiles).reshape(profiles.shape)
        distances = np.sqrt(((points[:, None] - self.means) ** 2).mean(axis=2)) / self.spread
        return distances[np.arange(len(points)), distances.max(axis=2).argmin(axis=1)]

    def to_dataset(self) -> xr.Dataset:
        """The form in which a result stores it."""
        return xr.Dataset(
            {
                "envelope_mean": (("strategy", "state", "measure"), self.means),
                "envelope_spread": ("measure", self.spread),
                "distance_limit": self.limit,
            }
        )

    @classmethod
    def from_dataset(cls, stored: xr.Dataset) -> "Envelope":
        """The inverse of `to_dataset`."""
        means, spread = (stored.variables[f"envelope_{n}"].values for n in ("mean", "spread"))
        return cls(means, spread, float(stored.variables["distance_limit"].values))
