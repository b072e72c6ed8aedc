"""Write the example files in this folder. All are simulated: nobody was recorded.

python data/write_examples.py [FOLDER]
"""

import sys
from pathlib import Path

import ezc3d
import numpy as np
import pandas as pd
import xarray as xr

import bayesmotion as bm
from bayesmotion.trials.container import unpad

STRIDE = 4  # keeps the files small


def write_c3d(trial: xr.DataArray, path: Path) -> None:
    """One trial's markers, with a gap in the first and an event at the lowest pose."""
    rate = trial["rate"].item()
    points = 1000 * trial.values[0].reshape(trial.sizes["time"], -1, 3).T
    lowest = points[2].mean(axis=0).argmin()
    points[:, 0, 5:8] = np.nan
    file = ezc3d.c3d()
    file["parameters"]["POINT"]["RATE"]["value"] = [rate]
    file["parameters"]["POINT"]["UNITS"]["value"] = ["mm"]
    file["parameters"]["POINT"]["LABELS"]["value"] = [n[:-2] for n in trial["channel"].values[::3]]
    file["data"]["points"] = np.concatenate([points, np.ones_like(points[:1])])
    file.add_event([0, lowest / rate], "General", "Lowest")
    file.write(str(path))


def small(trials: xr.DataArray, decimals: int) -> xr.DataArray:
    """Fewer frames and digits."""
    return bm.as_trials(trials.isel(time=slice(None, None, STRIDE)).round(decimals))


def write_sets(folder: Path) -> None:
    """A recording for each person and condition, of bending down and lifting several times."""
    lifts = bm.simulate.lifts(8, 6, strategy="free", brace=True, random_seed=0)
    channels = ["lumbar_flexion", "right_hip_flexion", "right_knee_flexion", "right_ankle_flexion"]
    rng, labelled = np.random.default_rng(0), lifts.sel(channel=channels)
    folder.mkdir(exist_ok=True)
    for (subject, braced), own in labelled.groupby(["subject", "brace"]):
        ascents = unpad(bm.as_trials(own))
        parts = []
        for before, ascent in zip([ascents[0], *ascents], ascents, strict=False):
            pause = np.linspace(before[-1], ascent[-1], rng.integers(30, 80))
            parts += [pause + rng.normal(0, 0.2, pause.shape), ascent[::-1], ascent]
        values = np.vstack([*parts, parts[0][::-1] - parts[0][-1] + ascents[-1][-1]])[::STRIDE]
        table = pd.DataFrame(values.round(1), columns=[f"{name} (deg)" for name in channels])
        table.insert(0, "time", (np.arange(len(table)) * STRIDE / 50).round(2))
        table.to_csv(folder / f"{subject}_{'braced' if braced else 'free'}.csv", index=False)


def main(folder: Path) -> None:
    """Write every example."""
    (folder / "lifts").mkdir(parents=True, exist_ok=True)
    angles = small(bm.simulate.lifts(n_subjects=2, n_repetitions=3, random_seed=0), 2)
    paths = bm.write(angles, folder / "lifts" / "{subject}_lift{trial}.mot", overwrite=True)
    labels = {name: angles[name].values for name in ("strategy", "stance", "load")}
    table = pd.DataFrame({"file": [p.name for p in paths], **labels})
    table.to_csv(folder / "lifts.csv", index=False)
    reaches = bm.simulate.two_link(0.75, 0.1, n_trials=20, random_seed=0)
    bm.write(small(reaches, 4), folder / "arm.csv", overwrite=True)
    write_sets(folder / "sets")
    markers = bm.simulate.lifts(n_subjects=1, n_repetitions=1, output="markers", random_seed=0)
    bm.write(small(markers, 4), folder / "lift.trc", overwrite=True)
    write_c3d(small(markers, 4), folder / "lift.c3d")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
