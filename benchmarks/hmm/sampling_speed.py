"""Effective samples of `HMM.fit(method="nuts")` beside the same model in PyMC with a `scan`.

The data are 25 lifts of 100 frames (3 channels, 8 states), and the effective sample size is the
median bulk ESS of the state means. Our time is the whole call. The peer is given the mode as its
start, runs nutpie with the better of its two mass matrices, and is not charged for compiling.
"""

import time

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr

import bayesmotion as bm
from benchmarks import timing
from benchmarks.hmm.calibration import CHANNELS, N_STATES

CHAINS = 2
DRAWS, TUNE = (20, 20) if timing.QUICK else (1000, 200)  # tuning is as short as ours
UNREACHED = -1e30  # in place of log 0, whose gradient is NaN


def with_scan(values: np.ndarray, priors: bm.HMMPriors) -> pm.Model:
    """All trials advance together, so the scan has one step a frame."""
    n_trials, _, size = values.shape
    freedom, scatter = priors.wishart(size)
    with pm.Model() as model:
        mean = pm.Normal("z_mean", 0, priors.mean_sd, shape=(N_STATES, size))
        scale = pm.Data("scale", np.eye(size) / np.sqrt(scatter))
        precision = pm.Wishart(
            "z_precision", freedom, scale_chol=scale, shape=(N_STATES, size, size)
        )
        stay = pm.Beta("stay", priors.stay, priors.leave, shape=N_STATES - 1)
        factor = pt.linalg.cholesky(precision)
        white = (values.swapaxes(0, 1).reshape(1, -1, size) - mean[:, None]) @ factor
        emissions = pt.log(pt.diagonal(factor, axis1=1, axis2=2)).sum(1) - (white**2).sum(2).T / 2
        emissions = emissions.reshape((-1, n_trials, N_STATES))

        def step(emission, alpha, log_stay, log_leave):
            entered = pt.concatenate(
                [np.full((n_trials, 1), UNREACHED), alpha[:, :-1] + log_leave], 1
            )
            return pt.logaddexp(alpha + log_stay, entered) + emission

        alphas = pytensor.scan(
            step,
            sequences=emissions[1:],
            outputs_info=emissions[0] + np.where(np.arange(N_STATES), UNREACHED, 0),
            non_sequences=[pt.concatenate([pt.log(stay), [0]]), pt.log1p(-stay)],
            return_updates=False,
        )
        pm.Potential("y", pt.logsumexp(alphas[-1], axis=1).sum())
    return model


def effective(means: xr.DataArray) -> float:
    return float(az.ess(means.to_dataset(name="mean"))["mean"].median())


def main() -> None:
    lifts = bm.simulate.lifts(25, 1, strategy="squat", random_seed=4).sel(channel=CHANNELS)
    lifts, hmm, kept = bm.prepare.normalise_time(lifts, 100), bm.HMM(N_STATES), {}
    options = {"chains": CHAINS, "draws": DRAWS, "tune": TUNE}
    ours = timing.own(lambda: kept.update(fit=hmm.fit(lifts, "nuts", **options, **timing.QUIET)))
    ours = ours.per(effective(kept["fit"]["unadjusted_posterior"]["state_mean"]) / 1000)

    problem = hmm.bind(lifts)
    start = problem.sampling_form(problem.find_mode(np.random.default_rng(0), lambda _: None))[1]
    model = with_scan(np.array(problem.sequences), hmm.priors)
    compiled = nutpie.compile_pymc_model(model, initial_points=start, jitter_rvs=set())
    rivals = {}
    for adaptation in ("diag", "low_rank"):
        began = time.perf_counter()
        trace = nutpie.sample(
            compiled, **options, adaptation=adaptation, seed=0, progress_bar=False
        )
        seconds = time.perf_counter() - began
        rivals[adaptation] = seconds * 1000 / effective(trace["posterior"]["z_mean"])
    for adaptation, seconds in rivals.items():
        name, target = f"PyMC with `scan`, {adaptation}", "10" * (seconds == min(rivals.values()))
        timing.row("HMM NUTS, 1,000 effective samples", ours, name, timing.Timing(seconds), target)


if __name__ == "__main__":
    print(timing.HEADER)
    main()
