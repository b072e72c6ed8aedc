"""Timing and the one table that every speed script prints."""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from bayesmotion.numerics.parallel import n_threads

HEADER = (
    "| case | bayesmotion | first call | peak memory | peer | peer's time | ratio | target |\n"
    "|---|---|---|---|---|---|---|---|"
)


@dataclass(frozen=True)
class Timing:
    """Seconds, and the peak of the memory that Python and NumPy allocate, in bytes."""

    median: float
    first: float = np.nan
    memory: float = np.nan

    def per(self, count: float) -> "Timing":
        return Timing(self.median / count, self.first, self.memory)


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def own(call: Callable[[], object], repeats: int = 3) -> Timing:
    """The first call apart, then the median of `repeats`, then one more call for the memory."""
    first = seconds(call)
    median = float(np.median([seconds(call) for _ in range(repeats)]))
    tracemalloc.start()
    call()
    memory = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Timing(median, first, memory)


def peer(call: Callable[[], object], repeats: int = 3) -> Timing:
    """The median at the peer's better thread count."""
    medians = []
    for threads in {1, n_threads()}:
        with threadpool_limits(threads):
            medians.append(float(np.median([seconds(call) for _ in range(repeats)])))
    return Timing(min(medians))


def shown(value: float) -> str:
    if np.isnan(value):
        return ""
    return f"{value:.3g} s" if value >= 0.5 else f"{1e3 * value:.3g} ms"


def row(
    case: str, ours: Timing, name: str = "", other: Timing | None = None, target: str = ""
) -> None:
    memory = "" if np.isnan(ours.memory) else f"{ours.memory / 1e6:,.0f} MB"
    against = (shown(other.median), f"{other.median / ours.median:.3g}") if other else ("", "")
    cells = (case, shown(ours.median), shown(ours.first), memory, name, *against, target)
    print(f"| {' | '.join(cells)} |", flush=True)
