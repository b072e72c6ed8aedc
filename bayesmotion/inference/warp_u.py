"""The Warp-U transformation, which lets NUTS sample neighbouring modes without crossing between.

Each mode is whitened by its own Hessian, so one white vector stands for a point near each mode.
The vector's density is the sum of the densities of those points, each weighted by the probability
that the point belongs to its mode. Choosing one of the points by its share of that sum gives a draw
from the exact posterior, whichever modes were found. With one mode this is plain whitening.
"""

from functools import partial

import numpy as np

from bayesmotion.arrays import Flags, Floats
from bayesmotion.inference.laplace import LaplaceApproximation, LogDensity, nearest_mode
from bayesmotion.inference.problem import Problem, WhiteForm
from bayesmotion.inference.supports import Coordinates, Point
from bayesmotion.inference.threads import map_threads

_N_STARTS = 64  # draws that are optimised, enough to find a mode that holds 2% of the draws
_SAME_MODE = 0.5  # optima within this many posterior SDs of each other are one mode
_MAX_MODES = 6  # each mode costs one more gradient at every step
_TUNE = 200  # tuning is short, since the coordinates are already white


class WarpU(WhiteForm):
    """A problem's posterior, transformed around the Gaussians at `modes`.

    `density` is a fast kernel for the problem's unconstrained density, up to a constant.
    """

    def __init__(
        self,
        problem: Problem,
        coordinates: Coordinates,
        density: LogDensity,
        modes: list[LaplaceApproximation],
    ) -> None:
        self.problem, self.coordinates, self.density = problem, coordinates, density
        self.modes, self.n_modes = modes, len(modes)
        self.size, self.options = coordinates.size, {"tune": _TUNE}
        self._centres = np.array([gaussian.mode for gaussian in modes])
        self._colours = np.array([g.curvature.colour(np.eye(self.size)) for g in modes])
        self._log_volumes = np.array([-g.curvature.log_determinant / 2 for g in modes])
        self._peaks = np.array([gaussian.peak for gaussian in modes])
        if len(modes) > 1:
            self._precisions = np.linalg.inv(self._colours.mT @ self._colours)

    @classmethod
    def near(cls, problem: Problem, point: Point, density: LogDensity) -> "WarpU | None":
        """The posterior whitened at the mode near `point`, unless its Hessian is indefinite."""
        coordinates = Coordinates(point, problem.supports)
        gaussian = problem.gaussian_near(coordinates, coordinates.unconstrain(point))
        return cls(problem, coordinates, density, [gaussian]) if gaussian else None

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

    def improved(self, draws: Point) -> "WarpU | None":
        """Add the modes that optimising from these draws reaches, the most often reached first."""
        vectors = self.coordinates.unconstrain(draws).reshape(-1, self.size)
        starts = vectors[:: max(len(vectors) // _N_STARTS, 1)]
        modes, whiten = list(self.modes), np.linalg.inv(self._colours[0])
        density = partial(self.problem.unconstrained_density, self.coordinates)
        optimise = partial(nearest_mode, density, curvature=modes[0].curvature)
        optima = np.array(map_threads(optimise, starts))

        def same(points: Floats, point: Floats) -> Flags:
            return np.linalg.norm((points - point) @ whiten, axis=1) < _SAME_MODE

        for optimum in sorted(optima, key=lambda point: -same(optima, point).sum()):
            is_known = same(np.array([gaussian.mode for gaussian in modes]), optimum).any()
            if len(modes) < _MAX_MODES and not is_known:
                found = self.problem.gaussian_near(self.coordinates, optimum)
                modes += [found] if found else []
        if len(modes) == self.n_modes:
            return None
        return WarpU(self.problem, self.coordinates, self.density, modes)

    def _terms(self, white: Floats) -> tuple[Floats, Floats, Floats]:
        """The point near each mode, the log of its term in the sum, and that log's gradient."""
        points = self._centres + white @ self._colours
        values, gradients = map(np.array, zip(*map(self.density, points), strict=True))
        offsets = points - self._centres[:, None]  # (mode, point, coordinate)
        slopes = offsets @ self._precisions
        membership = self._peaks[:, None] - np.vecdot(offsets, slopes) / 2
        membership -= np.logaddexp.reduce(membership)
        gradients += np.einsum("mp,mpc->pc", np.exp(membership) - np.eye(self.n_modes), slopes)
        return points, values + self._log_volumes + membership.diagonal(), gradients
