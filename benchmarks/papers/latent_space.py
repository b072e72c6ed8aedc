"""The GPDM's latent space beside principal components, for finding and displaying strategies.

python -m benchmarks.papers.latent_space DATA_FOLDER
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from bayesmotion.gpdm.kernels.fit import find_mode
from benchmarks.papers.causes import Case, agreement, case, components, gpdm, lifting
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


def main(folder: Path) -> None:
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


if __name__ == "__main__":
    main(Path(sys.argv[1]))
