import numpy as np
import pytest

from bayesmotion.curves.contrasts import Contrast
from bayesmotion.curves.hmm_distances import distances, products
from bayesmotion.hmm.kernels.em import Chain
from bayesmotion.hmm.kernels.paths import marginal, symmetric_distance


def test_the_closed_form_is_the_distance_between_the_marginal_hmms():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(2, 4, 6))
    covariances, change = factors @ factors.mT, rng.normal(size=(2, 4))
    means, stay = np.outer([0, 100], np.ones(4)), np.array([0.9])
    chains = [Chain(m, np.linalg.inv(covariances), stay) for m in (means, means + change)]
    first = np.mean(0.9 ** np.arange(30))
    scaled = change * np.sqrt([[first / 2], [(1 - first) / 2]])
    closed = products(scaled[None], scaled, covariances, [np.array([0, 2])])
    np.testing.assert_allclose(*closed)
    for value, channels in zip(closed[0][0], ([0, 2], [1, 3], [0, 1, 2, 3]), strict=True):
        pair = tuple(marginal(chain, np.array(channels)) for chain in chains)
        simulated, error = symmetric_distance(pair, (np.full(1000, 30),) * 2, rng)
        assert value == pytest.approx(simulated, abs=4 * error)


def test_intervals_hold_a_known_distance_and_noise_in_many_channels_is_no_distance():
    rng, second = np.random.default_rng(1), np.arange(30) % 2 == 1
    member = np.stack([~second, second])
    contrast = Contrast.of(member, 1.0 * member, np.zeros(30, int), False)
    held = []
    for _ in range(30):
        curves = rng.normal(size=(30, 1, 20)) + np.zeros((24, 1))
        curves[:, :, 0] += 2 * second[:, None]
        curves[:, :, 1] = np.linspace(-1, 1, 24) + 0.1 * curves[:, :, 1]
        draws = distances(curves, second, contrast, [np.array([0])], rng).draws
        lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
        held.append([lower[0] < 2 < upper[0], lower[1] == 0])
    assert (np.mean(held, axis=0) >= 0.8).all()
