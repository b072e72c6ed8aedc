"""Why the published method succeeds or fails: one thing is changed at a time.

python -m benchmarks.papers.causes [steps] [model] [remainder]
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from sklearn.cluster import KMeans

import bayesmotion as bm
from bayesmotion.gpdm.kernels.density import GPDMDensity
from bayesmotion.gpdm.kernels.fit import find_mode, fit_by_conjugate_gradients
from bayesmotion.gpdm.kernels.posterior import GPDMPosterior
from bayesmotion.gpdm.kernels.start import initial_latents
from bayesmotion.strategies.published.divisive import divide_curves, reallocate
from bayesmotion.strategies.published.space import within_one
from benchmarks.papers.thesis import LIFT_SEEDS, as_in_the_thesis, lifts, without_offsets
from benchmarks.strategies.baselines import accuracy

BASE = bm.PublishedMethod(merge_factor=6)  # low enough for the count found to vary
# Over the values that a fit can reach, these are as flat in the logarithm as eq. 3.24's priors.
FLAT = bm.GPDMPriors(**{name: (pair[0], 30.0) for name, pair in vars(bm.GPDMPriors()).items()})


class Case(NamedTuple):
    curves: np.ndarray
    truth: np.ndarray
    count: int | None  # what the method is told


def case(trials: xr.DataArray, label: str, count: int | None = None, n_frames: int = 30) -> Case:
    curves = bm.prepare.normalise_time(trials, n_frames).values
    curves = curves - curves.mean(axis=(0, 1))
    return Case(curves / curves.std(), np.unique(trials[label], return_inverse=True)[1], count)


def squats_and_stoops(seed: int) -> xr.DataArray:
    return as_in_the_thesis(lifts(output="angles", random_seed=seed))


def turning(seed: int, output: str = "angles") -> xr.DataArray:
    conditions = {"directions": True, "load": True, "brace": True}
    return lifts(
        10, 1, strategy="squat", stance="narrow", output=output, random_seed=seed, **conditions
    )


def gpdm(
    curves: np.ndarray,
    optimiser: Callable[..., Any] = fit_by_conjugate_gradients,
    iterations: int = BASE.gpdm_iterations,
    n_latent: int = 3,
    n_inducing: int | None = 30,
    priors: bm.GPDMPriors | None = None,
) -> np.ndarray:
    density = GPDMDensity.of(list(curves), min(n_latent, curves.shape[2]), n_inducing)
    fit = optimiser(GPDMPosterior.of(density, priors or bm.GPDMPriors()), iterations)
    return fit.latent.reshape(*curves.shape[:2], -1)


def components(curves: np.ndarray, n_latent: int = 3) -> np.ndarray:
    scores = initial_latents(list(curves), min(n_latent, curves.shape[2]))
    return scores.reshape(*curves.shape[:2], -1)


def equal_ranges(curves: np.ndarray) -> np.ndarray:
    curves = curves / np.ptp(curves, axis=(0, 1))
    return curves / curves.std()


def score(paths: np.ndarray, own: Case, method: bm.PublishedMethod = BASE) -> float:
    return accuracy(divide_curves(within_one(paths)[0], method, own.count).labels, own.truth)


def steps() -> None:
    """Accuracy on two-link reaches, on squat against stoop, and on directions without offsets."""
    columns = [
        [
            case(bm.simulate.two_link(0.95, 0.25, random_seed=s), "strategy")
            for s in range(7700, 7704)
        ],
        [case(squats_and_stoops(seed), "strategy") for seed in LIFT_SEEDS],
        [case(without_offsets(turning(seed)), "direction", 4) for seed in (7710, 7711)],
    ]

    def row(name: str, paths: list[list[np.ndarray]], method: bm.PublishedMethod = BASE) -> None:
        pairs = zip(paths, columns, strict=True)
        cells = [np.mean(list(map(partial(score, method=method), *pair))) for pair in pairs]
        print(f"| {name} |", " | ".join(f"{cell:.0%}" for cell in cells), "|", flush=True)

    def spaces(space: Callable[[np.ndarray], np.ndarray]) -> list[list[np.ndarray]]:
        return [[space(own.curves) for own in column] for column in columns]

    row("none", latents := spaces(gpdm))
    row("radius 0.2", latents, replace(BASE, radius=0.2))
    row("merge factor 2", latents, replace(BASE, merge_factor=2))
    row("covariance limit 0.1", latents, replace(BASE, covariance_floor=0.1))
    row("each latent scaled to [-1, 1]", [list(map(equal_ranges, own)) for own in latents])
    row("principal components", spaces(components))
    row("preconditioned L-BFGS", spaces(partial(gpdm, optimiser=find_mode)))
    row("each channel scaled to [-1, 1]", spaces(lambda curves: gpdm(equal_ranges(curves))))
    row("five latent dimensions", spaces(partial(gpdm, n_latent=5)))


def model() -> None:
    """Squat against stoop at 8 frames a trial, where the thesis' exact GPs are affordable."""
    cases = [case(squats_and_stoops(seed), "strategy", n_frames=8) for seed in LIFT_SEEDS[:2]]
    between = np.array([np.interp(np.linspace(0, 7, 30), range(8), unit) for unit in np.eye(8)]).T
    models: dict[str, dict[str, Any]] = {
        "our priors, 30 inducing points": {},
        "exact, flat priors": {"n_inducing": None, "priors": FLAT},
    }
    for name, options in models.items():
        cells = [
            np.mean([score(between @ gpdm(own.curves, way, **options), own) for own in cases])
            for way in (fit_by_conjugate_gradients, find_mode)
        ]
        print(f"| {name} |", " | ".join(f"{cell:.0%}" for cell in cells), "|", flush=True)


def remainder() -> None:
    """Where it still fails: the method, step 5 from the true labels, and the best k-means."""
    groups = {
        "two-link, d = 0.99, v = 0.3": [
            case(bm.simulate.two_link(0.99, 0.3, random_seed=s), "strategy", 2)
            for s in range(7720, 7725)
        ],
        "squat against stoop as markers": [
            case(as_in_the_thesis(lifts(output="markers", random_seed=seed)), "strategy", 2)
            for seed in LIFT_SEEDS
        ],
        "directions as angles, with offsets": [
            case(turning(seed), "direction", 4) for seed in (7710, 7711)
        ],
    }
    for name, cases in groups.items():
        scores = []
        for own in cases:
            paths = within_one(gpdm(own.curves))[0]
            kept = reallocate(paths, own.truth, BASE, 1)[0]
            best = KMeans(own.count, n_init=20, random_state=0).fit(paths.reshape(len(paths), -1))
            others = (accuracy(found, own.truth) for found in (kept, best.labels_))
            scores.append([score(paths, own), *others])
        print(f"| {name} |", " | ".join(f"{x:.0%}" for x in np.mean(scores, 0)), "|", flush=True)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (steps, model, remainder)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=list(tables))
    for table in parser.parse_args().tables or tables:
        tables[table]()
