"""The noise of moves: how many frames make one observation, and how precise each frame is."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.ndimage import median_filter

from bayesmotion.arrays import Floats
from bayesmotion.segmentation.binning.kernels.evidence import Binning
from bayesmotion.segmentation.binning.kernels.polynomials import least_squares_curve
from bayesmotion.segmentation.binning.kernels.search import rough_start, search
from bayesmotion.segmentation.binning.priors import BinningPriors
from bayesmotion.segmentation.kernels.stream import (
    Stream,
    allowed_counts,
    coarsened,
    with_shortest,
)
from bayesmotion.segmentation.kernels.time_scales import movement_time, noise_time, residual_time
from bayesmotion.segmentation.moves.priors import MovePriors
from bayesmotion.segmentation.repeats import between_samples
from bayesmotion.segmentation.settings import SegmentSettings

FITTED_FRAMES = 2000  # scored frames that hyperparameters are fitted on; longer data are sampled
_EXCERPT = 700  # scored frames in each piece of that sample
PILOT_ORDER = 5  # of a minimum-jerk move
_PILOT_DENSITY = 3  # scored frames per correlation time
_PILOT_GAIN = 1e-3  # nats a value, below which a pass no longer moves the pilot's boundaries
_OBSERVATIONS_PER_MOVEMENT = 12  # the first guess of the correlation time: twice what order 5 needs
_PILOT_ROUNDS, _STEADY = 5, 0.7  # it is estimated again while it falls below this share
_LEAST_OF_PLATEAU = 0.67  # low-passed noise levels off at up to 1.5 correlation times
_NEIGHBOURS, _SCALE_WINDOW = 5, 41  # observations in the running medians of a value and its noise
_MEDIAN_CURVATURE = 0.6745 * math.sqrt(6)  # the median absolute second difference of unit noise


def student_precision(stream: Stream, freedom: float, floor: float) -> Floats:
    """Each frame's precision under Student noise, given its distance from the running median.

    A median follows steps and smooth moves, so only values that leave the curve and come back are
    discounted. No frame is more precise than 1, since on a slope the median is the value itself.
    """
    lag, squares = max(round(1 / stream.weight), 1), np.zeros(len(stream))
    observed = ~np.isnan(stream.values)
    for column, seen in zip(stream.values.T, observed.T, strict=True):
        if len(values := column[seen]) <= 2 * lag:
            continue
        curvature = np.abs(values[2 * lag :] - 2 * values[lag:-lag] + values[: -2 * lag])
        local = median_filter(curvature, _SCALE_WINDOW * lag, mode="reflect")
        scale = np.pad(np.maximum(local, np.median(curvature)), lag, "edge") / _MEDIAN_CURVATURE
        median = median_filter(values, (_NEIGHBOURS - 1) * lag + 1, mode="mirror")
        squares[seen] += (values - median) ** 2 / (scale**2 + floor**2 + np.finfo(float).eps)
    return np.minimum((freedom + observed.sum(axis=1)) / (freedom + squares), 1.0)


@dataclass(frozen=True)
class MoveNoise:
    """Gives streams their tempering, their precisions and their shortest duration."""

    settings: SegmentSettings
    priors: MovePriors
    typical: float | None  # the user's typical duration, in frames
    recorded: list[Stream]  # the channels before any projection, whose time scales are measured

    @cached_property
    def _filled(self) -> list[Floats]:
        """Their values, with differences at every lag even if a channel skips frames."""
        return [between_samples(stream.values) for stream in self.recorded]

    @cached_property
    def _least_frames(self) -> list[float]:
        """The correlation time that each recording's own noise shows, in its own frames.

        A filtered recording among raw ones needs a longer time than the one that they share.
        """
        if len(self.recorded) == 1 or self.priors.correlation_time or not self.settings.temper:
            return [1.0] * len(self.recorded)
        return [max((noise_time([own]) or 1) * _LEAST_OF_PLATEAU, 1.0) for own in self._filled]

    def tempered(self, streams: list[Stream], time: float) -> list[Stream]:
        """Streams whose frames count as one observation per correlation time."""
        tempered, priors = [], self.priors
        for stream, least in zip(streams, self._least_frames, strict=True):
            frames = max(time / stream.spacing, least) if time > 1 else least
            power = priors.independent_channels * frames / stream.values.shape[1]
            stream = replace(
                stream, weight=1 / frames, power=min(power, 1.0) if self.settings.temper else 1.0
            )
            if self.settings.min_duration is None:
                given = priors.shortest_share * (self.typical or 0) / stream.spacing
                shortest = max(priors.shortest_frames, priors.shortest * frames, given)
                stream = with_shortest(stream, shortest)
            tempered.append(stream)
        return tempered

    def scored(self, stream: Stream, step: int) -> tuple[Stream, int]:
        """Every `step`-th frame with its precision, and the step that the durations allowed."""
        coarse, step = coarsened(stream, step if self.settings.thin else 1)
        coarse = replace(coarse, weight=min(coarse.weight, 1.0))
        if self.settings.temper:
            precision = student_precision(coarse, self.priors.tail_freedom, self.priors.noise_floor)
            coarse = replace(coarse, precision=precision)
        return coarse, step

    def sample(self, streams: list[Stream], spacing: float) -> list[tuple[Stream, Stream, int]]:
        """Excerpts to fit on, each with its scored form and the step of that."""
        pieces = [(stream, max(int(spacing / stream.spacing), 1)) for stream in streams]
        n_scored = sum(len(stream) // step for stream, step in pieces)
        if self.settings.thin and n_scored > FITTED_FRAMES * 1.25:
            parts = []
            for stream, step in pieces:
                n_parts = max(len(stream) // max(_EXCERPT * step, 10 * stream.shortest), 1)
                excerpts = np.array_split(stream.values, n_parts)
                parts += [(replace(stream, values=values), step) for values in excerpts]
            parts = [(s, step) for s, step in parts if s.blocks and allowed_counts(s)] or pieces
            n_kept = math.ceil(len(parts) * FITTED_FRAMES / n_scored)
            pieces = [parts[int((i + 0.5) * len(parts) / n_kept)] for i in range(n_kept)]
        return [(stream, *self.scored(stream, step)) for stream, step in pieces]

    def pilot(self, streams: list[Stream]) -> tuple[Floats, float, float]:
        """First hyperparameters, the correlation time, and the median frames of a move.

        The time is approached from above. From below, short polynomials would trace filtered noise,
        and leave residuals that seem to confirm them.
        """
        given = self.priors.correlation_time if self.settings.temper else 1.0
        time = least = given or 1.0
        if given is None:
            pairs = zip(self._filled, self.recorded, strict=True)
            reference = [values for values, stream in pairs if stream.spacing == 1]
            noise = noise_time(reference) or 1.0
            time = max(noise, movement_time(reference) / _OBSERVATIONS_PER_MOVEMENT)
            least = max(noise * _LEAST_OF_PLATEAU, 1.0)
        theta: Floats | None = None
        priors = replace(
            self.priors.for_binning(1, None), boundary_odds=BinningPriors.boundary_odds
        )
        for _ in range(_PILOT_ROUNDS):
            sample = self.sample(self.tempered(streams, time), time / _PILOT_DENSITY)
            scored = [coarse for _, coarse, _ in sample]
            binning = Binning(scored, PILOT_ORDER, False, priors, prune=self.settings.prune)
            start = rough_start(binning) if theta is None else theta
            found = search(binning, start, settled=_PILOT_GAIN * sum(s.values.size for s in scored))
            theta, residuals = found.theta, []
            lengths: list[float] = []
            for (stream, _, step), posterior in zip(sample, found.posteriors, strict=True):
                edges = np.append(posterior.best()[:-1] * step, len(stream))
                lengths.extend(np.diff(edges) * stream.spacing)
                residual = stream.values - least_squares_curve(stream.values, edges, PILOT_ORDER)
                residuals.append((stream.spacing, residual))
            if given is not None:
                break
            spacing = min((spacing for spacing, _ in residuals), key=lambda s: abs(math.log(s)))
            alike = [residual for own, residual in residuals if own == spacing]
            frames = residual_time(alike, self.priors.noise_floor)
            before, time = time, max(frames * spacing if frames > 1 else 1.0, least)
            if _STEADY < time / before < 1 / _STEADY:
                break
        assert theta is not None
        return theta, time, float(np.median(lengths))
