from itertools import product

import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM
from sklearn.metrics import adjusted_rand_score

from bayesmotion.hmm.kernels.em import Chain
from bayesmotion.strategies.published.divisive import (
    PublishedMethod,
    divide_curves,
    mean_sequence,
    merge,
    reallocate,
)
from bayesmotion.strategies.published.subtractive import hard_c_means, subtractive_centres

METHOD = PublishedMethod()


def groups_at(places, each=5):
    labels = np.repeat(np.arange(len(places)), each)
    noise = np.random.default_rng(0).normal(0, 0.002, (len(labels), 30, 2))
    return np.linspace(0, 0.2, 30)[:, None] + np.array(places)[labels, None] + noise, labels


def peer(means, stay, **options):
    model = GaussianHMM(15, "diag", init_params="", **options)
    model.startprob_, model.means_ = np.eye(15)[0], means
    model.transmat_ = np.diag([*stay, 1]) + np.diag(1 - stay, 1)
    model.covars_ = np.full(means.shape, 10.0)
    return model


def test_training_is_baum_welch_with_covariances_at_the_floor():
    curves = np.sin(np.linspace(0, 4, 30)[:, None] + np.random.default_rng(0).random((40, 1, 2)))
    chain = METHOD.train(curves)
    np.testing.assert_allclose(chain.precisions, np.tile(np.eye(2) / 10, (15, 1, 1)))
    means = curves.reshape(40, 15, 2, 2).mean(axis=(0, 2))
    model = peer(means, np.full(14, 0.5), params="mt", n_iter=1)
    errors = []
    for _ in range(100):
        model.fit(np.concatenate(curves), [30] * 40)
        errors.append(np.abs(model.means_ - chain.means).max())
    assert min(errors) < 1e-3 < np.abs(means - chain.means).max()
    scores = [peer(chain.means, chain.stay).score(curve) / 30 for curve in curves]
    np.testing.assert_allclose(METHOD.score(curves, [chain])[:, 0], scores)


def test_distance_between_constant_models_is_their_gaussians_divergence():
    precisions, stay = np.tile(np.eye(2) / 10, (15, 1, 1)), np.full(14, 0.5)
    chains = [Chain(np.tile(mean, (15, 1)), precisions, stay) for mean in ([0.0, 0], [0.6, 0.8])]
    np.testing.assert_allclose(METHOD.distances(chains), [[0, 1 / 20], [1 / 20, 0]], atol=1e-12)


def test_states_last_their_expected_duration():
    chain = Chain(np.arange(3.0)[:, None], np.ones((3, 1, 1)), np.array([0.5, 0.75]))
    assert mean_sequence(chain, 8)[:, 0].tolist() == [0, 0, 1, 1, 1, 1, 2, 2]


def test_reallocation_mends_wrong_labels():
    curves, truth = groups_at([(0, 0), (0.5, 0)])
    labels, _, settled = reallocate(curves, np.roll(truth, 2), METHOD, 1)
    assert settled and labels.tolist() == truth.tolist()


@pytest.mark.parametrize(
    ("places", "factor", "given", "expected"),
    [
        ([(0, 0), (0.7, 0), (0.1, 0), (0.7, 0.11)], 2, None, [0, 1, 0, 1]),
        ([(0, 0), (0.7, 0), (0.1, 0), (0.7, 0.11)], 1, None, [0, 1, 2, 3]),
        ([(0, 0), (0.7, 0), (0.1, 0), (0.7, 0.11)], 2, 3, [0, 1, 0, 2]),
        ([(0, 0), (0.6, 0), (0.3, 0.6)], 2, None, [0, 0, 1]),
        ([(0, 0), (0.05, 0), (0.6, 0), (0.3, 0.5)], 6, None, [0, 0, 1, 2]),
        ([(0, 0), (0.1, 0)], 100, None, [0, 1]),
    ],
)
def test_merging(places, factor, given, expected):
    curves, labels = groups_at(places)
    chains = [METHOD.train(curves[labels == k]) for k in range(len(places))]
    merged, chains = merge(curves, labels, chains, PublishedMethod(merge_factor=factor), given)
    assert merged[::5].tolist() == expected
    np.testing.assert_array_equal(METHOD.score(curves, chains).argmax(axis=1), merged)


def test_strategies_are_found_where_their_likelihoods_have_one_peak():
    curves, truth = groups_at([(0, 0.5), (0, -0.5)], each=20)
    division = divide_curves(curves, PublishedMethod(radius=1), None)
    assert division.n_centres == 2 and abs(np.corrcoef(division.labels, truth)[0, 1]) > 0.999


def test_a_given_count_escapes_local_optima_of_the_thesis_single_start():
    method, single, both = PublishedMethod(), [], []
    rng = np.random.default_rng(0)
    for _ in range(8):
        curves, truth = groups_at(list(product((-0.6, 0.6), (-0.3, 0.3))), each=10)
        curves = curves + rng.normal(0, 0.08, (40, 1, 2))
        space = method.score(curves, [method.train(curves)])
        start = hard_c_means(space, space[subtractive_centres(space, method.radius, 4)])
        single.append(adjusted_rand_score(truth, reallocate(curves, start, method, 4)[0]))
        both.append(adjusted_rand_score(truth, divide_curves(curves, method, 4).labels))
    assert np.mean(both) > np.mean(single) + 0.05


@pytest.mark.parametrize("bad", [{"n_states": 1}, {"radius": 0}, {"covariance_floor": "10"}])
def test_bad_constants(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        PublishedMethod(**bad)
