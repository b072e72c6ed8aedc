"""Why the published method succeeds or fails: one thing is changed at a time.

python -m benchmarks.papers.causes DATA_FOLDER [radius] [steps] [model] [remainder] [synergies]
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.stats import sem
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import bayesmotion as bm
from bayesmotion.gpdm.kernels.density import GPDMDensity
from bayesmotion.gpdm.kernels.fit import GPDMFit, find_mode, fit_by_conjugate_gradients
from bayesmotion.gpdm.kernels.posterior import GPDMPosterior
from bayesmotion.gpdm.kernels.start import initial_latents
from bayesmotion.strategies.published.divisive import divide_curves, reallocate
from bayesmotion.strategies.published.space import channel_gains, within_one
from bayesmotion.strategies.published.subtractive import subtractive_centres
from benchmarks.papers.studies import SEED, four_directions, squats_and_stoops
from benchmarks.strategies.accuracy import problems
from benchmarks.strategies.baselines import METHODS, accuracy, labels

BASE, extract = bm.PublishedMethod(), METHODS["synergies"]
# Over the values that a fit can reach, these are as flat in the logarithm as eq. 3.24's priors.
FLAT = bm.GPDMPriors(**{name: (pair[0], 30.0) for name, pair in vars(bm.GPDMPriors()).items()})


class Case(NamedTuple):
    recorded: np.ndarray  # centred, with one factor for all channels
    truth: np.ndarray
    count: int | None  # what the method is told

    def curves(self, discount_offsets: bool = True) -> np.ndarray:
        """As the method scales them."""
        standardised = self.recorded / self.recorded.std(axis=(0, 1))
        scaled = standardised * channel_gains(standardised, discount_offsets)
        return scaled / scaled.std()


def case(trials: xr.DataArray, label: str, count: int | None = None, n_frames: int = 30) -> Case:
    curves = bm.prepare.normalise_time(trials, n_frames).values
    curves = curves - curves.mean(axis=(0, 1))
    return Case(curves / curves.std(), np.unique(trials[label], return_inverse=True)[1], count)


def reaches(n: int) -> list[Case]:
    """The hardest cells of the two-link grid."""
    cells = enumerate((0.25, 0.3) * (n // 2), SEED)
    return [case(bm.simulate.two_link(0.99, v, random_seed=seed), "strategy") for seed, v in cells]


def turning(output: str, calibrated: bool, strategy: str = "squat") -> list[Case]:
    sets = (four_directions(output, calibrated, seed, strategy, 1) for seed in range(8))
    return [case(trials, "direction", 4) for trials in sets]


def lifting(output: str, calibrated: bool, n_frames: int = 30) -> list[Case]:
    sets = (squats_and_stoops(output, calibrated, seed) for seed in range(10))
    return [case(trials, "strategy", None, n_frames) for trials in sets]


def fitted_gpdm(
    curves: np.ndarray,
    optimiser: Callable[..., Any] = fit_by_conjugate_gradients,
    iterations: int = BASE.gpdm_iterations,
    n_latent: int = 3,
    n_inducing: int | None = 30,
    priors: bm.GPDMPriors | None = None,
) -> tuple[GPDMPosterior, GPDMFit]:
    density = GPDMDensity.of(list(curves), min(n_latent, curves.shape[2]), n_inducing)
    posterior = GPDMPosterior.of(density, priors or bm.GPDMPriors())
    return posterior, optimiser(posterior, iterations)


def gpdm(curves: np.ndarray, **options: Any) -> np.ndarray:
    return fitted_gpdm(curves, **options)[1].latent.reshape(*curves.shape[:2], -1)


def components(curves: np.ndarray, n_latent: int = 3) -> np.ndarray:
    scores = initial_latents(list(curves), min(n_latent, curves.shape[2]))
    return scores.reshape(*curves.shape[:2], -1)


def score(paths: np.ndarray, own: Case, method: bm.PublishedMethod = BASE) -> float:
    return accuracy(divide_curves(within_one(paths)[0], method, own.count).labels, own.truth)


def agreement(paths: np.ndarray, own: Case, method: bm.PublishedMethod = BASE) -> float:
    found = divide_curves(within_one(paths)[0], method, own.count).labels
    return adjusted_rand_score(own.truth, found)


def steps(folder: Path) -> None:
    """Accuracy on reaches, on squat against stoop and on directions, and ARI on real technique.

    The last column is the standard error of that ARI's change from the first row.
    """
    real = [case(trials, "incorrect", 2) for trials in problems(folder)]
    columns = [reaches(10), lifting("angles", False), turning("angles", True), real]

    first: list[float] = []

    def row(name: str, paths: list[list[np.ndarray]], method: bm.PublishedMethod = BASE) -> None:
        parts = zip((score, score, score, agreement), paths, columns, strict=True)
        *cells, ari = (list(map(partial(f, method=method), *own)) for f, *own in parts)
        first[:] = first or ari
        real = f"{np.mean(ari):.2f} | {sem(np.subtract(ari, first)):.2f} |"
        print(f"| {name} |", *(f"{np.mean(cell):.0%} |" for cell in cells), real, flush=True)

    def spaces(space: Callable[[Case], np.ndarray]) -> list[list[np.ndarray]]:
        return [list(map(space, column)) for column in columns]

    row("none", latents := spaces(lambda own: gpdm(own.curves())))
    row("offsets not discounted", spaces(lambda own: gpdm(own.curves(discount_offsets=False))))
    row("one factor for all channels", spaces(lambda own: gpdm(own.recorded)))
    row("preconditioned L-BFGS", spaces(lambda own: gpdm(own.curves(), optimiser=find_mode)))
    released = spaces(lambda own: gpdm(own.recorded, optimiser=find_mode))
    row("the last two, and radius 0.2", released, replace(BASE, radius=0.2))
    row("principal components", spaces(lambda own: components(own.curves())))
    row("five latent dimensions", spaces(lambda own: gpdm(own.curves(), n_latent=5)))
    row("radius 0.2", latents, replace(BASE, radius=0.2))
    row("merge factor 20", latents, replace(BASE, merge_factor=20))
    row("covariance limit 0.01", latents, replace(BASE, covariance_floor=0.01))


def model(_: Path) -> None:
    """Squat against stoop at 8 frames a trial, where the thesis' exact GPs are affordable."""
    cases = lifting("angles", False, n_frames=8)[:4]
    between = np.array([np.interp(np.linspace(0, 7, 30), range(8), unit) for unit in np.eye(8)]).T
    models: dict[str, dict[str, Any]] = {
        "our priors, 30 inducing points": {},
        "exact, flat priors": {"n_inducing": None, "priors": FLAT},
    }
    for name, options in models.items():
        cells = [
            np.mean([score(between @ gpdm(c.curves(), optimiser=way, **options), c) for c in cases])
            for way in (fit_by_conjugate_gradients, find_mode)
        ]
        print(f"| {name} |", " | ".join(f"{cell:.0%}" for cell in cells), "|", flush=True)


def remainder(_: Path) -> None:
    """Directions: the method, step 5 from the true labels, and the best k-means partition."""
    groups = {
        "calibrated angles": turning("angles", True),
        "uncalibrated angles": turning("angles", False),
        "calibrated angles, free technique": turning("angles", True, "free"),
    }
    for name, discount_offsets in product(groups, (True, False)):
        scores = []
        for own in groups[name]:
            paths, count = within_one(gpdm(own.curves(discount_offsets)))[0], own.truth.max() + 1
            kept = reallocate(paths, own.truth, BASE, 1)[0]
            best = KMeans(count, n_init=20, random_state=0).fit(paths.reshape(len(paths), -1))
            others = (accuracy(found, own.truth) for found in (kept, best.labels_))
            scores.append([score(paths, own), *others])
        cells = (f"{cell:.0%} |" for cell in np.mean(scores, axis=0))
        print(f"| {name} | {discount_offsets=} |", *cells, flush=True)


def synergies(_: Path) -> None:
    """That baseline, told the count: one factor for all channels, as it has, and two scalings."""
    groups = {"directions": turning("angles", True), "squats": lifting("segments", True)}
    for name, cases in groups.items():
        scores = [
            [
                accuracy(labels(extract(curves, n_strategies=int(own.truth.max()) + 1)), own.truth)
                for curves in (own.recorded, own.curves(discount_offsets=False), own.curves())
            ]
            for own in cases
        ]
        print(f"| {name} |", *(f"{cell:.0%} |" for cell in np.mean(scores, axis=0)), flush=True)


def radius(_: Path) -> None:
    """Section 4.4.4: three Gaussians of 100 points are one cluster if they overlap, else three."""
    rng, wanted = np.random.default_rng(0), {0: 1, 0.5: 1, 1: 1, 3: 3, 4: 3, 6: 3, 10: 3}  # by gap
    sets = [
        (rng.normal(gap * np.arange(3).repeat(100))[:, None], count)
        for gap, count in wanted.items()
        for _ in range(100)
    ]
    for value in (0.1, 0.2, 0.3, 0.4, 0.5, 0.6):
        right = [len(subtractive_centres(points, value)) == count for points, count in sets]
        print(f"radius {value}: the count is right in {np.mean(right):.0%}", flush=True)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (radius, steps, model, remainder, synergies)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", choices=list(tables))
    options = parser.parse_args()
    for table in options.tables or tables:
        tables[table](options.folder)
