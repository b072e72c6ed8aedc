"""Time-varying synergies: patterns over time and channels, each delayed and scaled in each trial.

A pattern is a cubic spline in each channel with non-negative coefficients. So delays are
continuous, and the number of parameters does not depend on the sampling rate.
"""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.primitives.kernels.synergies.structures import (
    Factors,
    Scale,
    Squares,
    Structure,
    mixings,
)

_SCAN_SDS = 3.0  # the search covers this many prior SDs of delay, and at most half the movement
_SCAN_STEP = 0.25  # of the knots' spacing
_DIFFERENCE = 1e-6  # in delay, for slopes


class Shifted(Structure):
    """`sources` is `(channel, order * n_basis)`; `weights` and `delays` are `(trial, order)`.

    Delays are shares of the movement. Beyond its ends a pattern wraps around if `periodic`, and
    otherwise keeps its first or last value.
    """

    def __init__(
        self, shape: tuple[int, ...], order: int, n_basis: int, delay_sd: float, periodic: bool
    ) -> None:
        super().__init__(shape)
        self.order, self.n_basis, self.delay_sd, self.periodic = order, n_basis, delay_sd, periodic
        self.shapes = {"weights": (shape[0], order), "sources": (shape[2], order * n_basis)}
        self.scales = [Scale("sources", np.repeat(np.arange(order), n_basis), np.arange(order))]
        self.duration = shape[1] if periodic else shape[1] - 1  # in frames
        self._latest: tuple[Any, Any] = None, None

    def basis(self, delays: Any, xp: ModuleType = np) -> tuple[Any, Any]:
        """Which four columns of `sources` act at `(trial, time, primitive)`, and how much.

        `xp` is NumPy or `pytensor.tensor`.
        """
        phase = np.arange(self.shape[1])[:, None] / self.duration - delays[:, None, :]
        if self.periodic:
            place = phase * self.n_basis
            first = xp.floor(place)
        else:
            place = xp.clip(phase, 0, 1) * (self.n_basis - 3)
            first = xp.minimum(xp.floor(place), self.n_basis - 4)
        f, g = place - first, 1 - (place - first)
        shares = [g * g * g, 4 - 3 * f * f * (1 + g), 4 - 3 * g * g * (1 + f), f * f * f]
        columns = (first.astype("int64")[..., None] + np.arange(4)) % self.n_basis
        return columns + self.n_basis * np.arange(self.order)[:, None], xp.stack(shares, -1) / 6

    def _basis(self, delays: Floats) -> tuple[Integers, Floats]:
        """The basis, kept for as long as the same delays are asked about."""
        latest = self._latest
        if latest[0] is not delays:
            latest = self._latest = delays, self.basis(delays)
        return latest[1]

    def patterns(self, sources: Floats, delays: Floats) -> Floats:
        """`(trial, primitive, time, channel)`, before their weights."""
        return _patterns(*self._basis(delays), np.ascontiguousarray(sources.T))

    def later(self, sources: Floats, shifts: Floats) -> Floats:
        """Draws of `sources` with their patterns delayed by `(draw, primitive)`, approximately."""
        n, units = self.n_basis, np.eye(self.n_basis)
        if self.periodic:
            spline = CubicSpline(np.arange(n + 1), np.vstack([units, units[0]]), bc_type="periodic")
            places = np.arange(n) - shifts[..., None] * n
        else:
            spline = CubicSpline(np.arange(n), units)
            places = np.clip(np.arange(n) - shifts[..., None] * (n - 3), 0, n - 1)
        patterns = np.split(sources, self.order, axis=-1)
        return np.concatenate([p @ spline(places[:, k]).mT for k, p in enumerate(patterns)], -1)

    def combine(self, factors: Factors) -> Floats:
        patterns = self.patterns(factors["sources"], factors["delays"])
        return np.einsum("sk,sktc->stc", factors["weights"], patterns)

    def _slopes(self, factors: Factors) -> Floats:
        """The derivative of the signals in each delay."""
        sources, delays = np.ascontiguousarray(factors["sources"].T), factors["delays"]
        slopes = _patterns(*self.basis(delays + _DIFFERENCE), sources)
        slopes -= self.patterns(factors["sources"], delays)
        return slopes * (factors["weights"][..., None, None] / _DIFFERENCE)

    def project(self, name: str, factors: Factors, signals: Floats) -> Floats:
        if name == "sources":
            weights, signals = (np.ascontiguousarray(a) for a in (factors["weights"], signals))
            return _gather(*self._basis(factors["delays"]), weights, signals, self.n_basis).T
        if name == "delays":
            return np.einsum("sktc,stc->sk", self._slopes(factors), signals)
        return np.einsum(
            "sktc,stc->sk", self.patterns(factors["sources"], factors["delays"]), signals
        )

    def gram(self, name: str, squares: Squares, precision: Any) -> Floats:
        factors = squares.means
        if name == "delays":
            return _products(self._slopes(factors), precision)
        basis = self._basis(factors["delays"])
        if name == "sources":
            shape = self.shape if np.ndim(precision) else (*self.shape[:2], 1)
            precision = np.broadcast_to(precision, shape).copy()
            return _gather_pairs(*basis, squares["weights"], precision, self.n_basis).T.copy()
        if "sources" not in squares.covariances:
            return _products(self.patterns(factors["sources"], factors["delays"]), precision)
        return self._pairs(squares, precision)[0]

    def mean_square(self, squares: Squares) -> Floats:
        return self._pairs(squares, 0.0)[1]

    def _pairs(self, squares: Squares, precision: Any) -> tuple[Floats, Floats]:
        basis, precision = (
            self._basis(squares.means["delays"]),
            np.broadcast_to(precision, self.shape),
        )
        return _pairs(*basis, squares["sources"].T.copy(), squares["weights"], precision.copy())

    def trade_offs(self, factors: Factors) -> Iterator[tuple[str, Floats]]:
        yield from mixings("weights", factors)
        for unit in np.eye(self.order):  # a pattern can move as all its delays move back
            yield "delays", np.tile(unit, (self.shape[0], 1))

    def response(self, name: str, factors: Factors, change: Floats) -> Floats:
        if name == "delays":
            return np.einsum("sk,sktc->stc", change, self._slopes(factors))
        return super().response(name, factors, change)

    def retime(self, factors: Factors, values: Floats, precision: Any, scan: bool) -> Floats:
        if scan:
            factors = {**factors, "delays": self._scanned(factors, values, precision)}
        delays, slopes = factors["delays"], self._slopes(factors)
        residuals = values - self.combine(factors)
        gradient = (
            np.einsum("sktc,stc->sk", slopes, precision * residuals) - delays / self.delay_sd**2
        )
        curvature = _products(slopes, precision) + np.eye(self.order) / self.delay_sd**2
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        cost = self._cost(residuals, delays, precision)
        for length in (1.0, 0.25):  # Gauss and Newton's step, for each trial that it helps
            moved = factors["delays"] + length * step
            residuals = values - self.combine({**factors, "delays": moved})
            new = self._cost(residuals, moved, precision)
            if (new <= cost).all():
                return moved
            delays, cost = np.where((new < cost)[:, None], moved, delays), np.minimum(new, cost)
        return delays

    def _cost(self, residuals: Floats, delays: Floats, precision: Any) -> Floats:
        return (precision * residuals**2).sum((1, 2)) + ((delays / self.delay_sd) ** 2).sum(1)

    def _scanned(self, factors: Factors, values: Floats, precision: Any) -> Floats:
        """Each delay in turn at its best place on a grid, if that beats where it is."""
        reach = min(_SCAN_SDS * self.delay_sd, 0.5)
        grid = np.linspace(-reach, reach, 2 * int(reach * self.n_basis / _SCAN_STEP) + 3)
        delays, weights, n = factors["delays"].copy(), factors["weights"].copy(), len(values)
        current = self.patterns(factors["sources"], factors["delays"])
        residuals = (values - self.combine(factors)).reshape(n, -1)
        tried = self.patterns(factors["sources"], np.tile(grid[:, None], self.order))
        precision = np.broadcast_to(precision, values.shape).reshape(n, -1)
        for k in range(self.order):
            own, shifted = current[:, k].reshape(n, -1), tried[:, k].reshape(len(grid), -1)
            residuals += weights[:, k, None] * own
            weighted = precision * residuals
            fit = np.column_stack([(weighted * own).sum(1), weighted @ shifted.T]).clip(0)
            size = np.column_stack([(precision * own**2).sum(1), precision @ shifted.T**2])
            size += self.prior_sds["weights"] ** -2
            places = np.column_stack([delays[:, k], np.tile(grid, (n, 1))])
            best = np.arange(n), np.argmax(fit**2 / size - (places / self.delay_sd) ** 2, axis=1)
            delays[:, k], weights[:, k] = places[best], (fit / size)[best]
            chosen = np.where(best[1][:, None] == 0, own, shifted[best[1] - 1])
            residuals -= weights[:, k, None] * chosen
        return delays


def _products(patterns: Floats, precision: Any) -> Floats:
    weighted = patterns * (precision[:, None] if np.ndim(precision) else precision)
    return weighted.reshape(*patterns.shape[:2], -1) @ patterns.reshape(*patterns.shape[:2], -1).mT


@kernel
def _patterns(columns: Integers, shares: Floats, coefficients: Floats) -> Floats:
    n_trials, n_frames, order, _ = columns.shape
    patterns = np.zeros((n_trials, order, n_frames, coefficients.shape[1]))
    for s, t, k, m in np.ndindex(columns.shape):
        column, share = columns[s, t, k, m], shares[s, t, k, m]
        for c in range(coefficients.shape[1]):
            patterns[s, k, t, c] += share * coefficients[column, c]
    return patterns


@kernel
def _gather(
    columns: Integers, shares: Floats, weights: Floats, signals: Floats, n_basis: int
) -> Floats:
    """The transpose of making signals from coefficients."""
    total = np.zeros((columns.shape[2] * n_basis, signals.shape[2]))
    for s, t, k, m in np.ndindex(columns.shape):
        column, share = columns[s, t, k, m], shares[s, t, k, m] * weights[s, k]
        for c in range(signals.shape[2]):
            total[column, c] += share * signals[s, t, c]
    return total


@kernel
def _gather_pairs(
    columns: Integers, shares: Floats, weight_squares: Floats, precision: Floats, n_basis: int
) -> Floats:
    """The curvature in the coefficients, `(column, column, channel)`."""
    order = columns.shape[2]
    total = np.zeros((order * n_basis, order * n_basis, precision.shape[2]))
    for s, t, k, m in np.ndindex(columns.shape):
        first = columns[s, t, k, m]
        for j in range(order):
            weight = shares[s, t, k, m] * weight_squares[s, k, j]
            for n in range(4):
                second, share = columns[s, t, j, n], weight * shares[s, t, j, n]
                for c in range(precision.shape[2]):
                    total[first, second, c] += share * precision[s, t, c]
    return total


@kernel
def _pairs(
    columns: Integers, shares: Floats, squares: Floats, weight_squares: Floats, precision: Floats
) -> tuple[Floats, Floats]:
    """From expected products of patterns: the weights' curvature, and the signals' mean square."""
    gram, mean_square = np.zeros(weight_squares.shape), np.zeros(precision.shape)
    product = np.empty(precision.shape[2])
    for s, t, k in np.ndindex(columns.shape[:3]):
        for j in range(k + 1):
            product[:] = 0.0
            for m in range(4):
                for n in range(4):
                    first, second = columns[s, t, k, m], columns[s, t, j, n]
                    share = shares[s, t, k, m] * shares[s, t, j, n]
                    for c in range(len(product)):
                        product[c] += share * squares[first, second, c]
            weight, total = weight_squares[s, k, j] * (1 if j == k else 2), 0.0
            for c in range(len(product)):
                mean_square[s, t, c] += weight * product[c]
                total += precision[s, t, c] * product[c]
            gram[s, k, j] += total
            gram[s, j, k] = gram[s, k, j]
    return gram, mean_square
