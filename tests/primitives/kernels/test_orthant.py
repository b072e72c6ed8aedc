import numpy as np
import pytest
from scipy import optimize, stats

from bayesmotion.primitives.kernels.orthant import climb, propagate, truncated_moments


@pytest.mark.parametrize("z", [-30, -5.01, -4.99, -1, 0, 2, 40])
def test_one_dimension_has_the_truncated_normals_moments(z):
    truth = stats.truncnorm(-z, np.inf, loc=z)
    expected = stats.norm.logcdf(z), truth.mean(), truth.var()
    np.testing.assert_allclose(truncated_moments(float(z)), expected, rtol=1e-6, atol=1e-12)


def test_modes_are_those_of_non_negative_least_squares():
    rng = np.random.default_rng(0)
    design, targets = rng.normal(size=(9, 4)), rng.normal(size=(6, 9))
    found = climb((design.T @ design)[None], targets @ design, np.ones((6, 4)), 200)
    np.testing.assert_allclose(found, [optimize.nnls(design, y)[0] for y in targets], atol=1e-9)


@pytest.mark.parametrize("linear", [[3.0, 4, 5], [1.0, -2, 0.5], [-3.0, -1, -2]])
def test_integrals_and_moments_match_quadrature(linear):
    precision = np.array([[2, 1.2, 0.5], [1.2, 2, 0.9], [0.5, 0.9, 1.5]])
    nodes, weights = np.polynomial.legendre.leggauss(40)
    grid = np.stack(np.meshgrid(*[4 * (nodes + 1)] * 3, indexing="ij"), -1).reshape(-1, 3)
    mass = 4**3 * np.einsum("i,j,k->ijk", weights, weights, weights).ravel()
    mass *= np.exp(grid @ linear - 0.5 * np.sum(grid @ precision * grid, axis=1))
    mean, covariance, entropy = propagate(
        precision[None], np.array([linear]), np.zeros((1, 3, 2)), 8
    )
    exponent = mean[0] @ linear - 0.5 * np.sum(precision * (covariance + mean.T @ mean))
    assert entropy[0] + exponent == pytest.approx(np.log(mass.sum()), abs=0.01)
    np.testing.assert_allclose(mean[0], mass @ grid / mass.sum(), atol=0.01)
    np.testing.assert_allclose(covariance[0], np.cov(grid.T, aweights=mass, ddof=0), atol=0.02)
