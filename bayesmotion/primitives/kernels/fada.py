"""FADA (eqs. 2 to 6 of the chapter), and the same alternation with the sources' spectra left free.

Signals and sources are complex Fourier coefficients at harmonics 1 to M; delays are in periods.
See models/fada.md.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.fft import irfft, next_fast_len
from scipy.special import erfcx

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import stop_if_cancelled

type Spectra = NDArray[np.complexfloating]

_LAGS_PER_CYCLE = 6  # of the fastest harmonic, before the peak is interpolated
_FIRST_DELAY = 0.02  # periods: the random start has delays within this
_ICA_STEPS = 100
_LEAST_POWER = 1e-3  # of a source, as a share of the harmonic's: at 0 its phase would be lost
_ROUND = 5  # iterations of step 2 between two solutions of eq. 4
_TOLERANCE, _PATIENCE = 0.005, 5  # it ends after this many rounds within this share of the error
_RIDGE = 1e-4  # relative, so that two sources may coincide in single precision
_BLOCK = 2**20  # cross-correlations held at once
_TINY = 1e-12


class Demixed(NamedTuple):
    """A least-squares solution of eq. 1."""

    sources: Spectra  # (source, harmonic)
    weights: Floats  # (signal, source)
    delays: Floats
    error: float  # squared, before the last update of weights and delays
    n_iterations: int
    converged: bool


def demix(
    signals: Spectra, n_sources: int, rng: np.random.Generator, max_iterations: int, *, free: bool
) -> Demixed:
    """Fit from one random start. Unless `free`, the sources' amplitudes come from eq. 4 alone."""
    size = float(np.sqrt(np.mean(np.abs(signals) ** 2))) or 1.0
    signals, power = (signals / size).astype(np.complex64), np.abs(signals / size) ** 2 + _TINY
    amplitudes = np.sqrt(nonnegative_ica(power, n_sources, rng)[1])
    sources = amplitudes.astype(np.complex64)
    delays = rng.uniform(-_FIRST_DELAY, _FIRST_DELAY, (len(signals), n_sources))
    errors: list[float] = []
    iteration, converged = 0, False
    while iteration < max_iterations and not converged:
        stop_if_cancelled()
        iteration += 1
        weights, delays = fit_weights_and_delays(signals, sources, delays)
        mixing = weights[..., None] * _shifts(delays, signals.shape[1])
        if iteration % _ROUND == 0:
            amplitudes = _amplitudes_given(weights, power)
        sources, error = _fit_sources(signals, mixing, sources, None if free else amplitudes)
        if iteration % _ROUND == 0:
            errors.append(error + _RIDGE * signals.size)  # an exact fit must end too
            recent, earlier = errors[-_PATIENCE:], errors[:-_PATIENCE]
            converged = min(recent) > (1 - _TOLERANCE) * min(earlier, default=np.inf)
    weights, delays = fit_weights_and_delays(signals, sources, delays)  # for the last amplitudes
    # A source can be moved against all of its delays: centre those on 0.
    centres = np.angle((weights**2 * np.exp(2j * np.pi * delays)).sum(axis=0)) / (2 * np.pi)
    return Demixed(
        size * (sources * _shifts(centres, signals.shape[1])).astype(complex),
        weights.astype(float),
        (delays - centres + 0.5) % 1 - 0.5,
        size**2 * error,
        iteration,
        converged,
    )


def nonnegative_ica(power: Floats, rank: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Eq. 4 as `power ~ Normal(squares @ spectra, noise[harmonic])`, by mean-field EM.

    The squared weights `(signal, source)` are independent and exponential, so each one's mean-field
    posterior is a Gaussian cut off at 0. Returns their means and the non-negative spectra.
    """
    level = power.mean(axis=0)
    power = power / level
    spectra = rng.exponential(1 / rank, (rank, power.shape[1]))
    means, variances = np.ones((2, len(power), rank))
    noise, total = power.var(axis=0) + _RIDGE, (power**2).sum(axis=0)
    for _ in range(_ICA_STEPS):
        precision, pull = (spectra / noise) @ spectra.T, power @ (spectra / noise).T - 1
        for j, root in enumerate(np.sqrt(precision.diagonal())):
            z = (pull[:, j] - means @ precision[j]) / root + means[:, j] * root
            hazard = np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2))
            means[:, j] = np.maximum(z + hazard, _TINY) / root
            variances[:, j] = np.clip(1 - hazard * (z + hazard), 0, 1) / root**2
        scale = means.mean(axis=0)  # EM is slow to trade scale between the two factors
        means, variances, spectra = means / scale, variances / scale**2, spectra * scale[:, None]
        moments, cross = means.T @ means + np.diag(variances.sum(axis=0)), means.T @ power
        for j in range(rank):
            step = (cross[j] - moments[j] @ spectra) / moments[j, j]
            spectra[j] = np.maximum(spectra[j] + step, _LEAST_POWER)
        explained = (spectra * (2 * cross - moments @ spectra)).sum(axis=0)
        noise = (total - explained) / len(power) + _RIDGE
    return means, spectra * level


def fit_weights_and_delays(
    signals: Spectra, sources: Spectra, delays: Floats
) -> tuple[Floats, Floats]:
    """Eq. 6: one sweep over the delays, with all of a signal's weights solved for at every lag."""
    n_lags = next_fast_len(_LAGS_PER_CYCLE * (signals.shape[1] + 1), real=True)
    n_blocks = min(-(-delays.size * n_lags // _BLOCK), len(signals))
    blocks = zip(np.array_split(signals, n_blocks), np.array_split(delays, n_blocks), strict=True)
    found = [_sweep(rows, sources, own.copy(), n_lags) for rows, own in blocks]
    return np.vstack([weights for weights, _ in found]), np.vstack([own for _, own in found])


def _sweep(
    signals: Spectra, sources: Spectra, delays: Floats, n_lags: int
) -> tuple[Floats, Floats]:
    n_sources, n_harmonics = sources.shape
    shifted = sources * _shifts(delays, n_harmonics)
    for j, source in enumerate(sources):
        # The other sources and the signal, each correlated with this source at every lag.
        rows = np.concatenate([np.delete(shifted, j, axis=1), signals[:, None]], axis=1)
        padded = np.zeros((len(signals), n_sources, n_lags // 2 + 1), rows.dtype)
        padded[..., 1 : n_harmonics + 1] = rows * source.conj()
        correlations = irfft(padded, n_lags) * (n_lags / 2)
        solved = np.linalg.inv(_gram(rows[:, :-1])) @ correlations[:, :-1]
        # What is left of the signal's correlation, and of the source's power, beside the others.
        left = correlations[:, -1] - (_inner(rows[:, -1:], rows[:, :-1]) @ solved)[:, 0]
        own = np.vdot(source, source).real + _TINY
        unshared = np.maximum(own - np.einsum("iml,iml->il", correlations[:, :-1], solved), 0)
        delays[:, j] = _peak(np.abs(left) / np.sqrt(unshared + _RIDGE * own))
        shifted[:, j] = source * _shifts(delays[:, j], n_harmonics)
    return np.linalg.solve(_gram(shifted), _inner(shifted, signals[:, None]))[..., 0], delays


def _amplitudes_given(weights: Floats, power: Floats) -> Floats:
    """Eq. 4 again, now that eq. 6 has given the weights."""
    squares = weights.astype(float) ** 2
    least = _LEAST_POWER * power.mean(axis=0) / (squares.mean(axis=0)[:, None] + _TINY)
    return np.sqrt(np.maximum(np.linalg.lstsq(squares, power)[0], least))


def _fit_sources(
    signals: Spectra, mixing: Spectra, sources: Spectra, amplitudes: Floats | None
) -> tuple[Spectra, float]:
    """Eq. 5, one source at a time, and the squared error. Without `amplitudes` they are free."""
    sources, left = sources.copy(), signals - (mixing * sources).sum(axis=1)
    for j, own in enumerate(mixing.transpose(1, 0, 2)):
        left += own * sources[j]
        best = (own.conj() * left).sum(axis=0) / (np.vdot(own[:, 0], own[:, 0]).real + _TINY)
        sources[j] = best if amplitudes is None else amplitudes[j] * np.exp(1j * np.angle(best))
        left -= own * sources[j]
    return sources, float(np.vdot(left, left).real)


def _shifts(delays: Floats, n_harmonics: int) -> Spectra:
    """The factors by which delays multiply harmonics 1 to `n_harmonics`, on a new last axis."""
    first = np.exp(-2j * np.pi * delays).astype(np.complex64)[..., None]
    return np.cumprod(np.broadcast_to(first, (*delays.shape, n_harmonics)), axis=-1)


def _inner(first: Spectra, second: Spectra) -> Floats:
    """Scalar products in time between two stacks of `(signal, row, harmonic)`."""
    return (first @ second.conj().mT).real


def _gram(rows: Spectra) -> Floats:
    gram, diagonal = _inner(rows, rows), np.arange(rows.shape[1])
    gram[:, diagonal, diagonal] = (1 + _RIDGE) * gram[:, diagonal, diagonal] + _TINY
    return gram


def _peak(values: Floats) -> Floats:
    """Where each periodic row is highest, in periods, by a parabola through its peak."""
    n_lags, peaks = values.shape[1], values.argmax(axis=1)
    before, at, after = np.take_along_axis(values, (peaks[:, None] + [-1, 0, 1]) % n_lags, 1).T
    return (peaks + (after - before) / (2 * (2 * at - before - after) + _TINY)) / n_lags
