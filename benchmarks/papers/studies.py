"""Simulated studies shaped like the three of Choudry's thesis."""

from functools import cache
from typing import Any

import numpy as np
import xarray as xr

import bayesmotion as bm

SEED = 9000  # no seed from here on was used in choosing the method's constants
_LEG = {"foot": ("toe", "ankle"), "shank": ("ankle", "knee"), "thigh": ("knee", "hip")}
SEGMENTS = {"pelvis": ("pelvis", "pelvis"), "trunk": ("lumbar", "neck")} | {
    f"{side}_{segment}": tuple(f"{side}_{end}" for end in ends)
    for side in ("left", "right")
    for segment, ends in _LEG.items()
}


def lifts(output: str, calibrated: bool, seed: int, **design: Any) -> xr.DataArray:
    """Ten people's lifts. The output `"segments"` is the thesis' 24 coordinates of 8 segments."""
    recorded: Any = "angles" if output == "angles" else "markers"
    trials = bm.simulate.lifts(
        output=recorded, calibrated=calibrated, random_seed=SEED + seed, **design
    )
    if output != "segments":
        return trials
    centres = {
        f"{segment}_{axis}": trials.sel(channel=[f"{end}_{axis}" for end in ends]).values.mean(2)
        for segment, ends in SEGMENTS.items()
        for axis in "xyz"
    }
    truth = {name: trials[name].values for name in ("subject", "strategy", "stance", "direction")}
    values = np.stack(list(centres.values()), axis=2)
    own = [trial[:n] for trial, n in zip(values, trials["n_frames"].values, strict=True)]
    return bm.as_trials(own, channels=list(centres), units="m", **truth)


@cache
def squats_and_stoops(output: str, calibrated: bool, seed: int) -> xr.DataArray:
    """27 squats and 19 stoops, which leaves each person four or five lifts (section 5.3)."""
    trials = lifts(output, calibrated, seed)
    squats, stoops = (np.flatnonzero(trials["strategy"] == name) for name in ("squat", "stoop"))
    return trials[np.sort(np.r_[squats[np.linspace(0, 39, 27).round().astype(int)], stoops[:19]])]


@cache
def four_directions(
    output: str, calibrated: bool, seed: int, strategy: str = "squat", n_repetitions: int = 3
) -> xr.DataArray:
    """Lifts of two loads, with and without a brace: 480 with three repetitions (section 5.4)."""
    design = {"directions": True, "load": True, "brace": True, "n_repetitions": n_repetitions}
    return lifts(output, calibrated, seed, strategy=strategy, stance="narrow", **design)
