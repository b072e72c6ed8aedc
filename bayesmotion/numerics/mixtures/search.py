"""The search for a mixture's highest mode, at one order or along a ladder of them."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesmotion.numerics.mixtures import fada, starts
from bayesmotion.numerics.mixtures.annealing import NO_DELAYS, Phase, anneal
from bayesmotion.numerics.mixtures.design import Design, Own, Shared
from bayesmotion.numerics.mixtures.evidence import Terms
from bayesmotion.numerics.mixtures.instantaneous import climb, regress
from bayesmotion.numerics.mixtures.particles import Effort
from bayesmotion.numerics.mixtures.rotation import sparsest
from bayesmotion.numerics.mixtures.rows import log_likelihoods
from bayesmotion.numerics.parallel import map_threads

# With more noise than signal the likelihood has few maxima. Cooling then follows the one found.
_MELT = Phase(20, Effort(16, 6), 0.85, heat=(1.5, 0.4))
_COOL = Phase(60, Effort(16, 10, 2), 0.95, heat=(0.4, 0.03))
_REHEAT = Phase(70, Effort(32, 12, 3), 0.96, heat=(0.2, 0.01))
_GROW = Phase(30, Effort(32, 12, 3), 0.9)
_SETTLE = Phase(14, Effort(64, 24, 4), 0.7, averaged=0.5)
_POLISH = Phase(20, Effort(128, 48, 8), 0.8, averaged=0.5)
_REWEIGH = Phase(40, Effort(1, 1, 16), 0.85, averaged=0.4)  # non-Gaussian weights, no delays
_SEARCH_ROWS = 500  # more rows make the search slower and no surer, so they join at the end
_TYPICAL_ROWS = 200  # for which the phases are sized
_HOT_VARIANCE = 0.6
_OUT_OF_REACH = 3.0  # nats a row: no better search has closed a gap this wide between orders
_ROUNDS = 3  # of searching again around the best order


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
            return self._demix(n_sources, rng)
        if design.rotates:
            return self._climb(n_sources, None, rng)
        n_starts = 1 if design.sparse_weights else self.n_restarts
        streams = list(enumerate(rng.spawn(n_starts)))
        found = map_threads(lambda s: self._fresh(n_sources, s[1], shuffle=s[0] > 0), streams)
        best = max(found, key=lambda solution: solution.log_density)
        reached = sorted((solution.log_density for solution in found), reverse=True)
        if design.sampled:
            for i in range(1, len(reached)):  # what differs only by chance is the same mode
                if reached[i - 1] - reached[i] < 3 * self._noise:
                    reached[i] = reached[i - 1]
            if design.delayed:
                best = self._until_flat(best, (_REHEAT, _SETTLE), rng)
            best = self.finish(best, rng)
        return best._replace(restarts=reached)

    def finish(self, solution: Solution, rng: np.random.Generator) -> Solution:
        """Run stochastic EM, with no added noise, until it no longer improves."""
        return self._until_flat(solution, (_POLISH if self.design.delayed else _REWEIGH,), rng)

    def ladder(
        self,
        orders: Sequence[int],
        weigh: Callable[[Solution], Terms],
        rng: np.random.Generator,
    ) -> dict[int, tuple[Solution, Terms]]:
        """A solution for each ascending order, with the terms that `weigh` gives it.

        With delays, an order that was searched badly would lose to the next. So after one pass
        the orders around the best are searched again, also from each other's sources.
        """
        found: dict[int, tuple[Solution, Terms]] = {}
        design, previous, falls = self.design, None, 0

        def lap(order: int) -> float:
            return float(np.nan_to_num(sum(found[order][1]), nan=-np.inf))

        def offer(order: int, solution: Solution) -> None:
            if order not in found or solution.log_density > found[order][0].log_density:
                found[order] = solution, weigh(solution)

        def first_pass(order: int) -> None:
            if design.rotates:
                offer(order, self._climb(order, previous, rng))
            elif self.fitter != "annealed":
                offer(order, self.finish(self._demix(order, rng), rng))
            elif not design.delayed:
                offer(order, self.solve(order, rng))
            elif previous is not None and falls >= 2:  # past the peak, extra sources stay faint
                offer(
                    order, self._run(starts.resized(design, previous, order, rng), [_SETTLE], rng)
                )
            else:
                offer(order, self._fresh(order, rng, shuffle=False))
                # More sources cannot fit worse, unless their search went astray.
                highest = max(terms[0] for _, terms in found.values())
                if previous is not None and found[order][1][0] < highest - 4 * self._noise:
                    start = starts.resized(design, previous, order, rng)
                    offer(order, self._run(start, (_GROW, _SETTLE), rng))

        for order in orders:
            with suppress(np.linalg.LinAlgError):  # the order is then missing from the result
                first_pass(order)
            if order not in found:
                continue
            falls = falls + 1 if lap(order) < max(map(lap, found)) else 0
            previous = found[order][0].shared
        if not design.delayed or self.fitter != "annealed" or not found:
            return found

        tried: set[tuple[int, int]] = set()
        for _ in range(_ROUNDS):
            best = max(found, key=lap)
            if design.mixture(found[best][0].shared).spread < NO_DELAYS:
                break
            for source, target in (
                (best, best),
                (best, best - 1),
                (best - 1, best - 1),
                (best + 1, best + 1),
                (best + 1, best),
            ):
                if (source, target) in tried or not {source, target} <= set(found):
                    continue
                gap = lap(best) - min(lap(source), lap(target))
                if gap < _OUT_OF_REACH * len(design.rows) or not math.isfinite(gap):
                    tried.add((source, target))
                    start = starts.resized(design, found[source][0].shared, target, rng)
                    offer(target, self._run(start, (_REHEAT, _SETTLE), rng))
        for order in found:
            if lap(max(found, key=lap)) - lap(order) < 2 * self._noise:
                offer(order, self.finish(found[order][0], rng))
        return found

    @property
    def _noise(self) -> float:
        """A difference in log density that particles and sweeps can make by chance."""
        return math.sqrt(len(self.design.rows))

    def _climb(self, n_sources: int, previous: Shared | None, rng: np.random.Generator) -> Solution:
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

    def _fresh(self, n_sources: int, rng: np.random.Generator, *, shuffle: bool) -> Solution:
        design = self.design
        start = starts.principal(design, n_sources)
        start = starts.shuffled(design, start, rng) if shuffle else start
        if design.delayed:
            start = start._replace(noise=design.noise_at(_HOT_VARIANCE))
            return self._run(start, (_MELT, _COOL, _SETTLE), rng)
        if design.positive_weights:
            return self._run(start, (_REWEIGH,), rng)
        exact = starts.without_delays_or_constraints(design)
        top = climb(exact, start, self.max_iterations)
        start = design.split(top.point)
        if not design.sparse_weights:
            return Solution(start, top.value, top.converged, top.n_iterations)
        if not design.positive_sources:
            turn = sparsest(regress(exact, exact.mixture(start)).mean[:, :-1].T)
            start = start._replace(innovations=turn @ start.innovations)
        return self._run(start, (), rng)

    def _run(self, shared: Shared, phases: Sequence[Phase], rng: np.random.Generator) -> Solution:
        design = few = self.design
        if len(design.rows) > _SEARCH_ROWS:
            few = replace(design, rows=rng.choice(design.rows, _SEARCH_ROWS, replace=False))
        # Few rows leave a rugged posterior, and make sweeps cheap: spend what is saved.
        boost = min(max(_TYPICAL_ROWS // len(design.rows), 1), 3)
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
        value = log_likelihoods(design, design.mixture(shared), rng, 128).sum()
        n_sweeps = sum(phase.n_sweeps for phase in phases)
        return Solution(shared, float(value + design.log_prior(shared)[0]), True, n_sweeps)

    def _until_flat(
        self, best: Solution, phases: Sequence[Phase], rng: np.random.Generator
    ) -> Solution:
        n_sweeps, gain = best.n_iterations, math.inf
        best = self._run(best.shared, (), rng) if best.own is not None else best
        while gain > self._noise and n_sweeps < self.max_iterations:
            further = self._run(best.shared, phases, rng)
            n_sweeps, gain = n_sweeps + further.n_iterations, further.log_density - best.log_density
            best = further if gain > -self._noise / 2 else best
        return best._replace(converged=gain <= self._noise, n_iterations=n_sweeps)

    def _demix(self, n_sources: int, rng: np.random.Generator) -> Solution:
        means, signals = starts.spectra(self.design)
        free = self.fitter == "general"
        found = map_threads(
            lambda stream: fada.demix(signals, n_sources, stream, self.max_iterations, free=free),
            rng.spawn(self.n_restarts),
        )
        best = min(found, key=lambda demixed: demixed.error)
        shared, own = starts.from_demixed(self.design, best, means)
        return Solution(shared, -math.inf, best.converged, best.n_iterations, own=own)
