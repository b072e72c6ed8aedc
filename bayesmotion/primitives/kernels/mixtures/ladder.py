"""One mixture at ascending orders, whose searches help each other."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bayesmotion.primitives.kernels.log_evidence import Evidence
from bayesmotion.primitives.kernels.mixtures import rows, starts
from bayesmotion.primitives.kernels.mixtures.annealing import NO_DELAYS, Phase
from bayesmotion.primitives.kernels.mixtures.design import Shared
from bayesmotion.primitives.kernels.mixtures.search import (
    GROW,
    REHEAT,
    SETTLE,
    TYPICAL_ROWS,
    Search,
    Solution,
)

_OUT_OF_REACH = 3.0  # nats a row: a better search does not close a gap this wide between orders
_IN_DOUBT = 0.2  # nats a row: what a wrong mode can lose, and one more source then win back
_CLEAN = 0.02  # share of variance: with less noise, cooling ends far short of the mode
_ROUNDS = 3  # of searching again around the best order


class Rung(NamedTuple):
    """The best solution at one order."""

    solution: Solution
    evidence: Evidence


@dataclass
class Ladder:
    """The rungs found so far. `weigh` gives the evidence around a mode."""

    search: Search
    weigh: Callable[[Shared], Evidence]
    rng: np.random.Generator
    rungs: dict[int, Rung] = field(default_factory=dict)

    def climb(self, orders: Sequence[int]) -> dict[int, Rung]:
        """A rung for each of the ascending `orders`, but for those whose search broke down.

        With delays, an order that was searched badly would lose to the next. So after one pass
        the orders around the best are searched again, also from each other's sources.
        """
        for order in orders:
            with suppress(np.linalg.LinAlgError):
                self._add(order)
        if self.rungs and self.search.design.delayed and self.search.fitter == "annealed":
            for revisit in (self._search_again, self._doubt, self._finish):
                with suppress(np.linalg.LinAlgError):  # the rungs found so far stand
                    revisit()
        return self.rungs

    def _add(self, order: int) -> None:
        search, rng, below = self.search, self.rng, max(self.rungs, default=None)
        if search.design.rotates:
            previous = self.rungs[below].solution.shared if below else None
            self._offer(order, search.climb(order, previous, rng))
        elif search.fitter != "annealed":
            self._offer(order, search.finish(search.demix(order, rng), rng))
        elif not search.design.delayed:
            self._offer(order, search.solve(order, rng))
        elif below and sum(n > self._best for n in self.rungs) >= 2:
            self._carry(below, order, [SETTLE])  # past the peak, extra sources stay faint
        else:
            found = search.fresh(order, rng, shuffle=False)
            self._offer(order, search.refine(found, rng) if self._clean(found) else found)
            # More sources cannot fit worse, unless their search went astray.
            fits = {n: rung.evidence.log_likelihood for n, rung in self.rungs.items()}
            if below and fits[order] < max(fits.values()) - 4 * search.chance:
                self._carry(below, order, [GROW, SETTLE])

    def _search_again(self) -> None:
        design, tried = self.search.design, set()
        for _ in range(_ROUNDS):
            best = self._best
            if design.mixture(self.rungs[best].solution.shared).spread < NO_DELAYS:
                return
            for steps in ((0, 0), (0, -1), (-1, -1), (1, 1), (1, 0)):
                source, target = move = best + steps[0], best + steps[1]
                if move in tried or not set(move) <= set(self.rungs):
                    continue
                if max(map(self._behind, move)) < self._nats(_OUT_OF_REACH):
                    tried.add(move)
                    self._carry(source, target, [REHEAT, SETTLE])

    def _doubt(self) -> None:
        """Start one order below the best afresh, while a wrong mode could be why it is behind."""
        search = self.search
        for _ in range(search.n_restarts):
            fewer = self._best - 1
            if fewer not in self.rungs or self._behind(fewer) > self._nats(_IN_DOUBT):
                return
            start = search.fresh(fewer, self.rng, shuffle=True).shared
            self._offer(fewer, search.run(start, [REHEAT, SETTLE], self.rng))
            self._carry(fewer, fewer, [REHEAT, SETTLE])

    def _finish(self) -> None:
        for order, rung in self.rungs.items():
            if self._behind(order) < 2 * self.search.chance:
                self._offer(order, self.search.finish(rung.solution, self.rng))

    def _carry(self, source: int, target: int, phases: Sequence[Phase]) -> None:
        """Search one order from the sources of another."""
        shared = self.rungs[source].solution.shared
        start = starts.resized(self.search.design, shared, target, self.rng)
        self._offer(target, self.search.run(start, phases, self.rng))

    def _offer(self, order: int, solution: Solution) -> None:
        if order not in self.rungs or solution.log_density > self.rungs[order].solution.log_density:
            self.rungs[order] = Rung(solution, self.weigh(solution.shared))

    def _clean(self, solution: Solution) -> bool:
        design = self.search.design
        mixture = design.mixture(solution.shared)
        left = rows.residuals(
            design, mixture, rows.draw_own(design, mixture, *self.rng.spawn(1))[0]
        )
        return bool((left**2).sum() < _CLEAN * (design.centred**2).sum())

    def _nats(self, per_row: float) -> float:
        """A margin. It does not shrink for few rows, whose searches go further astray."""
        return per_row * max(len(self.search.design.rows), TYPICAL_ROWS)

    @property
    def _best(self) -> int:
        return max(self.rungs, key=lambda n: np.nan_to_num(self.rungs[n].evidence.lap, nan=-np.inf))

    def _behind(self, order: int) -> float:
        """Nats below the best order, or 0 if either has no valid evidence yet."""
        return np.nan_to_num(self.rungs[self._best].evidence.lap - self.rungs[order].evidence.lap)
