"""The GPDM's gradient and whole fit beside GPy's SparseGPLVM, which has no dynamics to compute.

python -m benchmarks.gpdm.speed [gradient] [fits] [peer_fit] [--quick]
"""

import os
import sys
from functools import partial
from unittest.mock import patch

import GPy
import numpy as np
import xarray as xr

import bayesmotion as bm
from bayesmotion.gpdm.kernels.density import GPDMDensity
from bayesmotion.gpdm.kernels.posterior import GPDMPosterior
from bayesmotion.gpdm.priors import GPDMPriors
from bayesmotion.inference.threads import serial_blas
from bayesmotion.trials.scaling import Scaling
from benchmarks import timing

N_LATENT, N_INDUCING, REPEATS = 3, 50, 30


def lifts(n_frames: int) -> list[np.ndarray]:
    """Standardised simulated lifts with `n_frames` in all."""
    trials = bm.as_trials(bm.simulate.lifts(n_subjects=n_frames // 300 + 1, random_seed=0))
    sequences = Scaling.fit(trials).apply(trials)
    ends = np.cumsum([len(sequence) for sequence in sequences])
    assert ends[-1] >= n_frames
    return np.split(np.concatenate(sequences)[:n_frames], ends[ends < n_frames])


def ours(sequences: list[np.ndarray]) -> timing.Timing:
    joint = GPDMPosterior.of(GPDMDensity.of(sequences, N_LATENT, N_INDUCING), GPDMPriors())
    with serial_blas():
        return timing.own(partial(joint, joint.start()), REPEATS)


def sparse_gplvm(sequences: list[np.ndarray]) -> GPy.models.SparseGPLVM:
    """With the same isotropic kernel."""
    return GPy.models.SparseGPLVM(
        np.concatenate(sequences), N_LATENT, kernel=GPy.kern.RBF(N_LATENT), num_inducing=N_INDUCING
    )


def study(seed: int) -> xr.DataArray:
    trials = bm.simulate.lifts(random_seed=seed)
    return trials[:2, ::5] if timing.QUICK else trials


def fit_time(trials: xr.DataArray, method: str) -> timing.Timing:
    bm.GPDM(N_LATENT).fit(trials[:3, ::4], method, **timing.QUIET)  # imports, and loads kernels
    fit = partial(bm.GPDM(N_LATENT).fit, trials, method, **timing.QUIET)
    return timing.Timing(timing.median(fit))


def gradient() -> None:
    for n_frames in (470,) if timing.QUICK else (4_700, 47_000):
        sequences = lifts(n_frames)
        model = sparse_gplvm(sequences)
        peer = timing.peer(partial(model._objective_grads, model.optimizer_array.copy()), REPEATS)
        case = f"GPDM objective and gradient, {n_frames:,} x {sequences[0].shape[1]}"
        timing.row(case, ours(sequences), "GPy", peer, "2")


def fits() -> None:
    """On every core, beside one."""
    trials = study(0)
    for method in ("map", "laplace"):
        with patch.dict(os.environ, NUMBA_NUM_THREADS="1"):
            serial = fit_time(trials, method)
        case = f"`GPDM(3).fit`, {len(trials)} lifts, {method}"
        timing.row(case, fit_time(trials, method), "on one core", serial, "1.6")


def peer_fit() -> None:
    """GPy's default optimiser, which stops after 1,000 evaluations."""
    trials = study(0)
    sequences = Scaling.fit(trials).apply(trials)
    peer = timing.peer(lambda: sparse_gplvm(sequences).optimize(), 1)
    timing.row(f"`GPDM(3).fit`, {len(trials)} lifts", fit_time(trials, "map"), "GPy", peer, "2")


if __name__ == "__main__":
    print(timing.HEADER)
    parts = (gradient, fits, peer_fit)
    for part in [part for part in parts if part.__name__ in sys.argv] or parts:
        part()
