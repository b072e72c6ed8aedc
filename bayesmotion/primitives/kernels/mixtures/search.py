"""The search for a mixture's highest mode."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesmotion.inference.threads import map_threads
from bayesmotion.primitives.kernels.mixtures import fada, starts
from bayesmotion.primitives.kernels.mixtures.annealing import Phase, anneal
from bayesmotion.primitives.kernels.mixtures.design import Design, Own, Shared
from bayesmotion.primitives.kernels.mixtures.instantaneous import climb, regress
from bayesmotion.primitives.kernels.mixtures.particles import Effort
from bayesmotion.primitives.kernels.mixtures.rotation import sparsest
from bayesmotion.primitives.kernels.mixtures.rows import log_likelihoods

# With more noise than signal the likelihood has few maxima. Cooling then follows the one found.
_MELT = Phase(20, Effort(16, 6), 0.85, heat=(1.5, 0.4))
_COOL = Phase(60, Effort(16, 10, 2), 0.95, heat=(0.4, 0.03))
REHEAT = Phase(70, Effort(32, 12, 3), 0.96, heat=(0.2, 0.01))
GROW = Phase(30, Effort(32, 12, 3), 0.9)
SETTLE = Phase(14, Effort(64, 24, 4), 0.7, averaged=0.5)
_POLISH = Phase(20, Effort(128, 48, 8), 0.8, averaged=0.5)
_REWEIGH = Phase(40, Effort(1, 1, 16), 0.85, averaged=0.4)  # non-Gaussian weights, no delays
_SEARCH_ROWS = 500  # more rows make the search slower and no surer, so they join at the end
TYPICAL_ROWS = 200  # for which the phases are sized
_HOT_VARIANCE = 0.6


class Solution(NamedTuple):
    """The end of a search."""

    shared: Shared
    log_density: float
    converged: bool = True
    n_iterations: int = 0
    restarts: Sequence[float] = ()
    own: Own | None = None  # from fitters that find it themselves


class Search(NamedTuple):
    """A design, and how hard to try."""

    design: Design
    n_restarts: int
    max_iterations: int
    fitter: str = "annealed"

    def solve(self, n_sources: int, rng: np.random.Generator) -> Solution:
        """The best of the restarts, run until it no longer improves."""
        design = self.design
        if self.fitter != "annealed":
            return self.demix(n_sources, rng)
        if design.rotates:
            return self.climb(n_sources, None, rng)
        n_starts = 1 if design.sparse_weights else self.n_restarts
        streams = list(enumerate(rng.spawn(n_starts)))
        found = map_threads(lambda s: self.fresh(n_sources, s[1], shuffle=s[0] > 0), streams)
        best = max(found, key=lambda solution: solution.log_density)
        reached = sorted((solution.log_density for solution in found), reverse=True)
        if design.sampled:
            for i in range(1, len(reached)):  # what differs only by chance is the same mode
                if reached[i - 1] - reached[i] < 3 * self.chance:
                    reached[i] = reached[i - 1]
            best = self.refine(best, rng)
        return best._replace(restarts=reached)

    def refine(self, solution: Solution, rng: np.random.Generator) -> Solution:
        """Reheat any delays for as long as that helps, and then `finish`."""
        if self.design.delayed:
            solution = self._until_flat(solution, (REHEAT, SETTLE), rng)
        return self.finish(solution, rng)

    def finish(self, solution: Solution, rng: np.random.Generator) -> Solution:
        """Run stochastic EM, with no added noise, until it no longer improves."""
        return self._until_flat(solution, (_POLISH if self.design.delayed else _REWEIGH,), rng)

    @property
    def chance(self) -> float:
        """A difference in log density that particles and sweeps can make by chance."""
        return math.sqrt(len(self.design.rows))

    def climb(self, n_sources: int, previous: Shared | None, rng: np.random.Generator) -> Solution:
        """By L-BFGS, where sources can be rotated. `previous` is a lower order's mode."""
        design = self.design
        start = starts.principal(design, n_sources, previous)
        if design.sparse_sources and n_sources > 1:
            start = design.split(climb(replace(design, sparse_sources=False), start, 15).point)
            tries = [
                start,
                *(starts.shuffled(design, start, rng) for _ in range(self.n_restarts - 1)),
            ]
            tries = [t._replace(innovations=sparsest(t.innovations) @ t.innovations) for t in tries]
            start = max(tries, key=lambda shared: design.log_prior(shared)[0])
        top = climb(design, start, self.max_iterations)
        return Solution(design.split(top.point), top.value, top.converged, top.n_iterations)

    def fresh(self, n_sources: int, rng: np.random.Generator, *, shuffle: bool) -> Solution:
        """One search from the principal components, or from a random mixture of them."""
        design = self.design
        start = starts.principal(design, n_sources)
        start = starts.shuffled(design, start, rng) if shuffle else start
        if design.delayed:
            start = start._replace(noise=design.noise_at(_HOT_VARIANCE))
            return self.run(start, (_MELT, _COOL, SETTLE), rng)
        if design.positive_weights:
            return self.run(start, (_REWEIGH,), rng)
        exact = starts.without_delays_or_constraints(design)
        top = climb(exact, start, self.max_iterations)
        start = design.split(top.point)
        if not design.sparse_weights:
            return Solution(start, top.value, top.converged, top.n_iterations)
        if not design.positive_sources:
            turn = sparsest(regress(exact, exact.mixture(start)).mean[:, :-1].T)
            start = start._replace(innovations=turn @ start.innovations)
        return self.run(start, (), rng)

    def run(self, shared: Shared, phases: Sequence[Phase], rng: np.random.Generator) -> Solution:
        """Stochastic EM through `phases`."""
        design = few = self.design
        if len(design.rows) > _SEARCH_ROWS:
            few = replace(design, rows=rng.choice(design.rows, _SEARCH_ROWS, replace=False))
        # Few rows leave a rugged posterior, and make sweeps cheap: spend what is saved.
        boost = min(max(TYPICAL_ROWS // len(design.rows), 1), 3)
        phases = [
            phase._replace(
                n_sweeps=phase.n_sweeps * (1 if any(phase.heat) else boost),
                effort=phase.effort._replace(n_draws=phase.effort.n_draws * boost),
            )
            for phase in phases
        ]
        for phase in phases:
            used = few if any(phase.heat) else design
            shared = anneal(used, starts.transferred(shared, design, used), phase, rng)
            shared = starts.transferred(shared, used, design)
        value = log_likelihoods(design, design.mixture(shared), rng, 3).sum()
        n_sweeps = sum(phase.n_sweeps for phase in phases)
        return Solution(shared, float(value + design.log_prior(shared)[0]), True, n_sweeps)

    def _until_flat(
        self, best: Solution, phases: Sequence[Phase], rng: np.random.Generator
    ) -> Solution:
        n_sweeps, gain = best.n_iterations, math.inf
        best = self.run(best.shared, (), rng) if best.own is not None else best
        while gain > self.chance and n_sweeps < self.max_iterations:
            further = self.run(best.shared, phases, rng)
            n_sweeps, gain = n_sweeps + further.n_iterations, further.log_density - best.log_density
            best = further if gain > -self.chance / 2 else best
        return best._replace(converged=gain <= self.chance, n_iterations=n_sweeps)

    def demix(self, n_sources: int, rng: np.random.Generator) -> Solution:
        """The least-squares solution of FADA or of the general demixer."""
        means, signals = starts.spectra(self.design)
        free = self.fitter == "general"
        found = map_threads(
            lambda stream: fada.demix(signals, n_sources, stream, self.max_iterations, free=free),
            rng.spawn(self.n_restarts),
        )
        best = min(found, key=lambda demixed: demixed.error)
        shared, own = starts.from_demixed(self.design, best, means)
        return Solution(shared, -math.inf, best.converged, best.n_iterations, own=own)
