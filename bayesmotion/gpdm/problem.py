"""The GPDM on given trials: its PyMC declaration, and the fast fit of the same density."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.gpdm.kernels.density import (
    CHANNEL_NOISE_FLOOR,
    DYNAMICS,
    MAPPING,
    PROCESS_NOISE_FLOOR,
    GPDMDensity,
)
from bayesmotion.gpdm.kernels.draws import redraw_channels
from bayesmotion.gpdm.kernels.fit import GPDMFit, find_mode
from bayesmotion.gpdm.kernels.posterior import GPDMPosterior
from bayesmotion.gpdm.laplace import AT_MODE, evidence_statistics, gaussian_at_mode
from bayesmotion.gpdm.sampling import FREE, WhiteGPDM
from bayesmotion.inference.problem import (
    Inference,
    Mode,
    Problem,
    each_draw,
    mode_alone,
    short_of_mode,
)
from bayesmotion.inference.supports import Point
from bayesmotion.inference.threads import map_threads
from bayesmotion.trials.scaling import Scaling

if TYPE_CHECKING:
    import pymc as pm

    from bayesmotion.gpdm.model import GPDM

_EXACT_FRAMES, _INDUCING = 200, 50  # what "auto" means
_LARGEST_MATRIX = 3000  # rows of a kernel matrix: a gradient then takes seconds
_TYPICAL_ITERATIONS = 200  # the progress bar covers 63% of what is left in this many
_AT_FLOOR = 1.05  # a noise SD within this ratio of its floor is reported


class GPDMProblem(Problem):
    """The free variables describe standardised channels; the rest is in the user's units."""

    main_variables = ("latent",)
    fitted: GPDMFit  # set by `find_mode`
    selection: xr.Dataset | None = None  # the curve that chose the dimension

    def __init__(self, settings: "GPDM", trials: xr.DataArray, n_latent: int) -> None:
        super().__init__(trials)
        self.settings = settings
        self.scaling = Scaling.fit(trials)
        self.sequences = sequences = self.scaling.apply(trials)
        lengths = [len(sequence) for sequence in sequences]
        n_frames, n_inducing = sum(lengths), settings.n_inducing
        if n_inducing == "auto":
            n_inducing = None if n_frames <= _EXACT_FRAMES else _INDUCING
        if min(n_inducing or n_frames, n_frames) > _LARGEST_MATRIX:
            raise ValueError(
                f"an exact GPDM takes up to {_LARGEST_MATRIX:,} frames, and these trials have "
                f'{n_frames:,}: use n_inducing="auto", or a number up to {_LARGEST_MATRIX:,}'
            )
        if n_latent >= n_frames:
            raise ValueError(f"n_latent must be below the {n_frames} frames, not {n_latent}")
        self.n_inducing = n_inducing
        self.density = GPDMDensity.of(sequences, n_latent, n_inducing)
        self.joint = GPDMPosterior.of(self.density, settings.priors)
        self.log_jacobian = float(self.scaling.log_jacobian(sequences).sum())
        self.frame_trial = np.repeat(np.arange(len(lengths)), lengths)  # positions in `trials`

    def declare(self) -> "pm.Model":
        import pymc as pm

        from bayesmotion.gpdm.distribution import latent_paths, observe_channels

        density, priors, kept = self.density, self.settings.priors, self.scaling.kept
        channels = self.scaling.channel[kept]
        coords = {
            "frame": np.arange(len(density.start)),
            "latent_dim": np.arange(density.start.shape[1]),
            "channel": channels,
            "dynamics_term": DYNAMICS,
            "mapping_term": [*MAPPING, *(f"noise {name}" for name in channels)],
        }
        with pm.Model(coords=coords) as model:
            log_dynamics = pm.Normal("log_dynamics", *priors.dynamics(), dims="dynamics_term")
            log_mapping = pm.Normal("log_mapping", *priors.mapping(density), dims="mapping_term")
            latent = latent_paths(
                "latent", log_dynamics, density.dynamics, density.start, ("frame", "latent_dim")
            )
            centre, scale = self.scaling.centre[kept], self.scaling.scale[kept]
            observe_channels(
                "y", latent, log_mapping, density.mapping, centre, scale, ("frame", "channel")
            )
        return model

    def find_mode(self, rng: np.random.Generator, advance: Callable[[float], None]) -> Mode:
        left = 1.0

        def on_iteration() -> None:
            nonlocal left
            advance(left / _TYPICAL_ITERATIONS)
            left -= left / _TYPICAL_ITERATIONS

        fit = find_mode(self.joint, self.settings.max_iterations, on_iteration=on_iteration)
        advance(left)
        self.fitted, d = fit, fit.latent.shape[1]
        rotations = d * (d - 1) // 2
        return Mode(
            dict(zip(FREE, (fit.latent, fit.dynamics, fit.mapping), strict=True)),
            log_likelihood=fit.log_likelihood + self.log_jacobian,
            n_parameters=fit.latent.size + fit.mapping.size - rotations,
            n_observations=int((~np.isnan(self.density.mapping.values)).any(axis=1).sum()),
            converged=fit.converged,
            n_iterations=fit.n_iterations,
        )

    def log_density(self, point: Point) -> tuple[float, Point]:
        value, gradient = self.joint(np.concatenate([np.ravel(point[name]) for name in FREE]))
        return value + self.log_jacobian, dict(zip(FREE, self.joint.split(gradient), strict=True))

    def laplace(self, mode: Mode, shape: tuple[int, int], rng: np.random.Generator) -> Inference:
        gaussian = gaussian_at_mode(self.joint, self.fitted.point)
        if gaussian is None:
            return mode_alone(mode, "Lower n_latent.")
        white = rng.standard_normal((shape[0] * shape[1], len(gaussian.point)))
        draws = self.align(WhiteGPDM(gaussian).restore(white.reshape(*shape, -1), rng), mode)
        inference = Inference(draws, evidence_statistics(gaussian, white, self.log_jacobian))
        return (
            inference
            if gaussian.distance < AT_MODE
            else short_of_mode(inference, "Lower n_latent.")
        )

    def white_form(self, mode: Mode) -> WhiteGPDM | None:
        gaussian = gaussian_at_mode(self.joint, self.fitted.point)
        return None if gaussian is None else WhiteGPDM(gaussian)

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
        latent, lead = draws["latent"], ("chain", "draw")
        dynamics, mapping = np.exp(draws["log_dynamics"]), np.exp(draws["log_mapping"])
        channel_noise = self.scaling.restore_spread(
            self.density.mapping.noise(draws["log_mapping"])
        )
        process_noise = self.density.dynamics.noise(draws["log_dynamics"])
        variance = latent.var(axis=-2)
        variables = {
            "latent": ((*lead, "frame", "latent_dim"), latent),
            "variance_share": ((*lead, "latent_dim"), variance / variance.sum(-1, keepdims=True)),
            "channel_scale": ((*lead, "channel"), mapping[..., :1] * channel_noise),
            "channel_noise": ((*lead, "channel"), channel_noise),
            "lengthscale": (lead, mapping[..., 1]),
            "dynamics_scale": (lead, dynamics[..., 0] * process_noise),
            "dynamics_lengthscale": ((*lead, "lag"), dynamics[..., 1:3]),
            "dynamics_linear": ((*lead, "lag"), dynamics[..., 3:5] * process_noise[..., None]),
            "process_noise": (lead, process_noise),
        }
        return xr.Dataset(variables, {**self._coords(), **self.scaling.coords(), "lag": [1, 2]})

    def replicates(self, simulated: Point) -> xr.Dataset:
        scaling, y = self.scaling, simulated["y"]
        values = np.full((*y.shape[:2], *self.trials.shape), np.nan)
        values[:, :, self.frame_trial, self.density.dynamics.time] = scaling.restore(
            (y - scaling.centre[scaling.kept]) / scaling.scale[scaling.kept]
        )
        values[:, :, np.isnan(self.trials.values)] = np.nan
        return xr.Dataset({"y": (("chain", "draw", *self.trials.dims), values)}, self.trials.coords)

    def groups(self, mode: Mode, inference: Inference) -> dict[str, xr.Dataset]:
        fit, dims = self.fitted, ("frame", "latent_dim")
        variables = {
            "latent": (dims, fit.latent),
            "latent_sd": (dims, fit.latent_sd),
            "variance_share": ("latent_dim", fit.variance_share),
            "log_dynamics": ("dynamics_term", fit.dynamics),
            "log_mapping": ("mapping_term", fit.mapping),
        }
        if len(self.density.mapping.clusters):
            variables["inducing_points"] = (("inducing", "latent_dim"), fit.inducing_points)
        groups = {
            "mode": xr.Dataset(variables, self._coords()),
            "scaling": self.scaling.to_dataset(),
        }
        return groups if self.selection is None else groups | {"selection": self.selection}

    def notes(self, mode: Mode) -> list[str]:
        notes, fit = self.scaling.notes(), self.fitted
        shares = ", ".join(f"{share:.0%}" for share in fit.variance_share)
        notes.append(f"Latent dimensions: {len(fit.variance_share)}. Shares of variance: {shares}.")
        if self.selection is not None:
            notes.append(self.selection.attrs["note"])
        if len(self.density.mapping.clusters):
            notes.append(
                f"The likelihood is a lower bound, from {len(fit.inducing_points)} inducing points."
            )
        if floored := int(np.sum(fit.channel_noise < _AT_FLOOR * CHANNEL_NOISE_FLOOR)):
            notes.append(
                f"Channels with noise at its floor, {CHANNEL_NOISE_FLOOR:.0%} of the SD: {floored}."
            )
        if (
            fit.process_noise
            < _AT_FLOOR * PROCESS_NOISE_FLOOR * self.density.dynamics.prediction_error
        ):
            notes.append("At the mode the process noise is on its floor. Only NUTS estimates it.")
        return notes

    def _coords(self) -> dict[str, tuple[str, np.ndarray]]:
        """Each frame's `trial` and `time` as labels, and as positions in the observed data."""
        frame_time = self.density.dynamics.time
        return {
            "frame": ("frame", np.arange(len(self.frame_trial))),
            "trial": ("frame", self.trials["trial"].values[self.frame_trial]),
            "time": ("frame", self.trials["time"].values[frame_time]),
            "frame_trial": ("frame", self.frame_trial),
            "frame_time": ("frame", frame_time),
            "latent_dim": ("latent_dim", np.arange(self.density.start.shape[1])),
        }
