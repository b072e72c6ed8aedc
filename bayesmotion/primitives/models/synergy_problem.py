"""A model of non-negative synergies, bound to trials."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesmotion.arrays import Flags
from bayesmotion.inference.problem import Inference, Mode, Problem
from bayesmotion.inference.supports import Point
from bayesmotion.primitives.kernels.log_evidence import Evidence
from bayesmotion.primitives.kernels.mixtures import noise as shared_noise
from bayesmotion.primitives.kernels.synergies.fit import State
from bayesmotion.primitives.kernels.synergies.labels import (
    by_power,
    nearest_order,
    powers,
    relabelling,
)
from bayesmotion.primitives.kernels.synergies.noise import NoisePrior, NoiseState
from bayesmotion.primitives.kernels.synergies.posterior import Posterior
from bayesmotion.primitives.kernels.synergies.redundancy import redundancy
from bayesmotion.primitives.kernels.synergies.search import Search
from bayesmotion.primitives.models.base import variance_accounted_for
from bayesmotion.primitives.models.signals import Signals
from bayesmotion.primitives.models.synergy_adjustment import adjusted
from bayesmotion.primitives.models.synergy_data import Envelopes
from bayesmotion.primitives.models.synergy_projection import shared_group

if TYPE_CHECKING:
    import pymc as pm

    from bayesmotion.primitives.models.synergy_model import SynergyModel

MAX_DRAWN_VALUES = 300_000_000  # 2.4 GB
_UNUSED = 1e-8  # share of the signals' power


@dataclass(frozen=True, kw_only=True)
class SynergyMode(Mode):
    """With the fitter's own state, and the posterior if finding the mode took it."""

    state: State
    integrated: State | None = None


@dataclass(frozen=True, kw_only=True)
class _Integrated(Inference):
    """Laplace's draws, with the posterior that they are from."""

    posterior: Posterior


class SynergyProblem(Problem):
    """The free variables are the structure's factors, the weights' locations and the noise's."""

    def __init__(
        self, specification: "SynergyModel", signals: Signals, mirrored: Flags | None = None
    ) -> None:
        super().__init__(signals.trials)
        self.mirrored = np.flatnonzero([] if mirrored is None else mirrored)
        self.specification = specification
        self.data = Envelopes.of(signals, common_unit=specification.noise == "constant")
        self.structure = specification.structure(signals, len(signals.values))
        self.share = signals.n_independent / signals.n_frames
        levels = shared_noise.LEVEL_MEAN, shared_noise.LEVEL_SD, shared_noise.FLOOR
        self.prior = NoisePrior(*shared_noise.NOISE[specification.noise], *levels)
        noise = NoiseState(self.prior, specification.column_axis, self.share, self.prior.level_mean)
        self.search = Search(self.structure, self.data.values, noise, specification.max_iterations)
        self.seen = ~np.isnan(self.data.values)
        shape, axis = self.seen.shape, specification.column_axis
        self.row_shape = tuple(1 if i == axis else n for i, n in enumerate(shape))
        self.column_shape = tuple(n if i == axis else 1 for i, n in enumerate(shape))

    def declare(self) -> "pm.Model":
        from bayesmotion.primitives.models.synergy_declaration import declare

        return declare(self)

    def variance(self, noise: dict[str, Any]) -> Any:
        """Of the noise, from arrays or from PyTensor's variables."""
        columns = self.prior.column_variance(noise["noise_level"], noise.get("noise_columns", 0.0))
        return columns * noise.get("noise_rows", 1.0)

    def _point(self, state: State) -> Point:
        point, noise = dict(state.means), state.noise
        point["noise_level"] = np.asarray(noise.level)
        if self.structure.located:
            point["weight_location"] = state.locations
        if self.prior.column_sd:
            point |= {
                "noise_columns": noise.columns,
                "noise_rows": noise.row_rate / noise.row_shape,
            }
        return point

    def find_mode(self, rng: np.random.Generator, advance: Callable[[float], None]) -> SynergyMode:
        solved = self.specification.solved
        if solved and isinstance(solved.mode, SynergyMode) and not self.mirrored.size:
            return solved.mode
        if self.prior.column_sd:
            self.search.check_integrable()
        n_starts, integrated = self.specification.n_restarts, None
        scouts = self.search.scout(n_starts, rng, lambda: advance(0.7 / n_starts))
        start = scouts[0]
        if self.prior.column_sd:  # at a joint mode, one channel or frame would have no noise
            start = integrated = by_power(self.structure, self.search.best_posterior(scouts, rng))
        state = self.search.mode(start, learn_noise=integrated is None)
        state = state if integrated else by_power(self.structure, state)
        advance(0.3)
        point = self._point(state)
        variance = self.variance(point)
        errors = (self.data.values - self.structure.combine(point)) ** 2
        log_likelihood = -0.5 * np.nansum(errors / variance + np.log(2 * np.pi * variance))
        return SynergyMode(
            point,
            log_likelihood=float(self.share * (log_likelihood + self.data.log_jacobian.sum())),
            n_parameters=self._n_parameters(point),
            n_observations=round(self.share * self.seen.sum()),
            converged=state.converged and (integrated is None or integrated.converged),
            n_iterations=state.n_iterations,
            state=state,
            integrated=integrated,
        )

    def _n_parameters(self, point: Point) -> int:
        """Less one scale a primitive. What belongs to a frame counts as much as the frame does."""
        timed = self.structure.timed, "noise_columns" if self.row_shape[1] == 1 else "noise_rows"
        count = sum(
            np.size(value) * (self.share if n in timed else 1) for n, value in point.items()
        )
        count -= np.size(point.get("weight_location", ()))
        return round(count - sum(scale.columns.max() + 1 for scale in self.structure.scales))

    def integrate(self, mode: Mode) -> Posterior:
        """The posterior around the mode."""
        assert isinstance(mode, SynergyMode)
        self.search.check_integrable()
        return Posterior(
            self.search.integration, mode.integrated or self.search.posterior(mode.state)
        )

    def evidence(self, posterior: Posterior) -> Evidence:
        """The three terms of `lap`, in the user's units."""
        log_likelihood, log_prior, log_volume = posterior.terms()
        log_likelihood += self.share * float(self.data.log_jacobian.sum())
        charge = redundancy(posterior.ascent, posterior.state)
        return Evidence(log_likelihood, log_prior - charge, log_volume, charge)

    def laplace(self, mode: Mode, shape: tuple[int, int], rng: np.random.Generator) -> Inference:
        n_draws, size = math.prod(shape), sum(np.size(value) for value in mode.point.values())
        if n_draws * size > MAX_DRAWN_VALUES:
            raise ValueError(
                f"{n_draws:,} draws of {size:,} parameters exceed the limit of "
                f"{MAX_DRAWN_VALUES:,} values; ask for draws={MAX_DRAWN_VALUES // size // shape[0]}"
            )
        posterior = self.integrate(mode)
        state, draws = posterior.state, posterior.draws(n_draws, rng)
        noise = zip(("level", "columns", "rows"), state.noise.draws(n_draws, rng), strict=True)
        draws |= {f"noise_{name}": values for name, values in noise}
        if self.structure.located:
            sds = np.sqrt(posterior.ascent.location_variances(state))
            draws["weight_location"] = rng.normal(state.locations, sds, (n_draws, len(sds)))
        unsettled = "The posterior of the synergies did not settle. Raise max_iterations."
        return _Integrated(
            {name: draws[name].reshape(shape + np.shape(mode.point[name])) for name in mode.point},
            self.evidence(posterior).statistics() | {"converged": state.converged},
            [] if state.converged else [unsettled],
            posterior=posterior,
        )

    def adjusted(
        self, mode: Mode, inference: Inference, rng: np.random.Generator
    ) -> tuple[Point, dict[str, Any]] | None:
        if not isinstance(inference, _Integrated):  # NUTS gives the model's own posterior
            return None
        return adjusted(self.trials, inference.posterior, inference.draws, rng)

    def sampling_form(self, mode: Mode) -> tuple["pm.Model", Point, Callable[[Point], Point]]:
        """NUTS starts at the posterior's mean, since the mode lies on the bounds."""
        return self.model, self._point(self.integrate(mode).state), lambda draws: draws

    def align(self, draws: Point, mode: Mode) -> Point:
        draws = {name: values.copy() for name, values in draws.items()}
        for index in np.ndindex(draws["weights"].shape[:2]):
            for scale in self.structure.scales:
                order = nearest_order(scale, mode.point[scale.factor], draws[scale.factor][index])
                moves = relabelling(self.structure, scale, order)
                moves["weight_location"] = moves["weights"]
                for name in moves.keys() & draws.keys():
                    draws[name][index] = draws[name][index][..., moves[name]]
        return draws

    def posterior(self, draws: Point) -> xr.Dataset:
        labelled = self.specification.labelled(draws, self.structure, self.data)
        level = draws["noise_level"][..., None, None, None]
        columns = self.prior.column_variance(level, draws.get("noise_columns", 0.0))
        rows = draws.get("noise_rows", np.ones_like(level))
        variance = columns.mean(axis=(2, 3)) * rows.mean(axis=(2, 3)) * np.ones(self.seen.shape[2])
        labelled["noise_sd"] = (
            ("chain", "draw", "channel"),
            np.abs(self.data.by_channel(variance**0.5)),
        )
        if self.data.offset.any():
            labelled["offset"] = 0 * labelled["noise_sd"] + self.data.offset
        return labelled

    def replicates(self, simulated: Point) -> xr.Dataset:
        values = np.full(simulated["y"].shape[:2] + self.seen.shape, np.nan)
        values[:, :, self.seen] = simulated["y"]
        labelled = self.data.signals.labelled(self.data.standardised(values), ("chain", "draw"))
        return labelled.to_dataset(name="y")

    def groups(self, mode: Mode, inference: Inference) -> dict[str, xr.Dataset]:
        """`primitives` keeps what trials share, as the fitter has it, to explain new trials by."""
        assert isinstance(mode, SynergyMode)
        shared = shared_group(self, mode, inference.draws)
        return {"primitives": shared, "fit": xr.Dataset({"vaf": self.vaf(mode)})}

    def vaf(self, mode: Mode) -> float:
        """The uncentred share of the signals' power that the mode accounts for."""
        fitted = self.data.standardised(self.structure.combine(mode.point))
        return variance_accounted_for(self.data.signals, fitted)

    def notes(self, mode: Mode) -> list[str]:
        notes = self.data.notes()
        if self.mirrored.size:
            notes.append(
                f"Mirrored copies of other channels ({self.mirrored.size}) have loadings of their "
                f"own. They count in this fit's criteria, and not in those of select_model."
            )
        if self.share < 1:
            notes.append(
                f"Neighbouring frames share their noise, so criteria and Laplace's intervals count "
                f"each as {self.share:.2f} of an independent one. NUTS counts them in full."
            )
        for scale in self.structure.scales:
            power = powers(scale, mode.point)
            if n_unused := int(np.sum(power < _UNUSED)):
                notes.append(f"The mode leaves {n_unused} of {len(power)} primitives unused.")
        return notes
