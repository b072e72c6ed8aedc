"""The label-free step before the activity model: from frames to weighted sums of products.

It finds the recordings' pace, projects and smooths the poses, weighs each frame, and measures how
much the movement varies from one moment to the next.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from bayesmotion.arrays import Floats
from bayesmotion.segmentation.activities.kernels.evidence import (
    Regressions,
    misfit,
    sums_of_products,
)
from bayesmotion.segmentation.activities.priors import ActivityFeatures, ActivityPriors
from bayesmotion.segmentation.kernels.projection import principal_scores
from bayesmotion.segmentation.kernels.stream import Stream, coarsened, durations, with_shortest
from bayesmotion.segmentation.kernels.time_scales import time_to_change
from bayesmotion.segmentation.recordings import FEW_PARTIAL, Recordings, completed, partial_note
from bayesmotion.segmentation.repeats import between_samples
from bayesmotion.segmentation.settings import SegmentSettings

# Boundaries are placed between cells. These set the cells' length, and so only the precision.
_TICKS_PER_CELL, _FEWEST_CELLS, _MOST_CELLS, _CELLS_PER_SHORTEST = 2, 300, 40_000, 50
_VALUES_PER_BLOCK = 2_000_000  # of products that are formed at a time
_MOST_SUMS = 200_000_000  # 1.6 GB, which the default settings never come near
_FEWEST_WINDOWS = 6  # in the longest recording


@dataclass(frozen=True)
class Cells:
    """One recording, as the activity model observes it."""

    sums: Floats  # (cell, entry) sums of products, with the frames' Student weights
    step: int  # frames in a cell
    length: float  # of a cell, in frames at the commonest rate
    limits: tuple[int, int]  # the fewest and the most cells of a segment


@dataclass(frozen=True)
class ActivityData:
    """All the recordings, and their time scales and dispersion. Times are in frames."""

    recordings: list[Cells]
    regressions: Regressions
    tick: float
    window: float
    least_typical: float  # the shortest typical duration that the prior allows
    dispersion: float | None  # nats; None if nothing is tempered
    n_axes: int
    n_lags: int
    full: bool  # whether the axes share one covariance
    notes: list[str]


@dataclass(frozen=True)
class Autoregression:
    """Turns a recording's poses into the rows of its regressions."""

    n_lags: int
    groups: list[slice]  # of the axes that share a covariance
    gain: Floats  # (axis,) scales the dynamics, so that slow axes take steps as large as fast ones
    features: ActivityFeatures
    priors: ActivityPriors

    def regressions(self) -> Regressions:
        """For each group of axes: the poses, and then the poses given the earlier ones."""
        sizes = np.array([group.stop - group.start for group in self.groups])
        kinds = [(0, self.priors.pose_weight), (self.n_lags, 1.0)] if self.n_lags else [(0, 1.0)]
        dynamics, poses = self.features.resolution**2, self.features.resolution
        return Regressions(
            np.array([1 + n_lags * size for size in sizes for n_lags, _ in kinds]),
            np.repeat(sizes, len(kinds)),
            np.array([power for _ in sizes for _, power in kinds], dtype=float),
            np.array(
                [(dynamics if n_lags else poses) ** 2.0 for _ in sizes for n_lags, _ in kinds]
            ),
            float(self.priors.prior_frames),
        )

    def sums(self, history: Floats, weights: Floats, step: int) -> Floats:
        """`(cell, entry)` sums of products. A row with a missing value counts for nothing."""
        blocks, n_cells = [], len(history) // step
        size = step * max(_VALUES_PER_BLOCK // (history[0].size * max(history[0].size, step)), 1)
        for first in range(0, n_cells * step, size):
            frames, parts = slice(first, first + size), []
            for group in self.groups:
                for n_lags in sorted({0, self.n_lags}):
                    own = history[frames, group, self.n_lags - n_lags :]
                    rows, whole = _rows(own * self.gain[group, None] if n_lags else own)
                    parts.append(sums_of_products(rows, whole * weights[frames], step))
            blocks.append(np.hstack(parts))
        return np.concatenate(blocks)

    def student_weights(self, history: Floats, window: int) -> Floats:
        """Weights below 1 for frames that are predicted far worse than those on either side."""
        rows, whole = _rows(history)
        n_axes, blur = history.shape[1], self.features.resolution**4
        gram = rows.T @ rows + (1 + blur * whole.sum()) * np.eye(rows.shape[1])
        coefficients = np.linalg.solve(gram[:-n_axes, :-n_axes], gram[:-n_axes, -n_axes:])
        errors = np.mean((rows[:, -n_axes:] - rows[:, :-n_axes] @ coefficients) ** 2, axis=1)
        usual = uniform_filter1d(errors, window, mode="reflect")
        padded = np.pad(usual, window, mode="edge")
        beside = np.maximum(padded[: -2 * window], padded[2 * window :]) + blur
        freedom = self.features.tail_freedom
        return np.minimum((freedom + 1) / (freedom + errors / beside), 1.0)


def _history(stream: Stream, lag: float, n_lags: int) -> Floats:
    """`(time, axis, n_lags + 1)` poses, each a mean over one lag, from the oldest to now."""
    frames, seen = max(round(lag / stream.spacing), 1), ~np.isnan(stream.values)
    total, share = (
        uniform_filter1d(part, frames, axis=0, mode="constant")
        for part in (np.nan_to_num(stream.values), seen.astype(float))
    )
    poses = total / np.where(share * frames > frames / 2 + 1e-6, share, np.nan)
    padded = np.pad(poses, ((n_lags * frames, 0), (0, 0)), constant_values=np.nan)
    return np.lib.stride_tricks.sliding_window_view(padded, n_lags * frames + 1, 0)[..., ::frames]


def _step_gains(histories: list[Floats]) -> Floats:
    """The factors that give every axis the same mean squared step over one lag."""
    steps = np.concatenate([np.diff(history[..., -2:]) for history in histories])
    squares = np.nansum(steps**2, axis=(0, 2)) / np.maximum(np.isfinite(steps).sum(axis=(0, 2)), 1)
    return np.sqrt(np.divide(squares.mean(), squares, out=np.ones(len(squares)), where=squares > 0))


def _rows(history: Floats) -> tuple[Floats, Floats]:
    """Rows of a 1, the earlier poses and the pose, and whether each is whole. Others are 0."""
    rows = np.ones((len(history), 1 + history[0].size))
    rows[:, 1:] = history.mT.reshape(len(history), -1)
    whole = ~np.isnan(rows).any(axis=1)
    rows[~whole] = 0.0
    return rows, whole.astype(float)


def observe(
    recordings: Recordings,
    settings: SegmentSettings,
    features: ActivityFeatures,
    priors: ActivityPriors,
) -> ActivityData:
    """What the model observes of the recordings."""
    streams = [replace(s, values=between_samples(s.values)) for s in recordings.streams]
    n_filled = sum(
        np.isnan(given.values).sum() - np.isnan(filled.values).sum()
        for given, filled in zip(recordings.streams, streams, strict=True)
    )
    streams, full, notes = _axes(streams, settings, features)
    if n_filled:
        notes.append(f"Values interpolated between the samples of slower channels: {n_filled:,}.")
    n_axes = streams[0].values.shape[1]
    lag, tick, window = _clock(streams, recordings, features)
    if (n_lags := settings.order) == "auto":
        n_lags = max(min(features.most_axes // (n_axes if full else 1), int(window / lag / 2)), 1)
    histories = [_history(stream, lag, n_lags) for stream in streams]
    groups = [slice(0, n_axes)] if full else [slice(i, i + 1) for i in range(n_axes)]
    model = Autoregression(n_lags, groups, _step_gains(histories), features, priors)
    regressions = model.regressions()

    if settings.min_duration is None:
        streams = [with_shortest(s, window / s.spacing) for s in streams]
    grids = [_grid(stream, tick, settings.thin) for stream in streams]
    sizes = regressions.n_regressors + regressions.n_outputs
    if (sizes @ (sizes + 1) // 2) * sum(n_cells + 100 for n_cells, *_ in grids) > _MOST_SUMS:
        raise ValueError(
            f"{n_axes:,} channels on these recordings are too many for the activity model: leave "
            "project and thin on, or choose fewer channels"
        )
    cells, pairs = [], [np.empty((2, 0))]
    for stream, history, (_, step, limits) in zip(streams, histories, grids, strict=True):
        weights = np.full(len(stream), stream.spacing)
        if settings.temper:
            half = max(round(window / stream.spacing / 2), 1)
            weights *= model.student_weights(history, 2 * half)
            if len(stream) >= 4 * half:
                pairs.append(_neighbouring_windows(model.sums(history, weights, half), regressions))
        cells.append(Cells(model.sums(history, weights, step), step, step * stream.spacing, limits))

    dispersion = None
    if settings.temper:
        ratio, movement = np.hstack(pairs)
        dispersion = math.sqrt(ratio**2 @ movement / (movement.sum() + 1))  # 0 if nothing moves
        dispersion += max(features.least_dispersion, features.resolution**2 * n_axes * tick)
    times = tick, window, features.typical_windows[0] * window
    return ActivityData(cells, regressions, *times, dispersion, n_axes, n_lags, full, notes)


def _clock(
    streams: list[Stream], recordings: Recordings, features: ActivityFeatures
) -> tuple[float, float, float]:
    """The lag, the tick and the window, in frames at the commonest rate."""
    lag = time_to_change([s.values for s in streams if s.spacing == 1], features.resolution**2 / 2)
    tick = float(np.fmax(lag, recordings.rate / features.most_ticks_per_second))
    window = features.window * tick
    if typical := recordings.typical:
        fewest, most = features.typical_windows
        window = min(max(window, typical / most), typical / fewest)
        tick = min(tick, max(window / features.window, 1.0))
    longest = max(len(stream) * stream.spacing for stream in streams)
    return min(lag, tick), tick, min(window, longest / _FEWEST_WINDOWS)


def _axes(
    streams: list[Stream], settings: SegmentSettings, features: ActivityFeatures
) -> tuple[list[Stream], bool, list[str]]:
    """The streams on few axes, whether those share one covariance, and what to say of that."""
    n_channels = streams[0].values.shape[1]
    notes: list[str] = []
    if len(streams) > 1:
        shifted = [
            s.values
            - (1 - features.offset_share) * np.ma.masked_invalid(s.values).mean(0).filled(0)
            for s in streams
        ]
        scales = np.nanstd(np.concatenate(shifted), axis=0)
        streams = [replace(s, values=own / scales) for s, own in zip(streams, shifted, strict=True)]
    if settings.project and n_channels > features.most_axes:
        streams, notes = completed(streams, features.most_axes)
        scores = principal_scores([stream.values for stream in streams], features.most_axes, lag=0)
        scale = math.sqrt(np.nanmean(np.concatenate(scores) ** 2))
        streams = [replace(s, values=own / scale) for s, own in zip(streams, scores, strict=True)]
        notes.append(f"{n_channels} channels were projected on {scores[0].shape[1]} axes.")
    missing = [np.isnan(stream.values) for stream in streams]
    partial = max(own[~own.all(axis=1)].any(axis=1).mean() for own in missing)
    if settings.covariance == "full" and partial == 1:
        raise ValueError('a full covariance needs some whole frames: use covariance="diagonal"')
    if settings.covariance == "diagonal" or (
        settings.covariance != "full" and partial > FEW_PARTIAL
    ):
        return streams, False, notes + partial_note(streams)
    return streams, True, notes + ["Partly missing frames were left out."] * bool(partial)


def _grid(stream: Stream, tick: float, thin: bool) -> tuple[int, int, tuple[int, int]]:
    """The number of cells, the frames in one, and the fewest and the most cells of a segment."""
    step = min(_TICKS_PER_CELL * tick / stream.spacing, len(stream) / _FEWEST_CELLS)
    step = max(step, len(stream) / _MOST_CELLS, stream.shortest / _CELLS_PER_SHORTEST)
    coarse, step = coarsened(stream, round(step) if thin else 1)
    return len(coarse), step, durations(coarse)


def _neighbouring_windows(halves: Floats, regressions: Regressions) -> Floats:
    """For each two neighbouring windows: their log-likelihood ratio, and how much both move.

    The ratio is what fitting them apart gains. Weighting it by the movement leaves out
    rests, and also the changes from one rest to another.
    """
    windows = halves[1:] + halves[:-1]
    apart, together = misfit(windows, regressions), misfit(windows[2:] + windows[:-2], regressions)
    ratio = np.maximum(together - apart[2:] - apart[:-2], 0.0)
    return np.array([ratio, np.sqrt(np.minimum(apart[2:], apart[:-2]))])
