"""Compare the variation of simulated squat lifts with that of real squats (UI-PRMD).

Usage: BAYESMOTION_DATA=folder python -m benchmarks.simulate.realism

A lift starts at the bottom, so each real squat is cut to its ascent. Trials are stretched to one
length, and each SD is the root mean square over time and over the left and right sides.
"""

import os
from pathlib import Path

import numpy as np

import bayesmotion as bm
from bayesmotion.trials.container import unpad

FIRST_COLUMNS = {"hip": (45, 48), "knee": (57, 60), "ankle": (69, 72)}
MOVEMENTS = ("flexion", "abduction", "rotation")
N_REPETITIONS = 10


def real_ascents(folder: Path) -> list[np.ndarray]:
    columns = [start + i for starts in FIRST_COLUMNS.values() for i in range(3) for start in starts]
    files = sorted(folder.glob("uiprmd/m01_*_angles.txt.gz"))
    squats = [np.loadtxt(file, delimiter=",") for file in files]
    return [squat[squat[:, FIRST_COLUMNS["knee"][0]].argmax() :, columns] for squat in squats]


def simulated_ascents(names: list[str]) -> list[np.ndarray]:
    trials = bm.simulate.lifts(40, N_REPETITIONS, strategy="squat", stance="narrow", random_seed=0)
    return unpad(trials.sel(channel=[f"{side}_{n}" for n in names for side in ("left", "right")]))


def spreads(trials: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """SD between subjects and within the median subject, per movement and of log duration."""

    def split(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # (trial, movement, sample)
        values = values.reshape(-1, N_REPETITIONS, *values.shape[1:])
        between = values.mean(axis=1).var(axis=0, ddof=1).mean(axis=-1)
        within = np.median(values.var(axis=1, ddof=1).mean(axis=-1), axis=0)
        return np.sqrt(between), np.sqrt(within)

    phase = np.linspace(0, 1, 50)
    curves = [[np.interp(phase, np.linspace(0, 1, len(t)), c) for c in t.T] for t in trials]
    angles = split(np.reshape(curves, (len(trials), -1, 2 * len(phase))))
    durations = split(100 * np.log([len(trial) for trial in trials])[:, None, None])
    return np.r_[angles[0], durations[0]], np.r_[angles[1], durations[1]]


def main() -> None:
    names = [f"{joint}_{movement}" for joint in FIRST_COLUMNS for movement in MOVEMENTS]
    real = spreads(real_ascents(Path(os.environ["BAYESMOTION_DATA"])))
    simulated = spreads(simulated_ascents(names))
    print("| SD | between people, real | simulated | within a person, real | simulated |")
    print("|---|---|---|---|---|")
    labels = [f"{name.replace('_', ' ')} (deg)" for name in names] + ["duration (%)"]
    for label, *row in zip(labels, real[0], simulated[0], real[1], simulated[1], strict=True):
        print(f"| {label} | " + " | ".join(f"{value:.1f}" for value in row) + " |")


if __name__ == "__main__":
    main()
