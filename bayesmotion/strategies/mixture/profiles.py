"""From trials to profiles: each channel's mean in every phase of the movement, and its extents.

A GPDM gives the trials a latent space, and a left-to-right HMM in that space finds the phases.
"""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.curves.resampling import RESOLUTION, extents, group_means, resample
from bayesmotion.gpdm.kernels.fit import GPDMFit, fit_gpdm
from bayesmotion.hmm.kernels.em import Chain, Sequences
from bayesmotion.trials.container import trial_name
from bayesmotion.trials.scaling import Scaling

N_FRAMES = 48  # every trial is resampled to this, so that duration alone makes no strategy
_FRAME_CHOICES = (24, 16, 12, 8)  # per trial in the GPDM; each divides N_FRAMES
_GPDM_FRAMES = 400  # in all, unless the trials are too many for that
_GPDM_INDUCING, _GPDM_ITERATIONS = 16, 20  # the latents settle long before the hyperparameters
_REMAINDER = 5  # directions of the channels that the HMM sees beside the latents
_LEAST_STATES, _MOST_STATES = 4, 15
_EXPLAINED = 0.9  # of the latent motion's variance, by as many steps as there are states
_STATE_VARIANCE = 0.05  # least, as a share of the latent variance: sharper states fit noise
_RIDGE = 1e-2  # of the encoder, on standardised channels
_LEAST_FRAMES = 2
# Noise widens the extents, and less so in a long trial, whose frames are averaged. So an extent is
# used only if it differs between trials by this many times the channel's noise.
_ABOVE_NOISE = 3.0
_STORED = {
    "encoder": ("kept_channel", "aligned_dim"),
    "state_mean": ("state", "aligned_dim"),
    "state_precision": ("state", "aligned_dim", "aligned_dim_bis"),
    "stay": ("transition",),
    "phase": ("state",),
    "profile_centre": ("state", "kept_channel"),
    "profile_spread": ("state", "kept_channel"),
    "extent_centre": ("extent", "kept_channel"),
    "extent_spread": ("extent", "kept_channel"),
}


def curves_of(trials: xr.DataArray, scaling: Scaling) -> Floats:
    """Standardised `(trial, N_FRAMES, kept channel)` curves, with NaN in gaps."""
    sequences = scaling.apply(trials)
    for i, sequence in enumerate(sequences):
        gaps = np.isnan(sequence)
        if len(gaps) - (gaps.all(axis=1).sum() if gaps.any() else 0) < _LEAST_FRAMES:
            raise ValueError(
                f"{trial_name(trials, i)} has under {_LEAST_FRAMES} observed frames, "
                "which is no movement"
            )
    return np.array([resample(sequence, N_FRAMES) for sequence in sequences])


@dataclass(frozen=True)
class Profiler:
    """Turns complete curves into standardised rows: each state's channels, then the extents."""

    encoder: Floats  # (channel, aligned): to the GPDM's latents, then what they leave out
    chain: Chain
    phase: Floats  # (state,) when it is visited, from 0 to 1
    centre: Floats  # (state, channel)
    spread: Floats  # (state, channel)
    extent_centre: Floats  # (extent, channel)
    extent_spread: Floats  # (extent, channel); NaN where the extent is not used

    @classmethod
    def fit(
        cls,
        curves: Floats,
        n_latent: int | None,
        n_states: int | None = None,
        subjects: Integers | None = None,
    ) -> tuple["Profiler", GPDMFit | None]:
        """Learn the phases of `curves`. Without `n_latent`, the HMM sees the channels."""
        scale = channel_scale(curves)
        standardised = (curves - curves.mean(axis=(0, 1))) / scale
        gpdm, encoder = None, np.eye(len(scale))
        if n_latent is not None:
            gpdm, encoder = _latent_space(without_offsets(standardised, subjects), n_latent)
            encoder = _with_remainder(standardised, encoder)
        encoder = encoder / scale[:, None]
        encoder /= max(_encoded(curves, encoder).std(), RESOLUTION)
        latent = _encoded(curves, encoder)
        sequences = Sequences(list(latent))
        chain = sequences.fit(
            n_states or _enough_states(latent),
            floor=_STATE_VARIANCE,
            tolerance=1e-3,
            max_iterations=15,
        ).chain
        weights = _state_weights(sequences, chain)
        profiles, reach = weights @ curves, extents(curves)
        phase = weights.mean(axis=0) @ ((np.arange(N_FRAMES) + 0.5) / N_FRAMES)
        spread, extent_spread = (np.hypot(v.std(axis=0), RESOLUTION) for v in (profiles, reach))
        noise = np.sqrt((np.diff(curves, 2, axis=1) ** 2).mean(axis=(0, 1)) / 6)
        extent_spread[reach.std(axis=0) <= np.maximum(_ABOVE_NOISE * noise, RESOLUTION)] = np.nan
        moments = profiles.mean(axis=0), spread, reach.mean(axis=0), extent_spread
        return cls(encoder, chain, phase, *moments), gpdm

    def rows(self, curves: Floats) -> Floats:
        """`(trial, feature)` standardised profiles."""
        weights = _state_weights(Sequences(list(_encoded(curves, self.encoder))), self.chain)
        means = ((weights @ curves - self.centre) / self.spread).reshape(len(curves), -1)
        reach = (extents(curves) - self.extent_centre) / self.extent_spread
        return np.hstack([means, reach[:, ~np.isnan(self.extent_spread)]])

    def profiles(self, rows: Floats) -> Floats:
        """The state means in rows `(..., feature)`, as `(..., state, kept channel)` like curves."""
        means = rows[..., : self.centre.size]
        return self.centre + self.spread * means.reshape(*rows.shape[:-1], *self.centre.shape)

    def log_scale(self, channel_scale: Floats) -> float:
        """The log volume of a row's unit cube, where a curve's unit is `channel_scale`."""
        return float(
            np.nansum(np.log(np.vstack([self.spread, self.extent_spread]) * channel_scale))
        )

    def to_dataset(self) -> xr.Dataset:
        """The form in which a result stores it."""
        values = [self.encoder, *self.chain, self.phase, self.centre, self.spread]
        values += [self.extent_centre, self.extent_spread]
        return xr.Dataset({n: (d, v) for (n, d), v in zip(_STORED.items(), values, strict=True)})

    @classmethod
    def from_dataset(cls, stored: xr.Dataset | xr.DataTree) -> "Profiler":
        """The inverse of `to_dataset`."""
        encoder, means, precisions, stay, *rest = (stored.variables[n].values for n in _STORED)
        return cls(encoder, Chain(means, precisions, stay), *rest)


def without_offsets(curves: Floats, subjects: Integers | None) -> Floats:
    """Curves without each subject's mean, which is mostly where the markers were put."""
    if subjects is None:
        return curves
    # With a trial each, a subject's mean would be the trial's own posture.
    own = group_means(curves.mean(axis=1), subjects)
    return curves - (own * (np.bincount(subjects)[subjects, None] > 1))[:, None]


def channel_scale(curves: Floats) -> Floats:
    """Each channel's SD among these curves, kept above what can be resolved."""
    return np.hypot(curves.std(axis=(0, 1)), RESOLUTION)


def _latent_space(curves: Floats, n_latent: int) -> tuple[GPDMFit | None, Floats]:
    """A GPDM of subsampled curves, and the encoder that extends it to all frames and new trials."""
    n_trials, _, n_channels = curves.shape
    n_frames = next((n for n in _FRAME_CHOICES if n * n_trials <= _GPDM_FRAMES), _FRAME_CHOICES[-1])
    short = curves.reshape(n_trials, n_frames, -1, n_channels).mean(axis=2)
    frames = short.reshape(-1, n_channels)
    moments = frames.T @ frames / len(frames)
    n_latent = min(n_latent, int((np.linalg.eigvalsh(moments) > RESOLUTION**2).sum()))
    if n_latent == 0:
        return None, np.ones((n_channels, 1))
    moving = frames.std(axis=0) > RESOLUTION
    gpdm = fit_gpdm(
        list(short[:, :, moving] if moving.sum() >= n_latent else short),
        n_latent,
        n_inducing=_GPDM_INDUCING,
        max_iterations=_GPDM_ITERATIONS,
    )
    cross = frames.T @ gpdm.latent / len(frames)
    return gpdm, np.linalg.solve(moments + _RIDGE * np.eye(n_channels), cross)


def _with_remainder(curves: Floats, encoder: Floats) -> Floats:
    """Add the principal directions of the movement that the latents leave unexplained.

    A GPDM spends dimensions on how trials differ, and what is left can be too little to time them.
    """
    frames = _encoded(curves, np.eye(curves.shape[2])).reshape(-1, curves.shape[2])
    covariance = frames.T @ frames / len(frames)
    cross = covariance @ encoder
    remainder = np.eye(len(encoder)) - encoder @ np.linalg.pinv(encoder.T @ cross) @ cross.T
    variances, axes = np.linalg.eigh(remainder.T @ covariance @ remainder)
    leading = np.flatnonzero(variances > RESOLUTION**2)[::-1][:_REMAINDER]
    # The latents are given the variance that they explain, so that both count alike.
    explained = np.trace(covariance) - variances.sum()
    gain = np.sqrt(max(explained, 0) / max(np.trace(encoder.T @ cross), 1e-12))
    return np.hstack([gain * encoder, remainder @ axes[:, leading]])


def _encoded(curves: Floats, encoder: Floats) -> Floats:
    """Latent curves, each centred so that a posture held throughout does not drive the phases."""
    latent = curves @ encoder
    return latent - latent.mean(axis=1, keepdims=True)


def _enough_states(latent: Floats) -> int:
    for n_states in range(_LEAST_STATES, _MOST_STATES):
        parts = np.array_split(latent, n_states, axis=1)
        left = sum(part.var(axis=1).sum() * part.shape[1] for part in parts)
        if left <= (1 - _EXPLAINED) * (latent**2).sum():
            return n_states
    return _MOST_STATES


def _state_weights(sequences: Sequences, chain: Chain) -> Floats:
    """`(trial, state, time)` weights that average each trial's frames in each state."""
    weights = np.array(sequences.occupancy(chain)).transpose(0, 2, 1)
    weights[:, :, -1] += 1e-6  # a state that a trial never reaches holds its last pose
    return weights / weights.sum(axis=2, keepdims=True)
