"""The evidence of polynomial segments under a Gauss-Wishart prior, a frame at a time.

A segment's frames are `y = q B + e`, with `e ~ N(0, S)`, `B ~ MN(0, diag(gain), S)` and
`S ~ IW(scatter)`. The polynomials `q` are orthogonal with mean square 1 on its observed frames, so
the prior does not care how long a move takes. All that a segment has seen is in the factorisation
`U' diag(d) U` of `[x y]' [x y]`, where `x` are the powers of its age. Each frame updates that by
Givens rotations without square roots (Gentleman, 1973), which orthogonalise the powers on the way.

A move also has a stroke and a bend: two more regressors, whose shapes depend on its length. They
are polynomials, so the same factorisation gives their evidence, by a correction of rank two.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numba.extending import register_jitable
from scipy.special import gammaln

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.inference.lanes import WIDTH, if_positive, inlined, load, log, rows, store
from bayesmotion.segmentation.binning.kernels.polynomials import SegmentPrior
from bayesmotion.segmentation.kernels.stream import Block, Stream

_FACTORS_PER_LOG = 20  # scatters multiplied before a logarithm is taken; more could overflow


def wishart_freedom(prior: SegmentPrior, block: Block) -> float:
    """The degrees of freedom that give each variance the marginal `prior.freedom`."""
    return prior.freedom + (len(block.channels) - 1) * prior.full


def empty_factor(prior: SegmentPrior, block: Block) -> Floats:
    """The state of a segment without frames: `d`, then the rows of `U` above its diagonal."""
    n_terms, n_channels = len(prior.gain), len(block.channels)
    n_upper = n_terms * (n_terms - 1) // 2 + n_terms * n_channels
    n_upper += prior.full * n_channels * (n_channels - 1) // 2
    return np.concatenate([np.zeros(n_terms), prior.scatter[block.channels], np.zeros(n_upper)])


class OpenSegments:
    """Segments that have begun at `starts`, and grow together."""

    def __init__(self, stream: Stream, prior: SegmentPrior) -> None:
        if prior.full and len(stream.blocks) > 1:
            raise ValueError("a full covariance needs frames that are whole or wholly missing")
        self.stream, self.prior = stream, prior
        self.starts = np.empty(0, dtype=np.int64)
        self._empty = [empty_factor(prior, block) for block in stream.blocks]
        self._factors = [np.empty((0, len(empty))) for empty in self._empty]
        self._constants = [self._by_count(block) for block in stream.blocks]

    def _by_count(self, block: Block) -> Floats:
        """The part of the log evidence that depends only on the number of observed frames."""
        longest = min(self.stream.longest or block.seen[-1], block.seen[-1])
        half = self.stream.weight * np.arange(longest + 1) / 2
        n_channels, shape = len(block.channels), self.prior.freedom / 2
        if self.prior.full:
            gammas = sum((gammaln(shape + j / 2 + half) for j in range(n_channels)), 0 * half)
        else:
            gammas = n_channels * gammaln(shape + half)
        log_scatter = np.log(self.prior.scatter[block.channels]).sum()
        constant = wishart_freedom(self.prior, block) / 2 * log_scatter - gammas[0]
        occam = _occam(self.prior, np.arange(longest + 1), self.stream.weight)
        return constant + gammas - n_channels * (half * math.log(math.pi) + occam)

    def renew(self, kept: Integers, new_starts: Integers) -> None:
        """Keep the segments at the positions `kept`, and open more, in new arrays."""
        self.starts = np.concatenate([self.starts[kept], new_starts])
        renewed = []
        for factors, empty in zip(self._factors, self._empty, strict=True):
            renewed.append(np.empty((len(self.starts), len(empty))))
            np.take(factors, kept, axis=0, out=renewed[-1][: len(kept)], mode="clip")
            renewed[-1][len(kept) :] = empty
        self._factors = renewed

    def extend(self, first: int, stop: int) -> Floats:
        """Add the frames `first:stop`. Returns `(frame, segment)` log evidences up to each."""
        if self.prior.stroke_gain and stop == len(self.stream):
            parts = self._extended(first, stop - 1, False), self._extended(stop - 1, stop, True)
            return np.concatenate(parts)
        return self._extended(first, stop, False)

    def _extended(self, first: int, stop: int, last: bool) -> Floats:
        """The same for frames at which segments all end the recording, or none does."""
        opening = None
        if self.prior.stroke_gain and self.starts[0] == 0:
            copies = [factors[:1].copy() for factors in self._factors]
            opening = self._scores(copies, first, stop, self.prior.strokes(first=True, last=last))
        strokes = self.prior.strokes(first=False, last=last)
        scores = self._scores(self._factors, first, stop, strokes)
        if opening is not None:
            scores[:, :1] = opening
        return scores

    def _scores(
        self, by_block: list[Floats], first: int, stop: int, strokes: tuple[Floats, Floats]
    ) -> Floats:
        """Extend these factors of the oldest segments, and average over the strokes."""
        stream, prior, (parts, log_prior) = self.stream, self.prior, strokes
        starts = self.starts[: len(by_block[0])]
        scores = np.zeros((len(parts), stop - first, len(starts)))
        for block, factors, constants in zip(stream.blocks, by_block, self._constants, strict=True):
            form = (prior.gain, parts, prior.full, wishart_freedom(prior, block))
            frames = (block.values, block.seen, block.weights, float(stream.weight))
            _extend(factors, starts, frames, constants, form, first, scores)
        mean = scores[0]
        if len(parts) > 1:
            peak = scores.max(axis=0)
            mean = peak + np.log(np.tensordot(np.exp(log_prior), np.exp(scores - peak), 1))
        return mean if stream.power == 1 else stream.power * mean

    def best_case(self, now: int) -> Floats:
        """Each segment's log evidence without the prior's penalty on large coefficients.

        Pruning uses this, because the first half of a move can fit the prior badly while the whole
        move fits it well.
        """
        scores, n_terms = np.zeros(len(self.starts)), len(self.prior.gain)
        for block, factors, constants in zip(
            self.stream.blocks, self._factors, self._constants, strict=True
        ):
            count = np.minimum(block.seen[now] - block.seen[self.starts], len(constants) - 1)
            freedom = wishart_freedom(self.prior, block) + self.stream.weight * count
            residual = factors[:, n_terms : n_terms + len(block.channels)]
            scores += constants[count] - freedom / 2 * np.log(residual).sum(axis=1)
        return self.stream.power * scores

    @cached_property
    def parameter_cost(self) -> Floats:
        """By its length, about what a segment has paid for its coefficients and its covariance."""
        stream, n = self.stream, self.stream.values.shape[1]
        length = np.arange(len(stream) + 1)
        gains = self.prior.stroke_gain, self.prior.bend_gain
        stroke = np.log1p(stream.weight * np.outer(gains, length)).sum(axis=0) / 2
        n_covariances = n * (n + 1) / 2 if self.prior.full else n
        covariances = n_covariances / 2 * np.log1p(stream.weight * length)
        return stream.power * (
            n * (_occam(self.prior, length, stream.weight) + stroke) + covariances
        )


def _occam(prior: SegmentPrior, count: Integers, weight: float) -> Floats:
    """What a channel's coefficients cost. A segment has no more of them than it has frames."""
    return sum(
        (count > term) * np.log1p(weight * gain * count) / 2 for term, gain in enumerate(prior.gain)
    ) + np.zeros(len(count))


@inlined
def add_frame(factor: Floats, row: Floats, weight: Any, n_terms: int, full: bool) -> None:
    """Rotate `row`, `(term + channel, lane)` with each lane's weight, into `(entry, lane)`."""
    size = entry = len(row)
    for i in range(size if full else n_terms):
        pivot, before = load(row, i), load(factor, i)
        grown = before + weight * pivot * pivot
        inverse = 1.0 / if_positive(grown, grown, 1.0)
        keep, gain = if_positive(grown, before * inverse, 1.0), weight * pivot * inverse
        store(factor, i, grown)
        weight = weight * keep
        for j in range(i + 1, size):
            old, value = load(factor, entry), load(row, j)
            store(factor, entry, keep * old + gain * value)
            store(row, j, value - pivot * old)
            entry += 1
    for i in range(size if full else n_terms, size):
        store(factor, i, load(factor, i) + weight * load(row, i) * load(row, i))


@register_jitable
def _log(value: Any) -> Any:
    """`log`, compiled once. Numba warns if it inlines that twice in one kernel."""
    return log(value)


@inlined
def _row_start(i: int, size: int) -> int:
    """Where row `i` of `U` would have its column 0."""
    return size + i * size - (i + 1) * (i + 2) // 2


@inlined
def _diagonal_pivots(factor: Floats, shrunk: Floats, pivots: Floats) -> None:
    """Each channel's posterior scatter: the residual's, and `shrunk * u ** 2` of each term."""
    n_terms, size = len(shrunk), len(pivots)
    for c in range(n_terms, size):
        scatter = load(factor, c)
        for i in range(n_terms):
            fitted = load(factor, _row_start(i, size) + c)
            scatter += load(shrunk, i) * fitted * fitted
        store(pivots, c, scatter)


@inlined
def _full_pivots(
    factor: Floats, shrunk: Floats, pivots: Floats, white: Floats, gram: Floats
) -> None:
    """Numbers whose product is the scatter's determinant, by the matrix determinant lemma.

    `gram` is left with the eliminated products of the whitened coefficients, on and above its
    diagonal.
    """
    n_terms, size = len(shrunk), len(pivots)
    for i in range(n_terms):
        for c in range(n_terms, size):
            store(white, i * size + c, load(factor, _row_start(i, size) + c))
    for b in range(n_terms, size):
        store(pivots, b, load(factor, b))
        inverse, upper = 1.0 / load(factor, b), _row_start(b, size)
        for i in range(n_terms):
            solved = load(white, i * size + b)
            for c in range(b + 1, size):
                store(
                    white,
                    i * size + c,
                    load(white, i * size + c) - load(factor, upper + c) * solved,
                )
            for j in range(i + 1):
                term = solved * inverse * load(white, j * size + b)
                store(
                    gram,
                    j * n_terms + i,
                    term + load(gram, j * n_terms + i) if b > n_terms else term,
                )
    for i in range(n_terms):
        own = load(shrunk, i) * load(gram, i * n_terms + i)
        store(pivots, i, 1.0 + if_positive(own, own, 0.0))
        for j in range(i + 1, n_terms):
            share = load(gram, i * n_terms + j) * load(shrunk, i) / load(pivots, i)
            for m in range(j, n_terms):
                entry = j * n_terms + m
                store(gram, entry, load(gram, entry) - share * load(gram, i * n_terms + m))


@inlined
def _project_stroke(
    factor: Floats, shrunk: Floats, shapes: Floats, length: Any, size: int, along: Floats
) -> Any:
    """Put the orthogonal coefficients of the stroke and the bend in alternate rows of `along`.

    Returns the three entries of their amplitudes' precision. The constant is left out, since the
    mean pose has a prior of its own.
    """
    n_terms, step = len(shrunk), 1.0 / length
    scale, mixed = step, step * 0.0
    of_stroke, of_bend = mixed + 1.0, mixed + 1.0
    for j in range(1, n_terms):
        store(along, 2 * j, scale * shapes[0, j])
        store(along, 2 * j + 1, scale * shapes[1, j])
        scale = scale * step
    for i in range(1, n_terms):
        stroke, bend = load(along, 2 * i), load(along, 2 * i + 1)
        for j in range(i + 1, n_terms):
            stroke += load(factor, _row_start(i, size) + j) * load(along, 2 * j)
            bend += load(factor, _row_start(i, size) + j) * load(along, 2 * j + 1)
        store(along, 2 * i, stroke)
        store(along, 2 * i + 1, bend)
        of_stroke += load(shrunk, i) * stroke * stroke
        mixed += load(shrunk, i) * stroke * bend
        of_bend += load(shrunk, i) * bend * bend
    return of_stroke, mixed, of_bend


@inlined
def _diagonal_without_stroke(
    factor: Floats, shrunk: Floats, along: Floats, precision: Any, pivots: Floats, reduced: Floats
) -> None:
    """Each channel's scatter, less what the stroke explains, and then what the bend adds."""
    (of_stroke, mixed, of_bend), n_terms, size = precision, len(shrunk), len(pivots)
    first = 1.0 / of_stroke
    second = 1.0 / (of_bend - mixed * mixed * first)
    for i in range(1, n_terms):
        stroke = load(along, 2 * i) * load(shrunk, i)
        store(along, 2 * i, stroke)
        store(along, 2 * i + 1, load(along, 2 * i + 1) * load(shrunk, i) - mixed * first * stroke)
    for c in range(n_terms, size):
        stroke = bend = first * 0.0
        for i in range(1, n_terms):
            stroke += load(along, 2 * i) * load(factor, _row_start(i, size) + c)
            bend += load(along, 2 * i + 1) * load(factor, _row_start(i, size) + c)
        left = load(pivots, c) - stroke * stroke * first - bend * bend * second
        store(reduced, c, if_positive(left, left, load(factor, c)))


@inlined
def _full_without_stroke(
    shrunk: Floats, along: Floats, determinant: Any, gram: Floats, pivots: Floats, reduced: Floats
) -> None:
    """The pivots, of which the first also takes the share of their product that is left."""
    n_terms, mixed = len(shrunk), determinant * 0.0
    of_stroke, of_bend = mixed + 1.0, mixed + 1.0
    for i in range(1, n_terms):
        stroke, bend = load(along, 2 * i), load(along, 2 * i + 1)
        share = load(shrunk, i) / load(pivots, i)
        of_stroke += share * stroke * stroke
        mixed += share * stroke * bend
        of_bend += share * bend * bend
        for j in range(i + 1, n_terms):
            passed = share * load(gram, i * n_terms + j)
            store(along, 2 * j, load(along, 2 * j) - passed * stroke)
            store(along, 2 * j + 1, load(along, 2 * j + 1) - passed * bend)
    for i in range(len(pivots)):
        store(reduced, i, load(pivots, i))
    store(reduced, 0, load(pivots, 0) * (of_stroke * of_bend - mixed * mixed) / determinant)


@kernel
def _extend(
    factors: Floats,
    starts: Integers,
    frames: tuple[Floats, Integers, Floats, float],
    constants: Floats,
    prior: tuple[Floats, Floats, bool, float],
    first: int,
    scores: Floats,
) -> None:
    """Add frames to the factors, and their log evidences to `(stroke, frame, segment)` scores."""
    (gain, strokes, full, freedom), (values, seen, weights, weight) = prior, frames
    n_terms, n_entries, n_channels = len(gain), factors.shape[1], values.shape[1]
    size, stroked = n_terms + n_channels, strokes[0, 0, -1] != 0
    factor, row, pivots, along = rows(n_entries), rows(size), rows(size), rows(2 * n_terms)
    white, gram, shrunk = rows(n_terms * size), rows(n_terms**2), rows(n_terms)
    reduced, shapes = rows(size) if stroked else pivots, np.empty((2, n_terms))
    begun, lost = rows(2), rows(2)  # each lane's first frame, and the observed frames before it
    for low in range(0, len(starts), WIDTH):
        n = min(WIDTH, len(starts) - low)
        for k in range(WIDTH):
            own = low + min(k, n - 1)  # spare lanes repeat the last segment
            begun[0, k], begun[1, k] = starts[own], seen[starts[own]]
            for e in range(n_entries):
                factor[e, k] = factors[own, e]
        for t in range(max(first, starts[low]), first + scores.shape[1]):
            length = t + 1 - load(begun, 0)
            if seen[t + 1] > seen[t]:
                store(row, 0, 1.0)
                for j in range(1, n_terms):
                    store(row, j, load(row, j - 1) * (length - 0.5))
                for j in range(n_terms, size):
                    store(row, j, values[t, j - n_terms])
                add_frame(factor, row, if_positive(length, weights[t], 0.0), n_terms, full)
            n_seen = seen[t + 1] - load(begun, 1)
            n_seen, length = if_positive(n_seen, n_seen, 0.0), if_positive(length, length, 1.0)
            for i in range(n_terms):
                store(shrunk, i, load(factor, i) / (1.0 + weight * gain[i] * n_seen))
            if full:
                _full_pivots(factor, shrunk, pivots, white, gram)
            else:
                _diagonal_pivots(factor, shrunk, pivots)
            for k in range(n):
                count = min(max(seen[t + 1] - int(begun[1, k]), 0), len(constants) - 1)
                lost[0, k] = -constants[count]
            for part in range(len(strokes)):
                total = load(lost, 0)
                if stroked:
                    for j in range(n_terms):
                        shapes[0, j], shapes[1, j] = strokes[part, 0, j], strokes[part, 1, j]
                    precision = _project_stroke(factor, shrunk, shapes, length, size, along)
                    determinant = precision[0] * precision[2] - precision[1] * precision[1]
                    total += n_channels * 0.5 * _log(determinant)
                    if full:
                        _full_without_stroke(shrunk, along, determinant, gram, pivots, reduced)
                    else:
                        _diagonal_without_stroke(factor, shrunk, along, precision, pivots, reduced)
                for group in range(0 if full else n_terms, size, _FACTORS_PER_LOG):
                    running = load(reduced, group)
                    for i in range(group + 1, min(group + _FACTORS_PER_LOG, size)):
                        running *= load(reduced, i)
                    total += (freedom + weight * n_seen) * 0.5 * _log(running)
                store(lost, 1, total)
                for k in range(n):
                    scores[part, t - first, low + k] -= lost[1, k]
        for k in range(n):
            for e in range(n_entries):
                factors[low + k, e] = factor[e, k]
