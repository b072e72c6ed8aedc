"""Sum-product over all segmentations of a stream."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.segmentation.binning.kernels.polynomials import SegmentPrior
from bayesmotion.segmentation.binning.kernels.scores import OpenSegments
from bayesmotion.segmentation.binning.kernels.segmentation_prior import (
    bernoulli_normaliser,
    count_log_prior,
)
from bayesmotion.segmentation.kernels.segmentations import Segmentations
from bayesmotion.segmentation.kernels.stream import Stream, durations

ROUNDING = 1e-16  # a segment less probable than this changes no sum
MAX_OPEN = 768  # starts that pruning keeps open, which bounds the time per frame
_PROTECTED = 384  # the newest of them, which may only now be meeting their evidence
_SAFETY = 40.0  # nats that a start must trail by, beyond what a new segment could cost
_WINDOW = 64  # frames scored at a time
_MAX_KEPT = 2_000_000  # new segments (48 MB), after which those that cannot matter are dropped
_SPARE = 1e-3  # times the tolerance: the probability of a segment that cannot matter
_UNDERFLOW = -50.0  # nats below the largest term, past which a term is not exponentiated

type Edges = tuple[Integers, Integers, Floats]  # segments' starts, stops and probabilities


@dataclass
class _Sweep:
    """The forward pass. `forward[t]` is the log weight of all segmentations of `t` frames."""

    segments: OpenSegments
    forward: Floats
    log_odds: float
    prune: bool
    kept: Integers
    position: int = 0
    n_pruned: int = 0

    def step(self) -> Edges:
        """The segments that end in one more window, with each one's probability given its stop."""
        stop_if_cancelled()
        segments, first = self.segments, self.position
        shortest, longest = durations(segments.stream)
        self.position = stop = min(first + _WINDOW, len(segments.stream))
        segments.renew(self.kept, np.arange(first, stop))
        starts, table = segments.starts, segments.extend(first, stop)
        edges = _advance(table, starts, first, shortest, longest, self.log_odds, self.forward)
        self.kept = np.flatnonzero((stop - starts < longest) & (self.forward[starts] > -np.inf))
        if self.prune and self.forward[stop] > -np.inf:
            n_open = len(self.kept)
            self.kept = self._survivors()
            self.n_pruned += n_open - len(self.kept)
        return edges

    def _survivors(self) -> Integers:
        """Give up a start if cutting here would beat it whatever follows, or if too many are open.

        Going on with a segment, rather than starting anew, saves at most what the prior charges for
        a segment's parameters, for which its own charge so far stands in.
        """
        segments, kept, now = self.segments, self.kept, self.position
        weight = self.forward[segments.starts] + segments.best_case(now)
        age = now - segments.starts[kept]
        margin = segments.parameter_cost[age] - min(self.log_odds, 0.0) + _SAFETY
        young = age < _WINDOW + 2 * segments.stream.shortest
        kept = kept[young | (weight[kept] > self.forward[now] - margin)]
        n_protected = _PROTECTED + segments.stream.shortest
        if (excess := len(kept) - (MAX_OPEN + segments.stream.shortest)) > 0:
            kept = np.delete(kept, np.argpartition(weight[kept[:-n_protected]], excess)[:excess])
        return kept

    def relevant(self, windows: list[Edges], tolerance: float) -> Edges:
        """The segments that can still be more probable than `tolerance`, whatever follows.

        Every segmentation passes through an open start or through this frame. The paths back from
        those soon meet, and taking them all as certain bounds each segment's probability.
        """
        bound = np.zeros(self.position + 1)
        bound[self.segments.starts[self.kept]] = bound[-1] = 1.0
        return _joined([_above(edges, bound, tolerance) for edges in reversed(windows)])


def _above(edges: Edges, boundary: Floats, tolerance: float) -> Edges:
    """The segments above the tolerance, with their probabilities given their stops."""
    (start, stop, conditional), kept = edges, _retreat(*edges, boundary, tolerance)
    return start[kept], stop[kept], conditional[kept]


def _joined(last_first: list[Edges]) -> Edges:
    start, stop, conditional = map(np.concatenate, zip(*last_first[::-1], strict=True))
    return start, stop, conditional


def under_bernoulli(
    stream: Stream,
    prior: SegmentPrior,
    log_odds: float,
    *,
    prune: bool = False,
    tolerance: float = ROUNDING,
    advance: Callable[[float], None] = lambda n_frames: None,
) -> Segmentations:
    """The posterior when each frame starts a segment with the same prior odds.

    Segments less probable than `tolerance` are not listed, but do count in the evidence.
    """
    forward = np.append(0.0, np.full(len(stream), -np.inf))
    sweep = _Sweep(OpenSegments(stream, prior), forward, log_odds, prune, np.empty(0, np.int64))
    windows: list[Edges] = []
    n_new = 0
    while (before := sweep.position) < len(stream):
        if n_new > _MAX_KEPT:
            windows, n_new = [sweep.relevant(windows, _SPARE * tolerance)], 0
        windows.append(sweep.step())
        n_new += len(windows[-1][0])
        advance(sweep.position - before)

    boundary = np.append(np.zeros(len(stream)), 1.0)
    found = [_above(edges, boundary, tolerance) for edges in reversed(windows)]
    source, target, conditional = _joined(found)
    probability = boundary[target] * conditional
    log_evidence = forward[-1] - bernoulli_normaliser(stream, log_odds)[0]
    frame = np.arange(len(stream) + 1)
    return Segmentations(source, target, probability, frame, log_evidence, sweep.n_pruned)


@kernel
def _advance(
    table: Floats,
    starts: Integers,
    first: int,
    shortest: int,
    longest: int,
    log_odds: float,
    forward: Floats,
) -> Edges:
    source, target = np.empty(table.size, np.int64), np.empty(table.size, np.int64)
    conditional, n = np.empty(table.size), 0
    for i in range(len(table)):
        stop, row, peak, total = first + i + 1, table[i], -np.inf, 0.0
        for k in range(len(starts)):
            allowed = shortest <= stop - starts[k] <= longest
            row[k] = row[k] + forward[starts[k]] if allowed else -np.inf
            peak = max(peak, row[k])
        low = n
        for k in range(len(starts)):
            if row[k] > peak + _UNDERFLOW:
                source[n], target[n], conditional[n] = starts[k], stop, math.exp(row[k] - peak)
                total += conditional[n]
                n += 1
        if total > 0:
            forward[stop] = peak + math.log(total) + log_odds
            for edge in range(low, n):
                conditional[edge] /= total
    return source[:n].copy(), target[:n].copy(), conditional[:n].copy()


@kernel
def _retreat(
    start: Integers, stop: Integers, conditional: Floats, boundary: Floats, tolerance: float
) -> Integers:
    """Which segments are above the tolerance. Adds to each frame's `boundary` probability."""
    kept, n = np.empty(len(start), np.int64), len(start)
    for edge in range(len(start) - 1, -1, -1):
        ends = boundary[stop[edge]]
        if ends > ROUNDING:
            share = ends * conditional[edge]
            boundary[start[edge]] += share
            if share > tolerance:
                n -= 1
                kept[n] = edge
    return kept[n:]


def under_count_prior(
    stream: Stream, prior: SegmentPrior, weights: Floats, *, tolerance: float = ROUNDING
) -> Segmentations:
    """The posterior when 1, 2, ... segments have the prior `weights`, shared equally within each.

    Nothing is pruned. The node of `k` segments in `t` frames is `t * (len(weights) + 1) + k`.
    """
    n_frames, (shortest, longest) = len(stream), durations(stream)
    log_prior = count_log_prior(stream, weights)
    forward = np.full((n_frames + 1, len(log_prior)), -np.inf)
    forward[0, 0] = 0.0
    segments, windows = OpenSegments(stream, prior), []
    for first in range(0, n_frames, _WINDOW):
        stop_if_cancelled()
        frames = np.arange(first, min(first + _WINDOW, n_frames))
        segments.renew(np.flatnonzero(first - segments.starts < longest), frames)
        table = segments.extend(first, first + len(frames))
        length = frames[:, None] + 1 - segments.starts
        table[(length < shortest) | (length > longest)] = -np.inf
        _advance_counts(table, segments.starts, first, forward)
        windows.append((first, segments.starts, table))
    log_evidence = float(logsumexp(forward[-1] + log_prior))
    visited = np.zeros_like(forward)
    visited[-1] = np.exp(forward[-1] + log_prior - log_evidence)
    found = [
        _retreat_counts(table, starts, first, forward, visited, tolerance)
        for first, starts, table in reversed(windows)
    ]
    source, target, probability = np.concatenate(found)[::-1].T
    last = n_frames * len(log_prior)  # every count ends in one node
    nodes = (source.astype(np.int64), np.minimum(target, last).astype(np.int64))
    frame = np.arange(last + 1) // len(log_prior)
    return Segmentations(*nodes, probability.copy(), frame, log_evidence)


@kernel
def _advance_counts(table: Floats, starts: Integers, first: int, forward: Floats) -> None:
    terms = np.empty(len(starts))
    for i in range(len(table)):
        for count in range(1, forward.shape[1]):
            peak, total = -np.inf, 0.0
            for k in range(len(starts)):
                terms[k] = forward[starts[k], count - 1] + table[i, k]
                peak = max(peak, terms[k])
            for term in terms:
                if term > peak + _UNDERFLOW:
                    total += math.exp(term - peak)
            if total > 0:
                forward[first + i + 1, count] = peak + math.log(total)


@kernel
def _retreat_counts(
    table: Floats, starts: Integers, first: int, forward: Floats, visited: Floats, tolerance: float
) -> Floats:
    """Rows of source, target and probability."""
    width, found = forward.shape[1], [0.0][:0]
    for i in range(len(table) - 1, -1, -1):
        stop = first + i + 1
        for count in range(width - 1, 0, -1):
            ends = visited[stop, count]
            if ends > ROUNDING:
                for k in range(len(starts)):
                    before = forward[starts[k], count - 1] + table[i, k]
                    share = ends * math.exp(before - forward[stop, count])
                    visited[starts[k], count - 1] += share
                    if share > tolerance:
                        found.append(starts[k] * width + count - 1)
                        found.append(stop * width + count)
                        found.append(share)
    return np.array(found).reshape(-1, 3)
