"""Many channels as a few principal axes, also where some of them have gaps."""

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import stop_if_cancelled

_ROUNDS = 3  # of learning the axes and bridging the gaps along them
_LEAST_NOISE = 1e-3  # variance of a standardised channel that the axes are taken to leave out


def _eigenvectors(frames: Floats, n_axes: int) -> tuple[Floats, Floats]:
    """The mean squares along all the principal axes, largest first, and the first `n_axes` axes.

    The smaller of the two Gram matrices is used, so that memory never exceeds the frames' own.
    """
    wide = frames.shape[1] > len(frames)
    squares, vectors = np.linalg.eigh(frames @ frames.T if wide else frames.T @ frames)
    n_real = max(np.count_nonzero(squares > 1e-10 * squares[-1]), 1)
    squares, vectors = squares[::-1], vectors[:, ::-1][:, : min(n_axes, n_real)]
    axes = frames.T @ vectors / np.sqrt(squares[: vectors.shape[1]]) if wide else vectors
    return squares / len(frames), axes


def principal_scores(sequences: list[Floats], n_axes: int, lag: int) -> list[Floats]:
    """Frames that are whole or wholly missing, on the axes of most covariance at `lag`.

    At a lag of 1, white noise has no covariance, and so attracts no axis.
    """
    filled = [np.nan_to_num(values) for values in sequences]
    if filled[0].shape[1] > (n_frames := sum(map(len, filled))):
        span = _eigenvectors(np.concatenate(filled), n_frames)[1]
        filled = [values @ span for values in filled]
    covariance = sum(values[lag:].T @ values[: len(values) - lag] for values in filled)
    variances, axes = np.linalg.eigh(covariance + np.transpose(covariance))
    n_real = np.count_nonzero(variances > 1e-10 * variances[-1])
    axes = axes[:, ::-1][:, : max(min(n_axes, n_real), 1)]
    return [
        np.where(np.isnan(values).all(axis=1, keepdims=True), np.nan, own @ axes)
        for values, own in zip(sequences, filled, strict=True)
    ]


def bridge_gaps(sequences: list[Floats], n_axes: int) -> list[Floats]:
    """Complete the partly missing frames of standardised `(time, channel)` arrays.

    In its gap a channel moves as probabilistic PCA predicts from the channels that are seen, and is
    tilted to meet its own values at both edges. Predicting steps, and not poses, leaves no jump
    where another channel comes or goes. Wholly missing frames and channels stay missing.
    """
    bridged = [_through(values, np.zeros(values.shape)) for values in sequences]
    for _ in range(_ROUNDS):
        frames = np.nan_to_num(np.concatenate(bridged))
        variances, axes = _eigenvectors(frames, n_axes)
        n_channels, n_kept = axes.shape
        noise = max(variances[n_kept:].sum() / max(n_channels - n_kept, 1), _LEAST_NOISE)
        loadings = axes * np.sqrt(np.maximum(variances[:n_kept] / noise - 1, 0))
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
