"""Effective samples a second: the HMM's kernel beside the same model with a `scan` forward pass.

Both are plain `pm.sample` with nutpie from the same start, on 25 lifts (3 channels, 8 states). The
time is that of sampling, without compiling. The runs are short, because the `scan` is slow.
"""

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from hmm_calibration import CHANNELS, N_STATES

import bayesmotion as bm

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


if __name__ == "__main__":
    lifts = bm.simulate.lifts(25, 1, strategy="squat", random_seed=4).sel(channel=CHANNELS)
    hmm = bm.HMM(N_STATES)
    problem = hmm.bind(bm.prepare.normalise_time(lifts, 100))
    start = problem.sampling_form(problem.find_mode(np.random.default_rng(0), lambda _: None))[1]
    models = {
        "bayesmotion": problem.model,
        "scan": with_scan(np.array(problem.sequences), hmm.priors),
    }
    print(
        "| model | ms a gradient | median bulk ESS of the means | ESS a second |\n|---|---|---|---|"
    )
    for name, model in models.items():
        trace = pm.sample(
            200,
            tune=200,
            chains=2,
            model=model,
            initvals=start,
            compile_kwargs={"jitter_rvs": set()},
            nuts_sampler="nutpie",
            discard_tuned_samples=False,
            compute_convergence_checks=False,
            quiet=True,
            random_seed=0,
        )
        seconds = trace["posterior"].attrs["sampling_time"]
        steps = sum(int(trace[g]["n_steps"].sum()) for g in ("sample_stats", "warmup_sample_stats"))
        ess = float(az.ess(trace, var_names="z_mean")["z_mean"].median())
        print(
            f"| {name} | {1e3 * seconds / steps:.2f} | {ess:.0f} | {ess / seconds:.1f} |",
            flush=True,
        )
