"""Many channels as a few principal axes, also where some of them have gaps."""

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import stop_if_cancelled

_ROUNDS = 3  # of learning the axes and bridging the gaps along them
_LEAST_NOISE = 1e-3  # variance of a standardised channel that the axes are taken to leave out


def principal_axes(sequences: list[Floats], n_axes: int, lag: int) -> Floats:
    """`(channel, axis)` directions of most covariance at `lag`. At lag 1, white noise has none."""
    filled = [np.nan_to_num(values) for values in sequences]
    covariance = sum(values[lag:].T @ values[: len(values) - lag] for values in filled)
    variances, axes = np.linalg.eigh(covariance + np.transpose(covariance))
    n_real = np.count_nonzero(variances > 1e-10 * variances[-1])
    return axes[:, ::-1][:, : max(min(n_axes, n_real), 1)]


def projected(values: Floats, axes: Floats) -> Floats:
    """Frames that are whole or wholly missing, on those axes."""
    return np.where(
        np.isnan(values).all(axis=1, keepdims=True), np.nan, np.nan_to_num(values) @ axes
    )


def bridge_gaps(sequences: list[Floats], n_axes: int) -> list[Floats]:
    """Complete the partly missing frames of standardised `(time, channel)` arrays.

    In its gap a channel moves as probabilistic PCA predicts from the channels that are seen, and is
    tilted to meet its own values at both edges. Predicting steps, and not poses, leaves no jump
    where another channel comes or goes. Wholly missing frames and channels stay missing.
    """
    bridged = [_through(values, np.zeros(values.shape)) for values in sequences]
    for _ in range(_ROUNDS):
        frames = np.nan_to_num(np.concatenate(bridged))
        variances, axes = np.linalg.eigh(frames.T @ frames / len(frames))
        noise = max(variances[:-n_axes].mean(), _LEAST_NOISE)
        loadings = axes[:, -n_axes:] * np.sqrt(np.maximum(variances[-n_axes:] / noise - 1, 0))
        bridged = [_through(values, _predicted(values, loadings)) for values in sequences]
    return [
        np.where(np.isnan(values).all(axis=1, keepdims=True), np.nan, own)
        for values, own in zip(sequences, bridged, strict=True)
    ]


def _predicted(values: Floats, loadings: Floats) -> Floats:
    """Every channel's path, up to a constant, under `(channel, axis)` loadings in noise SDs."""
    steps = np.diff(values, axis=0, prepend=values[:1])
    seen, scores = ~np.isnan(steps), np.nan_to_num(steps) @ loadings
    changes = np.flatnonzero((seen[1:] != seen[:-1]).any(axis=1)) + 1
    for first, stretch in zip([0, *changes], np.split(scores, changes), strict=True):
        stop_if_cancelled()
        own = loadings[seen[first]]
        stretch[:] = np.linalg.solve(own.T @ own + np.eye(own.shape[1]), stretch.T).T
    return scores.cumsum(axis=0) @ loadings.T


def _through(values: Floats, shape: Floats) -> Floats:
    """`values`, with each gap in the given shape plus a straight line."""
    result, times, seen = values.copy(), np.arange(len(values)), ~np.isnan(values)
    for c in np.flatnonzero(seen.any(axis=0) & ~seen.all(axis=0)):
        own = seen[:, c]
        offset = np.interp(times[~own], times[own], values[own, c] - shape[own, c])
        result[~own, c] = shape[~own, c] + offset
    return result
