"""A model of primitives bound to its trials: what the shared inference methods call."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy.interpolate import make_interp_spline
from scipy.optimize import approx_fprime

from bayesmotion.arrays import Floats
from bayesmotion.inference.problem import Inference, Mode, Problem, WhiteForm, each_draw
from bayesmotion.inference.supports import Point
from bayesmotion.inference.threads import map_threads
from bayesmotion.primitives.fit.annealing import demixed_point
from bayesmotion.primitives.fit.delays import Effort, delayed_curvature, integrate_delays
from bayesmotion.primitives.fit.laplace import Packing, Solution, draw_points, log_likelihood
from bayesmotion.primitives.fit.orders import classical_terms, solve, uncentred_vaf
from bayesmotion.primitives.forms.base import Form
from bayesmotion.primitives.forms.delayed import DelayedCourses
from bayesmotion.primitives.kernels.curvature import BlockCurvature
from bayesmotion.primitives.kernels.densities import DELAY_SHAPE, delay_log_density, log_prior
from bayesmotion.primitives.results import as_dataset, mode_group, rendered

if TYPE_CHECKING:
    import pymc as pm

_EACH_DRAW = Effort(64, 16)
_MOST_DRAWN_VALUES = 300_000_000  # 2.4 GB


class PrimitiveProblem(Problem):
    """Weights are integrated out of the model, and are drawn afterwards for each of its draws."""

    def __init__(
        self,
        form: Form,
        declare: Callable[[Form], "pm.Model"],
        solution: Solution | None = None,
        *,
        as_demixed: bool = False,
    ) -> None:
        """With `as_demixed`, FADA's solution is reported as it is, with no search from it."""
        super().__init__(form.signals.trials)
        self.form, self._declare, self._solution = form, declare, solution
        self._as_demixed, self._rng = as_demixed, np.random.default_rng(0)

    def declare(self) -> "pm.Model":
        return self._declare(self.form)

    @cached_property
    def packing(self) -> Packing:
        """Of the PyMC model's variables."""
        return Packing.of_points(self.form)

    @cached_property
    def solution(self) -> Solution:
        """The mode and the evidence."""
        return self._solution or solve(self.form, self._rng)

    @cached_property
    def information(self) -> BlockCurvature:
        """The curvature at the mode."""
        form, point = self.form, self.solution.point
        if isinstance(form, DelayedCourses) and form.order:
            return delayed_curvature(form, point, self._rng)
        return form.curvature(point, form.evaluate(point))

    def find_mode(self, rng: np.random.Generator, advance: Callable[[float], None]) -> Mode:
        form, self._rng = self.form, rng
        if (
            self._as_demixed
            and isinstance(form, DelayedCourses)
            and form.fitter != "annealed"
            and form.order
        ):
            point, converged = demixed_point(form, rng)
            terms, n_iterations = (
                classical_terms(form, point, point["sources"].size),
                form.max_iterations,
            )
        else:
            found = self.solution
            point, converged, n_iterations = found.point, found.converged, found.n_iterations
            terms = classical_terms(form, point, found.n_informed)
        advance(1)
        return Mode(self.declared(point), *terms, converged, n_iterations)

    def declared(self, point: Point) -> Point:
        """The point's variables that the PyMC model has."""
        return {name: point[name] for name in self.packing.shapes}

    def laplace(self, mode: Mode, shape: tuple[int, int], rng: np.random.Generator) -> Inference:
        form, evidence, count = self.form, self.solution.evidence, math.prod(shape)
        if (
            count * len(self.trials) * max(form.signals.recorded.shape[1:]) * form.order
            > _MOST_DRAWN_VALUES
        ):
            raise ValueError(
                f"{count:,} draws of every weight would fill the memory: ask for fewer draws"
            )
        points, pointwise = draw_points(form, self.solution, self.information, count, rng), None
        points = [form.aligned(point, mode.point) for point in points]
        if isinstance(form, DelayedCourses):
            drawn = map_threads(
                lambda task: integrate_delays(form, task[0], task[1], 1, _EACH_DRAW),
                zip(points, rng.spawn(count), strict=True),
            )
            points = [point for point, _ in drawn]
            pointwise = np.array([self._in_full(by_trial) for _, by_trial in drawn])
        terms = {f"lap_{name}": value for name, value in evidence._asdict().items()}
        statistics = terms | {"lap": evidence.lap, "valid": math.isfinite(evidence.lap)}
        return Inference(self._stacked(points, shape), statistics, pointwise=pointwise)

    def _stacked(self, points: list[Point], shape: tuple[int, ...]) -> Point:
        return {
            name: np.reshape([point[name] for point in points], shape + own)
            for name, own in self.packing.shapes.items()
        }

    def _in_full(self, by_trial: Floats) -> Floats:
        return by_trial / self.form.signals.counts + self.form.signals.log_jacobian

    def pointwise(self, point: Point) -> Floats | None:
        if self.form.nonnegative:  # the term that keeps weights non-negative joins all trials
            return None
        if isinstance(self.form, DelayedCourses):
            rng = np.random.default_rng(0)
            return self._in_full(integrate_delays(self.form, point, rng, 1, _EACH_DRAW)[1])
        return self._in_full(self.form.evaluate(point).by_trial)

    def log_density(self, point: Point) -> tuple[float, Point]:
        form, hyperparameters = self.form, point.get("hyperparameters", np.empty(0))

        def prior(hyperparameters: Floats) -> tuple[float, Point]:
            value, gradient = log_prior(form.all_priors(hyperparameters), point)
            if isinstance(form, DelayedCourses):
                spread = form.spread(hyperparameters)
                value += delay_log_density(point["delays"], spread).sum()
                gradient["delays"] = (
                    -DELAY_SHAPE / spread * (point["delays"] / spread) ** (DELAY_SHAPE - 1)
                )
            return value - float((hyperparameters**2 + math.log(math.tau)).sum()) / 2, gradient

        (value, gradients, _), (density, gradient) = (
            log_likelihood(form, point),
            prior(hyperparameters),
        )
        if len(hyperparameters):
            gradient["hyperparameters"] = approx_fprime(hyperparameters, lambda h: prior(h)[0])
        return value + density, self.packing.point(self.packing.summed([*gradients, gradient]))

    def white_form(self, mode: Mode) -> WhiteForm:
        return _AroundMode(self)

    def align(self, draws: Point, mode: Mode) -> Point:
        points = [self.form.aligned(point, mode.point) for point in each_draw(draws)]
        return self._stacked(points, draws["noise_spectrum"].shape[:2])

    def identified(self, posterior: xr.Dataset) -> xr.Dataset:
        return posterior[["sources", "noise_sd"] if self.form.order else ["noise_sd"]]

    def posterior(self, draws: Point) -> xr.Dataset:
        points, shape = each_draw(draws), draws["noise_spectrum"].shape[:2]
        rng = self._rng if len(points) > 1 else None
        signals, by = self.form.signals, getattr(self.form, "by", None)
        drawn = as_dataset(signals, (self.form.draw_factors(p, rng) for p in points), shape)
        return drawn.assign_coords(level=signals.levels(by)[1]) if by else drawn

    def posterior_predictive(self, draws: Point, rng: np.random.Generator) -> Point:
        values = np.array([self.form.simulate(point, rng) for point in each_draw(draws)])
        return {"y": values.reshape(draws["noise_spectrum"].shape[:2] + values.shape[1:])}

    def replicates(self, simulated: Point) -> xr.Dataset:
        signals = self.form.signals
        values, frames = signals.restored(simulated["y"] - self.form.zero).mT, signals.frames
        padded = np.full((*values.shape[:2], *self.trials.shape), np.nan)
        for i, length in enumerate(self.trials["n_frames"].values):
            positions = np.clip(np.linspace(0, signals.n_frames - 1, length), frames[0], frames[-1])
            lines = make_interp_spline(frames, values[:, :, i], 1, axis=2, check_finite=False)
            padded[:, :, i, :length] = lines(positions)
        return xr.Dataset({"y": (("chain", "draw", *self.trials.dims), padded)}, self.trials.coords)

    def groups(self, mode: Mode, inference: Inference) -> dict[str, xr.Dataset]:
        signals = self.form.signals
        vaf = uncentred_vaf(signals.recorded, rendered(self.form, mode.point))
        return {
            "fit": xr.Dataset({"vaf": vaf}),
            "mode": mode_group(mode.point, signals),
            "scaling": signals.scaling.to_dataset(),
        }

    def notes(self, mode: Mode) -> list[str]:
        signals = self.form.signals
        return signals.notes() + signals.likelihood_notes() + self.form.notes()


class LeastSquaresProblem(PrimitiveProblem):
    """Synergies as the field reports them: the least-squares fit of the recorded values."""

    def find_mode(self, rng: np.random.Generator, advance: Callable[[float], None]) -> Mode:
        form, recorded, self._rng = self.form, self.form.signals.recorded, rng
        self._found = found = form.least_squares(recorded, rng)
        advance(1)
        n_values = int(np.isfinite(recorded).sum())
        variance = max(np.nansum((recorded - found.fitted) ** 2) / n_values, 1e-300)
        self._noise_sd = np.full(recorded.shape[1], math.sqrt(variance))
        n_parameters = 1 + sum(v.size for name, v in found.factors.items() if name != "offset")
        value = -n_values / 2 * (math.log(math.tau * variance) + 1)
        return Mode(
            found.factors,
            value,
            n_parameters,
            n_values,
            found.converged,
            form.max_iterations * (not found.converged),
        )

    def posterior(self, draws: Point) -> xr.Dataset:
        labelled = self.form.labelled(self._found.factors)
        return as_dataset(
            self.form.signals, [labelled | {"noise_sd": (("channel",), self._noise_sd)}], (1, 1)
        )

    def groups(self, mode: Mode, inference: Inference) -> dict[str, xr.Dataset]:
        vaf = uncentred_vaf(self.form.signals.recorded, self._found.fitted)
        return {"fit": xr.Dataset({"vaf": vaf}), "scaling": self.form.signals.scaling.to_dataset()}

    def notes(self, mode: Mode) -> list[str]:
        return ["This is the least-squares fit of the recorded values.", *self.form.signals.notes()]


class _AroundMode(WhiteForm):
    """The posterior in the coordinates that make Laplace's Gaussian standard normal."""

    def __init__(self, problem: PrimitiveProblem) -> None:
        self._problem, self._curvature, solution = problem, problem.information, problem.solution
        self._centre, self._n_coupled = (
            problem.packing.vector(solution.point),
            Packing.of(problem.form).size,
        )
        self.size = problem.packing.size
        # In these coordinates, longer trajectories cost more than the mixing that they gain.
        self.options: dict[str, Any] = {"tune": 500, "max_treedepth": 6}
        self._scales = np.full(self.size - self._n_coupled, 0.01)  # of delays, in trials
        self._scales[: problem.form.n_hyperparameters] = np.sqrt(
            np.diag(solution.hyperparameter_covariance)
        )

    def _point(self, white: Floats) -> Point:
        coupled, rest = np.split(white, [self._n_coupled], axis=-1)
        steps = np.concatenate([self._curvature.colour(coupled), rest * self._scales], axis=-1)
        return self._problem.packing.point(self._centre + steps)

    def log_density(self, white: Floats) -> tuple[float, Floats]:
        try:
            value, gradient = self._problem.log_density(self._point(white))
        except (ValueError, ArithmeticError):  # a step far into the tails, which NUTS rejects
            return -math.inf, np.zeros(self.size)
        coupled, rest = np.split(self._problem.packing.vector(gradient), [self._n_coupled])
        return value, np.r_[self._curvature.whiten_gradient(coupled), rest * self._scales]

    def restore(self, white: Floats, rng: np.random.Generator) -> Point:
        points = self._point(white.reshape(-1, self.size))
        return {name: v.reshape(white.shape[:2] + v.shape[1:]) for name, v in points.items()}
