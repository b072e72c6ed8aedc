import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

from bayesmotion.gpdm.kernels.gaussian_process import INDUCING_NOISE, Targets, gp_likelihood
from bayesmotion.gpdm.kernels.start import averaging_matrix

AMPLITUDE, NOISE = 2.5, np.array([0.3, 0.5, 0.2, 1.1])


def covariance(left, right):
    return AMPLITUDE**2 * np.exp(-cdist(left, right, "sqeuclidean") / 2)


@pytest.fixture(params=["whole", "gaps"])
def data(request):
    rng = np.random.default_rng(0)
    inputs, linear, values = (rng.normal(size=(30, k)) for k in (2, 3, 4))
    if request.param == "gaps":
        values[3:9, :2] = values[20] = values[::2, 3] = np.nan
    return inputs, linear, values


def column_by_column(smooth, left_out, linear, values):
    total = 0.0
    for column, noise in zip(values.T, NOISE, strict=True):
        seen = ~np.isnan(column)
        matrix = noise**2 * (smooth + linear @ linear.T + np.eye(len(column)))
        total += multivariate_normal(cov=matrix[np.ix_(seen, seen)]).logpdf(column[seen])
        total -= left_out[seen].sum() / 2
    return total


def test_exact_density_is_a_normal_over_each_columns_observed_rows(data):
    inputs, linear, values = data
    expected = column_by_column(covariance(inputs, inputs), np.zeros(30), linear, values)
    found = gp_likelihood(inputs, linear, AMPLITUDE, NOISE, Targets.of(values), None)
    assert found.log_density == pytest.approx(expected)


def test_sparse_density_is_titsias_bound(data):
    inputs, linear, values = data
    labels = np.arange(30) % 6
    centres = np.array([inputs[labels == k].mean(axis=0) for k in range(6)])
    among = covariance(centres, centres) + AMPLITUDE**2 * INDUCING_NOISE * np.eye(6)
    low_rank = covariance(inputs, centres) @ np.linalg.solve(among, covariance(centres, inputs))
    expected = column_by_column(low_rank, AMPLITUDE**2 - low_rank.diagonal(), linear, values)
    arguments = inputs, linear, AMPLITUDE, NOISE, Targets.of(values)
    bound = gp_likelihood(*arguments, averaging_matrix(labels)).log_density
    assert bound == pytest.approx(expected)
    assert bound < gp_likelihood(*arguments, None).log_density


def test_an_inducing_point_on_every_row_gives_the_exact_density_and_gradient(data):
    inputs, linear, values = data
    arguments = inputs, linear, AMPLITUDE, NOISE, Targets.of(values)
    exact, bound = (gp_likelihood(*arguments, a) for a in (None, averaging_matrix(np.arange(30))))
    for expected, found in zip(exact[:5], bound[:5], strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-3)
