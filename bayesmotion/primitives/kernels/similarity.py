"""Matching two sets of primitives one to one, and how far above chance they agree.

A set is `(source, time)`, `(source, channel)` or `(source, time, channel)`. Shifts are whole steps
along the second axis.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesmotion.arrays import Floats, Integers

type Shifts = Literal["none", "circular", "linear"]

N_SURROGATES = 200  # gives the chance level a standard error of about 0.003 for four sources


class Matching(NamedTuple):
    """`reference[first[i]]` resembles `sign[i] * other[second[i]]` delayed by `shift[i]` steps."""

    first: Integers
    second: Integers
    similarity: Floats
    shift: Integers
    sign: Floats


def match(
    reference: Floats,
    other: Floats,
    shifts: Shifts = "circular",
    *,
    centre: bool = True,
    flips: bool = True,
) -> Matching:
    """Pair the sources so that their similarities have the largest sum.

    Similarity is the absolute correlation at the best shift or, without `centre`, the absolute
    cosine. Without `flips` no source changes sign, and the similarity can be negative. The larger
    set's spare sources stay unmatched. A flat source resembles nothing.
    """
    products, lags = _products(_unit(reference, centre), _unit(other, centre), shifts)
    sizes = np.abs(products) if flips else products
    first, second = pairs = linear_sum_assignment(sizes.max(axis=-1), maximize=True)
    best = first, second, sizes[pairs].argmax(axis=-1)
    sign = np.where(products[best] < sizes[best], -1.0, 1.0)
    return Matching(first, second, np.clip(sizes[best], -1, 1), lags[best[2]], sign)


def similarity(
    reference: Floats,
    other: Floats,
    shifts: Shifts = "circular",
    *,
    centre: bool = True,
    flips: bool = True,
) -> float:
    """S: the mean similarity over the reference's sources, of which an unmatched one scores 0."""
    found = match(reference, other, shifts, centre=centre, flips=flips)
    return float(found.similarity.sum() / len(reference))


def normalised(score: float, chance: float) -> float:
    """`(S - Sb) / (1 - Sb)`: 0 at the chance level `Sb`, and 1 for identical sets."""
    return (score - chance) / (1 - chance) if chance < 1 - 1e-9 else np.nan


def chance_level(
    reference: Floats,
    rng: np.random.Generator,
    shifts: Shifts = "circular",
    *,
    centre: bool = True,
    flips: bool = True,
    ordered: bool = True,
    n_sources: int | None = None,
) -> float:
    """Sb: the mean S between the reference and unrelated sets of `n_sources` sources like it.

    Where the generator is known, the S of two independent sets from it is the better figure. Here
    each unrelated source is one of the reference's with its channels shuffled. If the second axis
    is `ordered`, as time is, its values are also rearranged to follow Gaussian noise with the
    set's mean power spectrum, which keeps their distribution and roughly their smoothness.
    """
    units = _unit(reference, centre)
    n_steps = units.shape[1]
    power = np.abs(np.fft.rfft(units, axis=1)) ** 2
    amplitude = np.sqrt(power.mean(axis=(0, 2)))[:, None] if ordered else 1.0
    scores = []
    for _ in range(N_SURROGATES):
        donors = np.resize(rng.permutation(len(units)), n_sources or len(units))
        spectrum = amplitude * np.fft.rfft(rng.normal(size=(len(donors), n_steps, 1)), axis=1)
        ranks = np.fft.irfft(spectrum, n_steps, axis=1).argsort(axis=1).argsort(axis=1)
        order = np.take_along_axis(units[donors].sum(axis=2, keepdims=True).argsort(1), ranks, 1)
        unrelated = [
            source[:, rng.permutation(units.shape[2])]
            for source in np.take_along_axis(units[donors], order, axis=1)
        ]
        scores.append(similarity(units, np.array(unrelated), shifts, centre=centre, flips=flips))
    return float(np.mean(scores))


def _unit(sources: Floats, centre: bool) -> Floats:
    """`(source, step, channel)`, each source of length 1 or, if it is flat, 0."""
    values = np.atleast_3d(np.asarray(sources, dtype=float))
    size = np.linalg.norm(values, axis=(1, 2), keepdims=True)
    if centre:
        values = values - values.mean(axis=(1, 2), keepdims=True)
    length = np.linalg.norm(values, axis=(1, 2), keepdims=True)
    return np.divide(values, length, out=np.zeros_like(values), where=length > 1e-12 * size)


def _products(first: Floats, second: Floats, shifts: Shifts) -> tuple[Floats, Integers]:
    """Scalar products `(first, second, lag)` with the second set delayed, and the lags."""
    if first.shape[1:] != second.shape[1:]:
        raise ValueError(f"sources of shapes {first.shape[1:]} and {second.shape[1:]} do not match")
    if shifts == "none":
        return np.einsum("itc,jtc->ij", first, second)[..., None], np.zeros(1, dtype=np.int64)
    period = first.shape[1] * (1 if shifts == "circular" else 2)
    spectra = [np.fft.rfft(sources, period, axis=1) for sources in (first, second)]
    cross = np.einsum("ifc,jfc->ijf", spectra[0], spectra[1].conj())
    return np.fft.irfft(cross, period), (np.arange(period) + period // 2) % period - period // 2
