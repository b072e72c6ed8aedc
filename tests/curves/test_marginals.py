import numpy as np
import pytest
from scipy import stats

from bayesmotion.curves.marginals import Student


def field(vectors, dof=6.0):
    ones = np.ones(vectors.shape[1:])
    return Student(0 * ones, ones, dof * ones, vectors / np.linalg.norm(vectors, axis=0))


@pytest.mark.parametrize("n_contrasts", [2, 9, 64])
def test_each_points_draws_are_students_t(n_contrasts):
    rng = np.random.default_rng(0)
    draws = field(rng.normal(size=(n_contrasts, 1, 1)), 5.0).errors(20_000, rng)
    assert stats.kstest(draws.ravel(), stats.t(5).cdf).statistic < 0.015


def test_points_that_agree_need_no_wider_band_and_independent_ones_need_sidaks():
    same = field(np.random.default_rng(0).normal(size=(9, 1, 1)) * np.ones((30, 2)))
    assert same.band(0.9)[1].mean() == pytest.approx(stats.t.ppf(0.95, 6), rel=0.04)
    independent = field(np.eye(60).reshape(60, 30, 2))
    for per_channel, n in (False, 60), (True, 30):
        expected = stats.t.ppf((1 + 0.9 ** (1 / n)) / 2, 6)
        assert independent.band(0.9, per_channel)[1].mean() == pytest.approx(expected, rel=0.04)


def test_a_band_holds_its_share_of_whole_draws():
    rng = np.random.default_rng(1)
    posterior = field(rng.normal(size=(8, 20, 3)).cumsum(axis=1))
    inside = (np.abs(posterior.errors(4000, rng)) < posterior.band(0.8)[1]).all(axis=(1, 2))
    assert inside.mean() == pytest.approx(0.8, abs=0.03)
