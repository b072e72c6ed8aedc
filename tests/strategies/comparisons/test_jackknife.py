import numpy as np
from scipy import stats

from bayesmotion.strategies.comparisons.jackknife import jackknife


def test_the_jackknife_of_a_mean_is_its_standard_error():
    values = np.random.default_rng(3).normal(size=(9, 2))
    result = jackknife(lambda kept: values[kept].mean(axis=0), 9)
    np.testing.assert_allclose(result.error, stats.sem(values))
