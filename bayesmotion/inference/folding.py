"""A posterior's neighbouring modes, whitened and folded onto one, so that NUTS need not cross.

One white vector stands for a point near each mode, and its density is the sum of theirs, each
weighted by how far the point belongs to that mode. Drawing one of the points by its share of the
sum gives the posterior exactly, whatever modes were found (the Warp-U transformation).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesmotion.arrays import Flags, Floats
from bayesmotion.inference.curvature import Curvature
from bayesmotion.inference.laplace import nearest_mode
from bayesmotion.inference.problem import Problem, WhiteForm
from bayesmotion.inference.supports import Coordinates, Point
from bayesmotion.inference.threads import map_threads

_N_STARTS = 64  # draws from which other modes are sought: finds those with 2% of the draws
_SAME_MODE = 0.5  # posterior SDs
_MAX_MODES = 6  # each costs a gradient at every step
_TUNE = 200  # the coordinates are white already

type Density = Callable[[Floats], tuple[float, Floats]]


class Peak(NamedTuple):
    """The Gaussian at a mode in unconstrained space."""

    centre: Floats
    curvature: Curvature


class Folded(WhiteForm):
    """`density`, the fast form of the problem's unconstrained one, folded from `peaks`."""

    def __init__(
        self, problem: Problem, coordinates: Coordinates, density: Density, peaks: list[Peak]
    ) -> None:
        self.problem, self.coordinates, self.density = problem, coordinates, density
        self.peaks, self.n_modes = peaks, len(peaks)
        self.size, self.options = coordinates.size, {"tune": _TUNE}
        self._centres = np.array([peak.centre for peak in peaks])
        self._colours = np.array([peak.curvature.colour(np.eye(self.size)) for peak in peaks])
        self._log_volumes = np.array([-peak.curvature.log_determinant / 2 for peak in peaks])
        self._heights = np.array([density(peak.centre)[0] for peak in peaks])
        if len(peaks) > 1:
            self._precisions = np.linalg.inv(self._colours.mT @ self._colours)

    def log_density(self, white: Floats) -> tuple[float, Floats]:
        if self.n_modes == 1:
            value, gradient = self.density(self._centres[0] + white @ self._colours[0])
            return value, self._colours[0] @ gradient
        _, values, gradients = self._terms(white)
        total = np.logaddexp.reduce(values)
        return total, np.exp(values - total) @ np.matvec(self._colours, gradients)

    def restore(self, white: Floats, rng: np.random.Generator) -> Point:
        if self.n_modes == 1:
            return self.coordinates.constrain(self._centres[0] + white @ self._colours[0])
        vectors = np.empty_like(white)
        for draw in np.ndindex(white.shape[:-1]):
            points, values, _ = self._terms(white[draw])
            vectors[draw] = points[np.nanargmax(values + rng.gumbel(size=self.n_modes))]
        return self.coordinates.constrain(vectors)

    def improved(self, draws: Point) -> "Folded | None":
        """With the modes that lie above these draws, the most visited first."""
        vectors = self.coordinates.unconstrain(draws).reshape(-1, self.size)
        starts = vectors[:: max(len(vectors) // _N_STARTS, 1)]
        peaks, whiten = list(self.peaks), np.linalg.inv(self._colours[0])
        ends = np.array(
            map_threads(
                lambda start: nearest_mode(
                    partial(self.problem.unconstrained_density, self.coordinates),
                    start,
                    peaks[0].curvature,
                ),
                starts,
            )
        )

        def near(points: Floats, point: Floats) -> Flags:
            return np.linalg.norm((points - point) @ whiten, axis=1) < _SAME_MODE

        for end in sorted(ends, key=lambda end: -near(ends, end).sum()):
            if len(peaks) < _MAX_MODES and not near(np.array([p.centre for p in peaks]), end).any():
                found = self.problem.gaussian_near(self.coordinates, end)
                peaks += [Peak(found.mode, found.curvature)] if found else []
        if len(peaks) == self.n_modes:
            return None
        return Folded(self.problem, self.coordinates, self.density, peaks)

    def _terms(self, white: Floats) -> tuple[Floats, Floats, Floats]:
        """The point near each mode, the log of its term in the sum, and that log's gradient."""
        points = self._centres + white @ self._colours
        values, gradients = map(np.array, zip(*map(self.density, points), strict=True))
        offsets = points - self._centres[:, None]  # (mode, point, coordinate)
        pulls = offsets @ self._precisions
        belonging = self._heights[:, None] - np.vecdot(offsets, pulls) / 2
        belonging -= np.logaddexp.reduce(belonging)
        gradients += np.einsum("mp,mpc->pc", np.exp(belonging) - np.eye(self.n_modes), pulls)
        return points, values + self._log_volumes + belonging.diagonal(), gradients


def folded(problem: Problem, point: Point, density: Density) -> Folded | None:
    """The posterior whitened at the mode near `point`, unless its Hessian is indefinite."""
    coordinates = Coordinates(point, problem.supports)
    found = problem.gaussian_near(coordinates, coordinates.unconstrain(point))
    return (
        Folded(problem, coordinates, density, [Peak(found.mode, found.curvature)])
        if found
        else None
    )
