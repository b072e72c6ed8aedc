"""Each workflow at its usual size and at ten times that: at most 13 times the time and memory."""

from collections.abc import Callable
from functools import partial

import xarray as xr

import bayesmotion as bm
from benchmarks import timing

LIMIT = 13


def lifts(n_trials: int) -> xr.DataArray:
    """In eight directions, with and without a load and a brace."""
    conditions = {"strategy": "free", "directions": True, "load": True, "brace": True}
    return bm.simulate.lifts(10, -(-n_trials // 160), **conditions, random_seed=5)[:n_trials]


def stream(n_frames: int) -> xr.DataArray:
    return bm.simulate.minimum_jerk(n_frames // 170 + 5, random_seed=0)[:, :n_frames]


def mixture(n_signals: int) -> xr.DataArray:
    return bm.simulate.mixture(n_trials=n_signals // 10, random_seed=7000)


# name: the call, its data, their unit, the usual size, and the size of a warm-up or a quick run
WORKFLOWS: dict[str, tuple[Callable[..., object], Callable[[int], xr.DataArray], str, int, int]] = {
    "`find_strategies`": (bm.find_strategies, lifts, "trials", 480, 8),
    "`segment`, moves": (bm.segment, stream, "frames", 4800, 600),
    "`segment`, activities": (partial(bm.segment, scale="activity"), stream, "frames", 4800, 600),
    "`select_model`": (bm.select_model, mixture, "signals", 250, 20),
}


def main() -> None:
    print("| workflow | sizes | times | growth | peak memory | growth | limit |")
    print("|---|---|---|---|---|---|---|")
    for name, (workflow, make, unit, usual, least) in WORKFLOWS.items():
        workflow(make(least), **timing.QUIET)
        sizes = (least, 2 * least) if timing.QUICK else (usual, 10 * usual)
        calls = [partial(workflow, make(size), **timing.QUIET) for size in sizes]
        small, large = map(timing.median, calls)
        less, more = (timing.memory(call) / 1e6 for call in calls)
        print(
            f"| {name} | {sizes[0]:,}; {sizes[1]:,} {unit} "
            f"| {timing.shown(small)}; {timing.shown(large)} | {large / small:.1f} "
            f"| {less:,.0f} MB; {more:,.0f} MB | {more / less:.1f} | {LIMIT} |",
            flush=True,
        )
    hour = stream(1200 if timing.QUICK else 432_000)
    print(f"\n{timing.HEADER}")
    for scale in ("move", "activity"):
        call = partial(bm.segment, hour, scale, **timing.QUIET)
        taken = timing.Timing(timing.median(call), memory=timing.memory(call))
        timing.row(f"`segment`, {scale}, one hour at 120 Hz", taken)


if __name__ == "__main__":
    main()
