"""The smooth functions that sources are sums of. Times and delays are in trials."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesmotion.arrays import Floats


@dataclass(frozen=True)
class FourierBasis:
    """A constant, then cosines, then sines, each of mean square 1 over the period."""

    n_harmonics: int
    period: float

    @cached_property
    def frequencies(self) -> Floats:
        """Of the harmonics, in radians a trial."""
        return 2 * np.pi * np.arange(1, self.n_harmonics + 1) / self.period

    @property
    def cycles(self) -> Floats:
        """Each coefficient's frequency, in cycles a trial."""
        return np.concatenate([[0], self.frequencies, self.frequencies]) / (2 * np.pi)

    def at(self, times: Floats) -> Floats:
        """The functions, as `(coefficient, time)`."""
        phases = np.outer(self.frequencies, times)
        return np.vstack([np.ones(len(times)), 2**0.5 * np.cos(phases), 2**0.5 * np.sin(phases)])

    def delayed(self, coefficients: Floats, delays: Floats) -> Floats:
        """The coefficients of `s(t - delay)`. `delays` broadcasts against their leading axes."""
        phases = np.multiply.outer(delays, self.frequencies)
        return self.turned(coefficients, np.cos(phases), np.sin(phases))

    def turned(self, coefficients: Floats, cosine: Floats, sine: Floats) -> Floats:
        """As `delayed`, given the cosine and sine of each harmonic's change of phase."""
        n = self.n_harmonics
        even, odd = coefficients[..., 1 : n + 1], coefficients[..., n + 1 :]
        even, odd = even * cosine - odd * sine, even * sine + odd * cosine
        constant = np.broadcast_to(coefficients[..., :1], (*even.shape[:-1], 1))
        return np.concatenate([constant, even, odd], axis=-1)

    def slope(self, coefficients: Floats) -> Floats:
        """The derivative of `delayed` in the delay, at no delay."""
        n, rates = self.n_harmonics, self.frequencies
        even, odd = coefficients[..., 1 : n + 1], coefficients[..., n + 1 :]
        return np.concatenate([0 * coefficients[..., :1], -rates * odd, rates * even], axis=-1)


@dataclass(frozen=True)
class SplineBasis:
    """Uniform cubic B-splines, which past an end wrap around or keep their end value."""

    size: int
    periodic: bool

    def at(self, times: Floats, *, derivative: bool = False) -> Floats:
        """The functions or their derivatives, as `(..., coefficient, time)`."""
        n_pieces = self.size if self.periodic else self.size - 3
        inside = times % 1 if self.periodic else np.clip(times, 0, 1)
        piece = np.minimum((inside * n_pieces).astype(int), n_pieces - 1)
        u = inside * n_pieces - piece
        v = 1 - u
        if derivative:
            rate = n_pieces / 2 * (self.periodic | (inside == times))
            shares = [-(v**2) * rate, u * (3 * u - 4) * rate, v * (4 - 3 * v) * rate, u**2 * rate]
        else:
            shares = [v**3 / 6, 2 / 3 - u**2 * (1 - u / 2), 2 / 3 - v**2 * (1 - v / 2), u**3 / 6]
        functions = np.zeros((*times.shape[:-1], self.size, times.shape[-1]))
        columns = (piece[..., None, :] + np.arange(4)[:, None]) % self.size
        np.put_along_axis(functions, columns, np.stack(shares, axis=-2), axis=-2)
        return functions
