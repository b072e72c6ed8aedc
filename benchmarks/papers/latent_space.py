"""The GPDM's latent space beside principal components, for finding and displaying strategies.

python -m benchmarks.papers.latent_space DATA_FOLDER
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from bayesmotion.gpdm.kernels.fit import find_mode
from bayesmotion.strategies.published.divisive import divide_curves
from bayesmotion.strategies.published.space import within_one
from benchmarks.papers.causes import BASE, Case, case, components, gpdm, squats_and_stoops
from benchmarks.papers.thesis import LIFT_SEEDS
from benchmarks.strategies.accuracy import problems

SPACES = {
    "principal components": components,
    "GPDM": partial(gpdm, optimiser=find_mode),
}


def found(paths: np.ndarray, own: Case) -> float:
    """The ARI of the published method's clusters."""
    labels = divide_curves(within_one(paths)[0], BASE, own.count).labels
    return adjusted_rand_score(own.truth, labels)


def displayed(paths: np.ndarray, own: Case) -> float:
    """The share of points in a plot whose nearest point of another trial has the same strategy."""
    points, trial = paths.reshape(-1, 2), np.arange(len(paths)).repeat(paths.shape[1])
    distances = np.where(trial[:, None] == trial, np.inf, cdist(points, points))
    return float(np.mean(own.truth[trial] == own.truth[trial[distances.argmin(axis=1)]]))


if __name__ == "__main__":
    studies = {
        "UI-PRMD": [case(own, "incorrect", 2) for own in problems(Path(sys.argv[1]))][::2],
        "lifts": [case(squats_and_stoops(seed), "strategy", 2) for seed in LIFT_SEEDS],
    }
    for study, cases in studies.items():
        for measure, n_latent in ((found, 3), (displayed, 2)):
            rows = {
                name: np.array(
                    [measure(space(own.curves, n_latent=n_latent), own) for own in cases]
                )
                for name, space in SPACES.items()
            }
            for name, row in rows.items():
                gain = row - rows["principal components"]
                counts = f"better in {np.sum(gain > 0)}, worse in {np.sum(gain < 0)}"
                print(
                    f"{study}, {measure.__name__}, {name}: {row.mean():.2f}, {counts}", flush=True
                )
