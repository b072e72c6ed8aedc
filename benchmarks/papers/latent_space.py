"""The GPDM's latent space beside principal components, for finding and displaying strategies.

python -m benchmarks.papers.latent_space DATA_FOLDER [alone] [in_the_default]
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.spatial.distance import cdist

from bayesmotion.gpdm.kernels.fit import find_mode, fit_gpdm
from bayesmotion.strategies import description
from benchmarks.papers.causes import Case, agreement, case, components, gpdm, lifting
from benchmarks.papers.studies import squats_and_stoops
from benchmarks.strategies import accuracy

SPACES = {
    "principal components": components,
    "GPDM": partial(gpdm, optimiser=find_mode),
}


def displayed(paths: np.ndarray, own: Case) -> float:
    """The share of points in a plot whose nearest point of another trial has the same strategy."""
    points, trial = paths.reshape(-1, 2), np.arange(len(paths)).repeat(paths.shape[1])
    distances = np.where(trial[:, None] == trial, np.inf, cdist(points, points))
    return float(np.mean(own.truth[trial] == own.truth[trial[distances.argmin(axis=1)]]))


def compared(name: str, scores: np.ndarray, reference: np.ndarray) -> None:
    gain = np.round(scores - reference, 3)
    counts = f"better in {np.sum(gain > 0)}, worse in {np.sum(gain < 0)} of {len(gain)}"
    print(f"{name}: {scores.mean():.2f}, {counts}", flush=True)


def alone(folder: Path) -> None:
    """Each space under the published method's clustering, and as a plot."""
    studies = {
        "UI-PRMD": [case(own, "incorrect", 2) for own in accuracy.problems(folder)],
        "lifts": [own._replace(count=2) for own in lifting("angles", False)],
    }
    for study, cases in studies.items():
        for measure, n_latent in ((agreement, 3), (displayed, 2)):
            rows = {
                name: np.array([measure(space(c.curves(), n_latent=n_latent), c) for c in cases])
                for name, space in SPACES.items()
            }
            for name, row in rows.items():
                compared(f"{study}, {measure.__name__}, {name}", row, rows["principal components"])


def in_the_default(folder: Path) -> None:
    """The ARI of `find_strategies`, told the count, with its GPDM stopped early or late.

    At no iterations, the latents are the principal components.
    """
    gestures = map(np.load, sorted((folder / "gestures").glob("*.npz")))
    lifts = (squats_and_stoops("angles", False, seed) for seed in range(10))
    studies = {
        "UI-PRMD": [(own, own["incorrect"].values) for own in accuracy.problems(folder)],
        "gestures": [(own["trials"], own["label"]) for own in gestures],
        "lifts": [(own, own["strategy"].values) for own in lifts],
    }

    def ari(trials: Any, truth: np.ndarray, stop: dict[str, int]) -> float:
        with patch.object(description, "fit_gpdm", lambda *a, **k: fit_gpdm(*a, **k | stop)):
            return accuracy.agreement(accuracy.find(trials, n_strategies=len(set(truth))), truth)

    stops = {"PCA": {"max_iterations": 0}, "as it is": {}, "50 iterations": {"max_iterations": 50}}
    for study, cases in studies.items():
        rows = {name: np.array([ari(*own, stop) for own in cases]) for name, stop in stops.items()}
        for name, row in rows.items():
            compared(f"{study}, {name}", row, rows["PCA"])


if __name__ == "__main__":
    parts = (alone, in_the_default)
    for part in [part for part in parts if part.__name__ in sys.argv] or parts:
        part(Path(sys.argv[1]))
