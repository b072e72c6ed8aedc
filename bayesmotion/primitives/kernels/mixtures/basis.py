"""The functions that sources are sums of, and how a delay acts on their coefficients."""

from dataclasses import dataclass

import numpy as np

from bayesmotion.arrays import Floats

_RIDGE = 0.003


@dataclass(frozen=True)
class Basis:
    """Either a constant, cosines and sines, each of mean square 1, or one function per column."""

    frequencies: Floats  # radians per trial; empty where there is one function per column
    functions: Floats | None  # (coefficient, column); None stands for the identity
    size: int

    @classmethod
    def columns(cls, n_columns: int) -> "Basis":
        """Sources that are free at each column."""
        return cls(np.empty(0), None, n_columns)

    @classmethod
    def fourier(cls, times: Floats, period: float, n_harmonics: int) -> "Basis":
        """A Fourier series at `times`. These and `period` are in trials."""
        frequencies = 2 * np.pi * np.arange(1, n_harmonics + 1) / period
        phases = np.outer(frequencies, times)
        waves = np.sqrt(2) * np.concatenate([np.cos(phases), np.sin(phases)])
        return cls(frequencies, np.vstack([np.ones(len(times)), waves]), 2 * n_harmonics + 1)

    @property
    def cycles(self) -> Floats:
        """Each coefficient's frequency, in cycles per trial."""
        return np.concatenate([[0], self.frequencies, self.frequencies]) / (2 * np.pi)

    def values(self, coefficients: Floats) -> Floats:
        """From `(..., coefficient)` to `(..., column)`."""
        return coefficients if self.functions is None else coefficients @ self.functions

    def project(self, values: Floats) -> Floats:
        """The transpose of `values`."""
        return values if self.functions is None else values @ self.functions.T

    def gram(self, precision: Floats) -> Floats:
        """The functions' inner products, with a weight for each column."""
        if self.functions is None:
            return np.diag(precision)
        return (self.functions * precision) @ self.functions.T

    def delayed(self, coefficients: Floats, delays: Floats) -> Floats:
        """The coefficients of `s(t - delay)`. `delays` broadcasts against their leading axes."""
        n = len(self.frequencies)
        shape = np.broadcast_shapes(coefficients.shape, (*np.shape(delays), 1))
        result = np.array(np.broadcast_to(coefficients, shape))
        if n:
            phases = np.multiply.outer(delays, self.frequencies)
            cosine, sine = np.cos(phases), np.sin(phases)
            even, odd = coefficients[..., 1 : n + 1], coefficients[..., n + 1 :]
            result[..., 1 : n + 1] = even * cosine - odd * sine
            result[..., n + 1 :] = even * sine + odd * cosine
        return result

    def mix(self, coefficients: Floats, weights: Floats, delays: Floats) -> Floats:
        """The `(row, column)` sums of the sources, given `(row, source)` weights and delays."""
        if not delays.any():
            return weights @ self.values(coefficients)
        return self.values(np.einsum("ij,ijk->ik", weights, self.delayed(coefficients, delays)))

    def fitted(self, values: Floats) -> Floats:
        """Coefficients for `(row, column)` values, by least squares with a faint ridge."""
        if self.functions is None:
            return values
        n_columns = values.shape[1]  # the ridge is for series that run past the trial's ends
        gram = self.gram(np.ones(n_columns)) + _RIDGE * n_columns * np.eye(self.size)
        return np.linalg.solve(gram, self.project(values).T).T

    def slope(self, coefficients: Floats) -> Floats:
        """The derivative of `delayed` in the delay, at no delay."""
        n = len(self.frequencies)
        result = np.zeros_like(coefficients)
        if n:
            result[..., 1 : n + 1] = -self.frequencies * coefficients[..., n + 1 :]
            result[..., n + 1 :] = self.frequencies * coefficients[..., 1 : n + 1]
        return result
