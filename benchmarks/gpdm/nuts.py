"""NUTS with defaults on small GPDMs, and how close Laplace comes to it.

Run `python -m benchmarks.gpdm.nuts [CASE ...]`. Each case takes a few minutes.
"""

import sys
import time
import warnings

import numpy as np
import xarray as xr

import bayesmotion as bm


def arcs() -> list[np.ndarray]:
    """Three noisy arcs in a plane, seen through five curved channels."""
    rng = np.random.default_rng(5)
    mixing, offset = rng.normal(size=(2, 5)), rng.normal(size=5)
    angles = [np.linspace(0, 3, n) + 0.3 * rng.normal() for n in (14, 10, 12)]
    paths = [rng.uniform(0.7, 1.3) * np.c_[np.cos(a), np.sin(a)] for a in angles]
    return [np.sin(x @ mixing + offset) + 0.03 * rng.normal(size=(len(x), 5)) for x in paths]


def squats() -> xr.DataArray:
    """One person's three narrow squats, in every eighth frame and every third channel."""
    options = {"strategy": "squat", "stance": "narrow", "random_seed": 11}
    return bm.simulate.lifts(n_subjects=1, n_repetitions=3, **options)[:, ::8, ::3]


def agreement(laplace: xr.DataTree, nuts: xr.DataTree) -> list[str]:
    """The median shift of means in posterior SDs, and the median ratio of SDs."""
    cells, lead = [], ("chain", "draw")
    names = ("channel_noise", "process_noise")
    for path in ("posterior/latent", *(f"posterior_hyperparameters/{name}" for name in names)):
        ours, exact = laplace[path], nuts[path]
        shift = abs(ours.mean(lead) - exact.mean(lead)) / exact.std(lead)
        cells.append(f"{shift.median():.2f}, {(ours.std(lead) / exact.std(lead)).median():.2f}")
    return cells


if __name__ == "__main__":
    warnings.simplefilter("ignore", bm.FitWarning)
    print("| data | r-hat | ESS | divergences | CPU s | k | latent | noise | process noise |")
    print("|---" * 9 + "|")
    cases = {"arcs": arcs, "squats": squats}
    for case in sys.argv[1:] or cases:
        fits, seconds = [], []
        for method in ("laplace", "nuts"):
            start = time.process_time()
            fits.append(bm.GPDM(2).fit(cases[case](), method, random_seed=0, progressbar=False))
            seconds.append(time.process_time() - start)
        quick, sampled = (fit["fit"] for fit in fits)
        cells = [case, f"{sampled['r_hat']:.3f}", f"{sampled['ess_bulk']:.0f}"]
        cells += [f"{sampled['divergences']:d}", "{:.1f}, {:.0f}".format(*seconds)]
        cells += [f"{quick['pareto_k']:.1f}", *agreement(*fits)]
        print("| " + " | ".join(cells) + " |", flush=True)
