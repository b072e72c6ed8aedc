"""The GPDM's objective and gradient beside GPy's SparseGPLVM, which has no dynamics to compute."""

from functools import partial

import GPy
import numpy as np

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


def peer(sequences: list[np.ndarray]) -> timing.Timing:
    """With the same isotropic kernel."""
    model = GPy.models.SparseGPLVM(
        np.concatenate(sequences), N_LATENT, kernel=GPy.kern.RBF(N_LATENT), num_inducing=N_INDUCING
    )
    return timing.peer(partial(model._objective_grads, model.optimizer_array.copy()), REPEATS)


if __name__ == "__main__":
    print(timing.HEADER)
    for n_frames in (470,) if timing.QUICK else (4_700, 47_000):
        sequences = lifts(n_frames)
        case = f"GPDM objective and gradient, {n_frames:,} x {sequences[0].shape[1]}"
        timing.row(case, ours(sequences), "GPy", peer(sequences), "2")
    trials = bm.simulate.lifts(random_seed=0)
    trials = trials[:2, ::5] if timing.QUICK else trials
    for method in ("map", "laplace"):
        fit = partial(bm.GPDM(N_LATENT).fit, trials, method, **timing.QUIET)
        timing.row(
            f"`GPDM(3).fit`, {len(trials)} lifts, {method}", timing.Timing(timing.median(fit))
        )
