"""Channels from a GPDM's latents, with intervals that are checked on frames hidden for the purpose.

The model's own SDs can be wrong, since a mode overfits its frames, the process noise rests on its
floor and the model is only approximate. So known values are hidden in gaps like the real ones, and
the SDs are scaled until the intervals cover the stated share of those values.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.special import ndtri

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.gpdm.kernels.banded import banded_inverse, frame_covariances
from bayesmotion.gpdm.kernels.density import GPDMDensity
from bayesmotion.gpdm.kernels.fit import find_mode
from bayesmotion.gpdm.kernels.posterior import GPDMPosterior
from bayesmotion.gpdm.kernels.prediction import LearntGPDM
from bayesmotion.gpdm.priors import GPDMPriors
from bayesmotion.inference.intervals import CI_PROB, interval_quantiles
from bayesmotion.inference.threads import map_threads

KINDS = ("observed", "missing channel", "missing frame")

_ORDER = 3  # of the residuals' autoregression, which so continues value, slope and curvature
_PRIOR_PAIRS = 1.0  # of unrelated frames, so that a few pairs cannot suggest a perfect correlation
_HIDDEN_SHARE = 0.1  # the share of values hidden in one refit; hiding more would worsen the fit
_ENOUGH_GAPS, _MOST_REFITS = 24, 8  # of each kind; gaps, not values, are the independent units
_REFIT_ITERATIONS = 50  # errors in units of their SDs settle long before the mode


@dataclass(frozen=True)
class ResidualProcess:
    """A stationary model of each channel's residuals, of variance 1, to continue them into gaps.

    A trial's frame `t` uses the filter of order `min(t, 3)`.
    """

    filters: Floats  # (order, lag, channel): from a frame and those before it to its innovation

    @classmethod
    def fit(cls, residuals: Floats, time: np.ndarray) -> "ResidualProcess":
        """Fit `(frame, channel)` residuals by Burg's method. `time` restarts in each trial."""
        filters = np.zeros((_ORDER + 1, _ORDER + 1, residuals.shape[1]))
        filters[0, 0] = 1
        forward = backward = residuals
        for order in range(1, _ORDER + 1):
            backward = np.where(time[:, None] >= order, np.roll(backward, 1, axis=0), np.nan)
            products = forward * backward
            pairs = (~np.isnan(products)).sum(axis=0)
            power = np.nansum(forward**2 + backward**2, axis=0) + np.finfo(float).tiny
            partial = 2 * np.nansum(products, axis=0) / power * pairs / (pairs + _PRIOR_PAIRS)
            forward, backward = forward - partial * backward, backward - partial * forward
            last = filters[order - 1, : order + 1]
            filters[order, : order + 1] = (last - partial * last[::-1]) / np.sqrt(1 - partial**2)
        return cls(filters)

    def bridge(self, residuals: Floats, time: np.ndarray) -> tuple[Floats, Floats]:
        """Each value's mean given those observed, and the share of its variance that is left."""
        gaps, n = np.isnan(residuals), len(residuals)
        mean, variance = np.nan_to_num(residuals), np.zeros_like(residuals)
        for c in np.flatnonzero(gaps.any(axis=0)):
            rows, missing = self.filters[np.minimum(time, _ORDER), :, c], gaps[:, c]
            band, pull = np.zeros((_ORDER + 1, n)), np.zeros(n)
            for early, late in zip(*np.tril_indices(min(_ORDER + 1, n)), strict=True):
                band[early - late, : n - early] += (rows[:, early] * rows[:, late])[early:]
            for k in range(1, min(_ORDER + 1, n)):  # observed frames become constants
                pull[:-k] -= band[k, :-k] * mean[k:, c]
                pull[k:] -= band[k, :-k] * mean[:-k, c]
                band[k, :-k] *= missing[:-k] & missing[k:]
            factor = cholesky_banded(band, lower=True)
            mean[missing, c] = cho_solve_banded((factor, True), pull)[missing]
            variance[missing, c] = banded_inverse(factor)[missing, 0]
        return mean, variance


class Reconstruction(NamedTuple):
    """Standardised values `(version, frame, channel)`.

    Version 0 is the mapping's alone. Version 1 is the data, with the residuals carried into gaps.
    """

    mean: Floats
    sd: Floats


def reconstruction(
    learnt: LearntGPDM, latent: Floats, covariance: Floats, values: Floats, time: Integers
) -> Reconstruction:
    """The channels at `latent`. The latents' `covariance` adds to the variance in gaps only."""
    mean, variance = learnt.mapping.moments(latent)
    variance += learnt.mapping.noise**2
    slopes, gaps = learnt.mapping.slopes(latent), np.isnan(values)
    from_latent = gaps * np.einsum("nci,nci->nc", slopes @ covariance, slopes)
    carried, left = ResidualProcess.fit(values - mean, time).bridge(values - mean, time)
    variances = [variance + from_latent, variance * left + from_latent]
    return Reconstruction(np.array([mean, mean + carried]), np.sqrt(variances))


def of_fitted(learnt: LearntGPDM) -> Reconstruction:
    """The reconstruction of the frames that the model was fitted on."""
    covariance = frame_covariances(np.add(*learnt.posterior.bands(learnt.point)))
    values = learnt.posterior.density.mapping.values
    return reconstruction(learnt, learnt.latent, covariance, values, learnt.dynamics.time)


def refitted(
    values: Floats, time: Integers, n_latent: int, n_inducing: int | None, priors: GPDMPriors
) -> Reconstruction:
    """Reconstruct `values` from a short new fit, which has never seen the hidden values."""
    sequences = np.split(values, np.flatnonzero(time == 0)[1:])
    joint = GPDMPosterior.of(GPDMDensity.of(sequences, n_latent, n_inducing), priors)
    return of_fitted(LearntGPDM.at(joint, find_mode(joint, _REFIT_ITERATIONS).point))


def kinds_of(values: Floats) -> Integers:
    """Each value's position in `KINDS`."""
    gaps = np.isnan(values)
    return gaps.astype(np.int64) + gaps.all(axis=1, keepdims=True)


def inflation(
    found: Reconstruction,
    values: Floats,
    time: Integers,
    again: Callable[[Floats], Reconstruction],
    rng: np.random.Generator,
) -> Floats:
    """The factors `(version, kind)` that calibrate the SDs, or NaN for a kind that was not tested.

    `again` reconstructs the same frames from values with more gaps.
    """
    kinds, factors = kinds_of(values), np.full((2, len(KINDS)), np.nan)
    if (kinds == 0).any():
        errors = (np.abs(values - found.mean[0]) / found.sd[0])[kinds == 0]
        factors[:, 0] = max(_factor(errors), 1.0), 1.0  # errors in sample may only widen the SDs

    def errors_in(task: tuple[int, Flags]) -> Floats:
        tested = again(np.where(task[1], np.nan, values))
        return np.abs(values[task[1]] - tested.mean[:, task[1]]) / tested.sd[:, task[1]]

    tasks = [(kind, hidden) for kind in (1, 2) for hidden in _like_gaps(kinds, kind, time, rng)]
    results = map_threads(errors_in, tasks)
    for kind in {kind for kind, _ in tasks}:
        pooled = np.hstack([e for e, task in zip(results, tasks, strict=True) if task[0] == kind])
        factors[:, kind] = [_factor(errors) for errors in pooled]
    return factors


def _factor(errors: Floats) -> float:
    return float(np.quantile(errors, CI_PROB, method="weibull") / ndtri(interval_quantiles()[1]))


def _like_gaps(
    kinds: Integers, kind: int, time: Integers, rng: np.random.Generator
) -> Iterator[Flags]:
    """Masks of observed values, in the shapes of the real gaps of one kind.

    A gap keeps its length and channels, and stays at the edge of a trial if it was at one.
    """
    firsts = np.flatnonzero(time == 0)
    lengths, seen = np.diff(firsts, append=len(time)), kinds == 0
    gaps: dict[tuple[int, int, int], list[int]] = {}
    for trial, (first, length) in enumerate(zip(firsts, lengths, strict=True)):
        edges = np.diff(kind == kinds[first : first + length].T, prepend=False, append=False)
        columns, times = np.nonzero(edges)
        for column, start, stop in zip(columns[::2], times[::2], times[1::2], strict=True):
            gaps.setdefault((trial, start, stop), []).append(column)
    if not gaps:
        return
    shapes, placed = list(gaps.items()), 0
    for _ in range(_MOST_REFITS):
        hidden, n_hidden, budget = np.zeros_like(seen), 0, _HIDDEN_SHARE * seen.sum()
        for _ in range(len(time) if kind == 2 else 10 * _ENOUGH_GAPS):
            (source, start, stop), channels = shapes[rng.integers(len(shapes))]
            trial = int(rng.integers(len(firsts)))
            at_start, at_end = start == 0, stop == lengths[source]
            length = lengths[trial] if at_start and at_end else min(stop - start, lengths[trial])
            room = lengths[trial] - length
            inside = rng.integers(1, room) if room > 1 else 0
            begin = firsts[trial] + (0 if at_start else room if at_end else inside)
            frames = slice(begin, begin + length)
            if not seen[:, channels].any():  # these were never recorded, so others stand in
                channels = list(rng.permutation(seen.shape[1])[: len(channels)])
            # Touching another gap would make this one longer than the real one.
            around = slice(max(begin - 1, firsts[trial]), begin + length + (not at_end))
            fresh = seen[frames, channels]
            if hidden[around, channels].any() or not fresh.any():
                continue
            if n_hidden and n_hidden + fresh.sum() > budget:
                break
            hidden[frames, channels] = fresh
            n_hidden, placed = n_hidden + fresh.sum(), placed + 1
        if n_hidden:
            yield hidden
        if placed >= _ENOUGH_GAPS:
            return
