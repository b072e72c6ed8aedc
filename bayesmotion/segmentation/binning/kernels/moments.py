"""What is known of given segments' polynomials and noise, and averages of it over segments."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.inference.lanes import WIDTH, load, rows
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.segmentation.binning.kernels.polynomials import SegmentPrior
from bayesmotion.segmentation.binning.kernels.scores import add_frame, empty_factor, wishart_freedom
from bayesmotion.segmentation.kernels.stream import Block, Stream

_BATCH_VALUES = 1_000_000  # of factors held at a time
_NEGLIGIBLE_SHARE = 1e-12


class Weighted(NamedTuple):
    """Segments, and the probability of each."""

    start: Integers
    stop: Integers
    weight: Floats

    @classmethod
    def of(cls, edges: Integers) -> "Weighted":
        """The segments of one segmentation."""
        return cls(edges[:-1], edges[1:], np.ones(len(edges) - 1))


@dataclass(frozen=True)
class _Batch:
    """The posteriors of some segments, which lie along the last axis, in one block of channels."""

    block: Block
    rows: Integers  # the segments' places among all that were given
    segments: Weighted
    count: Floats  # of observed frames, times their weight
    norm: Floats  # (term, segment) the sum of squares of each monic orthogonal polynomial
    powers: Floats  # (term, term, segment) the powers of the age in those polynomials
    stroke: Floats  # (2, term, segment) stroke and bend in those polynomials, times their prior SDs
    amplitude: Floats  # (2, channel, segment) their posterior mean amplitudes, in those SDs
    doubt: Floats  # (2, 2, segment) the amplitudes' posterior covariance over their prior variance
    fitted: Floats  # (term, channel, segment) least-squares coefficients of what those two leave
    trust: Floats  # (term, segment) the share of them that the posterior mean keeps
    scatter: Floats  # (segment, channel) or (segment, channel, channel)


def _batches(
    stream: Stream, prior: SegmentPrior, segments: Weighted, strokes: Floats
) -> Iterator[_Batch]:
    """The posteriors of segments that each have one `(2, term)` part of `strokes`."""
    order, p = np.lexsort((segments.stop, segments.start)), len(prior.gain)
    weight = float(stream.weight)
    for block in stream.blocks:
        empty, size = empty_factor(prior, block), p + len(block.channels)
        n_rows = size if prior.full else p
        batch_size = max(_BATCH_VALUES // len(empty), 1)
        for low in range(0, len(order), batch_size):
            stop_if_cancelled()
            own = order[low : low + batch_size]
            part = Weighted._make(values[own] for values in segments)
            factors = _factors(
                block.values, block.seen, block.weights, *part[:2], empty, p, prior.full
            )
            upper = np.zeros((n_rows, size, len(own)))
            upper[np.arange(n_rows)[:, None] < np.arange(size)] = factors[size:]
            count = weight * (block.seen[part.stop] - block.seen[part.start])
            norm, powers, fitted = factors[:p], upper[:p, :p], upper[:p, p:]
            signal = (norm > 0) * count * prior.gain[:, None]
            shrunk = norm / (1 + signal)

            stroke = (
                strokes[own] / (part.stop - part.start)[:, None, None] ** np.arange(p, dtype=float)
            ).transpose(1, 2, 0)
            stroke = stroke + np.einsum("ijs,ajs->ais", powers, stroke)
            stroke[:, 0] = 0.0
            certainty = np.eye(2) + np.einsum("ais,bis->sab", shrunk * stroke, stroke)
            doubt = np.linalg.inv(certainty).T
            amplitude = np.einsum("ais,ics->acs", shrunk * stroke, fitted)
            amplitude = np.einsum("abs,bcs->acs", doubt, amplitude)
            fitted -= np.einsum("ais,acs->ics", stroke, amplitude)

            if prior.full:
                upper[range(p, size), range(p, size)] = 1.0
                shares = np.concatenate([shrunk, factors[p:size]])
                roots = np.concatenate([upper[:, p:] * np.sqrt(shares[:, None]), amplitude])
                roots = np.ascontiguousarray(roots.T)
                scatter = roots @ roots.mT
            else:
                scatter = (factors[p:size] + (amplitude**2).sum(axis=0)).T
                scatter += np.einsum("ics,ics,is->sc", fitted, fitted, shrunk)
            of_stroke, trust = (stroke, amplitude, doubt), signal / (1 + signal)
            yield _Batch(block, own, part, count, norm, powers, *of_stroke, fitted, trust, scatter)


def _with_strokes(
    stream: Stream, prior: SegmentPrior, segments: Weighted
) -> tuple[Weighted, Floats]:
    """Each segment with its stroke.

    One that touches an end of the recording is repeated for each part of the stroke that it can
    hold, and its weight is shared by their posterior probabilities.
    """
    ends = segments.start == 0, segments.stop == len(stream)
    if not prior.stroke_gain:
        return segments, np.zeros((len(segments.start), 2, len(prior.gain)))
    columns = []
    for first, last in product((False, True), repeat=2):
        own = np.flatnonzero((ends[0] == first) & (ends[1] == last))
        parts, log_prior = prior.strokes(first=first, last=last)
        which = np.tile(np.arange(len(parts)), len(own))
        columns.append((own.repeat(len(parts)), parts[which], log_prior[which]))
    source, strokes, log_share = map(np.concatenate, zip(*columns, strict=True))
    repeated = Weighted._make(values[source] for values in segments)

    cut = np.flatnonzero(log_share < 0)
    for batch in _batches(stream, prior, Weighted._make(v[cut] for v in repeated), strokes[cut]):
        scatter, n_channels = batch.scatter, len(batch.block.channels)
        spread = np.linalg.slogdet(scatter)[1] if prior.full else np.log(scatter).sum(axis=1)
        freedom = wishart_freedom(prior, batch.block) + batch.count
        occam = np.linalg.slogdet(batch.doubt.T)[1]
        log_share[cut[batch.rows]] += (n_channels * occam - freedom * spread) / 2
    peak = np.full(len(segments.start), -np.inf)
    np.maximum.at(peak, source, log_share)
    share = np.exp(log_share - peak[source])
    share /= np.bincount(source, share)[source]
    kept = share > _NEGLIGIBLE_SHARE
    start, stop, weight = (values[kept] for values in repeated)
    return Weighted(start, stop, weight * share[kept]), strokes[kept]


def _unit_inverse(upper: Floats) -> Floats:
    """The inverses of unit upper triangular `(row, column, segment)` matrices."""
    inverse = np.zeros(upper.shape)
    for i in reversed(range(len(upper))):
        inverse[i, i] = 1.0
        rest = slice(i + 1, None)
        inverse[i, rest] = -np.einsum("js,jks->ks", upper[i, rest], inverse[rest, rest])
    return inverse


@kernel
def _factors(
    values: Floats,
    seen: Integers,
    frame_weights: Floats,
    start: Integers,
    stop: Integers,
    empty: Floats,
    n_terms: int,
    full: bool,
) -> Floats:
    """`(entry, segment)` factors. Sorted segments that share a start share its lane."""
    found, factor = np.empty((len(empty), len(start))), rows(len(empty))
    row, weights = rows(n_terms + values.shape[1]), rows(1)
    due, end, low = np.zeros(WIDTH, np.int64), np.zeros(WIDTH, np.int64), 0
    while low < len(start):
        n = longest = 0
        while n < WIDTH and low < len(start):
            due[n] = low
            while low < len(start) and start[low] == start[due[n]]:
                low += 1
            end[n], longest = low, max(longest, stop[low - 1] - start[low - 1])
            for e in range(len(empty)):
                factor[e, n] = empty[e]
            n += 1
        weights[:], row[:] = 0.0, 0.0
        for age in range(longest):
            for k in range(n):
                t = start[end[k] - 1] + age
                observed = due[k] < end[k] and seen[t + 1] > seen[t]
                weights[0, k], row[0, k] = frame_weights[t] if observed else 0.0, 1.0
                for j in range(1, n_terms):
                    row[j, k] = row[j - 1, k] * (age + 0.5)
                for j in range(values.shape[1]):
                    row[n_terms + j, k] = values[t, j] if observed else 0.0
            add_frame(factor, row, load(weights, 0), n_terms, full)
            for k in range(n):
                while due[k] < end[k] and stop[due[k]] - start[due[k]] == age + 1:
                    for e in range(len(empty)):
                        found[e, due[k]] = factor[e, k]
                    due[k] += 1
    return found


class Expectations(NamedTuple):
    """Posterior expectations, summed over segments: all that the prior's gradient needs.

    A coefficient counts for the share of its prior variance that the data remove. Updates from
    these counts (MacKay's) have EM's fixed points, and reach a small variance in far fewer steps.
    """

    n_noises: Floats  # (channel,) the Wishart's degrees of freedom, once per segment
    precision: Floats  # (channel,) the diagonal of the noise's inverse
    n_determined: Floats  # (term + 2,) coefficients of each polynomial, the stroke and the bend
    energy: Floats  # (term + 2,) `b' inverse(noise) b` of their posterior means


def expectations(stream: Stream, prior: SegmentPrior, segments: Weighted) -> Expectations:
    """The sufficient statistics of the prior, which count with the stream's power."""
    n_noises, precision = np.zeros((2, stream.values.shape[1]))
    n_determined, energy = np.zeros((2, len(prior.gain) + 2))
    for batch in _batches(stream, prior, *_with_strokes(stream, prior, segments)):
        channels, weight = batch.block.channels, batch.segments.weight
        fitted = np.concatenate([batch.fitted, batch.amplitude])
        freedom = wishart_freedom(prior, batch.block) + batch.count
        if prior.full:
            inverse = np.linalg.inv(batch.scatter)
            diagonal = np.diagonal(inverse, axis1=1, axis2=2)
            distance = (inverse @ fitted.T * fitted.T).sum(axis=1).T
        else:
            diagonal = 1 / batch.scatter
            distance = np.einsum("ics,ics,sc->is", fitted, fitted, diagonal)
        n_noises[channels] += weight.sum() * wishart_freedom(prior, batch.block)
        precision[channels] += weight * freedom @ diagonal
        unsure = np.einsum("ais,abs,bis->is", batch.stroke, batch.doubt, batch.stroke)
        per_frame = weight / np.where(batch.count > 0, batch.count, 1)
        kept = batch.trust**2 * batch.norm
        determined = batch.trust @ weight - kept * unsure @ per_frame / prior.gain
        n_determined += len(channels) * np.append(determined, weight @ (1 - batch.doubt.diagonal()))
        energy[:-2] += kept * freedom * distance[:-2] @ per_frame
        energy[-2:] += freedom * distance[-2:] @ weight * [prior.stroke_gain, prior.bend_gain]
    return Expectations._make(
        stream.power * total for total in (n_noises, precision, n_determined, energy)
    )


def mean_curve(stream: Stream, prior: SegmentPrior, segments: Weighted) -> tuple[Floats, Floats]:
    """The posterior mean and SD of the noiseless curve, as `(time, channel)`."""
    total, first, second = sums = tuple(np.zeros(stream.values.shape) for _ in range(3))
    for batch in _batches(stream, prior, *_with_strokes(stream, prior, segments)):
        scatter = np.diagonal(batch.scatter, axis1=1, axis2=2) if prior.full else batch.scatter
        variance = scatter / (prior.freedom + batch.count[:, None] - 2)
        monic = _unit_inverse(batch.powers)
        coefficient = np.einsum("ijs,js,jcs->sic", monic, batch.trust, batch.fitted)
        doubt = batch.trust / np.where(batch.norm > 0, batch.norm, 1)
        spread = np.einsum("iks,jks,ks->sij", monic, monic, doubt)
        shapes = np.einsum("ijs,ajs->sia", monic, batch.stroke)
        coefficient += shapes @ batch.amplitude.transpose(2, 0, 1)
        unsure = np.einsum("ijs,ajs->sia", monic, batch.stroke * (1 - batch.trust))
        spread += unsure @ batch.doubt.T @ unsure.mT
        spread[batch.count == 0, 0, 0] += prior.gain[0]  # nothing was seen: the prior's pose
        posterior = tuple(map(np.ascontiguousarray, (coefficient, spread, variance)))
        _accumulate(*batch.segments, posterior, batch.block.channels, sums)
    total[total == 0] = np.nan  # a channel that this recording lacks
    first /= total
    second /= total
    second -= np.square(first, out=total)
    return first, np.sqrt(np.maximum(second, 0.0, out=second), out=second)


@kernel
def _accumulate(
    start: Integers,
    stop: Integers,
    weight: Floats,
    posterior: tuple[Floats, ...],
    channels: Integers,
    sums: tuple[Floats, ...],
) -> None:
    """Both moments are polynomials in a segment's age, so those of one start are pooled."""
    (coefficient, spread, variance), (total, first, second) = posterior, sums
    n_terms, n_channels = coefficient.shape[1:]
    s = len(start) - 1
    while s >= 0:
        origin, share = start[s], 0.0
        mean, square = np.zeros((n_channels, n_terms)), np.zeros((n_channels, 2 * n_terms - 1))
        for t in range(stop[s] - 1, origin - 1, -1):
            while s >= 0 and start[s] == origin and stop[s] > t:
                share += weight[s]
                for c in range(n_channels):
                    for i in range(n_terms):
                        mean[c, i] += weight[s] * coefficient[s, i, c]
                        for j in range(n_terms):
                            moment = coefficient[s, i, c] * coefficient[s, j, c]
                            moment += spread[s, i, j] * variance[s, c]
                            square[c, i + j] += weight[s] * moment
                s -= 1
            age = t - origin + 0.5
            for c in range(n_channels):
                value = squared = 0.0
                for i in range(n_terms - 1, -1, -1):
                    value = value * age + mean[c, i]
                for i in range(2 * n_terms - 2, -1, -1):
                    squared = squared * age + square[c, i]
                total[t, channels[c]] += share
                first[t, channels[c]] += value
                second[t, channels[c]] += squared
