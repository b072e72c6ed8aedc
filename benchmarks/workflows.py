"""Each workflow with an input of any size, for the benchmarks that cover them all."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import xarray as xr

import bayesmotion as bm
from benchmarks import timing


def lifts(n_trials: int) -> xr.DataArray:
    """In eight directions, with and without a load and a brace."""
    conditions = {"strategy": "free", "directions": True, "load": True, "brace": True}
    return bm.simulate.lifts(10, -(-n_trials // 160), **conditions, random_seed=5)[:n_trials]


def squats(n_trials: int) -> xr.DataArray:
    """By ten people, with and without a brace."""
    conditions = {"strategy": "squat", "stance": "narrow", "brace": True}
    return bm.simulate.lifts(10, -(-n_trials // 20), **conditions, random_seed=6)[:n_trials]


def stream(n_frames: int) -> xr.DataArray:
    return bm.simulate.minimum_jerk(n_frames // 170 + 5, random_seed=0)[:, :n_frames]


def walk(n_frames: int) -> xr.DataArray:
    return bm.simulate.cyclic_movement(n_frames // 120 + 2, 12, rate=120, random_seed=8)[
        :, :n_frames
    ]


def mixture(n_signals: int) -> xr.DataArray:
    return bm.simulate.mixture(n_trials=n_signals // 10, random_seed=7000)


@dataclass(frozen=True)
class Workflow:
    """A public call, and what it is timed on."""

    function: Callable[..., object]
    make: Callable[[int], xr.DataArray]
    unit: str
    usual: int
    least: int  # for a first call or a quick run

    def at(self, size: int) -> Callable[[], object]:
        return partial(self.function, self.make(size), **timing.QUIET)


WORKFLOWS = {
    "strategies": Workflow(bm.find_strategies, lifts, "trials", 480, 24),
    "regression": Workflow(partial(bm.regress, formula="brace"), squats, "trials", 200, 24),
    "moves": Workflow(bm.segment, stream, "frames", 4800, 600),
    "activities": Workflow(partial(bm.segment, scale="activity"), stream, "frames", 4800, 600),
    "cycles": Workflow(partial(bm.segment, scale="cycle"), walk, "frames", 4800, 600),
    "primitives": Workflow(bm.select_model, mixture, "signals", 250, 20),
    "HMM": Workflow(bm.HMM(8).fit, squats, "trials", 200, 4),
    "GPDM": Workflow(bm.GPDM(3).fit, squats, "trials", 20, 2),
}


def chosen() -> dict[str, Workflow]:
    """Those that the command line names, or all."""
    return {name: own for name, own in WORKFLOWS.items() if name in sys.argv} or WORKFLOWS
