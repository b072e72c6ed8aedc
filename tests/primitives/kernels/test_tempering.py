import numpy as np
import pytest
from scipy import stats
from scipy.optimize import approx_fprime, minimize
from scipy.special import logsumexp, softmax

import bayesmotion as bm
from bayesmotion.primitives.kernels.mixtures.rows import log_likelihoods
from bayesmotion.primitives.kernels.mixtures.tempering import _sampled_posterior


def log_joint(states, y):
    """PPCA with one source, the other way round: the source and the frames' noise are integrated.

    A state holds each signal's loading, offset and log scale, then the amplitude and noise level.
    """
    n, (nodes, masses) = len(y), np.polynomial.hermite_e.hermegauss(16)
    loadings, offsets, logs = np.split(states[:, :-2], 3, axis=1)
    sd, amplitude = np.exp(logs / 2), np.exp(states[:, -2:-1] - 0.7)
    prior = stats.norm.logpdf(loadings, 0, sd * amplitude) + stats.norm.logpdf(offsets, 0, sd)
    prior += stats.invgamma(2, scale=2).logpdf(sd**2) + logs
    noise = 1e-5 + np.exp(2 * states[:, -1:] - 2 + nodes)[:, None]  # (state, 1, node)
    z, loadings = (y.T - offsets[:, None]) / sd[:, None], (loadings / sd)[..., None]
    total = noise + loadings.mT @ loadings
    misfit = ((z**2).sum(axis=2, keepdims=True) - (z @ loadings) ** 2 / total) / noise
    by_node = -(misfit + np.log(total * noise ** (n - 1) * (2 * np.pi) ** n)) / 2
    frames = logsumexp(by_node + np.log(masses / masses.sum()), axis=2) - logs.sum(1)[:, None] / 2
    return frames.sum(axis=1) + prior.sum(axis=1) + stats.norm.logpdf(states[:, -2:]).sum(axis=1)


def test_the_evidence_of_a_few_long_signals_matches_importance_sampling():
    trials = bm.simulate.mixture("ppca", 1, n_trials=1, n_channels=6, n_frames=260, random_seed=1)
    model, rng = bm.PPCA(1), np.random.default_rng(0)
    y = model.bind(trials).design.rows
    start = np.r_[np.corrcoef(y)[0], np.zeros(14)]
    top, step = minimize(lambda state: -log_joint(state[None], y)[0], start).x, 1e-3
    steps = step * np.eye(len(top))
    grid = np.array([log_joint(top + first + steps, y) for first in steps])
    line, peak = log_joint(top + steps, y), log_joint(top[None], y)
    precision = (line + line[:, None] - grid - peak) / step**2
    proposal = stats.multivariate_t(top, np.linalg.inv(precision), df=10)
    states = proposal.rvs(2000, rng)
    ratios = log_joint(states, y) - proposal.logpdf(states)
    assert 1 / (softmax(ratios) ** 2).sum() > 50  # effective draws
    expected = logsumexp(ratios) + np.log(2 / len(states))  # with the source's other sign
    expected -= 260 * np.log(trials.values.std(axis=(0, 1))).sum()
    fit = model.fit(trials, "laplace", draws=2, random_seed=0, progressbar=False)
    assert float(fit["fit/lap"]) == pytest.approx(expected, abs=2)


def test_the_sampled_gradient_averages_to_that_of_the_density():
    sizes = {"n_trials": 2, "n_channels": 4, "n_frames": 14, "cutoff": 2.0}
    problem = bm.AMM(1).bind(bm.simulate.mixture("amm", 1, noise=0.3, **sizes, random_seed=0))
    design, rng = problem.design, np.random.default_rng(0)
    point = problem.search.solve(1, rng).shared.flat()
    point += 0.3 * rng.standard_normal(len(point))

    def density(vector):  # with one source, a pass is a quadrature
        shared, same = design.split(vector), np.random.default_rng(1)
        rows = log_likelihoods(design, design.mixture(shared), same, 4)
        return rows.sum() + design.log_prior(shared)[0]

    gradients = _sampled_posterior(design, design.split(np.tile(point, (400, 1))), rng)[1]
    errors = gradients.std(axis=0) / np.sqrt(len(gradients))
    expected = approx_fprime(point, density, 1e-5)
    assert np.median(errors) < 0.1 * np.median(np.abs(expected))
    np.testing.assert_array_less(np.abs(gradients.mean(axis=0) - expected), 4 * errors + 0.03)
