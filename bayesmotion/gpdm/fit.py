"""The fit of a GPDM to given trials, and the choice of its latent dimension."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.gpdm.kernels.density import (
    DYNAMICS,
    MAPPING,
    GPDMDensity,
)
from bayesmotion.gpdm.kernels.draws import redraw_channels
from bayesmotion.gpdm.kernels.fit import GPDMFit, find_mode
from bayesmotion.gpdm.kernels.hessian import AT_MODE, WhitenedPosterior, whitened_at_mode
from bayesmotion.gpdm.kernels.posterior import GPDMPosterior
from bayesmotion.gpdm.kernels.prediction import LearntGPDM
from bayesmotion.gpdm.priors import GPDMPriors
from bayesmotion.gpdm.results import (
    fit_notes,
    latent_coords,
    latent_mode_group,
    latents_and_hyperparameters,
)
from bayesmotion.inference.laplace import log_importance_weights
from bayesmotion.inference.problem import (
    Inference,
    Mode,
    Problem,
    WhiteForm,
    each_draw,
    evidence_statistics,
    mode_alone,
    short_of_mode,
)
from bayesmotion.inference.supports import Point
from bayesmotion.inference.threads import map_threads
from bayesmotion.trials.scaling import Scaling

if TYPE_CHECKING:
    import pymc as pm

_FREE = ("latent", "log_dynamics", "log_mapping")  # the PyMC model's free variables
_MAX_CHANNELS = 2000  # the start and each gradient use a matrix of channel by channel
_LARGEST_MATRIX = 3000  # with more rows in a kernel matrix, one gradient takes seconds
_TYPICAL_ITERATIONS = 200  # the progress bar covers 63% of what is left in this many iterations
_WEIGHTED_FRAMES, _FEWEST_WEIGHTS = 200_000, 100  # importance weights cost draws times frames
_DRAWS_AT_ONCE = 125  # of each chain, that one thread takes from white coordinates

# NUTS would turn back early because of the many stiff directions, and so move along the few slow
# ones by a random walk. Its trajectories are therefore doubled at least this many times.
_LEAST_DOUBLINGS = 5
_TUNE = 400
_FRAMES_FOR_THREADS = 200  # a smaller gradient holds the GIL, so parallel chains would gain nothing

_HOLD_OUT_EVERY = 5  # one frame in this many is held out, so that its neighbours locate it
_ENOUGH_FRAMES = 100  # small data sets hold out different frames in turn until this many are scored
_SELECTION_ITERATIONS = 80  # the held-out error settles long before the mode is reached
_NEGLIGIBLE = 0.01  # a further dimension must explain more than this share of the variance
_PATIENCE = 2  # how many dimensions are tried beyond the chosen one


@dataclass(eq=False)
class GPDMProblem(Problem):
    """A GPDM with a fixed latent dimension, on given trials. `GPDM` explains the settings."""

    trials: xr.DataArray
    declaration: Callable[["GPDMProblem"], "pm.Model"]
    _: KW_ONLY
    n_latent: int
    n_inducing: int | None
    priors: GPDMPriors
    max_iterations: int
    selection: xr.Dataset | None = None  # the held-out errors that chose the dimension

    main_variables = ("latent",)

    def __post_init__(self) -> None:
        super().__init__(self.trials)
        self.scaling = Scaling.fit(self.trials)
        self.scaling.check_width(_MAX_CHANNELS, "a GPDM")
        self.sequences = sequences = self.scaling.apply(self.trials)
        n_frames, n_latent, n_inducing = sum(map(len, sequences)), self.n_latent, self.n_inducing
        if min(n_inducing or n_frames, n_frames) > _LARGEST_MATRIX:
            raise ValueError(
                f"an exact GPDM takes up to {_LARGEST_MATRIX:,} frames, and these trials have "
                f'{n_frames:,}: use n_inducing="auto", or a number up to {_LARGEST_MATRIX:,}'
            )
        if n_latent >= n_frames:
            raise ValueError(f"n_latent must be below the {n_frames} frames, not {n_latent}")
        self.density = GPDMDensity.of(sequences, n_latent, n_inducing)
        self.joint = GPDMPosterior.of(self.density, self.priors)
        self.log_jacobian = float(self.scaling.log_jacobian(sequences).sum())
        self.latent_coords = latent_coords(self.trials, self.density)

    def declare(self) -> "pm.Model":
        return self.declaration(self)

    def coords(self) -> dict[str, Sequence[object] | np.ndarray]:
        """The coordinates of the PyMC model."""
        channels = self.scaling.channel[self.scaling.kept]
        return {
            "frame": np.arange(len(self.density.start)),
            "latent_dim": np.arange(self.n_latent),
            "channel": channels,
            "dynamics_term": DYNAMICS,
            "mapping_term": [*MAPPING, *(f"noise {name}" for name in channels)],
        }

    def find_mode(self, rng: np.random.Generator, advance: Callable[[float], None]) -> Mode:
        left = 1.0

        def on_iteration() -> None:
            nonlocal left
            advance(left / _TYPICAL_ITERATIONS)
            left -= left / _TYPICAL_ITERATIONS

        fit = find_mode(self.joint, self.max_iterations, on_iteration=on_iteration)
        advance(left)
        self.fitted: GPDMFit = fit
        rotations = self.n_latent * (self.n_latent - 1) // 2
        return Mode(
            dict(zip(_FREE, (fit.latent, fit.dynamics, fit.mapping), strict=True)),
            log_likelihood=fit.log_likelihood + self.log_jacobian,
            n_parameters=fit.latent.size + fit.mapping.size - rotations,
            n_observations=int((~np.isnan(self.density.mapping.values)).any(axis=1).sum()),
            converged=fit.converged,
            n_iterations=fit.n_iterations,
        )

    def log_density(self, point: Point) -> tuple[float, Point]:
        value, gradient = self.joint(np.concatenate([np.ravel(point[name]) for name in _FREE]))
        return value + self.log_jacobian, dict(zip(_FREE, self.joint.split(gradient), strict=True))

    def laplace(self, mode: Mode, shape: tuple[int, int], rng: np.random.Generator) -> Inference:
        """Laplace's method with the rotation fixed, and with a Hessian that is never stored."""
        whitened, advice = whitened_at_mode(self.joint, self.fitted.point), "Lower n_latent."
        if whitened is None:
            return mode_alone(mode, advice)
        white = rng.standard_normal((shape[0] * shape[1], len(whitened.point)))
        draws = self.align(WhiteGPDM(whitened).restore(white.reshape(*shape, -1), rng), mode)
        weighted = white[: max(_WEIGHTED_FRAMES // len(self.density.start), _FEWEST_WEIGHTS)]
        log_weights = log_importance_weights(weighted, whitened.log_densities(weighted))
        statistics = evidence_statistics(whitened.log_evidence, log_weights, self.log_jacobian)
        inference = Inference(draws, statistics | {"lap_mcse": whitened.log_evidence_error})
        return inference if whitened.distance < AT_MODE else short_of_mode(inference, advice)

    def white_form(self, mode: Mode) -> "WhiteGPDM | None":
        whitened = whitened_at_mode(self.joint, self.fitted.point)
        return None if whitened is None else WhiteGPDM(whitened)

    def posterior_predictive(self, draws: Point, rng: np.random.Generator) -> Point:
        def redraw(task: tuple[Point, np.random.Generator]) -> Floats:
            point, own = task
            return redraw_channels(self.density.mapping, point["latent"], point["log_mapping"], own)

        points, kept = each_draw(draws), self.scaling.kept
        values = np.array(map_threads(redraw, zip(points, rng.spawn(len(points)), strict=True)))
        values = values.reshape(*draws["latent"].shape[:3], -1)
        return {"y": self.scaling.centre[kept] + self.scaling.scale[kept] * values}

    def align(self, draws: Point, mode: Mode) -> Point:
        left, _, right = np.linalg.svd(draws["latent"].mT @ mode.point["latent"])
        return draws | {"latent": draws["latent"] @ (left @ right)}

    def posterior(self, draws: Point) -> xr.Dataset:
        return latents_and_hyperparameters(draws, self.density, self.scaling, self.latent_coords)

    def replicates(self, simulated: Point) -> xr.Dataset:
        scaling, y = self.scaling, simulated["y"]
        values = np.full((*y.shape[:2], *self.trials.shape), np.nan)
        trial, time = (self.latent_coords[name][1] for name in ("frame_trial", "frame_time"))
        values[:, :, trial, time] = scaling.restore(
            (y - scaling.centre[scaling.kept]) / scaling.scale[scaling.kept]
        )
        values[:, :, np.isnan(self.trials.values)] = np.nan
        return xr.Dataset({"y": (("chain", "draw", *self.trials.dims), values)}, self.trials.coords)

    def groups(self, mode: Mode, inference: Inference) -> dict[str, xr.Dataset]:
        groups = {
            "mode": latent_mode_group(self.fitted, self.density, self.latent_coords),
            "scaling": self.scaling.to_dataset(),
        }
        return groups if self.selection is None else groups | {"selection": self.selection}

    def notes(self, mode: Mode) -> list[str]:
        return self.scaling.notes() + fit_notes(self.fitted, self.density, self.selection)


class WhiteGPDM(WhiteForm):
    """The posterior in the coordinates that NUTS samples.

    In the model's own coordinates, the rotations bend the posterior into a ring that no mass matrix
    fits. Here the rotation is fixed, and the rest is whitened by the Hessian at the mode.
    """

    def __init__(self, whitened: WhitenedPosterior) -> None:
        self.whitened, self.size = whitened, len(whitened.point)
        self.options = {"tune": _TUNE, "mindepth": _LEAST_DOUBLINGS}
        if len(whitened.posterior.density.start) <= _FRAMES_FOR_THREADS:
            self.options["cores"] = 1

    def log_density(self, white: Floats) -> tuple[float, Floats]:
        return self.whitened.log_density(white)

    def restore(self, white: Floats, rng: np.random.Generator) -> Point:
        parts = np.array_split(white, -(-white.shape[-2] // _DRAWS_AT_ONCE), axis=-2)
        points = np.concatenate(map_threads(self.whitened.colour, parts), axis=-2)
        points += self.whitened.point
        return dict(zip(_FREE, self.whitened.posterior.split(points), strict=True))


def choose_dimension(problem: GPDMProblem, max_latent: int) -> GPDMProblem:
    """`problem` with the latent dimension that best reconstructs held-out frames.

    A dimension is enough if none of the next two lowers the held-out error by more than both 1% of
    the variance and one standard error.
    """
    values, time = problem.density.mapping.values, problem.density.dynamics.time
    inside = (time > 0) & (np.roll(time, -1) > 0) & ~np.isnan(values).all(axis=1)
    if inside.sum() < 2:
        raise ValueError(
            'n_latent="auto" needs two frames inside trials to hold out: give a number'
        )
    turn = np.where(inside, time % _HOLD_OUT_EVERY, -1)
    masks = [turn == t for t in np.unique(turn[inside])]
    masks = masks[: 1 + np.searchsorted(np.cumsum([m.sum() for m in masks]), _ENOUGH_FRAMES)]

    def errors(task: tuple[int, np.ndarray]) -> Floats:
        n_latent, hidden = task
        shown = np.split(np.where(hidden[:, None], np.nan, values), np.flatnonzero(time == 0)[1:])
        joint = GPDMPosterior.of(
            GPDMDensity.of(shown, n_latent, problem.n_inducing), problem.priors
        )
        mode = find_mode(joint, min(_SELECTION_ITERATIONS, problem.max_iterations))
        predicted = LearntGPDM.at(joint, mode.point).mapping.moments(mode.latent[hidden])[0]
        return np.nanmean((values[hidden] - predicted) ** 2, axis=1)

    most, chosen = min(max_latent, len(time) - 1), 1
    curve: list[Floats] = []
    while True:
        wanted = range(len(curve) + 1, min(chosen + _PATIENCE, most) + 1)
        found = map_threads(errors, [(n_latent, hidden) for n_latent in wanted for hidden in masks])
        curve += [
            np.concatenate(found[i : i + len(masks)]) for i in range(0, len(found), len(masks))
        ]
        if not any(_is_gain(curve[chosen - 1] - more) for more in curve[chosen:]):
            break
        chosen += 1

    table = np.array(curve)
    note = f"n_latent = {chosen} was chosen on {table.shape[1]} held-out frames."
    if chosen == max_latent:
        note += " That is max_latent, and more dimensions might do better."
    selection = xr.Dataset(
        {
            "held_out_error": ("n_latent", table.mean(axis=1), {"units": "share of the variance"}),
            "difference_se": (
                "n_latent",
                [_standard_error(row - table[chosen - 1]) for row in table],
            ),
        },
        {"n_latent": np.arange(1, len(table) + 1)},
        {"note": note},
    )
    return replace(problem, n_latent=chosen, selection=selection)


def _is_gain(savings: Floats) -> bool:
    return bool(savings.mean() > max(_NEGLIGIBLE, _standard_error(savings)))


def _standard_error(values: Floats) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values)))
