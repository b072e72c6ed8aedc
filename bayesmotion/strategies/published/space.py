"""The space in [-1, 1] where the published method clusters a node's trials."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist

from bayesmotion.arrays import Floats
from bayesmotion.curves.resampling import RESOLUTION, spaced
from bayesmotion.gpdm.kernels.density import GPDMDensity
from bayesmotion.gpdm.kernels.fit import GPDMFit, fit_by_conjugate_gradients
from bayesmotion.gpdm.kernels.posterior import GPDMPosterior
from bayesmotion.gpdm.priors import GPDMPriors

_INDUCING = 30
_LANDMARKS = 100  # frames whose radial basis functions carry new trials into a latent space
_RIDGE = 1e-5  # of that regression, per frame


def channel_gains(curves: Floats, discount_offsets: bool) -> Floats:
    """Factors that make each channel of standardised `(trial, time, channel)` curves span 2.

    With `discount_offsets`, each is multiplied by the channel's SD within trials over its whole SD.
    """
    gain = 2 / np.maximum(np.ptp(curves, axis=(0, 1)), RESOLUTION)
    if not discount_offsets:
        return gain
    within = np.sqrt(curves.var(axis=1).mean(axis=0))
    return gain * np.maximum(within, RESOLUTION) / np.maximum(curves.std(axis=(0, 1)), RESOLUTION)


@dataclass(frozen=True)
class Space:
    """A map from standardised frames to a node's space.

    Without a GPDM it is the scaling itself. With one it is a regression of the latents on the
    channels, which serves new trials only: the node's own are clustered on their latents.
    """

    gain: Floats  # (channel,)
    landmarks: Floats  # (landmark, channel), times the gain
    weights: Floats  # (1 + channel + landmark, dim)

    @classmethod
    def fit(
        cls, curves: Floats, gain: Floats, n_latent: int | None, n_iterations: int
    ) -> tuple["Space", Floats, GPDMFit | None]:
        """The map, the `(trial, time, dim)` paths of `curves`, and the GPDM behind them."""
        n_channels = len(gain)
        centred = (curves - curves.mean(axis=(0, 1))) * gain
        spread = centred.std()
        if n_latent is None or spread < RESOLUTION * gain.min():
            paths, middle, half = within_one(curves * gain)
            weights = np.vstack([-middle, np.eye(n_channels)]) / half
            return cls(gain, np.empty((0, n_channels)), weights), paths, None

        rank = int(np.linalg.matrix_rank(centred.reshape(-1, n_channels)))
        density = GPDMDensity.of(list(centred / spread), min(n_latent, rank), _INDUCING)
        posterior = GPDMPosterior.of(density, GPDMPriors())
        gpdm = fit_by_conjugate_gradients(posterior, n_iterations)
        paths = within_one(gpdm.latent.reshape(*curves.shape[:2], -1))[0]
        gain = gain / (spread * np.sqrt(n_channels))  # frames then lie about 1 from their mean
        frames = curves.reshape(-1, n_channels) * gain
        landmarks = frames[spaced(len(frames), _LANDMARKS)]
        features = _features(frames, landmarks)
        moments = features.T @ features + _RIDGE * len(frames) * np.eye(features.shape[1])
        weights = np.linalg.solve(moments, features.T @ paths.reshape(len(frames), -1))
        return cls(gain, landmarks, weights), paths, gpdm

    def paths(self, curves: Floats) -> Floats:
        """`(trial, time, channel)` curves as `(trial, time, dim)`."""
        frames = curves.reshape(-1, len(self.gain)) * self.gain
        return (_features(frames, self.landmarks) @ self.weights).reshape(*curves.shape[:2], -1)

    def to_dataset(self) -> xr.Dataset:
        """The form in which a result stores it."""
        return xr.Dataset(
            {
                "space_gain": ("kept_channel", self.gain),
                "space_landmark": (("landmark", "kept_channel"), self.landmarks),
                "space_weight": (("space_feature", "space_dim"), self.weights),
            }
        )

    @classmethod
    def from_dataset(cls, stored: xr.Dataset) -> "Space":
        """The inverse of `to_dataset`."""
        return cls(*(stored[f"space_{name}"].values for name in ("gain", "landmark", "weight")))


def within_one(paths: Floats) -> tuple[Floats, Floats, float]:
    """Paths moved and scaled by one factor into [-1, 1], with the shift and the factor."""
    low, high = paths.min(axis=(0, 1)), paths.max(axis=(0, 1))
    middle, half = (low + high) / 2, float((high - low).max()) / 2 or 1.0
    return (paths - middle) / half, middle, half


def _features(frames: Floats, landmarks: Floats) -> Floats:
    closeness = np.exp(-cdist(frames, landmarks, "sqeuclidean") / 2)
    return np.hstack([np.ones((len(frames), 1)), frames, closeness])
