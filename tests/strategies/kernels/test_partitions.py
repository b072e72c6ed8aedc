from itertools import product

import numpy as np
from scipy.special import gammaln
from scipy.stats import multivariate_t

from bayesmotion.strategies.kernels import partitions


def evidence(rows, labels):
    total = 0.0
    for group in (rows[labels == 0], rows[labels == 1]):
        n = len(group)
        shape = partitions.RATE / partitions.SHAPE * (np.eye(n) + 1 / partitions.MEAN_WEIGHT)
        total += multivariate_t(np.zeros(n), shape, df=2 * partitions.SHAPE).logpdf(group.T).sum()
        total += gammaln(n + partitions.CONCENTRATION)
    return total


def test_evidence_is_that_of_the_multivariate_t():
    rows = np.random.default_rng(0).normal(size=(12, 37))
    value, labels = partitions.climb(rows, np.arange(12) % 2, 2)
    np.testing.assert_allclose(value, evidence(rows, labels))


def test_search_finds_the_best_of_all_bisections():
    rows = np.random.default_rng(1).normal(0, 0.7, (9, 5)) + (np.arange(9) < 4)[:, None] - 0.5
    cuts = [np.array((0, *rest)) for rest in product((0, 1), repeat=8) if 3 <= sum(rest) <= 6]
    best = max(cuts, key=lambda cut: evidence(rows, cut))
    np.testing.assert_array_equal(partitions.bisections(rows, 3)[0], best)


def test_whitening_finds_a_gap_beneath_shared_variation():
    rng = np.random.default_rng(2)
    truth = np.arange(100) % 2
    rows = rng.normal(size=(100, 3)) @ rng.normal(size=(3, 40)) + rng.normal(0, 0.1, (100, 40))
    rows[:, :4] += 1.5 * truth[:, None]
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    assert abs((partitions.bisections(rows, 3)[0] == truth).mean() - 0.5) < 0.3
    np.testing.assert_array_equal(partitions.hidden_bisections(rows, 3)[0], truth)
