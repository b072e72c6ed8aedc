"""The GPDM's objective and gradient beside GPy's SparseGPLVM, and the time of whole fits.

Run `python benchmarks/gpdm_speed.py` with GPy installed. GPy has no dynamics to compute.
"""

import time
from collections.abc import Callable

import GPy
import numpy as np
from threadpoolctl import threadpool_limits

import bayesmotion as bm
from bayesmotion.numerics.gpdm.density import GPDMDensity
from bayesmotion.numerics.gpdm.posterior import GPDMPosterior
from bayesmotion.numerics.gpdm.priors import GPDMPriors
from bayesmotion.numerics.parallel import n_threads, serial_blas
from bayesmotion.trials.scaling import Scaling

N_LATENT, N_INDUCING = 3, 50


def lifts(n_frames: int) -> list[np.ndarray]:
    """Standardised simulated lifts with `n_frames` in all."""
    trials = bm.as_trials(bm.simulate.lifts(n_subjects=n_frames // 300 + 1, random_seed=0))
    sequences = Scaling.fit(trials).apply(trials)
    ends = np.cumsum([len(sequence) for sequence in sequences])
    assert ends[-1] >= n_frames
    return np.split(np.concatenate(sequences)[:n_frames], ends[ends < n_frames])


def milliseconds(call: Callable[[], object], repeats: int = 30) -> float:
    """The median time of a call."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * float(np.median(times))


def ours(sequences: list[np.ndarray]) -> float:
    joint = GPDMPosterior.of(GPDMDensity.of(sequences, N_LATENT, N_INDUCING), GPDMPriors())
    point = joint.start()
    with serial_blas():
        return milliseconds(lambda: joint(point))


def peer(sequences: list[np.ndarray]) -> float:
    """At its best thread count, with the same isotropic kernel."""
    model = GPy.models.SparseGPLVM(
        np.concatenate(sequences), N_LATENT, kernel=GPy.kern.RBF(N_LATENT), num_inducing=N_INDUCING
    )
    point, times = model.optimizer_array.copy(), []
    for threads in {1, n_threads()}:
        with threadpool_limits(threads):
            times.append(milliseconds(lambda: model._objective_grads(point)))
    return min(times)


if __name__ == "__main__":
    print("| frames x channels | bayesmotion (ms) | GPy (ms) | ratio |\n|---|---|---|---|")
    for n_frames in (4_700, 47_000):
        sequences = lifts(n_frames)
        own, other = ours(sequences), peer(sequences)
        size = f"{n_frames:,} x {sequences[0].shape[1]}"
        print(f"| {size} | {own:.1f} | {other:.1f} | {other / own:.1f} |")
    print("\n| 60 lifts | iterations | seconds |\n|---|---|---|")
    for method in ("map", "laplace"):
        trials, start = bm.simulate.lifts(random_seed=0), time.perf_counter()
        fit = bm.GPDM(N_LATENT).fit(trials, method, random_seed=0, progressbar=False)
        print(f"| {method} | {fit['fit']['n_iterations']:d} | {time.perf_counter() - start:.1f} |")
