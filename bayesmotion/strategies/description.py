"""The label-free description of each trial, which is what `StrategyMixture` observes.

A trial is summarised in three ways: by its mean in each state of an HMM that aligns the trials in a
GPDM's latent space, by its course in normalised time, and by quantiles and band amplitudes that
need no alignment. The description is its scores on the principal axes of those summaries.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.fft import dct

from bayesmotion.arrays import Floats, Integers
from bayesmotion.curves.resampling import RESOLUTION, group_means, spaced
from bayesmotion.gpdm.kernels.fit import GPDMFit, fit_gpdm
from bayesmotion.hmm.kernels.em import Chain, Sequences

N_FRAMES = 48  # every trial is resampled to this, so that duration alone makes no strategy
_N_PARTS = 12  # of the time course, and of each channel's sorted values
_BAND_EDGES = (1, 2, 3, 5, 8, 12, 18, 28, 48, 80)  # in half cycles per trial
_STILL = 0.05  # SDs of a channel: a smaller amplitude has no shape worth comparing
_AXIS_TRIALS = 600  # the principal axes come from at most this many, so that the cost is linear

_GPDM_FRAME_CHOICES = (24, 16, 12, 8)  # per trial; each divides N_FRAMES
_GPDM_FRAMES = 400  # in all, unless the trials are too many for that
_GPDM_INDUCING, _GPDM_ITERATIONS = 16, 8  # the latents settle long before the hyperparameters
_ALIGNED_CHANNELS = 128  # more channels than this are aligned on that many principal components
_REMAINDER = 5  # directions of the channels that the HMM sees beside the latents
_LEAST_STATES, _MOST_STATES = 4, 15
_EXPLAINED = 0.9  # of the latent motion's variance, by as many steps as there are states
_STATE_VARIANCE = 0.05  # least, as a share of the latent variance: sharper states fit noise
_RIDGE = 1e-2  # of the encoder, on standardised channels


class Curves(NamedTuple):
    """Trials at a common length, as complete `(trial, time, channel)` arrays."""

    averaged: Floats  # means over `N_FRAMES` equal parts
    sampled: Floats  # values at equally spaced times, whose noise does not depend on the duration

    def at(self, trials: Integers) -> "Curves":
        """The trials at these positions."""
        return Curves(self.averaged[trials], self.sampled[trials])


@dataclass(frozen=True)
class Alignment:
    """Finds the phases of a movement in each trial."""

    encoder: Floats  # (channel, aligned): to the GPDM's latents, then what they leave out
    chain: Chain

    @classmethod
    def fit(
        cls, curves: Floats, n_latent: int | None, n_states: int | None, subjects: Integers | None
    ) -> tuple["Alignment", GPDMFit | None]:
        """Learn the phases of standardised curves. Without `n_latent`, the HMM sees channels."""
        basis = np.eye(min(curves.shape[2], _ALIGNED_CHANNELS))
        if curves.shape[2] > _ALIGNED_CHANNELS:
            frames = curves.reshape(-1, curves.shape[2])
            basis = principal_axes(frames, _ALIGNED_CHANNELS)
        reduced, gpdm, encoder = curves @ basis, None, np.eye(basis.shape[1])
        if n_latent is not None:
            gpdm, encoder = _latent_space(without_offsets(reduced, subjects), n_latent)
            encoder = _with_remainder(reduced, encoder)
        encoder = basis @ encoder / max(_encoded(reduced, encoder).std(), RESOLUTION)
        latent = _encoded(curves, encoder)
        fitted = Sequences(list(latent)).fit(
            n_states or _enough_states(latent),
            floor=_STATE_VARIANCE,
            tolerance=1e-3,
            max_iterations=15,
        )
        return cls(encoder, fitted.chain), gpdm

    def weights(self, curves: Floats) -> Floats:
        """`(trial, state, time)` weights that average each trial's frames in each state."""
        occupancy = Sequences(list(_encoded(curves, self.encoder))).occupancy(self.chain)
        weights = np.array(occupancy).transpose(0, 2, 1)
        weights[:, :, -1] += 1e-6  # a state that a trial never reaches holds its last pose
        return weights / weights.sum(axis=2, keepdims=True)


class Described(NamedTuple):
    """What a `Describer` makes of trials."""

    scores: Floats  # (trial, axis) the description
    state_means: Floats  # (trial, state, channel) in the units of the curves
    phases: Floats  # (trial, state) when each state is visited, from 0 to 1


@dataclass(frozen=True)
class Describer:
    """Gives any trial its description, with nothing fitted again."""

    channel_mean: Floats
    channel_sd: Floats
    alignment: Alignment
    feature_mean: Floats
    axes: Floats  # (feature, axis), scaled so that the fitted scores' variances sum to 1
    n_sampled: int  # the length of the sampled curves

    @classmethod
    def fit(
        cls,
        curves: Curves,
        n_axes: int,
        n_latent: int | None,
        n_states: int | None,
        subjects: Integers | None,
    ) -> tuple["Describer", Described, GPDMFit | None]:
        """Learn the alignment and at most `n_axes` axes. Identical trials all score 0."""
        mean = curves.averaged.mean(axis=(0, 1))
        sd = np.hypot(curves.averaged.std(axis=(0, 1)), RESOLUTION)
        standardised = Curves(*((part - mean) / sd for part in curves))
        alignment, gpdm = Alignment.fit(standardised.averaged, n_latent, n_states, subjects)
        weights = alignment.weights(standardised.averaged)
        levels, shapes = _views(standardised, weights)
        # A level counts by how much it differs relative to its own spread between trials. A shape
        # is already free of units. Each view then gets the same total variance.
        scales = [np.hypot(view.std(axis=0), RESOLUTION) for view in levels]
        scales += [np.ones(view.shape[1]) for view in shapes]
        for view, scale in zip(levels + shapes, scales, strict=True):
            scale *= np.sqrt((view.var(axis=0) / scale**2).sum() + RESOLUTION**2)
        features, scale = np.hstack(levels + shapes), np.concatenate(scales)
        centre = features.mean(axis=0)
        axes = principal_axes((features - centre) / scale, n_axes) / scale[:, None]
        axes = axes if axes.size else np.zeros((len(axes), 1))
        scores = (features - centre) @ axes
        spread = np.sqrt(scores.var(axis=0).sum()) or 1.0
        describer = cls(mean, sd, alignment, centre, axes / spread, curves.sampled.shape[1])
        return describer, _described(scores / spread, weights, curves), gpdm

    def describe(self, curves: Curves) -> Described:
        """The descriptions of other trials."""
        standardised = Curves(*((part - self.channel_mean) / self.channel_sd for part in curves))
        weights = self.alignment.weights(standardised.averaged)
        levels, shapes = _views(standardised, weights)
        scores = (np.hstack(levels + shapes) - self.feature_mean) @ self.axes
        return _described(scores, weights, curves)

    def to_dataset(self) -> xr.Dataset:
        """The form in which a result stores it."""
        values = [self.channel_mean, self.channel_sd, self.alignment.encoder, *self.alignment.chain]
        values += [self.feature_mean, self.axes, np.array(self.n_sampled)]
        return xr.Dataset({n: (d, v) for (n, d), v in zip(_STORED.items(), values, strict=True)})

    @classmethod
    def from_dataset(cls, stored: xr.Dataset) -> "Describer":
        """The inverse of `to_dataset`."""
        arrays = [stored.variables[name].values for name in _STORED]
        mean, sd, encoder, *chain, centre, axes, n_sampled = arrays
        return cls(mean, sd, Alignment(encoder, Chain(*chain)), centre, axes, int(n_sampled))


_STORED = {
    "channel_mean": ("kept_channel",),
    "channel_sd": ("kept_channel",),
    "encoder": ("kept_channel", "aligned_dim"),
    "state_mean": ("state", "aligned_dim"),
    "state_precision": ("state", "aligned_dim", "aligned_dim_bis"),
    "stay": ("transition",),
    "feature_mean": ("feature",),
    "feature_axes": ("feature", "axis"),
    "n_sampled": (),
}


def _views(curves: Curves, weights: Floats) -> tuple[list[Floats], list[Floats]]:
    """Three `(trial, feature)` views of the movement's levels, and three of its shape.

    A shape is measured about the trial's own mean, and relative to its own amplitude.
    """
    averaged, sampled = curves
    posture = averaged.mean(axis=1, keepdims=True)
    amplitude = np.sqrt(sampled.var(axis=1).mean(axis=1) + _STILL**2)[:, None, None]
    aligned = weights @ averaged
    power = dct(sampled, axis=1, norm="ortho") ** 2 / sampled.shape[1]
    edges = [edge for edge in _BAND_EDGES if edge < sampled.shape[1]] + [sampled.shape[1]]
    bands = np.sqrt(np.stack([power[:, a:b].sum(axis=1) for a, b in pairwise(edges)], axis=1))
    levels = [aligned, _part_means(np.sort(sampled, axis=1)), np.sqrt(np.hypot(bands, _STILL))]
    shapes = [aligned - aligned.mean(axis=1, keepdims=True), _part_means(averaged - posture), bands]
    return (
        [view.reshape(len(view), -1) for view in levels],
        [(view / amplitude).reshape(len(view), -1) for view in shapes],
    )


def _part_means(curves: Floats) -> Floats:
    return _averaging(curves.shape[1], min(_N_PARTS, curves.shape[1])) @ curves


@cache
def _averaging(length: int, n_parts: int) -> Floats:
    """`(part, time)` weights that give the means of nearly equal parts."""
    return np.array([part.mean(axis=0) for part in np.array_split(np.eye(length), n_parts)])


def _described(scores: Floats, weights: Floats, curves: Curves) -> Described:
    phases = weights @ ((np.arange(N_FRAMES) + 0.5) / N_FRAMES)
    return Described(scores, weights @ curves.averaged, phases)


def principal_axes(rows: Floats, n_axes: int) -> Floats:
    """`(feature, axis)` unit vectors of centred rows, without the axes that have no variance."""
    rows = rows[spaced(len(rows), _AXIS_TRIALS)]
    variances, vectors = np.linalg.eigh(rows @ rows.T)
    leading = np.flatnonzero(variances > max(1e-10 * variances[-1], 1e-18))[::-1][:n_axes]
    # Each axis points to its longer tail, whatever the order of the rows and features.
    vectors = vectors[:, leading] * np.where((vectors[:, leading] ** 3).sum(axis=0) < 0, -1, 1)
    return rows.T @ vectors / np.sqrt(variances[leading])


def without_offsets(curves: Floats, subjects: Integers | None) -> Floats:
    """Curves without each subject's mean, which is mostly where the markers were put."""
    if subjects is None:
        return curves
    # With a trial each, a subject's mean would be the trial's own posture.
    own = group_means(curves.mean(axis=1), subjects)
    return curves - (own * (np.bincount(subjects)[subjects, None] > 1))[:, None]


def _latent_space(curves: Floats, n_latent: int) -> tuple[GPDMFit | None, Floats]:
    """A GPDM of subsampled curves, and the encoder that extends it to all frames and new trials."""
    n_trials, _, n_channels = curves.shape
    affordable = [n for n in _GPDM_FRAME_CHOICES if n * n_trials <= _GPDM_FRAMES]
    n_frames = max(affordable, default=_GPDM_FRAME_CHOICES[-1])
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
    frames = latent.transpose(1, 0, 2).reshape(latent.shape[1], -1)
    products = frames @ frames.T
    for n_states in range(_LEAST_STATES, _MOST_STATES):
        weights = _averaging(len(frames), n_states)
        if np.vdot(weights @ products, weights > 0) >= _EXPLAINED * np.trace(products):
            return n_states
    return _MOST_STATES
