"""The kernels against SciPy, enumeration and dense linear algebra."""

from itertools import product

import numpy as np
import pytest
from scipy.interpolate import BSpline
from scipy.linalg import block_diag
from scipy.optimize import nnls
from scipy.special import logsumexp
from scipy.stats import multivariate_t

from bayesmotion.primitives.kernels.bases import FourierBasis, SplineBasis
from bayesmotion.primitives.kernels.curvature import BlockCurvature, PopulationCurvature
from bayesmotion.primitives.kernels.delays import sample_delays
from bayesmotion.primitives.kernels.likelihood import (
    Rows,
    fit_rows,
    regress_rows,
    source_information,
)


def test_a_row_has_the_density_of_a_multivariate_t():
    rng = np.random.default_rng(0)
    values, sources, gains = rng.normal(size=(5, 6)), rng.normal(size=(2, 3, 6)), rng.random(5)
    sets = np.array([0, 0, 1, 1, 0])
    found = fit_rows(Rows(values, sources, sets, gains, np.ones(5)), 4).log_likelihood
    for row, own, gain, value in zip(values, sources[sets], gains, found, strict=True):
        shape = np.eye(6) + gain * own.T @ own
        assert value == pytest.approx(multivariate_t(shape=shape, df=4).logpdf(row))


def test_the_information_is_that_of_a_gaussian_covariance():
    rng = np.random.default_rng(1)
    sources, tangents = 2 * rng.normal(size=(3, 5)), rng.normal(size=(4, 5))
    gains, counts = np.array([0.5, 2.0]), np.array([300.0, 100.0])
    moves = [np.outer(np.eye(3)[j], tangent) for j in range(2) for tangent in tangents]
    expected = 0
    for gain, count in zip(gains, counts, strict=True):
        precision = np.linalg.inv(np.eye(5) + gain * sources.T @ sources)
        changes = np.array([gain * precision @ (m.T @ sources + sources.T @ m) for m in moves])
        expected += count / 2 * np.einsum("aij,bji->ab", changes, changes)
    found = source_information(sources, tangents, gains, counts, 2)
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_nonnegative_weights_are_scipys_on_the_observed_values():
    rng = np.random.default_rng(2)
    values, sources = rng.normal(0.5, 1, (20, 9)), rng.random((3, 9)) ** 2
    values[::3, :2] = np.nan
    found = regress_rows(values, sources[None], nonnegative=True)
    expected = [nnls(sources.T[np.isfinite(row)], row[np.isfinite(row)])[0] for row in values]
    np.testing.assert_allclose(found, expected, atol=5e-3)


def test_sampled_delays_integrate_as_enumeration_does():
    rng, fourier = np.random.default_rng(3), FourierBasis(3, 1.0)
    grid, prior = np.linspace(-0.2, 0.2, 8), rng.dirichlet(np.full(8, 5))
    shifted, offset = fourier.delayed(rng.normal(size=(3, 1, 7)), grid), rng.normal(size=7)
    values, rest = 2 * rng.normal(size=(4, 7)), (rng.chisquare(5, 4), 5)
    terms = []
    for picks in product(range(8), repeat=3):
        sources = np.vstack([shifted[range(3), picks], offset])[None]
        rows = Rows(values, sources, np.zeros(4, dtype=int), np.ones(4), np.ones(4))
        terms.append(fit_rows(rows, 4, rest).log_likelihood + np.log(prior[list(picks)]).sum())
    options = {"n_particles": 400, "n_draws": 1, "rng": rng}
    found = sample_delays(values, rest, shifted, offset, prior, 4, **options)[1]
    np.testing.assert_allclose(found, logsumexp(terms, axis=0), atol=0.03)


def test_the_blocks_factorise_the_dense_curvature():
    rng = np.random.default_rng(4)
    roots, extra = rng.normal(size=(3, 4, 2)), np.array([[2.0, 0.5], [0.5, 1.0]])
    informations, precision, own = roots @ roots.mT, 1 + rng.random(4), 1 + rng.random((3, 4))
    sums = np.hstack([np.tile(np.eye(4), (3, 1)), np.eye(12)])
    dense = sums.T @ block_diag(*informations) @ sums + np.diag(np.r_[precision, own.ravel()])
    curvature = BlockCurvature(PopulationCurvature(informations, precision, own), [extra])
    covariance, root = np.linalg.inv(block_diag(dense, extra)), curvature.colour(np.eye(18))
    np.testing.assert_allclose(root.T @ root, covariance, atol=1e-12)
    np.testing.assert_allclose(curvature.solve(np.arange(18.0)), covariance @ np.arange(18.0))
    np.testing.assert_allclose(curvature.first.variances(), np.diag(covariance)[:16])
    assert curvature.log_determinant == pytest.approx(-np.linalg.slogdet(covariance)[1])


@pytest.mark.parametrize("derivative", [False, True])
def test_the_splines_are_scipys(derivative):
    times, splines = np.linspace(0, 1, 23), BSpline(np.arange(-3, 8) / 4, np.eye(7), 3)
    found = SplineBasis(7, periodic=False).at(times, derivative=derivative)
    np.testing.assert_allclose(found, splines(times, int(derivative)).T, atol=1e-12)


def test_a_delay_moves_a_fourier_series_later():
    fourier, times = FourierBasis(4, 1.5), np.linspace(0, 1, 11)
    coefficients = np.random.default_rng(5).normal(size=9)
    delayed = fourier.delayed(coefficients, np.array(0.13)) @ fourier.at(times)
    np.testing.assert_allclose(delayed, coefficients @ fourier.at(times - 0.13))
