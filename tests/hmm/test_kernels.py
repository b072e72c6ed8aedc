import itertools
from unittest.mock import Mock

import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, wishart

from bayesmotion.hmm.kernels import em
from bayesmotion.hmm.kernels import paths as hmm_paths
from bayesmotion.hmm.kernels.density import log_likelihood_and_gradients
from bayesmotion.hmm.kernels.em import Chain, Sequences, _extrapolated
from bayesmotion.hmm.kernels.emissions import pairs_for
from bayesmotion.hmm.priors import HMMPriors


def random_chain(rng, n_states=3, n_channels=3):
    precisions = wishart(n_channels + 3, np.eye(n_channels) / 3).rvs(n_states, random_state=rng)
    means = rng.normal(size=(n_states, n_channels))
    return Chain(means, precisions, rng.uniform(0.3, 0.9, n_states - 1))


def transitions(chain):
    return np.diag(np.append(chain.stay, 1)) + np.diag(1 - chain.stay, 1)


def enumerate_paths(chain, frames):
    """Every possible path, and its joint log density with the observed values."""
    emissions = np.zeros((len(frames), len(chain.means)))
    for (t, frame), (k, covariance) in itertools.product(
        enumerate(frames), enumerate(np.linalg.inv(chain.precisions))
    ):
        if (seen := ~np.isnan(frame)).any():
            normal = multivariate_normal(chain.means[k, seen], covariance[np.ix_(seen, seen)])
            emissions[t, k] = normal.logpdf(frame[seen])
    steps = np.array(list(itertools.product((0, 1), repeat=len(frames) - 1)), dtype=int)
    paths = np.pad(steps, ((0, 0), (1, 0))).cumsum(axis=1)
    paths = paths[paths[:, -1] < len(chain.means)]
    moves = np.log(transitions(chain)[paths[:, :-1], paths[:, 1:]]).sum(axis=1)
    return paths, moves + emissions[np.arange(len(frames)), paths].sum(axis=1)


@pytest.mark.parametrize("gaps", [0.0, 0.4])
@pytest.mark.parametrize("distance", [1.0, 60.0], ids=["near", "far from every state"])
def test_likelihood_states_and_best_path_match_enumeration(gaps, distance):
    rng = np.random.default_rng(0)
    chain = random_chain(rng)
    trials = [distance * rng.normal(size=(n, 3)) for n in (8, 1, 2, 6)]
    trials = [np.where(rng.random(t.shape) < gaps, np.nan, t) for t in trials]
    data = Sequences(trials)
    found = zip(
        data.log_likelihoods(chain),
        data.occupancy(chain),
        hmm_paths.viterbi(data, chain),
        strict=True,
    )
    for frames, (value, occupancy, best) in zip(trials, found, strict=True):
        paths, densities = enumerate_paths(chain, frames)
        assert value == pytest.approx(logsumexp(densities), rel=1e-10, abs=1e-10)
        weights = np.exp(densities - logsumexp(densities))
        np.testing.assert_allclose(occupancy, np.tensordot(weights, np.eye(3)[paths], 1), atol=1e-9)
        np.testing.assert_array_equal(best, paths[densities.argmax()])


@pytest.mark.parametrize("n_states", [6, 16, 17, 40])  # less and more than a vector of lanes
def test_long_trials_match_hmmlearn(n_states):
    rng = np.random.default_rng(1)
    chain = random_chain(rng, n_states, 4)._replace(stay=np.full(n_states - 1, 1 - n_states / 600))
    trials = [hmm_paths.sample(chain, 1, n, rng)[0] for n in (700, 256, 7000, 31)]
    peer = GaussianHMM(n_states, covariance_type="full")
    peer.startprob_, peer.transmat_ = np.eye(n_states)[0], transitions(chain)
    peer.means_, peer.covars_ = chain.means, np.linalg.inv(chain.precisions)
    data = Sequences(trials)
    np.testing.assert_allclose(
        data.log_likelihoods(chain), [peer.score(t) for t in trials], rtol=1e-10
    )
    occupancy = peer.predict_proba(data.frames, np.diff(data.bounds))
    np.testing.assert_allclose(np.concatenate(data.occupancy(chain)), occupancy, atol=1e-7)
    np.testing.assert_allclose(
        data.expect(chain).sums[:, 1:5], occupancy.T @ data.frames, atol=1e-5
    )


def test_equal_states_lose_no_mass_however_many_paths_there_are():
    frames = np.random.default_rng(0).normal(size=(20_000, 1))
    chain = Chain(np.zeros((300, 1)), np.ones((300, 1, 1)), np.full(299, 0.5))
    expected = multivariate_normal().logpdf(frames).sum()
    assert Sequences([frames]).log_likelihoods(chain) == pytest.approx([expected], rel=1e-11)


def test_gradients_match_finite_differences_with_gaps_offsets_and_unequal_lengths():
    rng = np.random.default_rng(2)
    chain = random_chain(rng)
    padded = 1e4 + rng.normal(size=(3, 12, 3))
    constants = (padded, rng.random(padded.shape) > 0.2, np.array([12, 2, 7]), pairs_for(3, False))
    at = [1e4 + rng.normal(size=(3, 3, 3)), chain.precisions, chain.stay]
    _, *gradients = log_likelihood_and_gradients(*at, *constants)
    for i, gradient in enumerate(gradients):
        step = 1e-5 * rng.normal(size=at[i].shape)
        step = step + step.mT if i == 1 else step
        up, down = (
            log_likelihood_and_gradients(*at[:i], at[i] + s, *at[i + 1 :], *constants)[0]
            for s in (step, -step)
        )
        np.testing.assert_allclose(
            (gradient * step).reshape(3, -1).sum(1), (up - down) / 2, rtol=1e-5, atol=1e-10
        )


def test_the_floor_holds_and_is_the_constrained_optimum():
    rng = np.random.default_rng(3)
    data, priors = Sequences(list(hmm_paths.sample(random_chain(rng), 20, 15, rng))), HMMPriors()
    fit = data.fit(3, priors, floor=0.8, tolerance=1e-12)
    variances, axes = np.linalg.eigh(np.linalg.inv(fit.chain.precisions))
    assert variances.min() == pytest.approx(0.8)
    for _ in range(20):
        moved = np.maximum(variances + 0.02 * rng.normal(size=variances.shape), 0.8)
        chain = fit.chain._replace(precisions=axes / moved[:, None, :] @ axes.mT)
        assert data.log_likelihoods(chain).sum() + data.log_prior(chain, priors) <= fit.log_density


def ramps():
    """States that overlap, on which EM creeps."""
    rng = np.random.default_rng(6)
    return Sequences(list(np.linspace(-2, 2, 40)[:, None] + rng.normal(size=(30, 40, 1))))


def test_squarem_reaches_the_mode_of_plain_em_in_fewer_passes(monkeypatch):
    data = ramps()
    data.expect = Mock(wraps=data.expect)
    accelerated = data.fit(5, tolerance=1e-11, max_iterations=5000)
    n_passes = data.expect.call_count
    monkeypatch.setattr(em, "_EXTRAPOLATE_BELOW", -np.inf)
    plain = data.fit(5, tolerance=1e-11, max_iterations=5000)
    assert plain.converged and n_passes < plain.n_iterations / 2
    np.testing.assert_allclose(accelerated.chain.means, plain.chain.means, atol=1e-3)


@pytest.mark.parametrize(
    "leap",
    [
        _extrapolated,
        lambda _, __, chain: chain._replace(precisions=1.1 * chain.precisions),
        lambda _, __, chain: chain._replace(precisions=-chain.precisions),
        lambda _, __, chain: chain._replace(stay=chain.stay + 0.5),
        lambda _, __, chain: chain._replace(means=chain.means + 3),
        lambda _, __, chain: _extrapolated(chain, chain, chain),
    ],
    ids=["as it is", "below the floor", "indefinite", "no probability", "downhill", "at rest"],
)
def test_no_leap_lowers_the_density_or_breaks_the_floor(leap, monkeypatch):
    monkeypatch.setattr(em, "_extrapolated", spy := Mock(wraps=leap))
    data = ramps()
    fits = [data.fit(5, floor=1.2, tolerance=-np.inf, max_iterations=n) for n in range(1, 40)]
    assert spy.called and np.diff([fit.log_density for fit in fits]).min() > -1e-9
    for chain, *_ in fits:
        assert (1 / chain.precisions > 1.2 - 1e-12).all() and (abs(chain.stay - 0.5) < 0.5).all()


def test_distance_of_single_states_is_the_gaussians_divergence():
    rng = np.random.default_rng(4)
    a, b = (
        Chain(c.means[:1], c.precisions[:1], np.empty(0))
        for c in (random_chain(rng), random_chain(rng))
    )
    (p,), (q,), (shift,) = a.precisions, b.precisions, a.means - b.means
    exact = (
        np.trace(np.linalg.solve(p, q) + np.linalg.solve(q, p)) + shift @ (p + q) @ shift - 6
    ) / 4
    value, error = hmm_paths.symmetric_distance((a, b), (np.full(400, 50),) * 2, rng)
    assert abs(value - exact) < 4 * error < 0.05 * exact


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    rng = np.random.default_rng(5)
    data = Sequences(list(hmm_paths.sample(random_chain(rng), 500, 30, rng)))
    fits = []
    for threads in ("1", "2"):
        monkeypatch.setattr("bayesmotion.inference.threads.n_threads", lambda n=threads: int(n))
        fits.append(data.fit(3, max_iterations=5))
    np.testing.assert_array_equal(fits[0].chain.means, fits[1].chain.means)
