"""Timing and the one table that every speed script prints.

`--quick` makes a script check that it runs, on small inputs. Its figures then mean nothing.
"""

import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from bayesmotion.inference.threads import n_threads

QUICK = "--quick" in sys.argv
QUIET = {"random_seed": 0, "progressbar": False}
HEADER = (
    "| case | bayesmotion | first call | peak memory | peer | peer's time | ratio | target |\n"
    "|---|---|---|---|---|---|---|---|"
)
_BUDGET = 0.0 if QUICK else 4.0  # seconds after which a call is not repeated again

warnings.simplefilter("ignore")


@dataclass(frozen=True)
class Timing:
    """Seconds, and the peak of the memory that Python, NumPy and Numba allocate, in bytes."""

    median: float
    first: float = np.nan
    memory: float = np.nan

    def per(self, count: float) -> "Timing":
        return Timing(self.median / count, self.first, self.memory)


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median(call: Callable[[], object], repeats: int = 5) -> float:
    """Of up to `repeats` calls: fewer once they have taken some seconds."""
    times = [seconds(call)]
    while len(times) < repeats and sum(times) < _BUDGET:
        times.append(seconds(call))
    return float(np.median(times))


def memory(call: Callable[[], object]) -> float:
    """Tracing slows a call down, so this one is never timed."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def own(call: Callable[[], object], repeats: int = 5) -> Timing:
    """The first call apart, which imports and loads kernels, then the median, then the memory."""
    first = seconds(call)
    return Timing(median(call, repeats), first, memory(call))


def peer(call: Callable[[], object], repeats: int = 5) -> Timing:
    """The median at the peer's better count of BLAS and OpenMP threads."""
    medians = []
    for threads in {1, n_threads()}:
        with threadpool_limits(threads):
            medians.append(median(call, repeats))
    return Timing(min(medians))


def shown(value: float) -> str:
    if np.isnan(value):
        return ""
    return f"{value:.3g} s" if value >= 0.5 else f"{1e3 * value:.3g} ms"


def row(
    case: str, ours: Timing, name: str = "", other: Timing | None = None, target: str = ""
) -> None:
    """Print a row. The ratio is the peer's time over ours, and the target its least value."""
    size = "" if np.isnan(ours.memory) else f"{ours.memory / 1e6:,.1f} MB"
    against = (shown(other.median), f"{other.median / ours.median:.3g}") if other else ("", "")
    cells = (case, shown(ours.median), shown(ours.first), size, name, *against, target)
    print(f"| {' | '.join(cells)} |", flush=True)
