import numpy as np
from scipy import stats

from bayesmotion.strategies.kernels.draws import draw_means, draw_shares


def test_means_have_students_interval_over_the_units():
    rng = np.random.default_rng(0)
    people = rng.normal(size=8)
    rows, units = np.repeat(people, 5)[:, None], np.repeat(np.arange(8), 5)
    draws = draw_means(rows, np.ones((40, 1)), units, 100_000, rng)
    expected = stats.t(7, people.mean(), stats.sem(people)).interval(0.9)
    np.testing.assert_allclose(np.quantile(draws, [0.05, 0.95]), expected, atol=0.02)


def test_people_who_keep_to_one_strategy_count_once():
    units = np.repeat(np.arange(10), 20)
    draws = draw_shares(np.eye(2)[units % 2], units, 50_000, np.random.default_rng(0))
    np.testing.assert_allclose(draws[:, 0].std(), stats.beta(6, 6).std(), rtol=0.03)
