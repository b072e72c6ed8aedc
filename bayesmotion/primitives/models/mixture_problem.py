"""A mixture bound to its signals."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.inference.curvature import check_dense
from bayesmotion.inference.problem import Inference, Mode, Problem, as_draws
from bayesmotion.inference.supports import Point
from bayesmotion.inference.threads import map_threads
from bayesmotion.primitives.kernels.log_evidence import Evidence
from bayesmotion.primitives.kernels.mixtures import evidence, rows, tempering
from bayesmotion.primitives.kernels.mixtures.densities import SPREADS, bounded
from bayesmotion.primitives.kernels.mixtures.design import Shared
from bayesmotion.primitives.kernels.mixtures.ladder import Ladder
from bayesmotion.primitives.kernels.mixtures.printed import printed
from bayesmotion.primitives.kernels.mixtures.search import Search, Solution
from bayesmotion.primitives.models import points
from bayesmotion.primitives.models.base import Candidate, variance_accounted_for
from bayesmotion.primitives.models.layout import Layout

if TYPE_CHECKING:
    import pymc as pm

    from bayesmotion.primitives.models.mixtures import MixtureModel

_MAX_DRAWN = 200_000_000  # weights over all draws: 1.6 GB
_CONTENDING = 20.0  # nats below the best order, past which a finer evidence could not matter
_BATCH = 25  # draws with one random stream, so that threads do not change the result


class MixtureProblem(Problem):
    """Fits integrate each row's own parameters out, and then find or draw them."""

    def __init__(self, specification: "MixtureModel", layout: Layout) -> None:
        super().__init__(layout.full.trials)
        self.specification, self.layout = specification, layout
        self.design = specification.design(layout)
        fitter = getattr(specification, "fitter", "annealed")
        self.search = Search(
            self.design, specification.n_restarts, specification.max_iterations, fitter
        )
        self._detail: Floats = np.zeros(())

    def check_order(self, n_sources: int) -> None:
        """Refuse more sources than the data have dimensions."""
        n_rows, n_columns = self.design.rows.shape
        row, column = ("frames", "channels") if self.layout.synchronous else ("signals", "frames")
        most, what = min(
            (n_rows, row),
            (n_columns, f"independent {column}"),
            (self.design.basis.size, "waves up to max_cycles"),
        )
        if n_sources > most:
            raise ValueError(f"the order {n_sources} is above the number of {what}, {most}")

    def check_size(self, n_sources: int) -> None:
        """Refuse a curvature that would not fit in memory."""
        n_coefficients = n_sources * self.design.basis.size
        check_dense(n_coefficients + self.design.rows.shape[1], "use fewer frames or sources")

    def declare(self) -> "pm.Model":
        from bayesmotion.primitives.models.declaration import declare

        return declare(self.design, self.specification.n_sources)

    def find_mode(self, rng: np.random.Generator, advance: Callable[[float], None]) -> Mode:
        solved = self.specification.solved
        if solved is None or solved.mode is None:
            self.check_order(self.specification.n_sources)
            if self.design.sampled:
                self.check_size(self.specification.n_sources)
            mode = self.mode_of(self.search.solve(self.specification.n_sources, rng), rng)
        else:
            # A ladder spends little on each row's delays, and its criteria stand.
            shared = points.split(solved.mode.point)[0]
            own = rows.best_own(self.design, self.design.mixture(shared), rng)
            mode = replace(solved.mode, point=points.join(self.design, shared, own))
        shared, own = points.split(mode.point)
        self._detail = self.layout.detail(self.design.mixture(shared), own)
        advance(1)
        return mode

    def mode_of(self, solution: Solution, rng: np.random.Generator, n_starts: int = 6) -> Mode:
        """A solution in its conventional order and signs, with each row's best parameters."""
        design, own = self.design, solution.own
        turn = points.convention(design, solution.shared)
        shared = solution.shared._replace(innovations=turn @ solution.shared.innovations)
        mixture = design.mixture(shared)
        if own is None:
            own = rows.best_own(design, mixture, rng, n_starts)
        else:
            own = own._replace(weights=own.weights @ turn.T, delays=own.delays @ np.abs(turn.T))
        value = self.layout.per_trial(rows.conditional_log_likelihoods(design, mixture, own)).sum()
        return Mode(
            points.join(self.design, shared, own),
            float(value),
            points.n_parameters(design, shared),
            int(np.isfinite(design.rows).sum()),
            solution.converged,
            solution.n_iterations,
            solution.restarts,
        )

    def weigh(self, shared: Shared, rng: np.random.Generator, *, rough: bool = False) -> Evidence:
        """The evidence around a mode: NaN if the curvature there is indefinite."""
        try:
            if self.specification.evidence == "printed":
                own = rows.best_own(self.design, self.design.mixture(shared), rng)
                terms = printed(self.design, shared, own)
            else:
                terms = evidence.integrated(self.design, shared, rng, rough=rough)
        except np.linalg.LinAlgError:
            return Evidence()
        log_jacobian = float(self.layout.thinned.log_jacobian.sum())
        return terms._replace(log_likelihood=terms.log_likelihood + log_jacobian)

    def candidates(self, orders: Sequence[int], rng: np.random.Generator) -> dict[int, Candidate]:
        """One for each order whose search ended. Only contenders get the finest evidence."""
        ladder = Ladder(self.search, lambda shared: self.weigh(shared, rng, rough=True), rng)
        rungs, found = ladder.climb(orders), {}
        best = np.nanmax([-np.inf, *(rung.evidence.lap for rung in rungs.values())])
        for order, (solution, terms) in rungs.items():
            improvable = self.design.sampled or tempering.correctable(self.design, solution.shared)
            if improvable and terms.lap > best - _CONTENDING:
                terms = self.weigh(solution.shared, rng)
            found[order] = self._candidate(solution, terms, rng)
        return found

    def _candidate(
        self, solution: Solution, terms: Evidence, rng: np.random.Generator
    ) -> Candidate:
        mode = self.mode_of(solution, rng, n_starts=2)
        shared, own = points.split(mode.point)
        mixture = self.design.mixture(shared)
        fitted = self.layout.reconstruction(
            mixture.coefficients, own, self.layout.detail(mixture, own)
        )
        return Candidate(
            self.specification.with_order(len(shared.innovations)),
            mode,
            terms,
            variance_accounted_for(self.layout.full, fitted),
            "" if math.isfinite(terms.lap) else "the Hessian is indefinite",
        )

    def laplace(self, mode: Mode, shape: tuple[int, int], rng: np.random.Generator) -> Inference:
        design, n_draws, solved = self.design, math.prod(shape), self.specification.solved
        shared, own = points.split(mode.point)
        if self.search.fitter != "annealed" and solved is None:  # least squares is not a mode
            shared = self.search.finish(Solution(shared, -math.inf, own=own), rng).shared
        n_weights = (
            own.weights.size
            * (self.layout.full.values.size / design.rows.size) ** self.layout.synchronous
        )
        if n_draws * n_weights > _MAX_DRAWN:
            raise ValueError(
                f"{n_draws:,} draws of {n_weights:,.0f} weights would not fit in memory: "
                f"use draws={int(_MAX_DRAWN / n_weights / shape[0])} or fewer"
            )
        self.check_size(len(shared.innovations))
        terms = self.weigh(shared, rng) if solved is None else solved.evidence
        statistics = terms.statistics()
        if not statistics["valid"]:
            advice = (
                "The Hessian is indefinite, so the result holds the mode alone. Use fewer sources."
            )
            return Inference(as_draws(mode.point), statistics, [advice])
        drawn = evidence.draw_shared(design, shared, n_draws, rng)
        draws = {name: np.empty((n_draws, *value.shape)) for name, value in mode.point.items()}
        pointwise = np.empty((n_draws, len(self.trials)))

        def complete(batch: tuple[int, np.random.Generator]) -> None:
            for d in range(batch[0], min(batch[0] + _BATCH, n_draws)):
                own, values = rows.draw_own(design, design.mixture(drawn[d]), batch[1])
                pointwise[d] = self.layout.per_trial(values)
                for name, value in points.join(self.design, drawn[d], own).items():
                    draws[name][d] = value

        firsts = range(0, n_draws, _BATCH)
        map_threads(complete, zip(firsts, rng.spawn(len(firsts)), strict=True))
        draws = {name: value.reshape(*shape, *value.shape[1:]) for name, value in draws.items()}
        return Inference(draws, statistics, pointwise=pointwise)

    def pointwise(self, point: Point) -> Floats:
        mixture, rng = self.design.mixture(points.split(point)[0]), np.random.default_rng(0)
        return self.layout.per_trial(rows.log_likelihoods(self.design, mixture, rng, 2))

    def align(self, draws: Point, mode: Mode) -> Point:
        return points.aligned(self.design, draws, mode.point)

    def posterior(self, draws: Point) -> xr.Dataset:
        design, layout, leading = self.design, self.layout, ("chain", "draw")
        shared, own = points.split(draws)
        dataset = self.specification.primitives(
            layout, design.coefficients(shared), own, self._detail, leading
        )
        dataset = dataset.assign(layout.noise(design.column_variances(shared.noise), own.variances))
        if design.smooth:
            cutoff, slope = design.smoothness(shared.spectrum)
            dataset["spectral_slope"] = (leading, slope[..., 0])
            if design.cutoff is None:
                dataset["cutoff"] = (leading, cutoff[..., 0], {"units": "cycles per trial"})
        if design.delayed:
            spread = bounded(shared.spread[..., 0], SPREADS) * layout.full.n_frames
            dataset["delay_spread"] = (leading, spread, {"units": "frames"})
        return layout.labelled(dataset)

    def replicates(self, simulated: Point) -> xr.Dataset:
        layout, leading = self.layout, simulated["y"].shape[:2]
        values = np.full((*leading, *self.design.rows.shape), np.nan)
        values[..., ~np.isnan(self.design.rows)] = simulated["y"]
        values = layout.full.scaling.restore(layout.as_trials(values))
        padded = np.full((*leading, *self.trials.shape), np.nan)
        for i, length in enumerate(self.trials["n_frames"].values):
            positions = np.linspace(0, layout.full.n_frames - 1, length)
            padded[:, :, i, :length] = layout.between(values[:, :, i], -2, positions)
        return xr.Dataset({"y": (("chain", "draw", *self.trials.dims), padded)}, self.trials.coords)

    def groups(self, mode: Mode, inference: Inference) -> dict[str, xr.Dataset]:
        layout, (shared, own) = self.layout, points.split(mode.point)
        mixture = self.design.mixture(shared)
        fitted = layout.reconstruction(mixture.coefficients, own, self._detail)
        fit = {"vaf": variance_accounted_for(layout.full, fitted)}
        if self.design.smooth:
            fit["periodic"] = layout.period == 1
        stored = {
            "coefficients": (("source", "coefficient"), mixture.coefficients),
            "variances": ("column", mixture.variances),
            "spread": mixture.spread,
            "period": layout.period,
            "n_harmonics": layout.n_harmonics,
            "n_frames": layout.full.n_frames,
            "n_counted": len(layout.thinned.positions),
        }
        if not layout.synchronous and self._detail.ndim:
            stored["detail"] = (("source", "time"), self._detail)
        scaling = layout.full.scaling.to_dataset()
        return {"fit": xr.Dataset(fit), "mixture": xr.Dataset(stored), "scaling": scaling}

    def notes(self, mode: Mode) -> list[str]:
        notes = self.layout.thinned.notes()
        if self.design.smooth:
            kind = "periodic" if self.layout.period == 1 else "not periodic"
            cycles = self.design.basis.cycles.max()
            notes.append(f"Sources are taken as {kind}, with up to {cycles:.0f} cycles a trial.")
        return notes
