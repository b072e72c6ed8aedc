"""An EM iteration of the HMM beside hmmlearn and dynamax: 480 trials x 100 frames, 15 states.

All three start from the same left-to-right chain, with full covariances, in float64.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model import GaussianHMM as DynamaxHMM
from hmmlearn.hmm import GaussianHMM

import bayesmotion as bm
from bayesmotion.hmm.kernels.em import Chain, Sequences
from bayesmotion.hmm.priors import HMMPriors
from benchmarks import timing

N_STATES = 15
jax.config.update("jax_enable_x64", True)


def matrices(chain: Chain) -> tuple[np.ndarray, ...]:
    transitions = np.diag(np.append(chain.stay, 1)) + np.diag(1 - chain.stay, 1)
    covariances = np.linalg.inv(chain.precisions)
    return np.eye(N_STATES)[0], transitions, chain.means, (covariances + covariances.mT) / 2


def own_iteration(data: Sequences, start: Chain) -> float:
    """Both steps, and the density by which convergence is judged."""
    expected = data.expect(start)
    data.maximise(expected, start.precisions, HMMPriors())
    return expected.log_likelihoods.sum() + data.log_prior(start, HMMPriors())


def hmmlearn_iteration(values: np.ndarray, start: Chain) -> timing.Timing:
    """With the faster of its two recursions, where the scaled one does not underflow."""
    frames, lengths, times = np.concatenate(values), [values.shape[1]] * len(values), []
    for implementation in ("log", "scaling"):

        def run(implementation: str = implementation) -> None:
            model = GaussianHMM(
                N_STATES,
                "full",
                n_iter=2,
                tol=-np.inf,
                init_params="",
                implementation=implementation,
            )
            model.startprob_, model.transmat_, model.means_, model.covars_ = matrices(start)
            model.fit(frames, lengths)

        try:
            times.append(timing.peer(run, repeats=3).per(2))
        except ValueError:
            continue
    return min(times, key=lambda result: result.median)


def dynamax_iteration(values: np.ndarray, start: Chain) -> timing.Timing:
    """One compiled EM step, as `fit_em` takes it."""
    model, emissions = DynamaxHMM(N_STATES, values.shape[2]), jnp.asarray(values)
    names = ("initial_probs", "transition_matrix", "emission_means", "emission_covariances")
    given = dict(zip(names, map(jnp.asarray, matrices(start)), strict=True))
    parameters, properties = model.initialize(jax.random.PRNGKey(0), **given)
    state = model.initialize_m_step_state(parameters, properties)

    @jax.jit
    def step(parameters, emissions):
        statistics, values = jax.vmap(lambda trial: model.e_step(parameters, trial))(emissions)
        return model.m_step(parameters, properties, statistics, state)[0], values

    jax.block_until_ready(step(parameters, emissions))
    return timing.peer(lambda: jax.block_until_ready(step(parameters, emissions)), repeats=5)


def main() -> None:
    n_subjects = 2 if timing.QUICK else 80
    lifts = bm.prepare.normalise_time(bm.simulate.lifts(n_subjects, 6, random_seed=7), 100).values
    lifts = (lifts - lifts.mean(axis=(0, 1))) / lifts.std(axis=(0, 1))
    for values in (np.ascontiguousarray(lifts[..., :9:3]), lifts):
        data = Sequences(list(values))
        start = data.initial_chain(N_STATES, HMMPriors())
        ours = timing.own(partial(own_iteration, data, start), 30)
        case = f"HMM EM iteration, {values.shape[2]} channels"
        timing.row(case, ours, "hmmlearn", hmmlearn_iteration(values, start), "20")
        timing.row(case, ours, "dynamax", dynamax_iteration(values, start), "3")
        whole = timing.own(lambda v=values: bm.HMM(N_STATES).fit(v, **timing.QUIET))
        timing.row(f"`HMM.fit` to convergence, with its search, {values.shape[2]} channels", whole)


if __name__ == "__main__":
    print(timing.HEADER)
    main()
