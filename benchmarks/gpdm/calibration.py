"""Coverage of 90% intervals for held-out frames, on draws from the prior and on simulated lifts.

Run `python -m benchmarks.gpdm.calibration [DATA_SETS [FIRST_SEED]]`.
"""

import sys
import warnings

import numpy as np

import bayesmotion as bm
from bayesmotion.gpdm.kernels.density import LatentDynamics
from bayesmotion.gpdm.kernels.draws import draw_channels, draw_latent
from bayesmotion.inference.threads import map_threads
from bayesmotion.trials.container import unpad

N_TRIALS, N_FRAMES, N_CHANNELS, N_LATENT, GAP = 4, 20, 8, 2, 3
VERSIONS = ("reconstruction", "filled")


def from_prior(rng: np.random.Generator) -> list[np.ndarray]:
    """The default priors, with fixed values for the constants that they would take from data."""
    time = np.tile(np.arange(N_FRAMES), N_TRIALS)
    dynamics = LatentDynamics(time, np.array([1.7, -0.85]), 0.3, 0.03, np.empty(0, dtype=int))
    priors = bm.GPDMPriors()
    latent = draw_latent(dynamics, rng.normal(*priors.dynamics()), N_LATENT, rng)
    median, sd = priors.channel_noise
    noise = rng.normal(np.log(median), sd, N_CHANNELS)
    kernel = np.log([priors.signal[0] / median, priors.lengthscale[0]])
    return np.split(draw_channels(latent, np.r_[kernel, noise], rng), N_TRIALS)


def from_lifts(rng: np.random.Generator) -> list[np.ndarray]:
    """Four lifts of two people, in every channel and every fifth frame."""
    lifts = bm.simulate.lifts(n_subjects=2, random_seed=rng)
    return unpad(bm.as_trials(lifts[rng.choice(len(lifts), N_TRIALS, replace=False), ::5]))


def coverage(truth: list[np.ndarray], rng: np.random.Generator) -> list[float]:
    """Hide three frames in a row in two trials. Each version's coverage, adjusted and not."""
    shown = [trial.copy() for trial in truth]
    for trial in shown[:2]:
        start = rng.integers(1, len(trial) - GAP)
        trial[start : start + GAP] = np.nan
    fit = bm.GPDM(N_LATENT).fit(shown, progressbar=False)
    result, known = bm.gpdm.reconstruct(fit, progressbar=False), bm.as_trials(truth).values
    hidden = np.isnan(bm.as_trials(shown).values) & ~np.isnan(known)
    hidden &= fit["scaling"]["kept"].values
    shares = []
    for version in VERSIONS:
        z = np.abs(result[version].values - known)[hidden] / result[f"{version}_sd"].values[hidden]
        factor = result["sd_inflation"].sel(version=version, kind="missing frame").item()
        shares += [np.mean(z < 1.645), np.mean(z * factor < 1.645)]
    return shares


if __name__ == "__main__":
    n_sets, first = [*map(int, sys.argv[1:]), 1000][:2] if sys.argv[1:] else (200, 1000)
    warnings.simplefilter("ignore", bm.FitWarning)
    print("| data | reconstruction | unadjusted | filled | unadjusted |\n|---|---|---|---|---|")
    for name, simulate in (("prior", from_prior), ("lifts", from_lifts)):
        generators = map(np.random.default_rng, range(first, first + n_sets))
        table = np.array(map_threads(lambda rng, f=simulate: coverage(f(rng), rng), generators))
        errors = table.std(axis=0, ddof=1) / np.sqrt(n_sets)
        cells = [f"{m:.1%} ± {e:.1%}" for m, e in zip(table.mean(axis=0), errors, strict=True)]
        print("| " + " | ".join([name, *cells]) + " |", flush=True)
