"""Coverage of 90% intervals of HMM state means, on data from fixed priors and on simulated lifts.

python -m benchmarks.hmm.calibration --method laplace --data-sets 200
"""

import argparse
import warnings
from collections.abc import Iterator

import numpy as np
import xarray as xr
from scipy.stats import wishart

import bayesmotion as bm
from bayesmotion.hmm.kernels import paths as hmm_paths
from bayesmotion.hmm.kernels.em import Chain

N_TRIALS, N_STATES = 25, 8
CHANNELS = ["lumbar_flexion", "left_hip_flexion", "left_knee_flexion"]

type DataSets = Iterator[tuple[xr.DataArray, np.ndarray]]


def from_priors(n_sets: int, rng: np.random.Generator) -> DataSets:
    """HMMs drawn from fixed priors: states of about 6 frames, with an SD of about 0.5."""
    for _ in range(n_sets):
        precisions = wishart(8, np.eye(3)).rvs(N_STATES, random_state=rng)
        chain = Chain(rng.normal(size=(N_STATES, 3)), precisions, rng.beta(40, 8, N_STATES - 1))
        yield bm.as_trials(hmm_paths.sample(chain, N_TRIALS, 60, rng)), chain.means


def from_lifts(n_sets: int, rng: np.random.Generator) -> DataSets:
    """A squat by each of 25 new people, at half rate. The truth is the fit to 2,000 others."""

    def squats(n_subjects: int) -> xr.DataArray:
        lifts = bm.simulate.lifts(
            n_subjects=n_subjects, n_repetitions=1, strategy="squat", random_seed=rng
        )
        return lifts.sel(channel=CHANNELS).isel(time=slice(None, None, 2))

    population = bm.HMM(N_STATES).fit(squats(2000), random_seed=rng, progressbar=False)
    for _ in range(n_sets):
        yield squats(N_TRIALS), population["posterior"]["state_mean"].values[0, 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=["laplace", "nuts"], default="laplace")
    parser.add_argument("--data-sets", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    # Coverage over many data sets needs no precise interval in any one, so the runs are short.
    options = {"draws": 200} | ({"tune": 150, "chains": 1} if arguments.method == "nuts" else {})
    warnings.simplefilter("ignore", bm.FitWarning)
    print("| data | method | adjusted | unadjusted |\n|---|---|---|---|")
    for name, source in {"fixed priors": from_priors, "simulated lifts": from_lifts}.items():
        rng, covered = np.random.default_rng(arguments.seed), []
        for trials, truth in source(arguments.data_sets, rng):
            fit = bm.HMM(N_STATES).fit(
                trials, arguments.method, random_seed=rng, progressbar=False, **options
            )
            row = []
            for group in ("posterior", "unadjusted_posterior"):
                means = fit[group if group in fit else "posterior"]["state_mean"]
                low, high = means.quantile([0.05, 0.95], ("chain", "draw")).values
                row.append(np.mean((low <= truth) & (truth <= high)))
            covered.append(row)
        errors = np.std(covered, axis=0) / np.sqrt(len(covered))
        cells = [
            f"{m:.1%} ± {e:.1%}" for m, e in zip(np.mean(covered, axis=0), errors, strict=True)
        ]
        print(f"| {name} | {arguments.method} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
