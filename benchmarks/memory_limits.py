"""Each workflow on awkward shapes, under a memory cap: it must finish, or refuse at once.

python -m benchmarks.memory_limits [WORKFLOW...] [SHAPE...]

Each case runs in a process of its own. The cap is on its data segment, which Linux enforces. The
peak is that process's resident memory, with the libraries and the summary of the result.
"""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import numpy as np
import xarray as xr

import bayesmotion as bm
from benchmarks import timing

CAP = 3_000_000_000  # bytes
PATIENCE = 900  # seconds, after which a case counts as failed
AT_ONCE = 5  # CPU seconds, within which a refusal must come

# name: the trials' lengths, and the number of channels
SHAPES = {
    "wide": ([40] * 12, 10_000),
    "long-among-100": ([130_000] + [60] * 100, 6),
    "long-among-30": ([130_000] + [60] * 30, 6),  # just inside the limit on padding
}
WORKFLOWS: dict[str, Callable[[xr.DataArray], object]] = {
    "prepare": lambda trials: bm.prepare.smooth(bm.prepare.remove_spikes(trials)),
    "HMM": lambda trials: bm.HMM(5).fit(trials, **timing.QUIET),
    "diagonal-HMM": lambda trials: bm.HMM(5, covariance="diagonal").fit(trials, **timing.QUIET),
    # Later iterations take no more memory, and 130,000 frames would need many minutes of them.
    "GPDM": lambda trials: bm.GPDM(2, max_iterations=20).fit(trials, **timing.QUIET),
    "find_strategies": lambda trials: bm.find_strategies(trials, **timing.QUIET),
    "published": lambda trials: bm.find_strategies(trials, method="published", **timing.QUIET),
    "kinematic_synergies": lambda trials: bm.kinematic_synergies(trials, **timing.QUIET),
    "compare_groups": lambda trials: bm.compare_groups(trials, "condition"),
    "regress": lambda trials: bm.regress(trials, "condition", **timing.QUIET),
    "moves": lambda trials: bm.segment(trials, **timing.QUIET),
    "activities": lambda trials: bm.segment(trials, "activity", **timing.QUIET),
    "cycles": lambda trials: bm.segment(trials, "cycle", **timing.QUIET),
    "select_model": lambda trials: bm.select_model(trials, **timing.QUIET),
    "synergies": lambda trials: bm.extract_primitives(trials, "nmf", 3, **timing.QUIET),
}


def movements(lengths: list[int], n_channels: int) -> xr.DataArray:
    """Positive mixtures of three waves, with noise."""
    rng = np.random.default_rng(0)
    weights = rng.uniform(size=(3, n_channels))
    waves = (
        1.2 + np.sin(np.arange(n)[:, None] / [7, 11, 17] + rng.normal(0, 0.2, 3)) for n in lengths
    )
    values = [wave @ weights * rng.lognormal(0, 0.05, (len(wave), n_channels)) for wave in waves]
    return bm.as_trials(values, rate=100, condition=np.arange(len(lengths)) % 2)


def run_case(workflow: str, shape: str, answer: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    lengths, n_channels = SHAPES[shape]
    if timing.QUICK:
        lengths, n_channels = [min(n, 60) for n in lengths[:8]], 4
    start, message = time.process_time(), ""
    try:
        result = WORKFLOWS[workflow](movements(lengths, n_channels))
        if "kind" in result.attrs:
            bm.summary(result)
        outcome = "finished"
    except ValueError as error:
        outcome = "refused" if time.process_time() - start < AT_ONCE else "FAILED: refused late"
        message = str(error)
    except MemoryError:
        outcome = "FAILED: out of memory"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000  # Linux counts kilobytes
    answer.send(
        f"{outcome} | {time.process_time() - start:.1f} s | {peak:,.0f} MB | {message[:90]}"
    )


def outcome_of(workflow: str, shape: str) -> str:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=run_case, args=(workflow, shape, theirs))
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(PATIENCE) else "FAILED: too slow | | |"
    except EOFError:
        return "FAILED: crashed | | |"
    finally:
        process.kill()
        process.join()


def main() -> None:
    workflows, shapes = (
        [n for n in all_ if n in sys.argv] or list(all_) for all_ in (WORKFLOWS, SHAPES)
    )
    print("| workflow | shape | outcome | CPU time | peak memory | message |")
    print("|---|---|---|---|---|---|")
    failed = False
    for workflow in workflows:
        for shape in shapes[:1] if timing.QUICK else shapes:
            outcome = outcome_of(workflow, shape)
            failed |= outcome.startswith("FAILED")
            print(f"| {workflow} | {shape} | {outcome} |", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
