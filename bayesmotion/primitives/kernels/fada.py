"""FADA as printed (eqs. 2 to 6), and the same alternation with the sources' spectra left free.

Signals and sources are complex Fourier coefficients at harmonics 1 to M; delays are in periods.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import stop_if_cancelled

type Spectra = NDArray[np.complex128]

_LAGS_PER_CYCLE = 16  # of the fastest harmonic, before the peak is interpolated
_FIRST_DELAY = (
    0.02  # periods. From delays all over the cycle, the sources end no better than chance
)
_FACTOR_STEPS = 300
_TOLERANCE = 1e-5  # share of the signals' power gained in one round
_TINY = 1e-12


class Demixed(NamedTuple):
    """A least-squares solution of eq. 1."""

    sources: Spectra  # (source, harmonic)
    weights: Floats  # (signal, source)
    delays: Floats
    error: float
    n_iterations: int
    converged: bool


def demix(
    signals: Spectra, n_sources: int, rng: np.random.Generator, max_iterations: int, *, free: bool
) -> Demixed:
    """Fit from one random start. Unless `free`, amplitudes stay as eq. 4 gives them."""
    harmonics, power = np.arange(1, signals.shape[1] + 1), float((np.abs(signals) ** 2).sum())
    squares, spectra = _factorise(np.abs(signals) ** 2, n_sources, rng)
    weights = np.sqrt(squares) * np.sign(rng.standard_normal(squares.shape))
    sources = np.sqrt(spectra).astype(complex)
    delays, error = rng.uniform(-_FIRST_DELAY, _FIRST_DELAY, weights.shape), np.inf
    iteration, converged = 0, False
    while iteration < max_iterations and not converged:
        stop_if_cancelled()
        mixing = weights[..., None] * np.exp(-2j * np.pi * delays[..., None] * harmonics)
        left = signals - (mixing * sources).sum(axis=1)
        for j in range(n_sources):  # eq. 5, one source at a time
            left += mixing[:, j] * sources[j]
            best = (mixing[:, j].conj() * left).sum(axis=0) / (
                weights[:, j] @ weights[:, j] + _TINY
            )
            sources[j] = best if free else np.abs(sources[j]) * np.exp(1j * np.angle(best))
            left -= mixing[:, j] * sources[j]
        for j in range(n_sources):  # eq. 6, likewise
            left += mixing[:, j] * sources[j]
            delays[:, j] = _best_delays(left * sources[j].conj())
            shifted = np.exp(-2j * np.pi * np.outer(delays[:, j], harmonics)) * sources[j]
            weights[:, j] = (left * shifted.conj()).real.sum(axis=1)
            weights[:, j] /= (np.abs(sources[j]) ** 2).sum() + _TINY
            left -= weights[:, j, None] * shifted
        previous, error = error, float((np.abs(left) ** 2).sum())
        iteration, converged = iteration + 1, previous - error < _TOLERANCE * power
    # A source can be moved against all of its delays: centre those on 0.
    centres = np.angle((weights**2 * np.exp(2j * np.pi * delays)).sum(axis=0)) / (2 * np.pi)
    sources *= np.exp(-2j * np.pi * np.outer(centres, harmonics))
    return Demixed(
        sources, weights, (delays - centres + 0.5) % 1 - 0.5, error, iteration, converged
    )


def _factorise(power: Floats, rank: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Eq. 4 by multiplicative updates, which keep amplitudes off zero, where phases are lost."""
    left, right = rng.random((len(power), rank)), rng.random((rank, power.shape[1]))
    for _ in range(_FACTOR_STEPS):
        right *= left.T @ power / (left.T @ left @ right + _TINY)
        left *= power @ right.T / (left @ (right @ right.T) + _TINY)
    return left, right


def _best_delays(cross_spectra: Spectra) -> Floats:
    """Where each cross-correlation is largest in size, by a parabola through its peak."""
    n_lags = _LAGS_PER_CYCLE * cross_spectra.shape[1]
    sizes = np.abs(np.fft.irfft(np.pad(cross_spectra, ((0, 0), (1, 0))), n_lags))
    peaks = sizes.argmax(axis=1)
    before, at, after = np.take_along_axis(sizes, (peaks[:, None] + [-1, 0, 1]) % n_lags, 1).T
    return (peaks + (after - before) / (2 * (2 * at - before - after) + _TINY)) / n_lags
